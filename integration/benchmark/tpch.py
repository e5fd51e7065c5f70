"""Times the TPC-H queries without the result cache: against DuckDB on Parquet, and on a remote warehouse."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmark.pipes.bench import cpu_seconds, new_server
from benchmark.pipes.parts import run_parts
from harness import tpc
from harness.agreement import Rows, difference
from harness.warehouse import SERVER_ENVIRONMENT, Cluster

REPEATS = 3
EXECUTORS = 2


def fastest(run: Callable[[], Rows], cpu: Callable[[], float]) -> tuple[float, float, Rows]:
    """The least time that a run takes, the mean CPU time, and the rows."""
    times, cpu_before = [], cpu()
    for _ in range(REPEATS):
        started = time.perf_counter()
        rows = run()
        times.append(time.perf_counter() - started)
    return min(times), (cpu() - cpu_before) / REPEATS, rows


def compare(number: int, first: tuple[float, float, Rows], second: tuple[float, float, Rows]) -> float:
    """Prints the query's line, and returns the ratio of the times."""
    (ours, our_cpu, rows), (theirs, their_cpu, expected) = first, second
    if problem := difference(rows, expected, ordered=False):
        raise SystemExit(f"query {number}: {problem}")
    print(
        f"| {number} | {ours * 1e3:.0f} | {theirs * 1e3:.0f} | {ours / theirs:.2f} "
        f"| {our_cpu * 1e3:.0f} | {their_cpu * 1e3:.0f} |",
        flush=True,
    )
    return ours / theirs


def summarise(ratios: list[float]) -> None:
    mean = math.prod(ratios) ** (1 / len(ratios))
    print(f"\nThe ratios' geometric mean is {mean:.2f}, and the worst {max(ratios):.2f}.")


def report(binary: Path, work: Path, scale: float) -> None:
    files = tpc.generate("tpch", scale, work / "tpch")
    with new_server(binary, work) as (server, client), tpc.open_duckdb() as duck:
        tpc.load(files, client, duck)
        client.run("ALTER SESSION SET USE_CACHED_RESULT = FALSE")

        def ask_duckdb(query: str) -> Rows:
            return duck.execute(query).fetchall()

        print(f"\nTPC-H at scale {scale:g}, in milliseconds\n")
        print("| Query | Moulin | DuckDB | Ratio | Moulin's CPU | DuckDB's CPU |\n|---|---|---|---|---|---|")
        ratios = []
        for number, query in tpc.queries("tpch").items():
            ours = fastest(partial(client.rows, query), partial(cpu_seconds, server))
            ratios.append(compare(number, ours, fastest(partial(ask_duckdb, query), time.process_time)))
        summarise(ratios)


def remote(binary: Path, work: Path, scale: float) -> None:
    """The executors share the machine, so this shows what spreading costs, and not what it gains."""
    files = tpc.generate("tpch", scale, work / "tpch")
    with (
        new_server(binary, work, SERVER_ENVIRONMENT) as (server, client),
        tpc.open_duckdb() as duck,
        closing(Cluster(binary, work, ["--data", server.data_dir])) as cluster,
    ):
        tpc.load(files, client, duck)
        for _ in range(EXECUTORS):
            cluster.add_executor()
        client.run(
            "ALTER SESSION SET USE_CACHED_RESULT = FALSE",
            f"CREATE WAREHOUSE remote CLUSTERS = ('{cluster.address}') MIN_REMOTE_SCAN = 0",
        )

        def on(warehouse: str, query: str) -> tuple[float, float, Rows]:
            client.run(f"USE WAREHOUSE {warehouse}")
            return fastest(partial(client.rows, query), partial(cpu_seconds, server))

        print(f"\nTPC-H at scale {scale:g} on {EXECUTORS} executors, in milliseconds\n")
        print("| Query | Remote | Local | Ratio | The server's CPU, remote | Local |\n" + "|---" * 6 + "|")
        ratios = []
        for number, query in tpc.queries("tpch").items():
            ratios.append(compare(number, on("remote", query), on("compute_wh", query)))
        summarise(ratios)


if __name__ == "__main__":
    run_parts("bench-tpch", __doc__, {"local": report, "remote": remote})
