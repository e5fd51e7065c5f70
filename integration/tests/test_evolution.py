"""Loads while their table changes: by schema evolution, and by ALTER TABLE."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pyarrow.parquet
import pytest

from harness import drop_file, eventually

pytestmark = pytest.mark.connector4
JSON = "FILE_FORMAT = (TYPE = JSON) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE"
CSV = "FILE_FORMAT = (PARSE_HEADER = TRUE) MATCH_BY_COLUMN_NAME = CASE_SENSITIVE"


@pytest.fixture(autouse=True)
def stage(client, inbox):
    client.run(
        f"CREATE STAGE s URL = 'file://{inbox}/'",
        "CREATE TABLE t (id INT NOT NULL) ENABLE_SCHEMA_EVOLUTION = TRUE",
    )


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def columns(client):
    return [(row["name"], row["type"], row["null?"]) for row in client.dicts("DESCRIBE TABLE t")]


def test_new_fields_become_columns_whose_types_fit_every_file(client, inbox):
    (inbox / "a").write_text(lines({"id": 1, "n": 1, "later": None}))
    (inbox / "b").write_text(lines({"id": 2}, {"id": 3, "N": 2.25, "tags": ["x"]}))
    client.run(f"COPY INTO t FROM @s {JSON}")
    assert [(name, nullable) for name, _, nullable in columns(client)] == [
        ("ID", "N"),
        ("N", "Y"),
        ("TAGS", "Y"),
    ]
    (inbox / "c").write_text(lines({"id": 4, "n": 10**20, "later": True}))
    client.run(f"COPY INTO t FROM @s {JSON}")
    assert client.rows("SELECT id, n, tags[0]::VARCHAR, later FROM t ORDER BY id") == [
        (1, 1, None, None),
        (2, None, None, None),
        (3, Decimal("2.25"), "x", None),
        (4, 10**20, None, True),
    ]


def test_a_field_that_first_appears_late_in_a_large_file_is_loaded(client, inbox):
    records = [{"id": n, "pad": "p" * 1000} for n in range(9000)]
    (inbox / "a").write_text(lines(*records, {"id": -1, "late": "00123"}))
    client.run(f"COPY INTO t FROM @s {JSON}")
    assert client.rows("SELECT COUNT(*), COUNT(pad), MAX(late) FROM t") == [(9001, 9000, "00123")]


def test_an_absent_column_loses_not_null_but_an_explicit_null_is_an_error(client, inbox):
    (inbox / "a").write_text(lines({"id": 1}, {"id": None}))
    assert client.error(f"COPY INTO t FROM @s/a {JSON}").errno == 100072
    (inbox / "b").write_text("name,\nann,\n")
    client.run(f"COPY INTO t FROM @s/b {CSV}")
    assert [(name, nullable) for name, _, nullable in columns(client)] == [("ID", "Y"), ("name", "Y")]
    assert client.rows("SELECT * FROM t") == [(None, "ann")]


def test_only_a_load_that_commits_changes_the_table(client, inbox):
    before = columns(client)
    (inbox / "a").write_text(lines({"id": 1, "new": 1}, {"id": "x"}))
    client.error(f"COPY INTO t FROM @s {JSON}")
    client.run(f"COPY INTO t FROM @s {JSON} ON_ERROR = SKIP_FILE")
    assert client.dicts(f"COPY INTO t FROM @s {JSON} VALIDATION_MODE = RETURN_1_ROWS") == [
        {"ID": 1, "NEW": 1}
    ]
    client.run("ALTER TABLE t SET ENABLE_SCHEMA_EVOLUTION = FALSE")
    client.run(f"COPY INTO t FROM @s {JSON} ON_ERROR = CONTINUE")
    assert (columns(client), client.rows("SELECT * FROM t")) == (before, [(1,)])


def test_a_file_with_too_many_new_fields_fails_alone(client, inbox):
    client.run(f"CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO t FROM @s {JSON}")
    drop_file(inbox / "a", lines({"id": 1} | {f"k{n}": n for n in range(101)}))
    drop_file(inbox / "b", lines({"id": 2, "fine": 1}))
    eventually(lambda: client.rows("SELECT * FROM t"), [(2, 1)])
    assert "at most 100 columns" in client.value("SELECT error FROM ERROR_TABLE(t)")


def test_concurrent_loads_each_add_their_columns_and_no_value_strays(client, server, database, inbox):
    def load(worker):
        with server.connect(database=database, schema="PUBLIC") as session:
            for n in range(worker * 5, worker * 5 + 5):
                (inbox / f"{n}.json").write_text(lines({"id": n, f"own{n}": f"v{n}", f"shared{n % 5}": n}))
                session.run(f"COPY INTO t FROM @s FILES = ('{n}.json') {JSON}")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(load, range(4)))
    rows = client.dicts("SELECT * FROM t ORDER BY id")
    assert [{name: value for name, value in row.items() if value is not None} for row in rows] == [
        {"ID": n, f"OWN{n}": f"v{n}", f"SHARED{n % 5}": n} for n in range(20)
    ]


def test_a_pipe_accounts_for_every_record_while_its_table_is_altered(client, inbox):
    client.run(
        "CREATE TABLE u (id INT, word VARCHAR(3), gone INT, twice INT)",
        f"CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO u FROM @s {JSON} ON_ERROR = CONTINUE",
    )
    changes = [
        "DROP COLUMN gone",
        "ADD COLUMN added INT",
        "ALTER COLUMN id SET NOT NULL",
        "RENAME COLUMN twice TO double",
        "ALTER COLUMN word SET DATA TYPE VARCHAR(6)",
    ]

    def count():
        return client.value("SELECT COUNT(*) FROM u")

    sent = 0
    for change in changes:
        for file in range(20):
            records = [
                {"id": n, "word": word, "gone": -1, "added": n, "twice": 2 * n, "double": 2 * n}
                for n, word in enumerate(["abc", "longer"] * 10, sent)
            ]
            drop_file(inbox / str(sent), lines(*records))
            sent += len(records)
            if file == 15:
                client.run(f"ALTER TABLE u {change}")
        eventually(lambda sent=sent: count() >= sent / 2, True)
    eventually(lambda: count() + client.value("SELECT COUNT(*) FROM ERROR_TABLE(u)"), sent)
    client.run("ALTER TABLE u REPLAY ERRORS")
    assert client.rows("SELECT id, double FROM u ORDER BY id") == [(n, 2 * n) for n in range(sent)]
    assert client.rows("SELECT COUNT_IF(added <> id), COUNT(added) > 0 FROM u") == [(0, True)]


@pytest.mark.parametrize(
    ("options", "text"),
    [(JSON, '{{"id": 1, "N": {}, "OWN": {}}}'), (CSV, "ID,N,OWN\n1,{},{}\n")],
    ids=["json", "csv"],
)
def test_a_number_column_that_a_load_added_gains_decimals_and_rounds_nothing(client, inbox, options, text):
    client.run("ALTER TABLE t ADD COLUMN own INT")
    values = ["-7", "9000000000000000000", "2.50", "0.125", "1e-5", "3"]
    for name, value in enumerate(values):
        (inbox / str(name)).write_text(text.format(value, "1.5"))
        client.run(f"COPY INTO t FROM @s {options}")
        expected = sorted(map(Decimal, values[: name + 1]))
        assert client.rows("SELECT n, own FROM t ORDER BY n") == [(n, 2) for n in expected]
    assert columns(client)[2] == ("N", "NUMBER(38,5)", "Y")
    assert client.rows("SELECT n FROM t WHERE n BETWEEN -7 AND -6.5 OR n = 2.5 ORDER BY n") == [(-7,), (2.5,)]
    assert client.value("SELECT SUM(n) FROM t") == sum(map(Decimal, values))


def test_parquet_brings_its_own_types(client, inbox):
    first = {"id": [1], "day": [date(2026, 1, 2)], "n": [4]}
    for name, data in enumerate([first, {"id": [2], "n": [0.25]}]):
        pyarrow.parquet.write_table(pyarrow.table(data), inbox / str(name))
        client.run(
            "COPY INTO t FROM @s FILE_FORMAT = (TYPE = PARQUET) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE"
        )
    assert client.rows("SELECT * FROM t ORDER BY id") == [(1, date(2026, 1, 2), 4), (2, None, 0.25)]


def test_a_replay_evolves_the_table_for_the_fields_that_followed_the_fault(client, inbox):
    client.run("ALTER TABLE t ADD COLUMN word VARCHAR(1)")
    (inbox / "a").write_text(lines({"id": 1, "n": 1}))
    (inbox / "b").write_text(lines({"id": 2}, {"id": 3, "word": "long", "n": 0.5, "new": "kept"}))
    client.run(
        f"COPY INTO t FROM @s/a {JSON}",
        f"COPY INTO t FROM @s/b {JSON} ON_ERROR = CONTINUE",
        "ALTER TABLE t ALTER COLUMN word SET DATA TYPE VARCHAR(4)",
        "ALTER TABLE t REPLAY ERRORS",
    )
    assert client.rows("SELECT * FROM t WHERE id = 3") == [(3, "long", 0.5, "kept")]
