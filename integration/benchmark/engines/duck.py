"""DuckDB, into a table of its own format or into Parquet."""

from pathlib import Path

import duckdb

from benchmark.datasets import ODD_TIMESTAMP, Dataset, Format, Kind
from benchmark.job import Job, Result, measure
from benchmark.summary import Summary, paths_as_columns, summarize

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
    """Starts with FROM, unless the dataset has a transform or is stored whole."""
    files = literal(dataset.glob(source))
    if dataset.format is Format.PARQUET:
        return f"FROM read_parquet({files})"
    if dataset.into_variant:
        return f"SELECT json::VARIANT AS record FROM read_ndjson_objects({files})"
    if dataset.format is Format.CSV:
        reader = f"""read_csv({files}, header = true, delim = ',', quote = '"', escape = '"'"""
    else:
        reader = f"read_json({files}, format = 'newline_delimited'"
    if dataset.has_odd_timestamps:
        reader += f", timestampformat = '{ODD_TIMESTAMP}'"
    columns = ", ".join(f"{column.name}: '{TYPES[column.kind]}'" for column in dataset.columns)
    reader += f", auto_detect = false, columns = {{{columns}}}"
    if dataset.spoilt_column:
        return f"FROM {reader}, ignore_errors = true) WHERE {dataset.spoilt_column} IS NOT NULL"
    stored = ", ".join(f"{one.transform.format(one.name)} AS {one.name}" for one in dataset.columns)
    return f"SELECT {stored} FROM {reader})" if dataset.has_transform else f"FROM {reader})"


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
            summary = summarize_table(job.dataset, database, "loaded")
        else:
            options = f"FORMAT parquet, COMPRESSION {job.setting}, PER_THREAD_OUTPUT"
            sql = f"COPY ({query}) TO {literal(job.output)} ({options})"
            cost = measure(lambda: database.execute(sql), job.output)
            summary = summarize_parquet(job.dataset, job.output)
    return Result(duckdb.__version__, cost, summary)


def summarize_parquet(dataset: Dataset, folder: Path) -> Summary:
    with connect_duckdb() as database:
        return summarize_table(dataset, database, f"read_parquet({literal(folder / '*.parquet')})")


def summarize_table(dataset: Dataset, database: duckdb.DuckDBPyConnection, table: str) -> Summary:
    table = paths_as_columns(dataset, table, lambda path, kind: f"(record.{path})::{TYPES[kind]}")
    return summarize(dataset, table, lambda sql: database.execute(sql).fetchall()[0])
