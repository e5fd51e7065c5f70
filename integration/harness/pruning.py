"""A table of 200 partitions whose bounds rule out nothing, and how much of a table a statement reads."""

import json
from dataclasses import dataclass
from typing import Any

from harness.clients import Client

PARTITIONS = 200
SECONDS = 365 * 86_400
# Both are prime, so no two rows have one id, and every partition has times from all over the year.
ID_STEP, TIME_STEP = 2_654_435_761, 7_368_787

RANGE_FILTER = """SELECT COUNT(*), SUM(amount) FROM events
    WHERE happened_at >= '2026-06-01' AND happened_at < '2026-06-04'"""


@dataclass(frozen=True)
class Reading:
    rows: list[tuple[Any, ...]]
    partitions_read: int
    partitions_total: int


def fill_events(client: Client, partition_rows: int) -> None:
    client.run("CREATE TABLE events (id INT, happened_at TIMESTAMP_NTZ, amount NUMBER(12, 2), note VARCHAR)")
    for first in range(0, PARTITIONS * partition_rows, partition_rows):
        client.run(
            f"""INSERT INTO events
            SELECT n * {ID_STEP} % {2**32},
                DATEADD(SECOND, n * {TIME_STEP} % {SECONDS}, '2026-01-01'::TIMESTAMP_NTZ),
                n % 100000 / 100, 'note ' || n % 1000
            FROM (SELECT {first} + SEQ8() AS n FROM TABLE(GENERATOR(ROWCOUNT => {partition_rows})))"""
        )


def point_lookup(row: int) -> str:
    return f"SELECT * FROM events WHERE id = {row * ID_STEP % 2**32}"


def reading(client: Client, statement: str) -> Reading:
    """The session must not use cached results."""
    rows = client.rows(statement)
    [(read, total)] = client.rows(
        """SELECT partitions_scanned, partitions_total
        FROM TABLE(INFORMATION_SCHEMA.QUERY_HISTORY_BY_SESSION())
        WHERE query_id = LAST_QUERY_ID()"""
    )
    return Reading(rows, read, total)


def clustering(client: Client, table: str) -> dict[str, Any]:
    return dict(json.loads(client.value(f"SELECT SYSTEM$CLUSTERING_INFORMATION('{table}')")))


def search_progress(client: Client, table: str) -> int | None:
    [shown] = client.dicts(f"SHOW TABLES LIKE '{table}'")
    progress: int | None = shown["search_optimization_progress"]
    return progress
