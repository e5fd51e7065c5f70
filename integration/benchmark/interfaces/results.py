"""The ways out of a table. DuckDB has the same rows in a table of its own."""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

from benchmark.datasets import EVENTS, LINEITEM, Dataset, Format
from benchmark.engines import duck
from benchmark.interfaces.bench import Bench, Row, Session, Timing, seconds_of
from benchmark.interfaces.inputs import Input
from benchmark.job import measure
from benchmark.summary import summarize

JSON_SHARE = 0.05


@dataclass(frozen=True)
class Unload:
    name: str
    dataset: Dataset
    format: Format
    ours: str
    duckdb: str


_CSV = (
    """FROM t HEADER = TRUE FILE_FORMAT = (TYPE = CSV FIELD_OPTIONALLY_ENCLOSED_BY = '"' COMPRESSION = {})"""
)
_MEMBERS = ", ".join(f"'{column.name}', {column.name}" for column in EVENTS.columns)
_JSON = f"FROM (SELECT OBJECT_CONSTRUCT({_MEMBERS}) FROM t) FILE_FORMAT = (TYPE = JSON COMPRESSION = NONE)"
_PARQUET = "FROM t HEADER = TRUE FILE_FORMAT = (TYPE = PARQUET)"
UNLOADS = (
    Unload("CSV", LINEITEM, Format.CSV, _CSV.format("NONE"), "FORMAT csv"),
    Unload("gzip CSV", LINEITEM, Format.CSV, _CSV.format("GZIP"), "FORMAT csv, COMPRESSION gzip"),
    Unload("Parquet", LINEITEM, Format.PARQUET, _PARQUET, "FORMAT parquet"),
    Unload("JSON", EVENTS, Format.JSON, _JSON, "FORMAT json"),
)


@contextlib.contextmanager
def tables(bench: Bench, source: Input) -> Iterator[tuple[Session, duckdb.DuckDBPyConnection]]:
    """Both engines, with the rows in table `t`."""
    with (
        bench.session() as session,
        bench.scratch() as folder,
        duck.connect_duckdb(folder / "db") as database,
    ):
        session.fill(source)
        database.execute("SET preserve_insertion_order = false")
        if bench.has_peers:
            database.execute(f"CREATE TABLE t AS {duck.query_file(source.dataset, source.path)}; CHECKPOINT")
        yield session, database


def _unload(session: Session, source: Input, how: Unload) -> Timing:
    timing = session.time(lambda: session.client.run(f"COPY INTO @s/out/ {how.ours}"))
    written = Input(replace(source.dataset, format=how.format), session.folder / "out" / "*")
    source.check("Moulin's unload", written.expected)
    shutil.rmtree(session.folder / "out")
    return timing


def _unload_duckdb(database: duckdb.DuckDBPyConnection, folder: Path, how: Unload) -> float:
    sql = f"COPY t TO {duck.literal(folder)} ({how.duckdb}, PER_THREAD_OUTPUT)"
    seconds = measure(lambda: database.execute(sql), folder).seconds
    shutil.rmtree(folder)
    return seconds


def unload(bench: Bench) -> Iterator[Row]:
    for source in [*bench.inputs.sizes(LINEITEM), *bench.inputs.sizes(EVENTS)]:
        with tables(bench, source) as (session, database):
            for how in (how for how in UNLOADS if how.dataset == source.dataset):
                ours = bench.best(partial(_unload, session, source, how))
                peer = bench.peer("DuckDB", partial(_unload_duckdb, database, session.folder / "peer", how))
                yield Row(f"Unload to {how.name}", source.label, ours, peer)


def _check_fetched(source: Input, table: object) -> None:
    with duck.connect_duckdb() as database:
        database.register("fetched", table)
        typed = ", ".join(f"{one.name}::{duck.TYPES[one.kind]} {one.name}" for one in source.dataset.columns)
        database.execute(f"CREATE TABLE t AS SELECT {typed} FROM fetched")
        source.check(
            "The driver", summarize(source.dataset, "t", lambda sql: database.execute(sql).fetchall()[0])
        )


def _fetch(session: Session, source: Input, as_arrow: bool) -> Timing:
    import pyarrow

    cursor, fetched = session.client.connection.cursor(), list[Any]()
    cursor.execute(
        f"ALTER SESSION SET PYTHON_CONNECTOR_QUERY_RESULT_FORMAT = {'ARROW' if as_arrow else 'JSON'}"
    )

    def run() -> None:
        cursor.execute("SELECT * FROM t")
        fetched.append(cursor.fetch_arrow_all() if as_arrow else cursor.fetchall())

    timing, names = session.time(run), [column.name for column in source.dataset.columns]
    [rows] = fetched
    _check_fetched(source, rows if as_arrow else pyarrow.table(list(zip(*rows, strict=True)), names=names))
    return timing


def _fetch_duckdb(database: duckdb.DuckDBPyConnection, as_arrow: bool) -> float:
    rows = database.sql("FROM t")
    take: Callable[[], object] = rows.to_arrow_table if as_arrow else rows.fetchall
    return seconds_of(take)


def fetch(bench: Bench) -> Iterator[Row]:
    """Through the Python connector, whose own work is most of the time. DuckDB is in the client's process."""
    for name, as_arrow, share in [("Fetch Arrow", True, 1), ("Fetch JSON as tuples", False, JSON_SHARE)]:
        for source in bench.inputs.sizes(LINEITEM, share):
            with tables(bench, source) as (session, database):
                ours = bench.best(partial(_fetch, session, source, as_arrow))
                peer = bench.peer("DuckDB, in process", partial(_fetch_duckdb, database, as_arrow))
                yield Row(name, source.label, ours, peer)
