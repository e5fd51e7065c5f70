"""Refreshes a join with an aggregate after 0.1% of TPC-H lineitem has changed. DuckDB computes it anew."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmark.pipes.bench import new_server
from benchmark.pipes.parts import run_parts
from harness import tpc
from harness.agreement import difference
from harness.plain_session import PlainSession

REPEATS = 7
CHANGED_SHARE = 1000
TOTALS = "COUNT(*) AS lines, SUM(l_extendedprice * (1 - l_discount)) AS revenue, AVG(l_quantity) AS quantity"
JOINED = "lineitem JOIN orders ON l_orderkey = o_orderkey"
CUSTOMERS = "customer ON o_custkey = c_custkey"
REFRESHED = "TARGET_LAG = DOWNSTREAM WAREHOUSE = compute_wh"
# The change touches every group of the first two, and few of the third's.
QUERIES = {
    "by priority and mode": f"SELECT o_orderpriority, l_shipmode, {TOTALS} FROM {JOINED} GROUP BY ALL",
    "by nation": f"SELECT c_nationkey, {TOTALS} FROM {JOINED} JOIN {CUSTOMERS} GROUP BY ALL",
    "by customer": f"SELECT o_custkey, {TOTALS} FROM {JOINED} GROUP BY ALL",
}
ACTIONS = "SELECT DISTINCT refresh_action FROM TABLE(information_schema.dynamic_table_refresh_history())"


def changes(last_key: int, number: int) -> Iterator[tuple[str, list[str]]]:
    """Each changes a thousandth of the lines, which belong to the latest orders."""
    span = max(last_key // CHANGED_SHARE, 32)
    first = last_key - (2 * number + 1) * span
    updated = f"l_orderkey > {first} AND l_orderkey <= {first + span * 9 // 10}"
    deleted = f"l_orderkey > {first + span * 9 // 10} AND l_orderkey <= {first + span}"
    yield (
        "lines updated and deleted",
        [
            f"UPDATE lineitem SET l_quantity = l_quantity + 1, l_discount = l_discount + .01 WHERE {updated}",
            f"DELETE FROM lineitem WHERE {deleted}",
        ],
    )
    yield (
        "orders and lines added",
        [
            f"INSERT INTO {table} SELECT * REPLACE ({key} + {(3 * number + 2) * span} AS {key}) FROM {table} "
            f"WHERE {key} > {first - span} AND {key} <= {first}"
            for table, key in [("orders", "o_orderkey"), ("lineitem", "l_orderkey")]
        ],
    )


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def report(binary: Path, work: Path, scale: float) -> None:
    files = tpc.generate("tpch", scale, work / "tpch")
    files = [file for file in files if file.stem in ("lineitem", "orders", "customer")]
    times = dict[tuple[str, str], list[tuple[float, float]]]()
    with new_server(binary, work) as (server, client), tpc.open_duckdb() as duck:
        tpc.load(files, client, duck)
        for file in files:
            duck.execute(f"DROP VIEW {file.stem}; CREATE TABLE {file.stem} AS FROM '{file}'")
        tables = {name: f"totals_{number}" for number, name in enumerate(QUERIES)}
        for name, table in tables.items():
            client.run(f"CREATE DYNAMIC TABLE {table} {REFRESHED} AS {QUERIES[name]}")
        last_key = client.value("SELECT MAX(o_orderkey) FROM orders")
        # A connector would add a millisecond or two of its own.
        with contextlib.closing(PlainSession(server)) as session:
            session.run(f"USE SCHEMA {client.value('SELECT CURRENT_DATABASE()')}.public")
            for change, statements in (one for number in range(REPEATS) for one in changes(last_key, number)):
                for statement in statements:
                    client.run(statement)
                    duck.execute(statement)
                for name, table in tables.items():
                    ours = seconds(partial(session.run, f"ALTER DYNAMIC TABLE {table} REFRESH"))
                    theirs = seconds(
                        partial(duck.execute, f"CREATE OR REPLACE TABLE {table} AS {QUERIES[name]}")
                    )
                    times.setdefault((name, change), []).append((ours, theirs))
        for name, table in tables.items():
            everything = f"SELECT * FROM {table}"
            if problem := difference(
                client.rows(everything), duck.execute(everything).fetchall(), ordered=False
            ):
                raise SystemExit(f"{name}: {problem}")
        if (actions := client.rows(f"{ACTIONS} WHERE refresh_trigger = 'MANUAL'")) != [("INCREMENTAL",)]:
            raise SystemExit(f"The refreshes were {actions}")
    print(f"\nTPC-H at scale {scale:g}, median of {REPEATS}, in milliseconds\n")
    print(
        "| Totals | Change | Moulin refreshes | DuckDB recomputes | Moulin's speed |\n|---|---|--:|--:|--:|"
    )
    for (name, change), runs in times.items():
        ours, theirs = map(statistics.median, zip(*runs, strict=True))
        print(f"| {name} | {change} | {ours * 1e3:.1f} | {theirs * 1e3:.0f} | {theirs / ours:.1f}x |")


if __name__ == "__main__":
    run_parts("bench-refresh", __doc__, {"refresh": report})
