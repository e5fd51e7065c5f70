"""Rows that statements write, against DuckDB's own tables."""

import sys
from collections.abc import Iterator
from functools import partial

import duckdb

from benchmark.datasets import LINEITEM
from benchmark.engines.duck import connect_duckdb
from benchmark.interfaces.bench import Bench, Row, Session, Timing, seconds_of
from benchmark.interfaces.inputs import Input
from benchmark.interfaces.results import tables

COPY_TABLE = "CREATE OR REPLACE TABLE copied AS SELECT * FROM t"
WIDTHS = (100, 1500)
WIDE_ROWS = 10_000
CHANGED_ROWS = 100


def _copy_table(session: Session, source: Input) -> Timing:
    timing = session.time(lambda: session.client.run(COPY_TABLE))
    session.check(source, "copied")
    return timing


def _run(database: duckdb.DuckDBPyConnection, sql: str) -> float:
    return seconds_of(lambda: database.execute(sql))


def insert_select(bench: Bench) -> Iterator[Row]:
    for source in bench.inputs.sizes(LINEITEM):
        with tables(bench, source) as (session, database):
            ours = bench.best(partial(_copy_table, session, source))
            yield Row(
                "CREATE TABLE AS",
                source.label,
                ours,
                bench.peer("DuckDB", partial(_run, database, COPY_TABLE)),
            )


def _wide_merge(bench: Bench, width: int) -> Row:
    """Half of the changes are new rows the first time, and all are updates after that."""
    names = [f"c{n}" for n in range(1, width)]

    def create(table: str, ids: str, salt: int) -> str:
        values = ", ".join(
            f"((id + {salt}) * {n} % 1000)::BIGINT AS {name}" for n, name in enumerate(names, 1)
        )
        return f"CREATE TABLE {table} AS SELECT id, {values} FROM ({ids})"

    def fill(numbers: str) -> list[str]:
        changed = (
            f"SELECT n * {2 * WIDE_ROWS // CHANGED_ROWS} AS id FROM ({numbers}) WHERE n < {CHANGED_ROWS}"
        )
        return [create("t", f"SELECT n AS id FROM ({numbers})", 0), create("changes", changed, 7)]

    merge = (
        "MERGE INTO t USING changes s ON t.id = s.id"
        f" WHEN MATCHED THEN UPDATE SET {', '.join(f'{name} = s.{name}' for name in names)}"
        f" WHEN NOT MATCHED THEN INSERT VALUES (s.id, {', '.join(f's.{name}' for name in names)})"
    )
    check = f"SELECT count(*), sum(id), {', '.join(f'sum({name})' for name in names[::50])} FROM t"
    with bench.session() as session, bench.scratch() as folder, connect_duckdb(folder / "db") as database:
        session.client.run(*fill(f"SELECT SEQ8() AS n FROM TABLE(GENERATOR(ROWCOUNT => {WIDE_ROWS}))"))
        database.execute("; ".join([*fill(f"SELECT range AS n FROM range({WIDE_ROWS})"), "CHECKPOINT"]))
        ours = bench.best(lambda: session.time(lambda: session.client.run(merge)))
        peer = bench.peer("DuckDB", partial(_run, database, merge))
        if session.client.rows(check) != database.execute(f"{merge}; {check}").fetchall():
            sys.exit(f"After a MERGE on {width} columns, Moulin and DuckDB have different rows.")
    return Row("MERGE", f"{CHANGED_ROWS} rows into {WIDE_ROWS:,}, of {width:,} columns", ours, peer)


def wide_merge(bench: Bench) -> Iterator[Row]:
    return (_wide_merge(bench, width) for width in WIDTHS)
