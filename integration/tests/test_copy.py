"""COPY INTO a table: results, errors, options and transforms."""

import gzip
import json
from datetime import date, datetime
from decimal import Decimal

import pytest

NOTHING_TO_LOAD = [("Copy executed with 0 files processed.",)]
HISTORY = (
    "TABLE(INFORMATION_SCHEMA.COPY_HISTORY(TABLE_NAME => 't', START_TIME => '2000-01-01'::TIMESTAMP_LTZ))"
)
connector4 = pytest.mark.connector4


@pytest.fixture(autouse=True)
def stage(client, inbox):
    client.run(f"CREATE STAGE s URL = 'file://{inbox}/'", "CREATE TABLE t (id INT, name VARCHAR)")


def table(client):
    return client.rows("SELECT * FROM t ORDER BY 1")


def test_result_has_snowflakes_columns(client, inbox):
    (inbox / "a.csv").write_text("1,ann\n2,bo\n")
    assert client.dicts("COPY INTO t FROM @s") == [
        {
            "file": f"file://{inbox}/a.csv",
            "status": "LOADED",
            "rows_parsed": 2,
            "rows_loaded": 2,
            "error_limit": 1,
            "errors_seen": 0,
            "first_error": None,
            "first_error_line": None,
            "first_error_character": None,
            "first_error_column_name": None,
        }
    ]
    assert table(client) == [(1, "ann"), (2, "bo")]
    assert client.rows("COPY INTO t FROM @s") == NOTHING_TO_LOAD


def test_an_error_aborts_everything_and_names_file_line_column_and_value(client, inbox):
    (inbox / "a.csv").write_text("id,name\n1,ann\n")
    (inbox / "b.csv").write_text("id,name\n2,bo\nx7,cy\ny,di\n")
    (inbox / "c.csv").write_text("id,name\nz,ed\n")
    error = client.error("COPY INTO t FROM @s FILE_FORMAT = (SKIP_HEADER = 1)")
    assert (error.errno, error.sqlstate) == (100038, "22018")
    assert "Numeric value 'x7' is not recognized" in error.msg
    assert "b.csv', line 3, character 1\n" in error.msg
    assert 'Row 2, column "T"["ID":1]' in error.msg
    assert table(client) == []
    assert client.value(f"SELECT COUNT(*) FROM {HISTORY}") == 0


@connector4
@pytest.mark.parametrize(
    ("on_error", "status", "loaded", "limit"),
    [
        ("CONTINUE", "PARTIALLY_LOADED", 8, 10),
        ("skip_file", "LOAD_FAILED", 0, 1),
        ("SKIP_FILE_2", "LOAD_FAILED", 0, 2),
        ("'SKIP_FILE_3'", "PARTIALLY_LOADED", 8, 3),
        ("'SKIP_FILE_19%'", "LOAD_FAILED", 0, 2),
        ("'SKIP_FILE_20%'", "PARTIALLY_LOADED", 8, 3),
    ],
)
def test_on_error(client, inbox, on_error, status, loaded, limit):
    (inbox / "a.csv").write_text("".join(f"{'x' if n in (3, 7) else n},n\n" for n in range(10)))
    [row] = client.rows(f"COPY INTO t FROM @s ON_ERROR = {on_error}")
    first_error = ("Numeric value 'x' is not recognized", 4, 1, '"T"["ID":1]')
    assert row[1:] == (status, 10, loaded, limit, 2, *first_error)
    assert len(table(client)) == loaded
    # A failed file is tried again; a partly loaded one is not.
    again = client.rows(f"COPY INTO t FROM @s ON_ERROR = {on_error}")
    assert again == (NOTHING_TO_LOAD if loaded else [row])


@connector4
def test_continue_fails_a_file_without_good_rows_or_with_broken_compression(client, inbox):
    (inbox / "bad.csv").write_text("x,a\n")
    (inbox / "cut.csv.gz").write_bytes(gzip.compress(b"".join(b"%d,a\n" % n for n in range(5000)))[:-200])
    (inbox / "empty.csv").write_text("")
    rows = client.rows("COPY INTO t FROM @s ON_ERROR = CONTINUE")
    assert [(row[1], row[3]) for row in rows] == [("LOAD_FAILED", 0), ("LOAD_FAILED", 0), ("LOADED", 0)]
    assert table(client) == []


@connector4
def test_one_bad_file_in_a_hundred_contributes_no_rows(client, inbox):
    for file in range(100):
        ids = [file * 3, file * 3 + 1, "x" if file == 41 else file * 3 + 2]
        (inbox / f"{file:03}.csv").write_text("".join(f"{n},a\n" for n in ids))
    [failed] = client.rows("COPY INTO t FROM @s ON_ERROR = SKIP_FILE RETURN_FAILED_ONLY = TRUE")
    assert failed[:4] == (f"file://{inbox}/041.csv", "LOAD_FAILED", 3, 0)
    assert [row[0] for row in table(client)] == [n for n in range(300) if n // 3 != 41]


@connector4
def test_files_pattern_and_path_choose_files(client, inbox):
    for n, name in enumerate(["d/a.csv", "d/b.txt", "d_old/c.csv", "e.csv"]):
        (inbox / name).parent.mkdir(exist_ok=True)
        (inbox / name).write_text(f"{n},a\n")

    def chosen(clause):
        rows = client.rows(f"COPY INTO t FROM {clause} FORCE = TRUE")
        return [row[0].removeprefix(f"file://{inbox}/") for row in rows if len(row) > 1]

    assert chosen("@s/d") == ["d/a.csv", "d/b.txt", "d_old/c.csv"]
    assert chosen("@s/d/ PATTERN = '.*[.]csv'") == ["d/a.csv"]
    assert chosen("@s PATTERN = 'csv'") == []
    assert chosen("@s/d/ FILES = ('b.txt', 'b.txt') PATTERN = '.*[.]csv'") == ["d/b.txt"]


@connector4
def test_a_missing_named_file(client, inbox):
    (inbox / "a.csv").write_text("1,a\n")
    copy = "COPY INTO t FROM @s FILES = ('a.csv', 'gone.csv')"
    error = client.error(copy)
    assert (error.errno, "gone.csv" in error.msg) == (91016, True)
    assert [row[1] for row in client.rows(f"{copy} ON_ERROR = CONTINUE")] == ["LOADED", "LOAD_FAILED"]
    assert table(client) == [(1, "a")]


@connector4
def test_a_backslash_before_a_delimiter(client, inbox):
    (inbox / "a.csv").write_text("5,C:\\,9\n")
    client.run("CREATE OR REPLACE TABLE t (a INT, b VARCHAR, c INT)")
    error = client.error("COPY INTO t FROM @s")
    assert (error.errno, "ESCAPE_UNENCLOSED_FIELD" in error.msg) == (100080, True)
    client.run("COPY INTO t FROM @s FILE_FORMAT = (ESCAPE_UNENCLOSED_FIELD = NONE)")
    assert table(client) == [(5, "C:\\", 9)]


@connector4
def test_null_and_empty_fields(client, inbox):
    (inbox / "a.csv").write_text('4,,"",\\N\n')
    client.run(
        "CREATE OR REPLACE TABLE t (a INT, b VARCHAR, c VARCHAR, d VARCHAR)",
        """COPY INTO t FROM @s FILE_FORMAT = (FIELD_OPTIONALLY_ENCLOSED_BY = '"')""",
    )
    assert table(client) == [(4, None, "", None)]


@connector4
def test_the_format_comes_from_one_level_and_copy_options_from_all(client, inbox):
    (inbox / "a.csv").write_text("1|a;b\n2;c|d\n3,e\n")
    client.run(
        """CREATE OR REPLACE TABLE t (id INT, name VARCHAR)
           STAGE_FILE_FORMAT = (FIELD_DELIMITER = '|') STAGE_COPY_OPTIONS = (ON_ERROR = CONTINUE)""",
        "CREATE FILE FORMAT f FIELD_DELIMITER = ';'",
        f"CREATE STAGE semi URL = 'file://{inbox}/' FILE_FORMAT = f COPY_OPTIONS = (FORCE = TRUE)",
        "COPY INTO t FROM @s",
        "COPY INTO t FROM @semi",
        "COPY INTO t FROM @semi FILE_FORMAT = (TYPE = CSV)",
    )
    assert table(client) == [(1, "a;b"), (2, "c|d"), (3, "e")]
    assert client.error("COPY INTO t FROM @semi ON_ERROR = ABORT_STATEMENT").errno == 100038


@connector4
def test_unlisted_columns_take_their_defaults(client, inbox):
    (inbox / "a.csv").write_text("ann,1\n")
    client.run(
        "CREATE OR REPLACE TABLE t (id INT, name VARCHAR, size NUMBER(4, 1) DEFAULT 2 + 0.5, day DATE)",
        "COPY INTO t (name, id) FROM @s",
    )
    assert table(client) == [(1, "ann", Decimal("2.5"), None)]
    assert 'column "T"["ID":1]' in client.error("COPY INTO t (id, name) FROM @s FORCE = TRUE").msg
    client.run("CREATE OR REPLACE TABLE t (id INT, name VARCHAR, day DATE NOT NULL)")
    assert client.error("COPY INTO t (name, id) FROM @s").errno == 100072


@connector4
def test_match_by_column_name(client, inbox):
    (inbox / "a.csv").write_text("name,Id\nann,1\n")
    (inbox / "b.csv").write_text("ID,NAME\n2,bo\n")
    (inbox / "c.json").write_text('{"id": 3, "other": 0}\n{"id": 9, "NAME": "cy", "ID": 4}\n')
    client.run(
        """COPY INTO t FROM @s PATTERN = '.*csv' FILE_FORMAT = (PARSE_HEADER = TRUE)
           MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE""",
        "COPY INTO t FROM @s/c FILE_FORMAT = (TYPE = JSON) MATCH_BY_COLUMN_NAME = CASE_SENSITIVE",
    )
    assert table(client) == [(1, "ann"), (2, "bo"), (4, "cy"), (None, None)]


def test_a_transform_with_metadata(client, inbox):
    file = inbox / "a.csv"
    file.write_text("head\n31.01.2024,ann\n01.02.2024\n")
    client.run(
        """CREATE OR REPLACE TABLE t (n INT, day DATE, name VARCHAR, file VARCHAR, key VARCHAR,
           modified TIMESTAMP_NTZ, scanned TIMESTAMP_LTZ, kind VARCHAR DEFAULT 'csv')""",
        """COPY INTO t (n, day, name, file, key, modified, scanned) FROM (
             SELECT METADATA$FILE_ROW_NUMBER, f.$1, UPPER($2), METADATA$FILENAME, METADATA$FILE_CONTENT_KEY,
                    METADATA$FILE_LAST_MODIFIED, METADATA$START_SCAN_TIME
             FROM @s f)
           FILE_FORMAT = (SKIP_HEADER = 1 DATE_FORMAT = 'DD.MM.YYYY')""",
    )
    first, second = table(client)
    assert (first[:3], second[:3]) == ((1, date(2024, 1, 31), "ANN"), (2, date(2024, 2, 1), None))
    assert first[3:] == second[3:]
    name, key, modified, scanned, kind = first[3:]
    assert (name.endswith("a.csv"), len(key), kind) == (True, 32, "csv")
    assert abs((modified - datetime(1970, 1, 1)).total_seconds() - file.stat().st_mtime) < 0.002
    assert 0 <= scanned.timestamp() - file.stat().st_mtime < 60


@connector4
def test_a_transforms_errors_are_those_of_single_rows(client, inbox):
    records = [{"n": 5, "s": "a"}, {"n": 0, "s": "b"}, {"n": "x", "s": "c"}, {"n": 2}, {"n": 1, "s": "e"}]
    lines = [json.dumps(record) for record in records]
    (inbox / "a.json").write_text("\n".join(lines) + "\n")
    client.run("CREATE OR REPLACE TABLE t (id INT, name VARCHAR NOT NULL)")
    copy = "COPY INTO t FROM (SELECT 10 / $1:n::INT, $1:s FROM @s) FILE_FORMAT = (TYPE = JSON)"
    error = client.error(copy)
    assert (error.errno, "line 2," in error.msg, '"T"["ID":1]' in error.msg) == (100051, True, True)
    [row] = client.rows(f"{copy} ON_ERROR = CONTINUE")
    assert row[1:6] == ("PARTIALLY_LOADED", 5, 2, 5, 3)
    assert table(client) == [(2, "a"), (10, "e")]


@connector4
@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("t FROM @s LOAD_MODE = ADD_FILES_COPY", "LOAD_MODE"),
        ("t FROM @s ON_EROR = CONTINUE", "ON_EROR"),
        ("t FROM @s ON_ERROR = SKIP", "ON_ERROR"),
        ("t FROM @s PATTERN = '('", "PATTERN"),
        ("t (id, nope) FROM @s", "NOPE"),
        ("t (id, id) FROM @s", "duplicate column"),
        ("t FROM (SELECT $1 FROM @s)", "expecting 2 but got 1"),
        ("t FROM (SELECT $0, $1 FROM @s)", "$0"),
        ("t FROM (SELECT $1, $2 FROM @s) MATCH_BY_COLUMN_NAME = CASE_SENSITIVE", "MATCH_BY_COLUMN_NAME"),
        ("t FROM @s FILE_FORMAT = (TYPE = JSON)", "one and only one column"),
    ],
)
def test_refusals_name_their_cause(client, statement, named):
    assert named in client.error(f"COPY INTO {statement}").msg


@connector4
def test_options_at_their_defaults_are_accepted(client):
    assert client.rows("COPY INTO t FROM @s PURGE = FALSE ENFORCE_LENGTH = TRUE") == NOTHING_TO_LOAD


def test_copy_history(client, inbox, database):
    (inbox / "a.csv").write_text("1,a\n")
    (inbox / "b.csv").write_text("2,b\nx,c\n")
    client.run("COPY INTO t FROM @s ON_ERROR = CONTINUE")
    a, b = client.dicts(f"SELECT * FROM {HISTORY} ORDER BY file_name")
    assert (a["STAGE_LOCATION"], a["FILE_NAME"], a["STATUS"]) == (f"file://{inbox}/", "a.csv", "Loaded")
    assert (a["TABLE_CATALOG_NAME"], a["TABLE_NAME"], a["PIPE_NAME"]) == (database, "T", None)
    assert (b["STATUS"], b["ROW_COUNT"], b["ROW_PARSED"], b["FILE_SIZE"]) == ("Partially loaded", 1, 2, 8)
    assert (b["ERROR_COUNT"], b["FIRST_ERROR_LINE_NUMBER"]) == (1, 2)
    assert client.rows("SELECT * FROM TABLE(COPY_HISTORY('t', '2000-01-01', '2001-01-01'))") == []
    client.run("TRUNCATE TABLE t")
    assert client.rows(f"SELECT * FROM {HISTORY}") == []


@connector4
@pytest.mark.parametrize(("threads", "suffix"), [(1, ""), (4, ""), (4, ".gz")])
def test_a_large_file_gives_the_same_rows_and_first_error_on_any_threads(start_server, threads, suffix):
    # Each record's second line looks like a record, and some fall on every block boundary.
    count, bad, value = 100_000, (61_234, 61_235, 99_999), "p" * 200 + "\n2,q"
    text = "".join(f'{"x" if n in bad else n},"{value}"\n' for n in range(1, count + 1)).encode()
    server = start_server(environment={"MOULIN_THREADS": str(threads)})
    (server.allow_dir / f"a.csv{suffix}").write_bytes(gzip.compress(text, 1) if suffix else text)
    with server.connect() as client:
        client.run(
            "CREATE DATABASE d",
            f"""CREATE STAGE s URL = 'file://{server.allow_dir}/'
                FILE_FORMAT = (FIELD_OPTIONALLY_ENCLOSED_BY = '"')""",
            "CREATE TABLE t (id INT, name VARCHAR, n INT)",
        )
        error = client.error("COPY INTO t (id, name) FROM @s")
        assert f"line {2 * bad[0] - 1}, character 1\n  Row {bad[0]}," in error.msg
        [row] = client.rows(
            "COPY INTO t FROM (SELECT $1, $2, METADATA$FILE_ROW_NUMBER FROM @s) ON_ERROR = CONTINUE"
        )
        assert (row[2], row[3], row[7]) == (count, count - 3, 2 * bad[0] - 1)
        summary = client.rows("SELECT name, COUNT(*), SUM(id) FROM t WHERE id = n GROUP BY name")
        assert summary == [(value, count - 3, count * (count + 1) // 2 - sum(bad))]
