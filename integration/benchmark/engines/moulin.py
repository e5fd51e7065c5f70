"""Moulin with its default settings, through COPY from Snowflake's Python connector."""

import subprocess

from benchmark.datasets import Kind
from benchmark.job import Job, Result, measure
from benchmark.summary import summarize
from harness import Server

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
CSV = """FILE_FORMAT = (TYPE = CSV SKIP_HEADER = 1 FIELD_OPTIONALLY_ENCLOSED_BY = '"')"""


def load(job: Job, stage: str | None = None) -> Result:
    """`stage` gives the options of another stage than the file's folder."""
    columns = ", ".join(
        f"{column.name} {TYPES[column.kind]}{'' if column.nullable else ' NOT NULL'}"
        for column in job.dataset.columns
    )
    by_name = f"FILE_FORMAT = (TYPE = {job.dataset.format.name}) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE"
    options = CSV if job.dataset.is_csv else by_name
    copy = f"COPY INTO loaded FROM @source FILES = ('{job.source.name}') {options}"
    threads = {"MOULIN_THREADS": str(job.threads)}
    server = Server(job.moulin_binary, job.output / "data", job.source.parent, job.output / "log", threads)
    server.start()
    try:
        with server.connect() as client:
            client.run("CREATE DATABASE bench", "USE SCHEMA bench.public", f"CREATE TABLE loaded ({columns})")
            client.rows("CREATE STAGE source URL = %s", [f"file://{job.source.parent}/"])
            if stage:
                client.run(f"ALTER STAGE source SET {stage}")
            cost = measure(lambda: client.run(copy), server.data_dir, server.process.pid)
            summary = summarize(job.dataset, "loaded", lambda sql: client.rows(sql)[0])
    finally:
        server.kill()
    version = subprocess.check_output([job.moulin_binary, "--version"], text=True).split()[-1]
    return Result(version, cost, summary)
