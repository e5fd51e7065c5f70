"""COPY's options beyond ON_ERROR: PURGE, SIZE_LIMIT, long strings, metadata, defaults and precedence."""

import os
import time

import pytest

from harness import drop_file, eventually

pytestmark = pytest.mark.connector4
BY_NAME = "FILE_FORMAT = (TYPE = JSON) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE"


@pytest.fixture(autouse=True)
def stage(client, inbox):
    client.run(f"CREATE STAGE s URL = 'file://{inbox}/'", "CREATE TABLE t (id INT, name VARCHAR(3))")


def statuses(client, copy):
    return {row[0].rsplit("/", 1)[-1]: row[1] for row in client.rows(copy) if len(row) > 1}


def table(client, name="t"):
    return client.rows(f"SELECT * FROM {name} ORDER BY 1")


def test_purge_removes_loaded_and_partly_loaded_files_and_keeps_failed_ones(client, inbox):
    for name, text in {"good": "1,a\n", "part": "2,b\nx,c\n", "bad": "y,d\n"}.items():
        (inbox / name).write_text(text)
    assert statuses(client, "COPY INTO t FROM @s ON_ERROR = CONTINUE PURGE = TRUE") == {
        "bad": "LOAD_FAILED",
        "good": "LOADED",
        "part": "PARTIALLY_LOADED",
    }
    assert os.listdir(inbox) == ["bad"]
    assert table(client) == [(1, "a"), (2, "b")]
    assert client.rows("SELECT raw_record FROM ERROR_TABLE(t) WHERE replayable") == [(b"x,c\n",)]


def test_purge_removes_nothing_that_was_not_committed_by_its_statement(client, inbox):
    (inbox / "a").write_text("1,a\n")
    client.run("COPY INTO t FROM @s PURGE = TRUE VALIDATION_MODE = RETURN_ERRORS")
    (inbox / "b").write_text("x,b\n")
    assert client.error("COPY INTO t FROM @s PURGE = TRUE").errno == 100038
    assert sorted(os.listdir(inbox)) == ["a", "b"]


def test_purge_leaves_a_file_that_is_still_being_written(client, inbox):
    with (inbox / "a").open("w", buffering=1) as writer:
        writer.write("1,a\n")
        assert statuses(client, "COPY INTO t FROM @s PURGE = TRUE") == {"a": "LOADED"}
        writer.write("2,b\n")
    assert statuses(client, "COPY INTO t FROM @s PURGE = TRUE") == {"a": "LOADED"}
    assert (table(client), os.listdir(inbox)) == ([(1, "a"), (2, "b")], [])


def test_purge_empties_an_internal_stage(client, tmp_path):
    (tmp_path / "a.csv").write_text("1,a\n")
    client.run(f"PUT 'file://{tmp_path}/a.csv' @%t", "COPY INTO t PURGE = TRUE")
    assert (table(client), client.rows("LIST @%t")) == ([(1, "a")], [])


def test_size_limit_takes_the_file_that_crosses_it_and_goes_on_from_there(client, inbox):
    for number in range(5):
        (inbox / f"f{number}").write_text(f"{number:05},abc\n")
    # Files this old are known again by their versions, without a read.
    time.sleep(0.05)
    assert list(statuses(client, "COPY INTO t FROM @s SIZE_LIMIT = 25")) == ["f0", "f1", "f2"]
    assert list(statuses(client, "COPY INTO t FROM @s SIZE_LIMIT = 0")) == ["f3"]
    assert list(statuses(client, "COPY INTO t FROM @s SIZE_LIMIT = NULL")) == ["f4"]


@pytest.mark.parametrize("option", ["TRUNCATECOLUMNS = TRUE", "ENFORCE_LENGTH = FALSE"])
@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("@s", "1,añ😀bc\n"),
        ("(SELECT $1, $2 FROM @s)", "1,añ😀bc\n"),
        ("(SELECT $1, $2 || 'x' FROM @s)", "1,añ😀bc\n"),
        (f"@s {BY_NAME}", '{"id": 1, "name": "añ😀bc"}'),
        ("(SELECT $1:id, $1:name FROM @s) FILE_FORMAT = (TYPE = JSON)", '{"id": 1, "name": "añ😀bc"}'),
    ],
)
def test_long_strings_are_cut_at_a_character_only_on_request(client, inbox, option, source, text):
    (inbox / "a").write_text(text)
    assert client.error(f"COPY INTO t FROM {source}").errno in (100074, 100078)
    client.run(f"COPY INTO t FROM {source} {option}")
    assert table(client) == [(1, "añ😀")]


def test_the_statement_beats_the_stage_which_beats_the_table_option_by_option(client, inbox):
    (inbox / "a").write_text("1;long\nx;y\n")
    client.run(
        "CREATE TABLE u (id INT, name VARCHAR(3)) STAGE_FILE_FORMAT = (FIELD_DELIMITER = '|' SKIP_HEADER = 1)"
        " STAGE_COPY_OPTIONS = (ON_ERROR = CONTINUE ENFORCE_LENGTH = TRUE PURGE = TRUE)",
        f"CREATE STAGE cut URL = 'file://{inbox}/' FILE_FORMAT = (FIELD_DELIMITER = ';')"
        " COPY_OPTIONS = (TRUNCATECOLUMNS = TRUE)",
    )
    assert statuses(client, "COPY INTO u FROM @cut ENFORCE_LENGTH = TRUE") == {"a": "LOAD_FAILED"}
    assert statuses(client, "COPY INTO u FROM @cut") == {"a": "PARTIALLY_LOADED"}
    assert (table(client, "u"), os.listdir(inbox)) == ([(1, "lon")], [])


def test_a_pipe_neither_takes_nor_inherits_the_options_of_a_single_statement(client, inbox):
    for option in ("PURGE = TRUE", "SIZE_LIMIT = 5", "VALIDATION_MODE = RETURN_ERRORS"):
        error = client.error(f"CREATE PIPE p AS COPY INTO t FROM @s {option}")
        assert f"{option.split()[0]} is not allowed in a pipe" in error.msg
    client.run(
        f"CREATE STAGE tidy URL = 'file://{inbox}/' COPY_OPTIONS = (PURGE = TRUE)",
        "CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO t FROM @tidy",
    )
    drop_file(inbox / "a", "1,a\n")
    eventually(lambda: table(client), [(1, "a")])
    assert os.listdir(inbox) == ["a"]


def test_include_metadata_fills_columns_and_beats_a_field_of_the_same_name(client, inbox):
    (inbox / "a.json").write_text('{"id": 7, "file": "mine"}\n{"id": "x"}\n{"id": 9}\n')
    os.utime(inbox / "a.json", (0, 86400))
    client.run(
        'CREATE TABLE m (id INT, file VARCHAR, "row" INT, changed DATE)',
        f"COPY INTO m FROM @s {BY_NAME} ON_ERROR = CONTINUE INCLUDE_METADATA = (file = METADATA$FILENAME,"
        ' "row" = metadata$file_row_number, changed = METADATA$FILE_LAST_MODIFIED)',
    )
    assert client.rows('SELECT id, file, "row", changed::VARCHAR FROM m ORDER BY 1') == [
        (7, "a.json", 1, "1970-01-02"),
        (9, "a.json", 3, "1970-01-02"),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("INCLUDE_METADATA = (name = METADATA$FILENAME)", "needs MATCH_BY_COLUMN_NAME"),
        (f"{BY_NAME} INCLUDE_METADATA = (other = METADATA$FILENAME)", "invalid identifier 'OTHER'"),
        (f"{BY_NAME} INCLUDE_METADATA = (name = METADATA$SIZE)", "METADATA$SIZE"),
        ("ENFORCE_LENGTH = TRUE TRUNCATECOLUMNS = TRUE", "contradict"),
        ("SIZE_LIMIT = -1", "SIZE_LIMIT"),
        ("VALIDATION_MODE = RETURN_ROWS", "VALIDATION_MODE"),
    ],
)
def test_options_that_make_no_sense_are_refused(client, options, message):
    assert message in client.error(f"COPY INTO t FROM @s {options}").msg


def test_on_file_change_fail_keeps_copy_from_loading_a_rewritten_file(client, inbox):
    (inbox / "a").write_text("1,a\n")
    client.run("COPY INTO t FROM @s")
    (inbox / "a").write_text("2,b\n1,a\n")
    [result] = client.dicts("COPY INTO t FROM @s ON_FILE_CHANGE = FAIL ON_ERROR = CONTINUE")
    assert result["status"] == "LOAD_FAILED"
    assert "has since changed" in result["first_error"]
    assert table(client) == [(1, "a")]


def test_identity_sequences_and_defaults_number_every_row_once(client, inbox):
    (inbox / "a").write_text("".join("x\n" if n % 100 == 0 else f"{n}\n" for n in range(3000)))
    client.run(
        "CREATE SEQUENCE q",
        "CREATE TABLE n (id INT IDENTITY, drawn INT, v INT NOT NULL, tag VARCHAR DEFAULT 'new')",
        "COPY INTO n (drawn, v) FROM (SELECT q.nextval, $1::INT FROM @s) ON_ERROR = CONTINUE",
        "COPY INTO n (v) FROM @s ON_ERROR = CONTINUE FORCE = TRUE",
    )
    counts = "SELECT COUNT(*), COUNT(DISTINCT id), COUNT(DISTINCT drawn), COUNT_IF(tag = 'new') FROM n"
    assert client.rows(counts) == [(5940, 5940, 2970, 5940)]


def test_by_name_an_identity_column_is_numbered_where_the_record_has_no_value(client, inbox):
    (inbox / "a").write_text('{"v": 1}\n{"v": 2, "id": 500}\n')
    client.run("CREATE TABLE n (id INT IDENTITY NOT NULL, v INT)", f"COPY INTO n FROM @s {BY_NAME}")
    assert table(client, "n") == [(1, 1), (500, 2)]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("@s", "1,a\n,b\n"),
        ("(SELECT $1, $2 FROM @s)", "1,a\n,b\n"),
        ("(SELECT NULLIF($1, '2'), $2 FROM @s)", "1,a\n2,b\n"),
        (f"@s {BY_NAME}", '{"id": 1, "name": "a"}\n{"name": "b"}'),
    ],
)
def test_null_in_a_not_null_column_is_a_bad_record(client, inbox, source, text):
    (inbox / "a").write_text(text)
    client.run("CREATE TABLE n (id INT NOT NULL, name VARCHAR)")
    [result] = client.dicts(f"COPY INTO n FROM {source} ON_ERROR = CONTINUE")
    assert result["first_error"].startswith("NULL result in a non-nullable column")
    assert (result["first_error_line"], result["first_error_column_name"]) == (2, '"N"["ID":1]')
    assert table(client, "n") == [(1, "a")]
