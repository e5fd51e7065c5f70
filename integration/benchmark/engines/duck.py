"""DuckDB, into a table of its own format or into Parquet."""

from pathlib import Path

import duckdb

from benchmark.datasets import Dataset, Format, Kind
from benchmark.job import Job, Result, measure
from benchmark.summary import Summary, summarize

TYPES = {
    Kind.BIGINT: "BIGINT",
    Kind.INTEGER: "INTEGER",
    Kind.MONEY: "DECIMAL(15, 2)",
    Kind.FLOAT: "DOUBLE",
    Kind.BOOLEAN: "BOOLEAN",
    Kind.TEXT: "VARCHAR",
    Kind.DATE: "DATE",
    Kind.TIMESTAMP: "TIMESTAMP",
}


def connect_duckdb(database: Path | None = None) -> duckdb.DuckDBPyConnection:
    # The wheel has Parquet and JSON built in. By default DuckDB downloads any other extension on first use.
    connection = duckdb.connect(
        database or ":memory:",
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False},
    )
    connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return connection


def literal(path: Path) -> str:
    # Binding a parameter makes DuckDB import pandas, which would count against its time and memory.
    return "'" + str(path).replace("'", "''") + "'"


def query_file(dataset: Dataset, source: Path) -> str:
    if dataset.format is Format.PARQUET:
        return f"FROM read_parquet({literal(source)})"
    columns = ", ".join(f"{column.name}: '{TYPES[column.kind]}'" for column in dataset.columns)
    if dataset.is_csv:
        reader = f"""read_csv({literal(source)}, header = true, delim = ',', quote = '"', escape = '"'"""
    else:
        reader = f"read_json({literal(source)}, format = 'newline_delimited'"
    return f"FROM {reader}, auto_detect = false, columns = {{{columns}}})"


def load(job: Job) -> Result:
    query = query_file(job.dataset, job.source)
    into_table = job.setting.startswith("table")
    with connect_duckdb(job.output / "bench.duckdb" if into_table else None) as database:
        database.execute(f"SET threads = {job.threads}")
        database.execute(f"SET preserve_insertion_order = {job.setting == 'table, in order'}")
        if into_table:
            sql = f"CREATE TABLE loaded AS {query}"
            # A commit is durable without a checkpoint, so none is forced.
            cost = measure(lambda: database.execute(sql), job.output)
            summary = summarize(job.dataset, "loaded", lambda sql: database.execute(sql).fetchall()[0])
        else:
            options = f"FORMAT parquet, COMPRESSION {job.setting}, PER_THREAD_OUTPUT"
            sql = f"COPY ({query}) TO {literal(job.output)} ({options})"
            cost = measure(lambda: database.execute(sql), job.output)
            summary = summarize_parquet(job.dataset, job.output)
    return Result(duckdb.__version__, cost, summary)


def summarize_parquet(dataset: Dataset, folder: Path) -> Summary:
    files = [str(path) for path in folder.glob("*.parquet")]
    with connect_duckdb() as database:
        return summarize(dataset, "read_parquet(?)", lambda sql: database.execute(sql, [files]).fetchall()[0])
