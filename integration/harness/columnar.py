"""Parquet, Avro and ORC files as other libraries write and read them, and their rows as Moulin shows them."""

import io
import json
import math
import struct
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import fastavro
import numpy
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet

from harness.clients import Client

_TIMESTAMP = "YYYY-MM-DD HH24:MI:SS.FF9"
SHOW_EVERY_DIGIT = (
    f"ALTER SESSION SET TIMESTAMP_NTZ_OUTPUT_FORMAT = '{_TIMESTAMP}'"
    f" TIMESTAMP_LTZ_OUTPUT_FORMAT = '{_TIMESTAMP}' TIME_OUTPUT_FORMAT = 'HH24:MI:SS.FF9'"
)
_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def timestamp(count: int, unit: str) -> str:
    seconds, nanos = divmod(count * (10**9 // _UNITS_PER_SECOND[unit]), 10**9)
    return f"{numpy.datetime64(seconds, 's')}.{nanos:09}".replace("T", " ")


def shown(value: Any) -> Any:
    """A Python value as `parse` gives it from a VARIANT, after SHOW_EVERY_DIGIT."""
    match value:
        case dict():
            return {str(key): shown(member) for key, member in value.items()}
        case list():
            return [shown(item) for item in value]
        case bytes():
            return value.hex().upper()
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case datetime():
            clock = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
            return clock.isoformat(" ", "microseconds") + "000"
        case time():
            return value.isoformat("microseconds") + "000"
        case date() | uuid.UUID():
            return str(value)
    return value


def parse(text: str | None) -> Any:
    """Moulin prints a FLOAT with an exponent, and a NUMBER without."""
    return text and json.loads(
        text,
        parse_float=lambda digits: float(digits) if "e" in digits else Decimal(digits),
        parse_constant=str,
    )


def _shown_scalar(scalar: Any, maps_are_objects: bool) -> Any:
    def inner(scalar: Any) -> Any:
        return _shown_scalar(scalar, maps_are_objects)

    match scalar:
        case _ if not scalar.is_valid:
            return None
        case pa.TimestampScalar():
            return timestamp(scalar.value, scalar.type.unit)
        case pa.Time32Scalar() | pa.Time64Scalar():
            return timestamp(scalar.value, scalar.type.unit).split()[1]
        case pa.MapScalar():
            entries = [{"key": inner(entry[0]), "value": inner(entry[1])} for entry in scalar.values]
            return {str(entry["key"]): entry["value"] for entry in entries} if maps_are_objects else entries
        case pa.ListScalar():
            return [inner(item) for item in scalar.values]
        case pa.StructScalar():
            return {name: inner(field) for name, field in scalar.items()}
        case pa.UnionScalar():
            return {"tag": scalar.type_code, "value": inner(scalar.value)}
        case pa.JsonScalar():
            return json.loads(scalar.as_py())
    return shown(scalar.as_py())


def reference_rows(path: Path) -> list[Any]:
    """The rows that pyarrow or fastavro reads. Parquet's maps are as the vectorized scanner gives them."""
    if path.suffix == ".avro":
        with path.open("rb") as file:
            return [shown(record) for record in fastavro.reader(file)]
    is_parquet = path.suffix == ".parquet"
    table = pyarrow.parquet.read_table(path) if is_parquet else pyarrow.orc.read_table(path)
    columns = [[_shown_scalar(scalar, is_parquet) for scalar in column] for column in table.columns]
    return [dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)]


def _interval(data: bytes, *_: object) -> dict[str, int]:
    return dict(zip(["months", "days", "milliseconds"], struct.unpack("<3I", data), strict=True))


# fastavro leaves these logical types as they are stored.
fastavro.read.LOGICAL_READERS.update(
    {
        "long-timestamp-nanos": lambda count, *_: timestamp(count, "ns"),
        "long-local-timestamp-nanos": lambda count, *_: timestamp(count, "ns"),
        "fixed-uuid": lambda data, *_: uuid.UUID(bytes=data),
        "fixed-duration": _interval,
    }
)


def avro_bytes(fields: dict[str, Any], records: Any, **options: Any) -> bytes:
    schema = {"type": "record", "name": "row", "fields": [{"name": n, "type": t} for n, t in fields.items()]}
    file = io.BytesIO()
    fastavro.writer(file, schema, records, **options)
    return file.getvalue()


def write(path: Path, table: Any, **options: Any) -> Path:
    """Writes an Arrow table, in the format that the name says."""
    if path.suffix == ".avro":
        types = {pa.int64(): "long", pa.string(): "string", pa.float64(): "double", pa.binary(): "bytes"}
        fields = {field.name: ["null", types[field.type]] for field in table.schema}
        path.write_bytes(avro_bytes(fields, table.to_pylist(), **options))
    else:
        (pyarrow.orc if path.suffix == ".orc" else pyarrow.parquet).write_table(table, path, **options)
    return path


def write_variants(path: Path, column: Any) -> Path:
    """Writes a struct as the Parquet VARIANT column `v`, by adding the label that pyarrow cannot write."""
    data = write(path, pa.table({"v": column}), store_schema=False).read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    # In Thrift: the name and the number of children, then field 10 holding an empty field 16.
    group = b"\x18\x01v\x15" + bytes([2 * column.type.num_fields])
    footer = data[start:-8].replace(group, group + b"\x5c\x0c\x20\x00\x00", 1)
    path.write_bytes(data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    return path


def _format_of(path: Path, options: str) -> str:
    return f"TYPE = {path.suffix[1:]} {options}"


def loaded_whole(client: Client, path: Path, options: str = "") -> list[Any]:
    """The rows of a file in stage `s`, loaded as one VARIANT each."""
    client.run(
        "CREATE OR REPLACE TABLE whole (n INT, v VARIANT)",
        "COPY INTO whole FROM (SELECT METADATA$FILE_ROW_NUMBER, $1 FROM @s)"
        f" FILES = ('{path.name}') FILE_FORMAT = ({_format_of(path, options)})",
    )
    return [parse(text) for (text,) in client.rows("SELECT v FROM whole ORDER BY n")]


def loaded_by_name(client: Client, path: Path, options: str = "") -> list[Any]:
    """The rows of a file in stage `s`, loaded into the columns that INFER_SCHEMA gives."""
    client.run(f"CREATE OR REPLACE FILE FORMAT f {_format_of(path, options)}")
    types = dict(
        client.rows(
            "SELECT column_name, type FROM TABLE(INFER_SCHEMA("
            f"LOCATION => '@s', FILE_FORMAT => 'f', FILES => '{path.name}')) ORDER BY order_id"
        )
    )
    declared = ", ".join(f'"{name}" {sql_type}' for name, sql_type in types.items())
    client.run(
        f"CREATE OR REPLACE TABLE named (row_number INT, {declared})",
        f"COPY INTO named FROM @s FILES = ('{path.name}') FILE_FORMAT = f"
        " MATCH_BY_COLUMN_NAME = CASE_SENSITIVE"
        " INCLUDE_METADATA = (row_number = METADATA$FILE_ROW_NUMBER)",
    )
    selected = ", ".join(f'"{name}"::VARIANT' for name in types)
    rows = client.rows(f"SELECT {selected} FROM named ORDER BY row_number")
    return [dict(zip(types, map(parse, row), strict=True)) for row in rows]
