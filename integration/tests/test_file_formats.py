"""Text formats through COPY: compression, encodings, XML, hints and limits."""

import bz2
import gzip
import json
import re
import zlib

import pyarrow
import pytest

from harness.corpus import CORPUS

pytestmark = pytest.mark.connector4

CSV_CORPUS = CORPUS / "csv"
ROWS = [(n, f"né {n}") for n in range(2000)]
TEXT = "".join(f"{n},{name}\n" for n, name in ROWS)


@pytest.fixture(autouse=True)
def stage(client, inbox):
    client.run(f"CREATE STAGE s URL = 'file://{inbox}/'", "CREATE TABLE t (id INT, name VARCHAR)")


def table(client):
    return client.rows("SELECT * FROM t ORDER BY 1")


def in_two(compress):
    return lambda data: compress(data[:999]) + compress(data[999:])


def test_every_compression_is_detected(client, inbox):
    files = {
        "a": in_two(gzip.compress),
        "b": in_two(bz2.compress),
        "c": in_two(lambda data: pyarrow.compress(data, "zstd", asbytes=True)),
        "d": zlib.compress,
        "e.br": lambda data: pyarrow.compress(data, "brotli", asbytes=True),
        "f.raw_deflate": lambda data: zlib.compress(data, wbits=-15),
    }
    for name, compress in files.items():
        (inbox / name).write_bytes(compress(TEXT.encode()))
    client.run("COPY INTO t FROM @s")
    assert table(client) == sorted(ROWS * len(files))


def test_encodings_agree_with_pythons(client, inbox):
    samples = {
        "utf-16": "é😀",
        "utf-32-be": "é😀",
        "iso-8859-2": "Łódź",
        "iso-8859-5": "привет",
        "iso-8859-6": "سلام",
        "iso-8859-7": "γειά",
        "iso-8859-8": "שלום",
        "iso-8859-9": "ğİş",
        "iso-8859-15": "€œ",
        "windows-1250": "Łódź",
        "windows-1251": "привет",
        "windows-1252": "€“é”",
        "koi8-r": "привет",
        "big5": "許功蓋",
        "euc-jp": "日本語",
        "euc-kr": "한국어",
        "gb18030": "中文😀",
        "iso-2022-jp": "日本語",
        "shift_jis": "表示ソ",
    }
    for n, (encoding, text) in enumerate(samples.items()):
        (inbox / f"{n}.csv").write_bytes(f"{n},{text}\r\n".encode(encoding))
        client.run(f"COPY INTO t FROM @s/{n}.csv FILE_FORMAT = (ENCODING = '{encoding}')")
    assert table(client) == list(enumerate(samples.values()))


def test_a_byte_order_mark_decides_the_encoding(client, inbox):
    (inbox / "a.csv").write_bytes("1,é\n".encode("utf-16"))
    (inbox / "b.csv").write_bytes("2,é\n".encode("utf-8-sig"))
    (inbox / "c.json").write_bytes('{"id": 3, "name": "é"}'.encode("utf-16"))
    client.run(
        "COPY INTO t FROM @s/a",
        "COPY INTO t FROM @s/b FILE_FORMAT = (ENCODING = WINDOWS1252)",
        "COPY INTO t FROM @s/c FILE_FORMAT = (TYPE = JSON) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE",
    )
    assert table(client) == [(1, "é"), (2, "é"), (3, "é")]


@pytest.mark.skipif(not CSV_CORPUS.exists(), reason="no ../shared/corpus")
def test_the_public_csv_files_give_their_expected_rows(client, inbox):
    paths = sorted(CSV_CORPUS.glob("*.csv"))
    assert paths
    for path in paths:
        expected = json.loads(path.with_suffix(".json").read_bytes())
        (inbox / path.name).write_bytes(path.read_bytes())
        columns = ", ".join(f'"{name}" VARCHAR' for name in expected[0])
        client.run(
            f"CREATE OR REPLACE TABLE c ({columns})",
            f"COPY INTO c FROM @s/{path.name} MATCH_BY_COLUMN_NAME = CASE_SENSITIVE"
            " FILE_FORMAT = (PARSE_HEADER = TRUE FIELD_OPTIONALLY_ENCLOSED_BY = '\"')",
        )
        assert client.dicts("SELECT * FROM c") == expected, path.name


def test_following_the_hints_loads_a_spreadsheets_file(client, inbox):
    text = 'id;name;day\r\n1;"a;b";31.01.2026\r\n\r\n2;é;NULL\r\n'
    (inbox / "a.csv").write_bytes(text.encode("cp1252"))
    client.run("CREATE TABLE d (id INT, name VARCHAR, day DATE)")
    options = []
    while True:
        [result] = client.dicts(
            f"COPY INTO d FROM @s FILE_FORMAT = ({' '.join(options)}) ON_ERROR = SKIP_FILE"
        )
        if result["status"] == "LOADED":
            break
        error = result["first_error"]
        if "set ENCODING" in error:
            advice = "ENCODING = WINDOWS1252"
        elif "to NULL_IF" in error:
            advice = "NULL_IF = ('NULL')"
        else:
            advice = re.search(r"(?:set|with) ([A-Z_]+ = .*)$", error)[1]
        assert advice not in options
        options.append(advice)
    assert client.rows("SELECT id, name, day::VARCHAR FROM d") == [(1, "a;b", "2026-01-31"), (2, "é", None)]


@pytest.mark.parametrize(
    ("content", "options", "named"),
    [
        (b"id,name\r1,a\r2,b\r", "SKIP_HEADER = 1", "RECORD_DELIMITER"),
        (b"PK\x03\x04\x14\x00\n", "", "spreadsheet"),
        (gzip.compress(b"1,a\n"), "COMPRESSION = NONE", "COMPRESSION"),
        (gzip.compress(TEXT.encode())[:-9], "", "decompression"),
        ("1,ann\n2,bo\n".encode("utf-16-le"), "", "UTF16LE"),
    ],
    ids=["returns", "zip", "gzip", "cut", "wide"],
)
def test_a_file_that_would_be_misread_fails_whole(client, inbox, content, options, named):
    (inbox / "a").write_bytes(content)
    [result] = client.dicts(f"COPY INTO t FROM @s FILE_FORMAT = ({options}) ON_ERROR = CONTINUE")
    assert (result["status"], table(client)) == ("LOAD_FAILED", [])
    assert named in result["first_error"]


def test_xml_loads_whole_or_through_a_transform(client, inbox):
    orders = "".join(f'<order id="{n}"><tag/><tag>{name}</tag></order>\n' for n, name in ROWS * 12)
    (inbox / "a.xml.gz").write_bytes(
        gzip.compress(f"<?xml version='1.0'?><orders>{orders}</orders>".encode())
    )
    client.run(
        "CREATE FILE FORMAT x TYPE = XML STRIP_OUTER_ELEMENT = TRUE",
        """COPY INTO t FROM (SELECT $1:"@id", XMLGET($1, 'tag', 1):"$" FROM @s) FILE_FORMAT = x""",
        "CREATE TABLE v (x VARIANT)",
        "COPY INTO v FROM @s FILE_FORMAT = (TYPE = XML)",
    )
    assert table(client) == sorted(ROWS * 12)
    assert client.rows("""SELECT x:"@"::VARCHAR, ARRAY_SIZE(x:"$") FROM v""") == [("orders", 24_000)]
    assert json.loads(client.value("SELECT XMLGET(XMLGET(x, 'order'), 'tag') FROM v")) == {
        "$": "",
        "@": "tag",
    }
    assert client.rows("SELECT XMLGET(x, 'tag'), XMLGET(x, 'order', 24000) FROM v") == [(None, None)]


def test_a_record_that_never_ends_is_refused_at_the_limit(start_server):
    server = start_server({"MOULIN_RECORD_SIZE_MAX": "2 MiB"})
    endless = gzip.compress(b"1,1,1,1\n" * 2**20) * 1000  # 8 GB
    cases = {
        b'"': "TYPE = CSV FIELD_OPTIONALLY_ENCLOSED_BY = '\"'",
        b"[": "TYPE = JSON",
        b"<a>": "TYPE = XML",
    }
    with server.connect() as client:
        client.run("CREATE DATABASE d", "CREATE TABLE v (x VARIANT)")
        client.run(f"CREATE STAGE s URL = 'file://{server.allow_dir}/'")
        for (start, options), named in zip(
            cases.items(), ["quote", "OUTER_ARRAY", "OUTER_ELEMENT"], strict=True
        ):
            (server.allow_dir / "a").write_bytes(gzip.compress(start) + endless)
            error = client.error(f"COPY INTO v FROM @s FILE_FORMAT = ({options})")
            assert "limit of 2097152 bytes" in error.msg
            assert named in error.msg


def test_a_table_has_at_most_ten_thousand_columns(client, inbox):
    def columns(count):
        return ", ".join(f"c{n} INT" for n in range(count))

    assert "at most 10000 columns" in client.error(f"CREATE TABLE w ({columns(10_001)})").msg
    (inbox / "a.csv").write_text(",".join(map(str, range(10_000))))
    client.run(f"CREATE TABLE w ({columns(10_000)})", "COPY INTO w FROM @s")
    assert client.value("SELECT c9999 FROM w") == 9999
    assert "at most 10000 columns" in client.error("ALTER TABLE w ADD COLUMN more INT").msg


@pytest.mark.parametrize("column", ["DATE", "TIMESTAMP_NTZ", "TIMESTAMP_TZ"])
def test_a_date_without_separators_is_not_counted_from_1970(client, inbox, column):
    client.run(f"CREATE TABLE d (moment {column})")
    option = "DATE_FORMAT" if column == "DATE" else "TIMESTAMP_FORMAT"
    for text, model in [("20260131", "YYYYMMDD"), ("20260131130509", "YYYYMMDDHH24MISS")]:
        (inbox / f"{model}.csv").write_text(text)
        copy = f"COPY INTO d FROM @s/{model}.csv"
        assert f"{option} = '{model}'" in client.error(copy).msg
        client.run(f"{copy} FILE_FORMAT = ({option} = '{model}')")
    (inbox / "sheet.csv").write_text("46053")
    assert "spreadsheet" in client.error("COPY INTO d FROM @s/sheet.csv").msg
    (inbox / "epoch.csv").write_text("1769864709\n1769864709000\n")
    client.run("COPY INTO d FROM @s/epoch.csv")
    assert client.rows("SELECT TO_CHAR(moment, 'YYYY-MM-DD') FROM d") == [("2026-01-31",)] * 4


def test_a_json_number_that_spells_a_date_is_not_counted_from_1970(client, inbox):
    (inbox / "a.json").write_text(
        "".join(f'{{"moment": {n}}}\n' for n in [20260131, 20260131130509, 1769864709])
    )
    client.run(
        "CREATE TABLE d (moment TIMESTAMP)",
        "COPY INTO d FROM @s FILE_FORMAT = (TYPE = JSON) "
        "MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE ON_ERROR = CONTINUE",
    )
    assert client.rows("SELECT TO_CHAR(moment, 'YYYY-MM-DD') FROM d") == [("2026-01-31",)]
