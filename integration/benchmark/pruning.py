"""A range filter before and after clustering, and a look-up before and after search optimization."""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmark.pipes.bench import new_server, peak_mib
from benchmark.pipes.parts import run_parts
from harness import Client
from harness.pruning import (
    PARTITIONS,
    RANGE_FILTER,
    clustering,
    fill_events,
    point_lookup,
    reading,
    search_progress,
)

# Compaction leaves partitions of this size alone.
PARTITION_ROWS = 150_000
FULL_PARTITION_ROWS = 1 << 20
LEAST_PARTITION_ROWS = 1_000
SHARE_READ_MAX = 0.05
REPEATS = 7
PATIENCE_SECONDS = 3600


def median_ms(client: Client, query: str) -> float:
    def once() -> float:
        start = time.perf_counter()
        client.run(query)
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(REPEATS)) * 1000


def compare(
    client: Client, case: str, query: str, change: str, is_done: Callable[[], bool], history: str
) -> bool:
    """Prints the case's row, and says whether it reads few enough partitions."""
    before, before_ms = reading(client, query), median_ms(client, query)
    start = time.monotonic()
    client.run(f"ALTER TABLE events {change}")
    while not is_done():
        if time.monotonic() - start > PATIENCE_SECONDS:
            sys.exit(f"{case}: the background work did not end.")
        time.sleep(0.5)
    elapsed = time.monotonic() - start
    after, after_ms = reading(client, query), median_ms(client, query)
    if not before.rows or after.rows != before.rows:
        sys.exit(f"{case}: the query gave {before.rows}, and then {after.rows}.")
    work = client.value(f"SELECT SUM(compute_seconds) FROM snowflake.account_usage.{history}")
    print(
        f"| {case} | {before.partitions_read} of {before.partitions_total} "
        f"| {after.partitions_read} of {after.partitions_total} "
        f"| {before_ms:.1f} | {after_ms:.1f} | {work:.1f} | {elapsed:.1f} |",
        flush=True,
    )
    return after.partitions_read < SHARE_READ_MAX * after.partitions_total


def report(binary: Path, work: Path, scale: float) -> None:
    rows = max(int(PARTITION_ROWS * scale), LEAST_PARTITION_ROWS)
    full_rows = max(int(FULL_PARTITION_ROWS * min(scale, 1)), LEAST_PARTITION_ROWS)
    with new_server(binary, work, {"MOULIN_PARTITION_ROWS": str(full_rows)}) as (server, client):
        client.run("ALTER SESSION SET USE_CACHED_RESULT = FALSE")
        fill_events(client, rows)
        print(f"\n{PARTITIONS * rows:,} rows. Median of {REPEATS} reads.\n")
        print("| Case | Partitions before | After | Before, ms | After, ms | Work, s | With rests, s |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        met = [
            compare(
                client,
                "Three days of a year, clustered",
                RANGE_FILTER,
                "CLUSTER BY (happened_at)",
                lambda: clustering(client, "events")["average_depth"] == 1,
                "automatic_clustering_history",
            ),
            compare(
                client,
                "One id, with search optimization",
                point_lookup(PARTITIONS * rows // 2),
                "ADD SEARCH OPTIMIZATION ON EQUALITY(id)",
                lambda: search_progress(client, "events") == 100,
                "search_optimization_history",
            ),
        ]
        rewritten = client.value(
            "SELECT SUM(num_rows_reclustered) FROM snowflake.account_usage.automatic_clustering_history"
        )
        [table] = client.dicts("SHOW TABLES LIKE 'events'")
        print(
            f"\nEach row was rewritten {rewritten / (PARTITIONS * rows):.1f} times. The table takes "
            f"{table['bytes'] / 2**20:.1f} MiB and its filters "
            f"{table['search_optimization_bytes'] / 2**20:.1f} MiB. "
            f"The server's peak memory was {peak_mib(server):.0f} MiB."
        )
    if not all(met):
        sys.exit(f"A query read {SHARE_READ_MAX:.0%} of the partitions, or more.")


if __name__ == "__main__":
    run_parts("bench-pruning", __doc__, {"pruning": report})
