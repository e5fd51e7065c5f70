"""Rejects: ERROR_TABLE, REPLAY ERRORS, validation and the history of loads."""

import gzip
import json
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow.parquet
import pytest

from harness import drop_file, eventually

pytestmark = pytest.mark.connector4
CONTINUE = "COPY INTO t FROM @s ON_ERROR = CONTINUE"
REPLAY = "ALTER TABLE t REPLAY ERRORS"
WIDEN = "ALTER TABLE t ALTER COLUMN name SET DATA TYPE VARCHAR(9)"
VALIDATE_COLUMNS = [
    "ERROR",
    "FILE",
    "LINE",
    "CHARACTER",
    "BYTE_OFFSET",
    "CATEGORY",
    "CODE",
    "SQL_STATE",
    "COLUMN_NAME",
    "ROW_NUMBER",
    "ROW_START_LINE",
    "REJECTED_RECORD",
]


@pytest.fixture(autouse=True)
def stage(client, inbox):
    client.run(f"CREATE STAGE s URL = 'file://{inbox}/'", "CREATE TABLE t (id INT, name VARCHAR(3))")


def table(client, name="t"):
    return client.rows(f"SELECT * FROM {name} ORDER BY 1")


def errors(client, columns="row_number"):
    return client.rows(f"SELECT {columns} FROM ERROR_TABLE(t) ORDER BY source, row_number")


def replay(client):
    [(loaded, left, _)] = client.rows(REPLAY)
    return loaded, left


def test_a_reject_has_its_source_position_cause_and_bytes(client, inbox):
    (inbox / "a.csv").write_bytes(b'id,name\n1,"a\nb"\n2,"c\nlong"\n3,\xff\n')
    client.run(f"{CONTINUE} FILE_FORMAT = (SKIP_HEADER = 1 FIELD_OPTIONALLY_ENCLOSED_BY = '\"')")
    query_id = client.value("SELECT LAST_QUERY_ID()")
    first, second = client.dicts("SELECT * FROM ERROR_TABLE(t) ORDER BY row_number")
    assert abs(datetime.now(UTC) - first.pop("TIMESTAMP")).total_seconds() < 600
    metadata = json.loads(first.pop("ERROR_METADATA"))
    assert json.loads(first.pop("ERROR_DATA")) == {"$1": '2,"c\nlong"'}
    assert first == {
        "QUERY_ID": query_id,
        "ERROR_CODE": 100074,
        "SOURCE": f"file://{inbox}/a.csv",
        "PIPE_NAME": None,
        "ROW_NUMBER": 2,
        "LINE": 4,
        "CHARACTER": 3,
        "BYTE_OFFSET": 16,
        "COLUMN_NAME": '"T"["NAME":2]',
        "ERROR": "User character length limit (3) exceeded by string 'c\nlong'",
        "REJECTED_RECORD": '2,"c\nlong"\n',
        "RAW_RECORD": b'2,"c\nlong"\n',
        "RECORD_METADATA": None,
        "REPLAYABLE": True,
    }
    assert (metadata["service"], metadata["error_message"]) == ("copy", first["ERROR"])
    assert (metadata["details"]["file_name"], metadata["details"]["row_start_line"]) == ("a.csv", 4)
    assert (second["RAW_RECORD"], second["REJECTED_RECORD"]) == (b"3,\xff\n", "3,\ufffd\n")


@pytest.mark.parametrize("source", ["@s", "(SELECT $1::INT + 0, $2 FROM @s)", "(SELECT $1::INT, $2 FROM @s)"])
def test_every_record_of_a_large_file_is_a_row_or_a_reject(client, inbox, source):
    chance = random.Random(3)
    bad = {n for n in range(1, 12_001) if chance.random() < 0.01 or 5000 < n < 7500}
    lines = (f"{'x' * (n in bad)}{n},abc,{'p' * 800}\n" for n in range(1, 12_001))
    (inbox / "a").write_text("".join(lines))
    options = "ON_ERROR = CONTINUE FILE_FORMAT = (ERROR_ON_COLUMN_COUNT_MISMATCH = FALSE)"
    assert client.dicts(f"COPY INTO t FROM {source} {options}")[0]["errors_seen"] == len(bad)
    assert [row[0] for row in table(client)] == sorted(set(range(1, 12_001)) - bad)
    kept = client.rows("SELECT line, SPLIT_PART(rejected_record, ',', 1) FROM ERROR_TABLE(t) ORDER BY 1")
    assert kept == [(n, f"x{n}") for n in sorted(bad)]


def test_a_skipped_file_keeps_its_first_errors_until_it_is_tried_again(client, inbox):
    (inbox / "a").write_text("1,a\n" + "2,long\n" * 2500)
    (inbox / "b.gz").write_bytes(gzip.compress(b"3,c\n" * 999)[:-12])
    for _ in range(2):
        assert client.dicts("COPY INTO t FROM @s ON_ERROR = SKIP_FILE")[0]["errors_seen"] == 2500
        assert errors(client, "row_number, replayable") == [(n, False) for n in [*range(2, 1002), None]]
    client.run(WIDEN)
    assert (replay(client), table(client)) == ((0, 0), [])
    client.run("COPY INTO t FROM @s ON_ERROR = SKIP_FILE")
    assert errors(client, "source") == [(f"file://{inbox}/b.gz",)]
    assert client.value("SELECT COUNT(*) FROM t") == 2501


def test_a_file_without_a_good_row_is_not_replayed_since_copy_takes_it_again(client, inbox):
    (inbox / "a").write_text("1,long\n")
    client.run(CONTINUE, WIDEN, REPLAY, CONTINUE, REPLAY)
    assert (table(client), errors(client)) == ([(1, "long")], [])


def test_replay_loads_what_now_fits_once_and_updates_the_cause_of_the_rest(client, inbox):
    (inbox / "a").write_text("1,a\n2,long\nx,b\n4,much too long\n")
    client.run(CONTINUE)
    (inbox / "a").unlink()
    assert replay(client) == (0, 3)
    client.run(WIDEN)
    assert [replay(client), replay(client)] == [(1, 2), (0, 2)]
    assert table(client) == [(1, "a"), (2, "long")]
    assert errors(client, "line, error") == [
        (3, "Numeric value 'x' is not recognized"),
        (4, "User character length limit (9) exceeded by string 'much too long'"),
    ]


def test_concurrent_replays_load_each_record_once(client, server, database, inbox):
    for file in range(30):
        (inbox / str(file)).write_text("0,a\n" + "".join(f"{file * 100 + n},long\n" for n in range(1, 101)))
    client.run(CONTINUE, WIDEN)

    def replay_alone(_):
        with server.connect(database=database, schema="PUBLIC") as rival:
            return replay(rival)[0]

    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(replay_alone, range(4))) == 3000
    assert client.rows("SELECT COUNT(*), COUNT(DISTINCT id) FROM t WHERE id > 0") == [(3000, 3000)]


def test_replay_keeps_the_loads_format_transform_metadata_and_time_zone(client, inbox):
    (inbox / "a").write_text("a;1.2.2026;2026-01-01 12:00\nlo/ng;3.4.2026;2026-01-01 12:00\n")
    client.run(
        "CREATE OR REPLACE TABLE t (n INT, name VARCHAR(3), day DATE, at TIMESTAMP_LTZ, file VARCHAR)",
        "CREATE FILE FORMAT f FIELD_DELIMITER = ';' DATE_FORMAT = 'DD.MM.YYYY'",
        "ALTER SESSION SET TIMEZONE = 'Asia/Tokyo'",
        "COPY INTO t FROM (SELECT METADATA$FILE_ROW_NUMBER, REPLACE(x.$1, '/', '\\\\') AS name, $2, $3,"
        " METADATA$FILENAME FROM @s x) FILE_FORMAT = f ON_ERROR = CONTINUE",
        "ALTER SESSION UNSET TIMEZONE",
        "DROP FILE FORMAT f",
        WIDEN,
        REPLAY,
    )
    assert table(client)[1] == (2, "lo\\ng", date(2026, 4, 3), datetime(2026, 1, 1, 3, tzinfo=UTC), "a")


def test_replay_keeps_each_files_header_and_follows_renamed_and_added_columns(client, inbox):
    (inbox / "a").write_text("id,name,note\n1,a,\n2,long,hi\n")
    (inbox / "b").write_text("name,id\nb,3\nlonger,4\n")
    client.run(
        f"{CONTINUE} FILE_FORMAT = (PARSE_HEADER = TRUE) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE",
        WIDEN,
        "ALTER TABLE t RENAME COLUMN name TO title",
        "ALTER TABLE t ADD COLUMN note VARCHAR",
        REPLAY,
    )
    assert table(client) == [(1, "a", None), (2, "long", "hi"), (3, "b", None), (4, "longer", None)]


def test_replay_by_position_follows_dropped_and_added_columns(client, inbox):
    (inbox / "a").write_text("1,a\nx,b\n3,c,30\n4,d,40,?\n")
    client.run(CONTINUE, "ALTER TABLE t DROP COLUMN id", "ALTER TABLE t ADD COLUMN extra INT")
    assert replay(client) == (2, 1)
    assert table(client) == [("a", None), ("b", None), ("c", 30)]


def test_a_column_that_was_added_again_with_another_type_takes_its_old_field(client, inbox):
    (inbox / "a").write_text("1,a\nx,b\n")
    client.run(CONTINUE, "ALTER TABLE t DROP COLUMN id", "ALTER TABLE t ADD COLUMN id VARCHAR", REPLAY)
    assert table(client) == [("a", None), ("b", "x")]


def test_json_records_are_replayed_one_by_one(client, inbox):
    (inbox / "a").write_text(
        '[{"id": 1}, {"id": 2,\n "name": "long"}, {"id": oops}, {"name": "four", "id": 4}]'
    )
    options = "FILE_FORMAT = (TYPE = JSON STRIP_OUTER_ARRAY = TRUE) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE"
    client.run(f"{CONTINUE} {options}", WIDEN, REPLAY)
    assert table(client) == [(1, None), (2, "long"), (4, "four")]
    assert errors(client, "rejected_record") == [('{"id": oops}',)]


@pytest.mark.parametrize(
    ("statement", "rows"),
    [
        ("TRUNCATE t", []),
        ("CREATE OR REPLACE TABLE t (id INT, name VARCHAR(3))", []),
        ("TRUNCATE ERROR_TABLE(t)", [(1, "a")]),
    ],
)
def test_retired_rejects_are_not_replayed(client, inbox, statement, rows):
    (inbox / "a").write_text("1,a\n2,long\n")
    client.run(CONTINUE, statement, WIDEN)
    assert (errors(client), replay(client), table(client)) == ([], (0, 0), rows)


def test_validate_gives_a_statements_errors_as_they_were(client, inbox):
    assert "no COPY" in client.error("SELECT * FROM TABLE(VALIDATE(t, JOB_ID => '_last'))").msg
    (inbox / "a").write_text("1,a\n2,long\n3\n")
    client.run(CONTINUE)
    job = client.value("SELECT LAST_QUERY_ID()")
    client.run(WIDEN, REPLAY)
    found = client.dicts("SELECT * FROM TABLE(VALIDATE(t, JOB_ID => '_last'))")
    assert list(found[0]) == VALIDATE_COLUMNS
    assert [(row["LINE"], row["CODE"], row["CATEGORY"]) for row in found] == [
        (2, 100074, "conversion"),
        (3, 100068, "parsing"),
    ]
    client.run(CONTINUE)
    assert client.rows("SELECT * FROM TABLE(VALIDATE(t, JOB_ID => '_last'))") == []
    assert client.dicts(f"SELECT * FROM TABLE(VALIDATE(public.t, JOB_ID => '{job}'))") == found


def test_validation_returns_every_error_and_loads_nothing(client, server, inbox):
    (inbox / "a").write_text("1,a\nx,b\n")
    client.run(CONTINUE)
    chance = random.Random(1)
    (inbox / "b").write_text("".join(f"{n},{chance.randbytes(40).hex()}\n" for n in range(2500)))
    files = set((server.data_dir / "tables").iterdir())
    found = client.dicts("COPY INTO t FROM @s VALIDATION_MODE = 'RETURN_ERRORS'")
    assert list(found[0]) == VALIDATE_COLUMNS
    assert [(row["FILE"][-1], row["LINE"]) for row in found] == [("b", n) for n in range(1, 2501)]
    found = client.dicts("COPY INTO t FROM @s VALIDATION_MODE = RETURN_ALL_ERRORS")
    assert (len(found), found[0]["REJECTED_RECORD"]) == (2501, "x,b\n")
    assert (table(client), errors(client)) == ([(1, "a")], [(2,)])
    eventually(lambda: set((server.data_dir / "tables").iterdir()), files)


def test_validation_returns_the_first_rows_or_the_first_error_among_them(client, inbox):
    (inbox / "a").write_text("1,a\n")
    (inbox / "b").write_text("2,b\n3,c\nx,d\n5,e\n")
    assert client.dicts("COPY INTO t FROM @s VALIDATION_MODE = RETURN_3_ROWS") == [
        {"ID": n, "NAME": name} for n, name in enumerate("abc", 1)
    ]
    error = client.error("COPY INTO t FROM @s VALIDATION_MODE = 'return_4_rows' ON_ERROR = CONTINUE")
    assert error.errno == 100038
    assert "File 'b', line 3" in error.msg
    assert table(client) == []


def test_a_pipes_loads_show_in_its_own_functions_and_copys_in_load_history(client, database, inbox):
    (inbox / "old").write_text("1,a\nx,b\n")
    client.run(CONTINUE, "CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO t FROM @s")
    drop_file(inbox / "bad", "2,b\ny,c\n")
    drop_file(inbox / "good", "3,c\n4,d\n")
    eventually(lambda: (len(table(client)), len(errors(client))), (3, 2))
    assert errors(client, "pipe_name, replayable") == [(f"{database}.PUBLIC.P", False), (None, True)]

    drop_file(inbox / "bad", "2,b\n")
    eventually(lambda: errors(client, "pipe_name"), [(None,)])
    hour_ago = "DATEADD(hour, -1, CURRENT_TIMESTAMP())"
    validated = f"TABLE(VALIDATE_PIPE_LOAD(PIPE_NAME => 'p', START_TIME => {hour_ago}))"
    assert client.rows(f"SELECT file, rejected_record FROM {validated}") == [(f"file://{inbox}/bad", "y,c\n")]
    usage = f"TABLE(INFORMATION_SCHEMA.PIPE_USAGE_HISTORY(DATE_RANGE_START => {hour_ago}, PIPE_NAME => 'p'))"
    totals = f"SELECT MAX(pipe_name), SUM(files_inserted), SUM(bytes_inserted) FROM {usage}"
    assert client.rows(totals) == [("P", 2, 12)]

    history = "SELECT schema_name, table_name, file_name, status, row_count, first_error_line_number"
    history += f" FROM {database}.information_schema.load_history"
    assert client.rows(history) == [("PUBLIC", "T", f"file://{inbox}/old", "PARTIALLY LOADED", 1, 2)]
    client.run("TRUNCATE t")
    assert client.value("SELECT COUNT(*) FROM information_schema.load_history") == 0


@pytest.mark.parametrize(
    "source",
    [
        "@s MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE",
        "(SELECT $1:id, $1:name, $1:at, $1:bytes, $1:ratio, $1:price, $1:tags FROM @s)",
    ],
)
def test_a_parquet_record_is_replayed_with_the_values_that_a_load_gives(client, inbox, source):
    row = {
        "at": datetime(2026, 1, 2, 3, 4, 5, 678901),
        "bytes": b"\x00\xff",
        "ratio": float("inf"),
        "price": Decimal("12345678901234567890.10"),
        "tags": [1, None],
    }
    rows = [{"id": 1, "name": "a"} | row, {"id": 2, "name": "long"} | row]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), inbox / "a")
    client.run(
        "CREATE OR REPLACE TABLE t (id INT, name VARCHAR(3), at TIMESTAMP, bytes BINARY, ratio FLOAT,"
        " price NUMBER(30,2), tags ARRAY)",
        f"COPY INTO t FROM {source} ON_ERROR = CONTINUE"
        " FILE_FORMAT = (TYPE = PARQUET BINARY_AS_TEXT = FALSE)",
    )
    assert errors(client, "row_number, line, PARSE_JSON(rejected_record):name::VARCHAR") == [
        (2, None, "long")
    ]
    client.run(WIDEN, REPLAY)
    loaded, replayed = table(client)
    assert loaded[2:6] == tuple(row.values())[:4]
    assert replayed == (2, "long", *loaded[2:])


def test_replay_goes_through_more_loads_than_one_commit_takes(client, inbox):
    for file in range(520):
        (inbox / str(file)).write_text(f"0,a\n{file},long\nx,b\n")
    client.run(CONTINUE, WIDEN)
    assert replay(client) == (520, 520)
    assert client.value("SELECT COUNT(DISTINCT id) FROM t WHERE name = 'long'") == 520
