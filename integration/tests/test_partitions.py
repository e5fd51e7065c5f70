"""pyarrow and DuckDB read back every shape of partition that the server writes."""

import csv
import datetime as dt
import io
import json
import math
import random
import sqlite3
import uuid
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import drop_file

pytestmark = pytest.mark.connector4

EPOCH = dt.datetime(1970, 1, 1)
NULL = "\\N"
WORDS = ["quick", "brown", "foxes", "jump", "über", "lazy", "dogs", "氷河"]


@dataclass
class Shape:
    """`make` gives a value's CSV text, and what each of the column's Parquet fields must then hold."""

    sql_type: str
    make: Callable[[random.Random, int], tuple[str, dict[str, Any]]]
    physical_type: str


def plain(sql_type: str, physical_type: str, value: Callable[[random.Random, int], Any], text=str) -> Shape:
    def make(rng, row):
        made = value(rng, row)
        return text(made), {"": made}

    return Shape(sql_type, make, physical_type)


def number(digits: int, scale: int, physical_type: str) -> Shape:
    def value(rng, _):
        most = 10**digits - 1
        return Decimal(f"{rng.choice([most, -most, rng.randint(-most, most)])}e-{scale}")

    return plain(f"NUMBER(38,{scale})", physical_type, value, "{:f}".format)


def timestamp(sql_type: str, nanos_from_row: int | None, zoned: bool = False) -> Shape:
    def make(rng, row):
        moment = dt.datetime(1000, 1, 2) + dt.timedelta(
            microseconds=rng.randrange(8990 * 365 * 86_400 * 10**6)
        )
        nanos = rng.randrange(1000) if nanos_from_row is not None and row >= nanos_from_row else 0
        offset = rng.choice([0, 330, -480]) if zoned else 0
        zone = f" {'-' if offset < 0 else '+'}{abs(offset) // 60:02}:{abs(offset) % 60:02}" if zoned else ""
        micros = (moment - dt.timedelta(minutes=offset) - EPOCH) // dt.timedelta(microseconds=1)
        return f"{moment:%Y-%m-%d %H:%M:%S.%f}{nanos:03}{zone}", {
            "": micros,
            "$NANOS": nanos,
            "$OFFSET": offset,
        }

    return Shape(sql_type, make, "INT64")


def time_of_day(rng, _):
    seconds, nanos = rng.randrange(86_400), rng.randrange(10**9)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{nanos:09}", {
        "": seconds * 10**9 + nanos
    }


def prose(rng, _):
    return " ".join(rng.choices(WORDS, k=rng.randint(5, 20)))


SHAPES = {
    "FLAG": plain("BOOLEAN", "BOOLEAN", lambda rng, _: rng.random() < 0.5),
    "SERIAL": plain("INT", "INT32", lambda _, row: row),
    "DIGITS_9": number(9, 2, "INT32"),
    "DIGITS_18": number(18, 4, "INT64"),
    "DIGITS_19": number(19, 0, "FIXED_LEN_BYTE_ARRAY"),
    "DIGITS_38": number(38, 10, "FIXED_LEN_BYTE_ARRAY"),
    "TINY": number(3, 30, "FIXED_LEN_BYTE_ARRAY"),
    "MEASURE": plain("FLOAT", "DOUBLE", lambda rng, _: rng.choice([rng.gauss(), math.inf, 0.0])),
    "WITH_NAN": plain("FLOAT", "DOUBLE", lambda rng, _: rng.choice([rng.gauss(), math.nan])),
    "PRICES": plain("NUMBER(9, 2)", "INT32", lambda rng, _: Decimal(rng.choice([-5, 99, 1_000_000]))),
    "OWNERS": plain(
        "INT", "INT64", lambda rng, row: rng.randrange(9 if row < 4000 else 10**6) * 10**11 + 10**10
    ),
    "RATING": plain("FLOAT", "DOUBLE", lambda rng, _: rng.randint(1, 10) / 2),
    "STREETS": plain("VARCHAR", "BYTE_ARRAY", lambda rng, _: f"{rng.randrange(1500)} Long Acre Road"),
    "CONSTANT": plain("VARCHAR", "BYTE_ARRAY", lambda *_: "always the same value"),
    "FEW": plain("VARCHAR", "BYTE_ARRAY", lambda rng, _: rng.choice(WORDS)),
    "PROSE": plain("VARCHAR", "BYTE_ARRAY", prose),
    "IDS": plain("VARCHAR", "BYTE_ARRAY", lambda rng, _: str(uuid.UUID(int=rng.getrandbits(128)))),
    # Too big for a dictionary only once it has begun, and compressible only in part.
    "SHIFTING": plain(
        "VARCHAR",
        "BYTE_ARRAY",
        lambda rng, row: (
            "few" if row < 2000 else prose(rng, row) * 8 if row < 5000 else rng.randbytes(40).hex()
        ),
    ),
    "BYTES": plain("BINARY", "BYTE_ARRAY", lambda rng, _: rng.randbytes(rng.randint(1, 30)), bytes.hex),
    "DAY": plain("DATE", "INT32", lambda rng, _: dt.date.fromordinal(rng.randint(365_000, 3_652_059))),
    "CLOCK": Shape("TIME", time_of_day, "INT64"),
    "MICROS": timestamp("TIMESTAMP_NTZ", None),
    "LATE_NANOS": timestamp("TIMESTAMP_NTZ", 3000),
    "INSTANT": timestamp("TIMESTAMP_LTZ", 0),
    "ZONED": timestamp("TIMESTAMP_TZ", 0, zoned=True),
}


def partitions(server, table: str, folder: Path) -> tuple[list[Path], set[bool]]:
    """The table's partitions as files in row order, and whether each is inline."""
    with closing(sqlite3.connect(f"file:{server.data_dir / 'catalog.db'}?mode=ro", uri=True)) as catalog:
        found = catalog.execute(
            "SELECT p.id, file_key, parquet FROM partitions p JOIN objects o ON o.id = p.table_id "
            "LEFT JOIN inline_partitions i ON i.partition_id = p.id WHERE o.name = ? ORDER BY first_row_id",
            [table],
        ).fetchall()
    paths = []
    for partition_id, key, inline in found:
        paths.append(server.data_dir / "tables" / key if key else folder / f"{partition_id}.parquet")
        if inline:
            paths[-1].write_bytes(inline)
    return paths, {key is None for _, key, _ in found}


def read_with_duckdb(path: Path) -> pa.Table:
    import duckdb

    return duckdb.read_parquet(str(path)).to_arrow_table()


def cells(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_timestamp(column.type) or pa.types.is_time(column.type):
        column = column.cast(pa.int64())
    return ["NaN" if cell != cell else cell for cell in column.to_pylist()]


def load(client, inbox: Path, columns: str, name: str, content: str, file_format: str) -> str:
    table = f"T{uuid.uuid4().hex.upper()}"
    drop_file(inbox / name, content)
    client.run(
        f"CREATE TABLE {table} ({columns})",
        f"CREATE STAGE inbox URL = 'file://{inbox}/'",
        f"COPY INTO {table} FROM @inbox FILE_FORMAT = ({file_format})",
    )
    return table


@pytest.mark.parametrize(
    ("rows", "null_share", "inline"),
    [
        (1, 0, True),
        (70, 0.3, True),
        (70, 1, True),
        (7000, 0, False),
        (7000, 0.3, False),
        (30_000, 0.97, False),
    ],
)
def test_other_readers_see_the_input(client, server, inbox, tmp_path, rows, null_share, inline):
    rng = random.Random(rows)
    made = [
        {
            name: (NULL, {}) if rng.random() < null_share else shape.make(rng, row)
            for name, shape in SHAPES.items()
        }
        for row in range(rows)
    ]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [row, *(field for field, _ in made[row].values())] for row in range(rows)
    )
    columns = ", ".join(["position_ INT", *(f"{name} {shape.sql_type}" for name, shape in SHAPES.items())])
    table = load(client, inbox, columns, "rows.csv", text.getvalue(), "TYPE = CSV")

    paths, inlined = partitions(server, table, tmp_path)
    assert inline in inlined
    for read in (pq.read_table, read_with_duckdb):
        seen = []
        for path in paths:
            stored = read(path)
            positions = [int(position) for position in cells(stored["POSITION_"])]
            seen += positions
            for name in SHAPES:
                expected = [made[position][name][1] for position in positions]
                values = ["NaN" if (value := fields.get("")) != value else value for fields in expected]
                assert cells(stored[name]) == values, (read.__name__, name)
                for suffix in ("$NANOS", "$OFFSET"):
                    extras = [fields.get(suffix, 0) for fields in expected]
                    assert (name + suffix in stored.column_names) == any(extras), (name, suffix)
                    if any(extras):
                        assert [cell or 0 for cell in cells(stored[name + suffix])] == extras, (name, suffix)
        assert sorted(seen) == list(range(rows))
    for path in paths:
        check_footer(pq.ParquetFile(path))


@pytest.mark.parametrize(
    ("options", "nullable", "column_type", "adopted"),
    [
        ({}, True, "VARCHAR", True),
        ({"use_dictionary": False}, False, "VARCHAR", True),
        ({"data_page_version": "2.0", "write_page_checksum": True}, True, "VARCHAR", True),
        ({"compression": "zstd"}, True, "VARCHAR", False),
        ({}, True, "VARCHAR(20)", False),
    ],
)
def test_pages_of_free_text_are_adopted_unless_a_load_changes_them(
    client, server, inbox, tmp_path, options, nullable, column_type, adopted
):
    rng, rows, bad_row = random.Random(1), 60_000, 45_000
    # Too large to be held back as a small file.
    texts = [
        None if nullable and row % 7 == 0 else rng.randbytes(25).hex() + "é" * 250 for row in range(rows)
    ]
    ids = [None if row == bad_row else row for row in range(rows)]
    schema = pa.schema([("id", pa.int64()), pa.field("text", pa.string(), nullable)])
    source = inbox / "rows.parquet"
    pq.write_table(pa.table([ids, texts], schema=schema), source, row_group_size=50_000, **options)
    table = f"T{uuid.uuid4().hex.upper()}"
    client.run(
        f"CREATE TABLE {table} (id INT NOT NULL, text {column_type})",
        f"CREATE STAGE inbox URL = 'file://{inbox}/'",
        f"COPY INTO {table} FROM @inbox FILE_FORMAT = (TYPE = PARQUET)"
        " MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE ON_ERROR = CONTINUE TRUNCATECOLUMNS = TRUE",
    )

    length = None if column_type == "VARCHAR" else 20
    expected = [
        (row, text and text[:length]) for row, text in zip(ids, texts, strict=True) if row is not None
    ]
    assert client.rows(f"SELECT * FROM {table} WHERE id % 997 = 0 ORDER BY id") == [
        row for row in expected if row[0] % 997 == 0
    ]
    paths, _ = partitions(server, table, tmp_path)
    for read in (pq.read_table, read_with_duckdb):
        stored = pa.concat_tables(map(read, paths))
        assert sorted(zip(cells(stored["ID"]), cells(stored["TEXT"]), strict=True)) == expected
    for path in paths:
        check_footer(pq.ParquetFile(path))
    chunk = pq.ParquetFile(source).metadata.row_group(1).column(1)
    end = (chunk.dictionary_page_offset or chunk.data_page_offset) + chunk.total_compressed_size
    last_bytes = source.read_bytes()[end - 3000 : end]
    assert any(last_bytes in path.read_bytes() for path in paths) == adopted


def check_footer(file: pq.ParquetFile) -> None:
    stored = file.read()
    for index, field in enumerate(file.schema_arrow):
        chunk, column = file.metadata.row_group(0).column(index), stored[field.name]
        assert chunk.statistics.null_count == column.null_count
        values = [cell for cell in cells(column) if cell is not None]
        if field.name in SHAPES and values:
            assert int(field.metadata[b"PARQUET:field_id"]) == list(SHAPES).index(field.name) + 2
            # One value alone may have fewer digits than its shape allows.
            assert len(values) < 20 or chunk.physical_type == SHAPES[field.name].physical_type
        assert chunk.statistics.has_min_max == (bool(values) and "NaN" not in values), field.name
        if not chunk.statistics.has_min_max:
            continue
        if pa.types.is_timestamp(field.type) or pa.types.is_time(field.type):
            assert (chunk.statistics.min_raw, chunk.statistics.max_raw) == (min(values), max(values))
        elif chunk.physical_type == "BYTE_ARRAY":
            assert chunk.statistics.min <= min(values) <= max(values) <= chunk.statistics.max
        else:
            assert (chunk.statistics.min, chunk.statistics.max) == (min(values), max(values)), field.name


@pytest.mark.parametrize(("rows", "inline"), [(5, True), (6000, False)])
def test_duckdb_decodes_variants(client, server, inbox, tmp_path, rows, inline):
    import duckdb

    rng = random.Random(rows)
    documents = [
        {"row": row, "text": prose(rng, row), f"key{row % 7}": [True, None, {"id": rng.getrandbits(60)}, 1.5]}
        | rng.choice(
            [{}, {"at": {}}, {"at": None}, {"at": {"x": row}}, {"at": {"x": {"y": 1}, f"z{row}": 2}}]
        )
        for row in range(rows)
    ]
    content = "".join(json.dumps(document) + "\n" for document in documents)
    table = load(client, inbox, "v VARIANT", "rows.json", content, "TYPE = JSON")
    client.run(f"INSERT INTO {table} SELECT NULL")

    paths, inlined = partitions(server, table, tmp_path)
    assert inline in inlined
    decoded = [
        cell
        for path in paths
        for (cell,) in duckdb.sql("SELECT v::JSON FROM read_parquet(?)", params=[str(path)]).fetchall()
    ]
    assert json.loads(decoded.pop() or "null") is None
    assert sorted(map(json.loads, decoded), key=lambda document: document["row"]) == documents

    stored = [cell for path in paths for cell in pq.read_table(path)["V"].to_pylist()]
    assert stored.pop() is None
    assert len(stored) == rows
    assert all(b"text" in cell["metadata"] and cell["value"] for cell in stored)
    assert inline or stored[0]["typed_value"].keys() == {"at", "row", "text"}


def test_a_filter_skips_partitions_without_opening_them(client, server, inbox, tmp_path):
    rng = random.Random(0)

    def lines(year: int) -> str:
        return "".join(
            f"{year},{year}.25,{year}.5,y{year},{year}-06-01,{year}-06-01 12:00:00,"
            f"{rng.randbytes(20).hex()}\n"
            for _ in range(3000)
        )

    columns = "i INT, n NUMBER(15,2), f FLOAT, s VARCHAR, d DATE, t TIMESTAMP_NTZ, filler VARCHAR"
    table = load(client, inbox, columns, "old.csv", lines(2020), "TYPE = CSV")
    [old], _ = partitions(server, table, tmp_path)
    drop_file(inbox / "new.csv", lines(2025))
    client.run(f"COPY INTO {table} FROM @inbox")
    old.unlink()

    for condition in [
        "i = 2025",
        "i IN (2024, 2025)",
        "i BETWEEN 2021 AND 2030",
        "2021 < i OR i IS NULL",
        "n > 2021",
        "n >= 2021.5",
        "f > 2021",
        "s = 'y2025'",
        "d >= '2021-01-01'",
        "t > '2021-01-01 00:00:00'",
        "t > '2021-01-01'::DATE",
    ]:
        assert client.value(f"SELECT COUNT(LENGTH(filler)) FROM {table} WHERE {condition}") == 3000, condition
    assert old.name in client.error(f"SELECT COUNT(LENGTH(filler)) FROM {table}").msg
