"""Queries on staged files, and directory and external tables that refresh by themselves."""

import datetime
import hashlib
import json
import os
import random
from decimal import Decimal
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet
import pytest

from harness import drop_file, eventually

pytestmark = pytest.mark.connector4

RECORDS = [{"id": 1, "name": "a", "tags": ["x", "y"]}, {"id": 2, "name": None, "tags": []}]
AVRO_SCHEMA = {
    "type": "record",
    "name": "r",
    "fields": [
        {"name": "id", "type": "long"},
        {"name": "name", "type": ["null", "string"]},
        {"name": "tags", "type": {"type": "array", "items": "string"}},
    ],
}


def write_avro(path):
    with path.open("wb") as file:
        fastavro.writer(file, AVRO_SCHEMA, RECORDS)


WRITERS = {
    "JSON": lambda path: path.write_text("\n".join(map(json.dumps, RECORDS))),
    "PARQUET": lambda path: pyarrow.parquet.write_table(pa.Table.from_pylist(RECORDS), path),
    "ORC": lambda path: pyarrow.orc.write_table(pa.Table.from_pylist(RECORDS), path),
    "AVRO": write_avro,
}


@pytest.fixture
def staged(client, inbox):
    client.run(f"CREATE STAGE s URL = 'file://{inbox}/'")
    return inbox


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_gives_its_records_whole_or_by_member(client, staged, kind):
    WRITERS[kind](staged / "data")
    client.run(
        f"CREATE FILE FORMAT f TYPE = {kind}",
        "CREATE EXTERNAL TABLE e (id INT AS (VALUE:id::INT), name VARCHAR AS (VALUE:name::VARCHAR)) "
        "LOCATION = @s FILE_FORMAT = f",
    )
    for source in ["@s (FILE_FORMAT => f)", "e"]:
        members = client.rows(f"SELECT $1:id::INT, $1:tags[1]::VARCHAR, $1:absent FROM {source}")
        assert members == [(1, "y", None), (2, None, None)]
        whole, number = client.rows(f"SELECT $1, METADATA$FILE_ROW_NUMBER FROM {source} WHERE $1:id = 1")[0]
        assert (json.loads(whole), number) == (RECORDS[0], 1)
        assert client.value(f"SELECT COUNT(*) FROM {source}") == 2
    assert client.rows("SELECT id, name FROM e") == [(1, "a"), (2, None)]


def test_xml_gives_a_row_for_each_element(client, staged):
    (staged / "a.xml").write_text("<n>1</n><n>2</n>")
    client.run("CREATE FILE FORMAT f TYPE = XML")
    assert client.rows('SELECT $1:"$"::INT FROM @s (FILE_FORMAT => f)') == [(1,), (2,)]


def test_threads_give_every_record_once_with_its_own_number(client, staged):
    chance = random.Random(1)
    counts = {f"{index}.csv": chance.choice([0, 1, 300]) for index in range(20)} | {"large.csv": 30_000}
    for name, count in counts.items():
        padding = "x" * chance.randrange(150, 250)
        # Later records are wider, so VALUE learns of new fields in the middle of a file.
        lines = (f'{n},"{padding}\n{name}"{",w" * (n // 10_000)}\n' for n in range(1, count + 1))
        (staged / name).write_text("".join(lines))
    client.run(
        "CREATE FILE FORMAT f FIELD_OPTIONALLY_ENCLOSED_BY = '\"'",
        "CREATE EXTERNAL TABLE e LOCATION = @s FILE_FORMAT = f",
    )
    found = client.rows(
        "SELECT METADATA$FILENAME, COUNT(*), COUNT(DISTINCT $1) FROM @s (FILE_FORMAT => f) "
        "WHERE $1 = METADATA$FILE_ROW_NUMBER AND $2 LIKE '%' || METADATA$FILENAME GROUP BY 1"
    )
    assert sorted(found) == sorted((name, count, count) for name, count in counts.items() if count)
    widest = client.value("SELECT VALUE FROM e WHERE METADATA$FILE_ROW_NUMBER = 30000")
    assert list(json.loads(widest)) == ["c1", "c2", "c3", "c4", "c5"]


def test_a_limit_reads_only_the_first_rows(client, staged):
    (staged / "a.json").write_text(
        "".join(f'{{"n":{n},"pad":"{"x" * 1000}"}}\n' for n in range(6000)) + "{broken\n"
    )
    client.run("CREATE FILE FORMAT f TYPE = JSON")
    assert client.rows("SELECT $1:n::INT FROM @s (FILE_FORMAT => f) LIMIT 3") == [(0,), (1,), (2,)]
    assert "line 6001" in client.error("SELECT COUNT($1) FROM @s (FILE_FORMAT => f)").msg


def test_a_timeout_stops_the_reading(start_server):
    server = start_server()
    # Forty gigabytes of short records.
    (server.allow_dir / "0.csv").write_bytes(b"1,2\n" * (5 << 20))
    for index in range(1, 2000):
        (server.allow_dir / f"{index}.csv").hardlink_to(server.allow_dir / "0.csv")

    def open_files():
        links = Path(f"/proc/{server.process.pid}/fd").iterdir()
        return [link for link in links if os.path.realpath(link).endswith(".csv")]

    with server.connect() as client:
        client.run("CREATE DATABASE d", f"CREATE STAGE s URL = 'file://{server.allow_dir}/'")
        client.run("ALTER SESSION SET STATEMENT_TIMEOUT_IN_SECONDS = 1")
        assert client.error("SELECT $1 FROM @s WHERE $2 = 'none'").errno == 630
        eventually(open_files, [])


def test_an_external_table_follows_its_folder_through_a_restart(start_server):
    server = start_server()
    folder = server.allow_dir / "logs"
    drop_file(folder / "a/1.csv", "1\n")
    with server.connect() as client:
        client.run(
            "CREATE DATABASE d",
            f"CREATE STAGE s URL = 'file://{server.allow_dir}/'",
            "CREATE EXTERNAL TABLE e (part VARCHAR AS SPLIT_PART(METADATA$FILENAME, '/', 2), "
            "n INT AS (VALUE:c1::INT)) PARTITION BY (part) LOCATION = @s/logs/ FILE_FORMAT = (TYPE = CSV)",
        )
        query = "SELECT part, n FROM d.public.e ORDER BY n"
        assert client.rows(query) == [("a", 1)]
        with (folder / "a/slow.csv").open("w") as slow:
            slow.write("7")
            slow.flush()
            drop_file(folder / "b/2.csv", "2\n")
            eventually(lambda: client.rows(query), [("a", 1), ("b", 2)])
            slow.write("0\n")
        eventually(lambda: client.rows(query), [("a", 1), ("b", 2), ("a", 70)])
        (folder / "a").rename(folder / "c")
        eventually(lambda: client.rows(query), [("c", 1), ("b", 2), ("c", 70)])
    server.kill()
    (folder / "c/slow.csv").unlink()
    drop_file(folder / "d/3.csv", "3\n")
    server.start()
    with server.connect() as client:
        eventually(lambda: client.rows(query), [("c", 1), ("b", 2), ("d", 3)])


def test_a_directory_table_follows_an_internal_stage(client, tmp_path):
    client.run("CREATE STAGE s DIRECTORY = (ENABLE = TRUE AUTO_REFRESH = TRUE)")
    (tmp_path / "a.txt").write_bytes(b"hello")
    client.run(f"PUT 'file://{tmp_path}/a.txt' @s/in AUTO_COMPRESS = FALSE")
    query = "SELECT RELATIVE_PATH, SIZE, MD5 FROM DIRECTORY(@s)"
    eventually(lambda: client.rows(query), [("in/a.txt", 5, hashlib.md5(b"hello").hexdigest())])
    age = datetime.datetime.now(datetime.UTC) - client.value("SELECT LAST_MODIFIED FROM DIRECTORY(@s)")
    assert abs(age) < datetime.timedelta(minutes=5)
    assert client.dicts("SHOW STAGES")[0]["directory_enabled"] == "Y"
    client.run("REMOVE @s")
    eventually(lambda: client.rows(query), [])


def test_a_directory_table_can_be_enabled_later_and_feed_a_load(client, staged):
    (staged / "a.csv").write_text("b.csv\n")
    assert "ENABLED" in client.error("ALTER STAGE s SET DIRECTORY = (ENABLED = TRUE)").msg
    client.run("ALTER STAGE s SET DIRECTORY = (ENABLE = TRUE)")
    assert client.rows("SELECT * FROM DIRECTORY(@s)") == []
    client.run("ALTER STAGE s SET DIRECTORY = (AUTO_REFRESH = TRUE)")
    eventually(lambda: client.rows("SELECT RELATIVE_PATH FROM DIRECTORY(@s)"), [("a.csv",)])
    client.run("CREATE TABLE t (url TEXT)", "COPY INTO t FROM (SELECT GET_ABSOLUTE_PATH(@s, $1) FROM @s)")
    assert client.value("SELECT url FROM t") == f"file://{staged}/b.csv"


@pytest.mark.parametrize("kind", ["PARQUET", "CSV PARSE_HEADER = TRUE"])
def test_a_template_gives_the_columns(client, staged, kind):
    if kind == "PARQUET":
        table = pa.table(
            {"skipped": [0], "Unit price": [Decimal("1.50")], "day": [datetime.date(2026, 1, 2)]}
        )
        pyarrow.parquet.write_table(table, staged / "data")
    else:
        (staged / "data").write_text("skipped,Unit price,day\n0,1.50,2026-01-02\n")
    client.run(
        f"CREATE FILE FORMAT f TYPE = {kind}",
        "CREATE EXTERNAL TABLE e USING TEMPLATE (SELECT ARRAY_AGG(OBJECT_CONSTRUCT(*)) "
        "FROM TABLE(INFER_SCHEMA(LOCATION => '@s', FILE_FORMAT => 'f')) WHERE ORDER_ID > 0) "
        "LOCATION = @s FILE_FORMAT = f",
    )
    expected = {"Unit price": Decimal("1.50"), "day": datetime.date(2026, 1, 2)}
    assert client.dicts("SELECT * EXCLUDE VALUE FROM e") == [expected]


def test_show_and_describe_tell_what_is_wrong(client, database, staged):
    client.run(
        "CREATE FILE FORMAT f",
        "CREATE EXTERNAL TABLE e (n INT AS METADATA$FILENAME::INT COMMENT 'c') PARTITION BY (n) "
        "LOCATION = @s FILE_FORMAT = f",
    )
    columns = [(row["name"], row["kind"], row["expression"]) for row in client.dicts("DESCRIBE TABLE e")]
    assert columns == [("VALUE", "COLUMN", None), ("N", "VIRTUAL", "METADATA$FILENAME::INT")]

    def shown(*names):
        [table] = client.dicts("SHOW EXTERNAL TABLES")
        return [table[name] for name in names]

    assert shown("stage", "location", "invalid") == [f"@{database}.PUBLIC.S", f"file://{staged}/", "false"]
    drop_file(staged / "stray", "")
    eventually(lambda: "'stray'" in (shown("last_refresh_details")[0] or ""), True)
    assert [(table["name"], table["is_external"]) for table in client.dicts("SHOW TABLES")] == [("E", "Y")]
    client.run("DROP FILE FORMAT f")
    invalid, reason = shown("invalid", "invalid_reason")
    assert (invalid, "File format" in reason) == ("true", True)
    client.run("DROP TABLE e")
    assert client.rows("SHOW EXTERNAL TABLES") == []
    assert (staged / "stray").exists()
