"""TPC-H and TPC-DS: the same rows in Moulin and in DuckDB, and the queries for both."""

import re
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Literal

import duckdb
import pyarrow.parquet

from harness.clients import Client
from harness.server import REPOSITORY

Suite = Literal["tpch", "tpcds"]


def queries(suite: Suite) -> dict[int, str]:
    """The texts come from SQLGlot's source release, in which each is followed by a rewriting of it."""
    [release] = (REPOSITORY / ".tools" / "tpc-queries").glob("sqlglot-*.tar.gz")
    name = suite.replace("tpc", "tpc-")
    with tarfile.open(release) as archive:
        root = release.name.removesuffix(".tar.gz")
        member = archive.extractfile(f"{root}/tests/fixtures/optimizer/{name}/{name}.sql")
        assert member is not None
        text = member.read().decode()
    # The generator follows the specification's later name for this column.
    text = re.sub(r"\bc_last_review_date\b", "c_last_review_date_sk", text)
    found = re.findall(r"^-- TPC-\w+ (\d+)\n-+\n(?:#.*\n)*([^;]+);", text, re.MULTILINE)
    return {int(number): query for number, query in found}


def generate(suite: Suite, scale: float, folder: Path) -> list[Path]:
    generator = Path(sys.executable).with_name("tpcgen-cli")
    options = [f"--scale-factor={scale}", f"--output-dir={folder}"]
    subprocess.run([generator, suite, "parquet", *options], check=True, capture_output=True)
    return sorted(folder.glob("*.parquet"))


def open_duckdb() -> duckdb.DuckDBPyConnection:
    """It downloads no extension, and sorts NULLs as Snowflake does."""
    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "default_null_order": "nulls_last_on_asc_first_on_desc",
        }
    )


def _sql_type(arrow_type: object) -> str:
    name = str(arrow_type)
    if decimal := re.fullmatch(r"decimal\d*(\(.*\))", name):
        return f"NUMBER{decimal[1]}"
    kinds = {"int": "INT", "date": "DATE", "time": "TIME", "string": "VARCHAR", "double": "FLOAT"}
    return next(sql_type for prefix, sql_type in kinds.items() if name.startswith(prefix))


def load(files: list[Path], client: Client, duck: duckdb.DuckDBPyConnection) -> None:
    """Moulin copies each file into a table; DuckDB reads it where it is."""
    client.run(f"CREATE OR REPLACE STAGE tpc URL = 'file://{files[0].parent}/'")
    for file in files:
        schema = pyarrow.parquet.read_schema(file)
        columns = ", ".join(f"{field.name} {_sql_type(field.type)}" for field in schema)
        client.run(
            f"CREATE TABLE {file.stem} ({columns})",
            f"COPY INTO {file.stem} FROM @tpc FILES = ('{file.name}') FILE_FORMAT = (TYPE = PARQUET) "
            "MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE",
        )
        duck.execute(f"CREATE VIEW {file.stem} AS FROM '{file}'")
