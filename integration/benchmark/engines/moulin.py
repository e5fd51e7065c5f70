"""Moulin with its default settings, through COPY from Snowflake's Python connector."""

import subprocess

from benchmark.datasets import Dataset, Format, Kind
from benchmark.job import Job, Result, measure
from benchmark.summary import paths_as_columns, summarize
from harness import Server, eventually

TYPES = {
    Kind.BIGINT: "BIGINT",
    Kind.INTEGER: "INTEGER",
    Kind.MONEY: "NUMBER(15, 2)",
    Kind.FLOAT: "FLOAT",
    Kind.BOOLEAN: "BOOLEAN",
    Kind.TEXT: "VARCHAR",
    Kind.DATE: "DATE",
    Kind.TIMESTAMP: "TIMESTAMP_NTZ(3)",
}
CSV = """ SKIP_HEADER = 1 FIELD_OPTIONALLY_ENCLOSED_BY = '"'"""
ODD_TIMESTAMP = " TIMESTAMP_FORMAT = 'DD/MON/YYYY HH12:MI:SS AM'"


def create_statement(dataset: Dataset) -> str:
    columns = ", ".join(
        f"{column.name} {TYPES[column.kind]}{'' if column.nullable else ' NOT NULL'}"
        for column in dataset.columns
    )
    return f"CREATE TABLE loaded ({'record VARIANT' if dataset.into_variant else columns})"


def copy_statement(dataset: Dataset) -> str:
    is_csv = dataset.format is Format.CSV
    source = f"@source/{dataset.file_name}/" if dataset.parts > 1 else "@source"
    if dataset.has_transform:
        fields = (
            column.transform.format(
                (f"${number}" if is_csv else f"$1:{column.name}") + f"::{TYPES[column.kind]}"
            )
            for number, column in enumerate(dataset.columns, 1)
        )
        source = f"(SELECT {', '.join(fields)} FROM {source})"
    file_format = dataset.format.name + CSV * is_csv + ODD_TIMESTAMP * dataset.has_odd_timestamps
    options = [f"FILES = ('{dataset.file_name}')"] if dataset.parts == 1 else []
    options.append(f"FILE_FORMAT = (TYPE = {file_format})")
    if not (is_csv or dataset.has_transform or dataset.into_variant):
        options.append("MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE")
    if dataset.spoilt_column:
        options.append("ON_ERROR = CONTINUE")
    return f"COPY INTO loaded FROM {source} {' '.join(options)}"


def load(job: Job, stage: str | None = None) -> Result:
    """`stage` gives the options of another stage than the file's folder."""
    copy = copy_statement(job.dataset)
    table = paths_as_columns(job.dataset, "loaded", lambda path, kind: f"record:{path}::{TYPES[kind]}")
    settings = {
        "MOULIN_THREADS": str(job.threads),
        "MOULIN_ADOPT_PARQUET_PAGES": str(job.dataset.may_adopt).lower(),
        # Only the check uses it, for the distinct comments of a large file.
        "MOULIN_QUERY_MEMORY": "12 GiB",
    }
    server = Server(job.moulin_binary, job.output / "data", job.source.parent, job.output / "log", settings)
    server.start()
    try:
        with server.connect() as client:
            client.run("CREATE DATABASE bench", "USE SCHEMA bench.public", create_statement(job.dataset))
            client.rows("CREATE STAGE source URL = %s", [f"file://{job.source.parent}/"])
            if stage:
                client.run(f"ALTER STAGE source SET {stage}")
            # A new server sets some disk space aside, which is no part of a load.
            eventually((server.data_dir / "ballast").exists, True)
            cost = measure(lambda: client.run(copy), server.data_dir, server.process.pid)
            summary = summarize(job.dataset, table, lambda sql: client.rows(sql)[0])
    finally:
        server.kill()
    version = subprocess.check_output([job.moulin_binary, "--version"], text=True).split()[-1]
    return Result(version, cost, summary)
