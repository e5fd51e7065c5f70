"""Many files of 2 KB: a watched folder's pipe against DuckDB reading the same glob."""

import os
import random
import tempfile
import time
from pathlib import Path

from benchmark.engines.duck import connect_duckdb, literal
from benchmark.job import measure
from benchmark.pipes.bench import cpu_seconds, new_server, row_count, wait_until
from harness.pipes import status

FILE_BYTES = 2000
COLUMNS = {"id": "BIGINT", "sensor": "VARCHAR", "taken": "TIMESTAMP", "reading": "DOUBLE"}
CHECK = "SELECT count(*), sum(id), count(DISTINCT sensor), max(taken), min(reading) FROM t"
REPEATS = 3

Run = tuple[float, float, list[tuple[object, ...]]]
"""Seconds, CPU-seconds, and the check's answer."""


def write_files(folder: Path, files: int) -> int:
    """Returns the number of rows."""
    folder.mkdir()
    draw, rows = random.Random(1), 0
    for n in range(files):
        text = ""
        while len(text) < FILE_BYTES:
            taken = f"2026-01-{draw.randint(1, 28):02} {draw.randrange(24):02}:{draw.randrange(60):02}:00"
            text += f"{rows},sensor-{draw.randrange(500)},{taken},{draw.uniform(-50, 50):.3f}\n"
            rows += 1
        (folder / f"{n}.csv").write_text(text)
    return rows


def moulin(binary: Path, work: Path, files: Path, rows: int) -> Run:
    """The clock starts when the folder of files is moved into the watched one."""
    with new_server(binary, work) as (server, client), tempfile.TemporaryDirectory(dir=work) as watched:
        client.run(
            f"CREATE TABLE t ({', '.join(f'{name} {kind}' for name, kind in COLUMNS.items())})",
            f"CREATE STAGE s URL = 'file://{watched}/'",
            "CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO t FROM @s",
        )
        wait_until(lambda: "lastListingTimestamp" in status(client), 0.01)
        os.sync()
        start, cpu = time.perf_counter(), cpu_seconds(server)
        moved = files.rename(Path(watched, "in"))
        try:
            wait_until(lambda: row_count(client) >= rows, 0.02)
            return time.perf_counter() - start, cpu_seconds(server) - cpu, client.rows(CHECK)
        finally:
            moved.rename(files)


def duckdb(work: Path, files: Path) -> Run:
    reader = f"read_csv({literal(files / '*.csv')}, auto_detect = false, header = false, columns = {COLUMNS})"
    with tempfile.TemporaryDirectory(dir=work) as output, connect_duckdb(Path(output, "db")) as database:
        database.execute("SET preserve_insertion_order = false")
        cpu = time.process_time()
        cost = measure(lambda: database.execute(f"CREATE TABLE t AS FROM {reader}"), Path(output))
        return cost.seconds, time.process_time() - cpu, database.execute(CHECK).fetchall()


def report(binary: Path, work: Path, scale: float) -> None:
    count, files = max(1, round(20_000 * scale)), work / "small"
    rows = write_files(files, count)
    runs = [(moulin(binary, work, files, rows), duckdb(work, files)) for _ in range(REPEATS)]
    assert all(ours[2] == theirs[2] for ours, theirs in runs), f"the engines disagree: {runs}"
    ours, theirs = (min(engine) for engine in zip(*runs, strict=True))
    print(f"\n{count:,} files of 2 KB, {rows:,} rows. Best of {REPEATS}, until synced to disk.\n")
    print("| Engine | Seconds | CPU-seconds | Speed / DuckDB |\n|---|--:|--:|--:|")
    for name, (seconds, cpu, _) in [("Moulin, a pipe", ours), ("DuckDB, a glob", theirs)]:
        print(f"| {name} | {seconds:.2f} | {cpu:.2f} | {theirs[0] / seconds:.2f}x |", flush=True)
