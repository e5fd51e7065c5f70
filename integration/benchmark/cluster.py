"""Measures what one PostgreSQL sustains, against the embedded catalog, and two nodes against one."""

import contextlib
import os
import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmark.pipes.bench import cpu_seconds, wait_until
from benchmark.pipes.parts import run_parts
from harness import Server
from harness.cluster import Cluster
from harness.plain_session import PlainSession
from harness.services.postgres import Postgres

COMMITS = 4000
CLIENTS = 8
SMALL_FILES = 10_000
# A hash deals them out, so a few hundred would fall unevenly.
LARGE_FILES = 1000
LARGE_FILE_ROWS = 100_000


@contextlib.contextmanager
def nodes_of(binary: Path, work: Path, count: int, environment: dict[str, str]) -> Iterator[list[Server]]:
    """With a count of 0, one server with the embedded catalog. Each has `work` as its inbox."""
    with tempfile.TemporaryDirectory(dir=work) as name, contextlib.ExitStack() as running:
        folder = Path(name)
        if count == 0:
            nodes = [Server(binary, folder / "data", work, folder / "log", environment)]
            running.callback(nodes[0].kill)
            nodes[0].start()
        else:
            postgres = running.enter_context(Postgres(folder, is_durable=True))
            cluster = running.enter_context(Cluster(binary, postgres, folder, environment))
            cluster.inbox = work
            nodes = [cluster.add() for _ in range(count)]
        PlainSession(nodes[0]).run("CREATE DATABASE d", "CREATE TABLE t (id INT, amount INT, note VARCHAR)")
        yield nodes


def label(count: int) -> str:
    return ["Embedded", "PostgreSQL, 1 node", "PostgreSQL, 2 nodes"][count]


def insert_rate(nodes: Sequence[Server], clients: int, each: int) -> float:
    sessions = [PlainSession(nodes[number % len(nodes)]) for number in range(clients)]
    statements, start = ["INSERT INTO d.public.t VALUES (1, 2, 'note')"] * each, time.perf_counter()
    with ThreadPoolExecutor(clients) as threads:
        list(threads.map(lambda session: session.run(*statements), sessions))
    return clients * each / (time.perf_counter() - start)


def commits(binary: Path, work: Path, scale: float) -> None:
    each = max(2, round(COMMITS * scale / CLIENTS))
    for count in range(3):
        with nodes_of(binary, work, count, {}) as nodes:
            alone, together = insert_rate(nodes, 1, each), insert_rate(nodes, CLIENTS, each)
        print(
            f"{label(count)}: {alone:,.0f} INSERTs a second from one client, {together:,.0f} from {CLIENTS}"
        )


def write_files(folder: Path, count: int, rows: int) -> int:
    """Gives their bytes."""
    folder.mkdir()
    chance = random.Random(1)
    text = "".join(f"{n},{chance.randrange(10**9)},note {chance.randrange(10**6)}\n" for n in range(rows))
    return sum((folder / f"{number}.csv").write_text(text) for number in range(count))


def backlog_seconds(nodes: Sequence[Server], folder: Path, rows: int) -> float:
    session = PlainSession(nodes[0])
    session.run(
        "USE d",
        f"CREATE STAGE s URL = 'file://{folder}/'",
        "CREATE PIPE p AS COPY INTO t FROM @s",
        "ALTER PIPE p SET PIPE_EXECUTION_PAUSED = TRUE",
        "ALTER PIPE p REFRESH",
    )
    start = time.perf_counter()
    session.run("ALTER PIPE p SET PIPE_EXECUTION_PAUSED = FALSE")
    wait_until(lambda: session.rows("SELECT count(*) FROM t") == [[str(rows)]], 0.05)
    return time.perf_counter() - start


def files(binary: Path, work: Path, scale: float) -> None:
    total = max(10, round(SMALL_FILES * scale))
    write_files(work / "in", total, 10)
    for count in range(3):
        with nodes_of(binary, work, count, {}) as nodes:
            seconds = backlog_seconds(nodes, work / "in", total * 10)
        print(f"{label(count)}: {total / seconds:,.0f} queued files of 10 rows a second")


def scaling(binary: Path, work: Path, scale: float) -> None:
    total, cores = max(4, round(LARGE_FILES * scale)), sorted(os.sched_getaffinity(0))
    size, rates = write_files(work / "in", total, LARGE_FILE_ROWS), []
    for count in (1, 2):
        with nodes_of(binary, work, count, {"MOULIN_THREADS": "1"}) as nodes:
            for node, core in zip(nodes, cores, strict=False):
                for thread in Path(f"/proc/{node.process.pid}/task").iterdir():
                    with contextlib.suppress(ProcessLookupError):
                        os.sched_setaffinity(int(thread.name), {core})
            before = [cpu_seconds(node) for node in nodes]
            rates.append(size / 1e6 / backlog_seconds(nodes, work / "in", total * LARGE_FILE_ROWS))
            used = " and ".join(f"{cpu_seconds(n) - was:.2f}" for n, was in zip(nodes, before, strict=True))
        print(f"{label(count)}, on a core each: {rates[-1]:,.0f} MB/s of CSV, in {used} CPU-seconds")
    print(f"Two nodes load {rates[1] / rates[0]:.2f} times what one does.")


if __name__ == "__main__":
    run_parts("bench-cluster", __doc__, {"commits": commits, "files": files, "scaling": scaling})
