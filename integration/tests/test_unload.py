"""COPY INTO a stage: names, options, failures, and reading the files back with Moulin, pyarrow and DuckDB."""

import bz2
import csv
import gzip
import json
import random
import re
import zlib
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import pyarrow
import pyarrow.csv
import pyarrow.parquet
import pytest

pytestmark = pytest.mark.connector4

QUOTED = "FIELD_OPTIONALLY_ENCLOSED_BY = '\"'"
COLUMNS = (
    "id INT, n NUMBER(38,4), f FLOAT, b BOOLEAN, s VARCHAR, y BINARY, d DATE, t TIME, "
    "ntz TIMESTAMP_NTZ, ltz TIMESTAMP_LTZ, v VARIANT"
)


@pytest.fixture(autouse=True)
def stage(client, inbox):
    client.run(f"CREATE STAGE s URL = 'file://{inbox}/'")


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def load_rows(client, inbox, columns, rows):
    with (inbox / "in").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    client.run(
        f"CREATE TABLE t ({columns})",
        f"COPY INTO t FROM @s/in FILE_FORMAT = ({QUOTED} ESCAPE_UNENCLOSED_FIELD = NONE NULL_IF = ())",
    )
    (inbox / "in").unlink()


@pytest.fixture
def numbers(client, inbox):
    load_rows(client, inbox, "id INT, name VARCHAR", [(n, f"name {n * 7919 % 10007}") for n in range(20_000)])


@pytest.fixture
def assorted(client, inbox):
    """Fills a table of every type with seeded values, and gives them."""
    dice = random.Random(1)

    def row(n):
        moment = datetime(1900, 1, 1) + timedelta(microseconds=dice.randrange(10**16))
        text = "".join(dice.choices(["a", ",", '"', "\\", "\n", "\r\n", " ", "é", "😀", "|"], k=4))
        values = [
            Decimal(f"{dice.randrange(-(10**37), 10**37) // 10 ** dice.randrange(37)}e-4"),
            dice.uniform(-1, 1) * 10 ** dice.randrange(-30, 30),
            dice.random() < 0.5,
            text,
            dice.randbytes(3),
            date.fromordinal(dice.randrange(1, date.max.toordinal())),
            moment.time(),
            moment,
            moment.replace(tzinfo=UTC),
            json.dumps({"a": [n, text, None]}, ensure_ascii=False, separators=(",", ":")),
        ]
        return (n, *[None if dice.random() < 0.1 else value for value in values])

    rows = [row(n) for n in range(300)]
    written = [[value.hex() if isinstance(value, bytes) else value for value in row] for row in rows]
    load_rows(client, inbox, COLUMNS, written)
    return rows


def test_the_default_is_one_gzipped_csv_file(client, inbox):
    [result] = client.dicts("COPY INTO @s FROM (SELECT 1, 'a,b', NULL)")
    assert files(inbox) == ["data_0_0_0.csv.gz"]
    stored = (inbox / "data_0_0_0.csv.gz").read_bytes()
    assert gzip.decompress(stored) == b"1,a\\,b,\\N\n"
    assert result == {"rows_unloaded": 1, "input_bytes": 10, "output_bytes": len(stored)}


@pytest.mark.parametrize(
    ("unload", "load"),
    [
        ("FILE_FORMAT = ()", None),
        (f"FILE_FORMAT = ({QUOTED} FIELD_DELIMITER = '|' BINARY_FORMAT = BASE64 COMPRESSION = ZSTD)", None),
        (
            f"FILE_FORMAT = ({QUOTED}) HEADER MAX_FILE_SIZE = 5000",
            f"FILE_FORMAT = ({QUOTED} PARSE_HEADER = TRUE) MATCH_BY_COLUMN_NAME = CASE_SENSITIVE",
        ),
        (
            "FILE_FORMAT = (TYPE = PARQUET) HEADER = TRUE MAX_FILE_SIZE = 20000",
            "FILE_FORMAT = (TYPE = PARQUET) MATCH_BY_COLUMN_NAME = CASE_SENSITIVE",
        ),
    ],
    ids=["default", "options", "header", "parquet"],
)
def test_what_is_unloaded_loads_back_equal(client, assorted, unload, load):
    client.run(
        "INSERT INTO t (id, t, ntz) VALUES (-1, '01:02:03.123456789', '2026-01-01 01:02:03.123456789')",
        "ALTER SESSION SET TIMEZONE = 'Asia/Kolkata'",
        f"COPY INTO @~/round/ FROM t {unload}",
        f"CREATE TABLE back ({COLUMNS})",
        f"COPY INTO back FROM @~/round/ {load or unload}",
        "REMOVE @~/round/",
    )
    select = "SELECT *, TO_CHAR(t, 'FF9'), TO_CHAR(ntz, 'FF9') FROM {} ORDER BY id"
    back = client.rows(select.format("back"))
    assert back == client.rows(select.format("t"))
    assert len(back) == len(assorted) + 1


def test_pyarrow_and_duckdb_read_parquet(client, inbox, assorted):
    client.run("COPY INTO @s/ FROM (SELECT * FROM t ORDER BY id) FILE_FORMAT = (TYPE = PARQUET) HEADER")
    path = inbox / "data_0_0_0.snappy.parquet"
    assert [tuple(row.values()) for row in pyarrow.parquet.read_table(path).to_pylist()] == assorted
    read = duckdb.execute(
        "SELECT id, n, s, d, ntz, v->>'$.a[0]' FROM read_parquet(?)", [str(path)]
    ).fetchall()
    assert read == [(r[0], r[1], r[4], r[6], r[8], r[10] and str(r[0])) for r in assorted]


def test_parquet_columns_are_numbered_without_a_header(client, inbox):
    query = "(SELECT '9999-12-31'::TIMESTAMP_NTZ(6), '01:02:03'::TIME(0), NULL)"
    client.run(f"COPY INTO @s FROM {query} FILE_FORMAT = (TYPE = PARQUET COMPRESSION = NONE)")
    assert pyarrow.parquet.read_table(inbox / "data_0_0_0.parquet").to_pylist() == [
        {"_COL_0": datetime(9999, 12, 31), "_COL_1": time(1, 2, 3), "_COL_2": None}
    ]


def test_pyarrow_and_duckdb_read_csv_and_json(client, inbox, assorted):
    client.run(
        f"COPY INTO @s/t FROM (SELECT id, s, ntz FROM t ORDER BY id) HEADER"
        f" FILE_FORMAT = ({QUOTED} NULL_IF = ())",
        "COPY INTO @s/v FROM (SELECT v FROM t WHERE v IS NOT NULL ORDER BY id) FILE_FORMAT = (TYPE = JSON)",
    )
    expected, path = [(row[0], row[4], row[8]) for row in assorted], inbox / "t_0_0_0.csv.gz"
    assert duckdb.execute("FROM read_csv(?)", [str(path)]).fetchall() == expected
    table = pyarrow.csv.read_csv(
        path,
        parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
        convert_options=pyarrow.csv.ConvertOptions(strings_can_be_null=True),
    )
    assert [tuple(row.values()) for row in table.to_pylist()] == expected
    read = duckdb.execute("FROM read_ndjson_objects(?)", [str(inbox / "v_0_0_0.json.gz")]).fetchall()
    assert read == [(row[10],) for row in assorted if row[10]]


def test_each_compression_is_one_stream(client, inbox, numbers):
    def with_pyarrow(codec):
        return lambda data: pyarrow.CompressedInputStream(pyarrow.BufferReader(data), codec).read()

    readers = {
        "GZIP": (".gz", lambda data: zlib.decompress(data, wbits=31)),
        "BZ2": (".bz2", lambda data: bz2.BZ2Decompressor().decompress(data)),
        "ZSTD": (".zst", with_pyarrow("zstd")),
        "BROTLI": (".br", with_pyarrow("brotli")),
        "DEFLATE": (".deflate", zlib.decompress),
        "RAW_DEFLATE": (".raw_deflate", lambda data: zlib.decompress(data, wbits=-15)),
    }
    for name, (extension, decompress) in readers.items():
        options = f"FILE_FORMAT = (COMPRESSION = {name}) MAX_FILE_SIZE = 200000"
        client.run(f"COPY INTO @s FROM (SELECT id FROM t ORDER BY id) {options}")
        text = decompress((inbox / f"data_0_0_0.csv{extension}").read_bytes())
        assert text == b"".join(b"%d\n" % n for n in range(20_000)), name


def test_files_keep_to_their_size_and_the_querys_order(client, inbox, numbers):
    result = client.dicts(
        "COPY INTO @s/out/part_ FROM (SELECT * FROM t ORDER BY id) MAX_FILE_SIZE = 50000"
        " DETAILED_OUTPUT = TRUE FILE_FORMAT = (COMPRESSION = NONE FILE_EXTENSION = 'txt') HEADER = TRUE"
    )
    assert 7 <= len(result) <= 14
    ids = []
    for n, file in enumerate(result):
        text = (inbox / "out" / f"part_0_0_{n}.txt").read_text()
        header, *lines = text.splitlines()
        assert file == {"FILE_NAME": f"part_0_0_{n}.txt", "FILE_SIZE": len(text), "ROW_COUNT": len(lines)}
        assert header == "ID,NAME"
        assert len(text) <= 50_000
        ids += [int(line.split(",")[0]) for line in lines]
    assert ids == list(range(20_000))


def test_single_and_overwrite(client, inbox):
    statement = "COPY INTO @s/a.csv FROM (SELECT {}) FILE_FORMAT = (COMPRESSION = NONE) SINGLE = TRUE"
    client.run(statement.format(1))
    assert "Files already existing at the unload destination" in client.error(statement.format(2)).msg
    assert (inbox / "a.csv").read_text() == "1\n"
    client.run(statement.format(3) + " OVERWRITE = TRUE")
    assert (files(inbox), (inbox / "a.csv").read_text()) == (["a.csv"], "3\n")


def test_partition_by_gives_a_folder_to_each_value(client, inbox, numbers):
    with client.connection.cursor() as cursor:
        cursor.execute(
            "COPY INTO @s/p FROM t PARTITION BY ('k=' || NULLIF(id % 3, 0) || '/x')"
            " FILE_FORMAT = (TYPE = PARQUET) HEADER"
        )
        name = f"data_{cursor.sfqid}_0_0_0.snappy.parquet"
    folders = ["p/__NULL__", "p/k=1/x", "p/k=2/x"]
    assert files(inbox) == [f"{folder}/{name}" for folder in folders]
    for remainder, folder in enumerate(folders):
        table = pyarrow.parquet.ParquetFile(inbox / folder / name).read()
        assert table.column_names == ["ID", "NAME"]
        assert sorted(table["ID"].to_pylist()) == list(range(remainder, 20_000, 3))


def test_nothing_is_written_for_no_rows_or_a_validation(client, inbox):
    assert client.rows("COPY INTO @s FROM (SELECT 1 WHERE FALSE)") == [(0, 0, 0)]
    assert client.rows("COPY INTO @s FROM (SELECT 1, 'a') VALIDATION_MODE = RETURN_ROWS") == [(1, "a")]
    assert files(inbox) == []


def test_a_failed_unload_leaves_no_file(client, inbox, numbers):
    query = "(SELECT IFF(id = 19999, '', name) FROM t ORDER BY id)"
    assert "empty string" in client.error(f"COPY INTO @s FROM {query} MAX_FILE_SIZE = 10000").msg
    assert "single file" in client.error("COPY INTO @s FROM t SINGLE = TRUE MAX_FILE_SIZE = 10000").msg
    assert (
        "PARTITION BY" in client.error("COPY INTO @s/in/ FROM t PARTITION BY IFF(id = 5, 'z/../..', 'a')").msg
    )
    assert files(inbox) == []


def test_what_cannot_be_done_is_named(client, inbox):
    for options, named in [
        ("FILE_FORMAT = (TYPE = JSON)", "OBJECT_CONSTRUCT"),
        ("FILE_FORMAT = (TYPE = XML)", "XML"),
        ("FILE_FORMAT = (TYPE = PARQUET)", "TIMESTAMP_TZ"),
        ("FILE_FORMAT = (TYPE = PARQUET COMPRESSION = LZO)", "LZO"),
        ("FILE_FORMAT = (ENCODING = UTF16)", "ENCODING"),
        ("INCLUDE_QUERY_ID = TRUE OVERWRITE = TRUE", "OVERWRITE"),
        ("PARTITION BY 'a' SINGLE = TRUE", "PARTITION BY.*SINGLE"),
        ("MAX_FILE_SIZE = 6000000000", "MAX_FILE_SIZE"),
        ("ON_ERROR = CONTINUE", "ON_ERROR"),
    ]:
        error = client.error(f"COPY INTO @s FROM (SELECT '2026-01-01'::TIMESTAMP_TZ) {options}")
        assert re.search(named, error.msg), options
    assert files(inbox) == []


@pytest.mark.parametrize("service", ["minio", "azurite", "gcs"])
def test_unloading_to_a_cloud_stage(client, request, service):
    service = request.getfixturevalue(service)
    bucket = service.container() if hasattr(service, "container") else service.bucket()
    statement = "COPY INTO @cloud/a/ FROM (SELECT {})"
    client.run(f"CREATE STAGE cloud {bucket.stage_sql()}", statement.format(1))
    assert "already existing" in client.error(statement.format(2)).msg
    assert gzip.decompress(bucket.get("a/data_0_0_0.csv.gz")) == b"1\n"
    client.run(statement.format(3) + " OVERWRITE = TRUE")
    assert gzip.decompress(bucket.get("a/data_0_0_0.csv.gz")) == b"3\n"


def test_partitioning_more_rows_than_fit_in_memory(start_server):
    server = start_server({"MOULIN_QUERY_MEMORY": "48 MiB", "MOULIN_THREADS": "2"})
    (server.allow_dir / "in").write_text("".join(f"{n},{n:0150}\n" for n in range(320_000)))
    with server.connect() as client:
        client.run("CREATE DATABASE d", f"CREATE STAGE s URL = 'file://{server.allow_dir}/'")
        client.run("CREATE TABLE t (id INT, text VARCHAR)", "COPY INTO t FROM @s")
        options = "FILE_FORMAT = (TYPE = PARQUET COMPRESSION = NONE) HEADER"
        client.run(f"COPY INTO @s/out/ FROM t PARTITION BY 'k=' || (id % 7) {options}")
    table = pyarrow.parquet.read_table(server.allow_dir / "out", columns=["ID", "k"])
    assert sorted(zip(*table.to_pydict().values(), strict=True)) == [(n, n % 7) for n in range(320_000)]
