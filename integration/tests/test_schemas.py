"""INFER_SCHEMA, and ALTER TABLE and sequences beside running loads and crashes."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import fastavro
import pyarrow
import pyarrow.orc
import pyarrow.parquet
import pytest

from harness import drop_file, eventually

pytestmark = pytest.mark.connector4


@pytest.fixture
def infer(client, inbox):
    client.run(f"CREATE STAGE s URL = 'file://{inbox}/'")

    def infer(file_format, arguments="", columns="column_name, type"):
        client.run(f"CREATE OR REPLACE FILE FORMAT f {file_format}")
        call = f"INFER_SCHEMA(LOCATION => '@s', FILE_FORMAT => 'f' {arguments})"
        return client.rows(f"SELECT {columns} FROM TABLE({call}) ORDER BY order_id")

    return infer


def test_csv_is_inferred_and_loads_into_its_template(client, inbox, infer):
    drop_file(inbox / "a.csv", "id,zip,day\n1,00123,2024-01-31\n2.25,7,\n")
    drop_file(inbox / "b.csv", "ID,ok\n300,true\n")
    header = "PARSE_HEADER = TRUE"
    assert infer(header, ", IGNORE_CASE => TRUE", "column_name, type, nullable, expression, order_id") == [
        ("ID", "NUMBER(5, 2)", True, "$1::NUMBER(5, 2)", 0),
        ("ZIP", "TEXT", True, "$2::TEXT", 1),
        ("DAY", "DATE", True, "$3::DATE", 2),
        ("OK", "BOOLEAN", True, "$4::BOOLEAN", 3),
    ]
    files = dict(infer(header, ", IGNORE_CASE => TRUE", "column_name, filenames"))
    assert [[name[-5:] for name in files[column].split(", ")] for column in ["ID", "OK"]] == [
        ["a.csv", "b.csv"],
        ["b.csv"],
    ]
    assert [name for name, _ in infer(header, ", FILES => ('a.csv', 'b.csv')")] == [
        "id",
        "zip",
        "day",
        "ID",
        "ok",
    ]
    assert infer(header, ", FILES => ('b.csv')") == [("ID", "NUMBER(3, 0)"), ("ok", "BOOLEAN")]
    first_record = infer("SKIP_HEADER = 1", ", MAX_FILE_COUNT => 1, MAX_RECORDS_PER_FILE => 1")
    assert first_record == [("c1", "NUMBER(1, 0)"), ("c2", "TEXT"), ("c3", "DATE")]

    client.run(
        f"CREATE OR REPLACE FILE FORMAT f {header}",
        """CREATE TABLE t USING TEMPLATE (
           SELECT ARRAY_AGG(OBJECT_CONSTRUCT(*)) WITHIN GROUP (ORDER BY order_id)
           FROM TABLE(INFER_SCHEMA(LOCATION => '@s', FILE_FORMAT => 'f', IGNORE_CASE => TRUE)))""",
        "COPY INTO t FROM @s FILE_FORMAT = f MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE",
    )
    assert client.rows("SELECT * FROM t ORDER BY id") == [
        (1, "00123", date(2024, 1, 31), None),
        (Decimal("2.25"), "7", None, None),
        (300, None, None, True),
    ]


def test_json_is_inferred_and_mistakes_are_named(client, inbox, infer):
    drop_file(inbox / "a.json", '[{"n": 1E2, "at": "2024-01-31T10:00:00Z", "a b": {"k": 1}, "none": null}]')
    assert infer("TYPE = JSON STRIP_OUTER_ARRAY = TRUE", columns="expression") == [
        ("$1:n::REAL",),
        ("$1:at::TIMESTAMP_NTZ",),
        ('$1:"a b"::OBJECT',),
        ("$1:none::TEXT",),
    ]
    client.run("CREATE FILE FORMAT whole TYPE = JSON")
    for arguments, cause in [
        (", FILE_FORMAT => 'whole'", "STRIP_OUTER_ARRAY"),
        (", FILE_FORMAT => 'f', FILES => ('absent.json')", "absent.json"),
        (", FILE_FORMAT => 'f', MAX_FILE_COUNT => 0", "MAX_FILE_COUNT"),
        (", FILE_FORMAT => 'f', KIND => 'ICEBERG'", "ICEBERG"),
        ("", "FILE_FORMAT"),
    ]:
        assert cause in str(client.error(f"SELECT * FROM TABLE(INFER_SCHEMA(LOCATION => '@s'{arguments}))"))


@pytest.mark.parametrize("file_type", ["PARQUET", "ORC", "AVRO"])
def test_binary_files_declare_their_columns(inbox, infer, file_type):
    row = {"price": Decimal("1.50"), "day": date(2024, 1, 31), "name": "x"}
    if file_type == "AVRO":
        price = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
        kinds = [price, {"type": "int", "logicalType": "date"}, ["null", "string"]]
        fields = [{"name": name, "type": kind} for name, kind in zip(row, kinds, strict=True)]
        with open(inbox / "f", "wb") as file:
            fastavro.writer(file, {"type": "record", "name": "r", "fields": fields}, [row])
    else:
        schema = pyarrow.schema(
            zip(row, [pyarrow.decimal128(9, 2), pyarrow.date32(), pyarrow.string()], strict=True)
        )
        writer = pyarrow.parquet if file_type == "PARQUET" else pyarrow.orc
        writer.write_table(pyarrow.Table.from_pylist([row], schema), inbox / "f")
    assert infer(f"TYPE = {file_type}") == [("price", "NUMBER(9, 2)"), ("day", "DATE"), ("name", "TEXT")]


def test_columns_change_while_a_pipe_copies_and_inserts_run(server, client, database, inbox):
    rounds = 15
    by_name = "FILE_FORMAT = (TYPE = JSON) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE"
    client.run(
        "CREATE TABLE t (id INT IDENTITY, n NUMBER(5), extra0 TEXT)",
        f"CREATE STAGE s URL = 'file://{inbox}/'",
        f"CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO t FROM @s/pipe_ {by_name}",
    )

    def send(way):
        session = server.connect(database=database)
        for number in range(rounds):
            n = way * 100 + number
            if way == 2:
                session.run(f"INSERT INTO t (n) VALUES ({n})")
                continue
            drop_file(inbox / f"{['pipe', 'copy'][way]}_{number}.json", f'{{"n": {n}}}\n')
            if way == 1:
                session.run(f"COPY INTO t FROM @s/copy_ {by_name}")

    with ThreadPoolExecutor() as pool:
        senders = [pool.submit(send, way) for way in range(3)]
        for number in range(rounds):
            client.run(
                f"ALTER TABLE t ADD COLUMN added {['DATE', 'TEXT'][number % 2]}",
                f"ALTER TABLE t DROP COLUMN extra{number}",
                f"ALTER TABLE t RENAME COLUMN added TO extra{number + 1}",
                f"ALTER TABLE t ALTER n TYPE NUMBER({6 + number})",
            )
        for sender in senders:
            sender.result()
    expected = [(way * 100 + number, None) for way in range(3) for number in range(rounds)]
    eventually(lambda: client.rows("SELECT * EXCLUDE id FROM t ORDER BY n"), expected)
    assert client.value("SELECT COUNT(DISTINCT id) FROM t") == len(expected)


def test_sequences_fill_loads_and_never_repeat_after_a_crash(start_server):
    server = start_server()
    inbox = server.allow_dir
    drop_file(inbox / "a.csv", "x\n" * 50_000)
    copy = "COPY INTO t (drawn, v) FROM (SELECT s.nextval, $1 FROM @files) FORCE = TRUE"
    server.connect().run(
        "CREATE DATABASE d",
        "CREATE SEQUENCE s",
        "CREATE TABLE t (id INT AUTOINCREMENT, drawn INT DEFAULT s.nextval, v TEXT)",
        f"CREATE STAGE files URL = 'file://{inbox}/'",
        copy,
    )
    shown = server.connect(database="d").value("SELECT s.nextval")
    server.kill()
    server.start()
    client = server.connect(database="d")
    client.run("COPY INTO t (v) FROM @files FORCE = TRUE")
    counts = f"SELECT COUNT(DISTINCT id), COUNT(DISTINCT drawn), COUNT_IF(drawn = {shown}) FROM t"
    assert client.rows(counts) == [(100_000, 100_000, 0)]
