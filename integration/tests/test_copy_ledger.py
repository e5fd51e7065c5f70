"""Which files a COPY takes: each version of each file once."""

import gzip
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

pytestmark = pytest.mark.connector4

COPY = "COPY INTO t FROM @s"
NOTHING_TO_LOAD = [("Copy executed with 0 files processed.",)]


@pytest.fixture(autouse=True)
def stage(client, inbox):
    client.run(f"CREATE STAGE s URL = 'file://{inbox}/'", "CREATE TABLE t (id INT)")


def ids(client):
    return [n for (n,) in client.rows("SELECT id FROM t ORDER BY id")]


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def test_a_file_loads_once_however_it_is_reached(client, inbox):
    (inbox / "d").mkdir()
    (inbox / "d/k.csv").write_text("1\n")
    client.run(f"CREATE STAGE other URL = 'file://{inbox}/d/'", "COPY INTO t FROM @s FILES = ('d/k.csv')")
    assert client.rows(COPY) == client.rows("COPY INTO t FROM @other") == NOTHING_TO_LOAD
    [skipped] = client.rows("COPY INTO t FROM @other FILES = ('k.csv')")
    assert skipped[1:7] == ("LOAD_SKIPPED", 0, 0, None, 1, "File was loaded before.")
    assert ids(client) == [1]


def test_links_are_one_file_and_a_copy_is_another(client, inbox):
    (inbox / "a.csv").write_text("1\n")
    (inbox / "hard.csv").hardlink_to(inbox / "a.csv")
    (inbox / "soft.csv").symlink_to(inbox / "a.csv")
    client.run(COPY, COPY)
    assert ids(client) == [1]
    for name in ("a.csv", "hard.csv", "soft.csv"):
        (inbox / name).unlink()
    (inbox / "b.csv").write_text("1\n")
    client.run(COPY)
    assert ids(client) == [1, 1]


def test_a_corrected_file_loads(client, inbox):
    (inbox / "d.csv").write_text("x\n")
    assert client.rows(f"{COPY} ON_ERROR = SKIP_FILE")[0][1] == "LOAD_FAILED"
    (inbox / "d.csv").write_text("7\n")
    client.run(COPY)
    assert ids(client) == [7]


def test_touching_rewriting_or_renaming_the_same_content_loads_nothing(client, inbox):
    file = inbox / "a.csv"
    file.write_text("1\n")
    client.run(COPY)
    os.utime(file, (0, 0))
    assert client.rows(COPY) == NOTHING_TO_LOAD
    file.unlink()
    file.write_text("1\n")
    assert client.rows(COPY) == NOTHING_TO_LOAD
    file.rename(inbox / "b.csv")
    assert client.rows(COPY) == NOTHING_TO_LOAD


def test_new_content_of_the_same_size_and_time_loads(client, inbox):
    file = inbox / "a.csv"
    for n in (1, 2):
        file.write_text(f"{n}\n")
        os.utime(file, (0, 0))
        time.sleep(0.05)
        client.run(COPY)
    assert ids(client) == [1, 2]


def test_force_and_truncate_load_again(client, inbox):
    (inbox / "a.csv").write_text("1\n")
    client.run(COPY, f"{COPY} FORCE = TRUE", COPY)
    assert ids(client) == [1, 1]
    client.run("TRUNCATE TABLE t", COPY, COPY)
    assert ids(client) == [1]
    client.run("CREATE OR REPLACE TABLE t (id INT)", COPY)
    assert ids(client) == [1]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_grown_file_loads_only_its_new_records(client, inbox, pack):
    file, copy = inbox / "a.csv", f"{COPY} FILE_FORMAT = (SKIP_HEADER = 1) ON_ERROR = SKIP_FILE"
    file.write_bytes(pack(b"id\n1\n2\n"))
    client.run(copy)
    append(file, pack(b"3\n"))
    assert client.rows(copy)[0][1:4] == ("LOADED", 1, 1)

    loaded = file.read_bytes()
    append(file, pack(b"4\nx\n"))
    [failed] = client.rows(copy)
    assert (failed[1], failed[2], failed[7]) == ("LOAD_FAILED", 2, 6)
    file.write_bytes(loaded + pack(b"4\n5\n"))
    client.run(copy)
    assert ids(client) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(("more", "expected"), [(b"\n3\n", [1, 2, 3]), (b"3\n", [1, 1, 2, 23])])
def test_growth_after_a_last_line_without_a_break(client, inbox, more, expected):
    (inbox / "a.csv").write_text("1\n2")
    client.run(COPY)
    append(inbox / "a.csv", more)
    client.run(COPY)
    assert ids(client) == expected


def test_a_rotated_log_loads_each_line_once(client, inbox):
    (inbox / "app.log").write_text("1\n")
    client.run(COPY)
    append(inbox / "app.log", b"2\n")
    (inbox / "app.log").rename(inbox / "app.log.1")
    (inbox / "app.log").write_text("3\n")
    client.run(f"{COPY} FILES = ('app.log')", COPY)
    assert ids(client) == [1, 2, 3]


def test_concurrent_copies_never_take_the_same_file(client, server, database, inbox):
    def copy(barrier):
        with server.connect(database=database, schema="PUBLIC") as own:
            barrier.wait()
            return sum(row[3] for row in own.rows(COPY) if len(row) > 1)

    for round_ in range(3):
        for file in range(40):
            append(inbox / f"{file}.csv", b"%d\n" % (round_ * 40 + file))
        with ThreadPoolExecutor(4) as pool:
            assert sum(pool.map(copy, [threading.Barrier(4)] * 4)) == 40
    assert ids(client) == list(range(120))


def test_a_file_that_is_appended_to_throughout_loads_each_record_once(client, inbox):
    def write():
        for n in range(300):
            append(inbox / "a.csv", b"%d\n" % n)
            time.sleep(0.002)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        while not writing.done():
            client.run(COPY)
    client.run(COPY)
    assert ids(client) == list(range(300))


def test_half_a_line_that_is_being_written_is_not_a_row(client, inbox):
    with (inbox / "a.csv").open("wb", buffering=0) as writer:
        writer.write(b"1\n2\n3")
        assert "still changing" in client.error(COPY).msg
        writer.write(b"4\n5\n")
        client.run(COPY)
    assert ids(client) == [1, 2, 5, 34]


def test_a_file_that_is_caught_empty_while_it_is_rewritten_does_not_load_twice(client, inbox):
    (inbox / "a.csv").write_text("1\n2\n")
    client.run(COPY)
    with (inbox / "a.csv").open("w") as writer:
        assert client.rows(COPY) == NOTHING_TO_LOAD
        writer.write("1\n2\n3\n")
    client.run(COPY)
    assert ids(client) == [1, 2, 3]
