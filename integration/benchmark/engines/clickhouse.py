"""ClickHouse, embedded as chdb, into an unsorted MergeTree table. That build has no crash reporter."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from chdb.session import Session

from benchmark.datasets import ODD_TIMESTAMP, Column, Dataset, Format, Kind
from benchmark.job import Job, Result, measure
from benchmark.summary import paths_as_columns, summarize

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
    Format.JSON: "JSONEachRow",
    Format.PARQUET: "Parquet",
    Format.AVRO: "Avro",
    Format.ORC: "ORC",
}

# Together these take a third off the time for thousands of small files.
SMALL_FILES = """input_format_parallel_parsing = 0, storage_file_read_method = 'pread', max_block_size = 1024,
    max_read_buffer_size = 65536, use_cache_for_count_from_files = 0, use_hive_partitioning = 0,
    input_format_csv_detect_header = 0, input_format_defaults_for_omitted_fields = 0,
    input_format_null_as_default = 0, date_time_input_format = 'basic'"""


def declare(column: Column, low_cardinality: bool) -> str:
    base = f"Nullable({TYPES[column.kind]})" if column.nullable else TYPES[column.kind]
    return f"{column.name} " + (f"LowCardinality({base})" if low_cardinality and column.few_values else base)


def statements(dataset: Dataset, low_cardinality: bool) -> tuple[str, str]:
    """The table's columns, and the query that fills them from `{source}`."""
    if dataset.into_variant:
        return "record JSON", "SELECT * FROM file({source:String}, JSONAsObject, 'record JSON')"
    fields = dataset.columns
    if dataset.has_odd_timestamps:
        parse = f"parseDateTime({{}}, '{ODD_TIMESTAMP.replace('%M', '%i')}', 'UTC')"
        fields = tuple(
            replace(one, kind=Kind.TEXT, transform=parse) if one.kind is Kind.TIMESTAMP else one
            for one in fields
        )
    stored, read = (
        ", ".join(declare(one, low_cardinality) for one in side) for side in (dataset.columns, fields)
    )
    values = ", ".join(one.transform.format(one.name) for one in fields)
    return stored, f"SELECT {values} FROM file({{source:String}}, {FORMATS[dataset.format]}, $${read}$$)"


def load(job: Job) -> Result:
    columns, query = statements(job.dataset, job.setting == "LowCardinality")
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
        session.query("SET input_format_csv_trim_whitespaces = 0, date_time_input_format = 'best_effort'")
        if job.setting == "small files":
            session.query(f"SET {SMALL_FILES}")
        if job.dataset.spoilt_column:
            session.query("SET input_format_allow_errors_num = 1000000000")
        insert, source = f"INSERT INTO bench.loaded {query}", str(job.dataset.glob(job.source))
        cost = measure(lambda: session.query(insert, params={"source": source}), table_folder)
        [version] = query_row("SELECT version()")
        table = paths_as_columns(
            job.dataset, "bench.loaded", lambda path, kind: f"record.{path}::Nullable({TYPES[kind]})"
        )
        return Result(str(version), cost, summarize(job.dataset, table, query_row))
