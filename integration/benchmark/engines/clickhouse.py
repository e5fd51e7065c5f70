"""ClickHouse, embedded as chdb, into an unsorted MergeTree table. That build has no crash reporter."""

from collections.abc import Sequence
from pathlib import Path

from chdb.session import Session

from benchmark.datasets import Column, Format, Kind
from benchmark.job import Job, Result, measure
from benchmark.summary import summarize

TYPES = {
    Kind.BIGINT: "Int64",
    Kind.INTEGER: "Int32",
    Kind.MONEY: "Decimal(15, 2)",
    Kind.FLOAT: "Float64",
    Kind.BOOLEAN: "Bool",
    Kind.TEXT: "String",
    Kind.DATE: "Date32",
    Kind.TIMESTAMP: "DateTime64(3, 'UTC')",
}
FORMATS = {
    Format.CSV: "CSVWithNames",
    Format.GZIP_CSV: "CSVWithNames",
    Format.JSON: "JSONEachRow",
    Format.PARQUET: "Parquet",
    Format.AVRO: "Avro",
    Format.ORC: "ORC",
}


def declare(column: Column, low_cardinality: bool) -> str:
    base = f"Nullable({TYPES[column.kind]})" if column.nullable else TYPES[column.kind]
    return f"{column.name} " + (f"LowCardinality({base})" if low_cardinality and column.few_values else base)


def load(job: Job) -> Result:
    columns = ", ".join(declare(column, job.setting == "LowCardinality") for column in job.dataset.columns)
    with Session(str(job.output)) as session:

        def query_row(sql: str) -> Sequence[object]:
            return [column[0].as_py() for column in session.query(sql, "ArrowTable").columns]

        for setting in ("max_threads", "max_insert_threads", "max_parsing_threads"):
            session.query(f"SET {setting} = {job.threads}")
        session.query("CREATE DATABASE bench")
        session.query(f"CREATE TABLE bench.loaded ({columns}) ENGINE = MergeTree ORDER BY ()")
        # Merging parts is work that may wait until after the load.
        session.query("SYSTEM STOP MERGES bench.loaded")
        tables = "SELECT data_paths[1] FROM system.tables WHERE database = 'bench'"
        table_folder = Path(session.query(tables, "RawBLOB").data())

        # By default ClickHouse trims the spaces around a CSV field; the others keep them.
        insert = f"""INSERT INTO bench.loaded
            SELECT * FROM file({{source:String}}, {FORMATS[job.dataset.format]}, $${columns}$$)
            SETTINGS input_format_csv_trim_whitespaces = 0, date_time_input_format = 'best_effort'"""
        cost = measure(lambda: session.query(insert, params={"source": str(job.source)}), table_folder)
        [version] = query_row("SELECT version()")
        return Result(str(version), cost, summarize(job.dataset, "bench.loaded", query_row))
