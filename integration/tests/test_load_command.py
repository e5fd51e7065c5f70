"""`moulin load`, as someone who writes no SQL runs it."""

import gzip
import http.server
import os
import pty
import signal
import subprocess
import threading
from datetime import date
from decimal import Decimal
from functools import partial

import pyarrow
import pyarrow.parquet
import pytest

from harness import ADMIN_PASSWORD, drop_file, eventually

pytestmark = pytest.mark.connector4

ENVIRONMENT = {name: text for name, text in os.environ.items() if not name.startswith("MOULIN_")}
ORDERS = "id,zip,Placed On,amount\n1,00123,2024-01-31,1234.50\n12345678901234567890123,99999,2024-02-01,\n"
ORDER_ROWS = [
    (1, "00123", date(2024, 1, 31), Decimal("1234.50")),
    (12345678901234567890123, "99999", date(2024, 2, 1), None),
]


@pytest.fixture
def moulin(binary, tmp_path):
    def moulin(*arguments, **environment):
        return subprocess.run(
            [binary, *arguments],
            env=ENVIRONMENT | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return moulin


@pytest.fixture
def load(moulin, server, database, client):
    """Loads into table T on the shared server, and checks the exit status."""

    def load(*arguments, status=0):
        done = moulin("load", *arguments, "--table", "t", "--data", server.data_dir, "--database", database)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return load


def types(client):
    return [(row["name"], row["type"]) for row in client.dicts("DESCRIBE TABLE t")]


def test_a_first_load_needs_no_server_and_no_database(moulin, tmp_path):
    (tmp_path / "orders.csv").write_text(ORDERS)
    first = moulin("load", ".", "--table", "orders")
    assert (
        first.stdout
        == "Loaded 2 rows from 1 file into MAIN.PUBLIC.ORDERS; skipped 0 files; rejected 0 rows.\n"
    )
    second = moulin("load", "orders.csv", ".", "--table", "orders")
    assert (
        second.stdout
        == "Loaded 0 rows from 0 files into MAIN.PUBLIC.ORDERS; skipped 1 file; rejected 0 rows.\n"
    )
    assert (first.returncode, second.returncode) == (0, 0)
    assert (
        moulin("sql", "-o", "csv", "-q", "SELECT zip FROM orders ORDER BY id").stdout == "ZIP\n00123\n99999\n"
    )


def test_a_folder_of_differently_saved_files_makes_one_table(load, client, tmp_path):
    folder = tmp_path / "it's [in]"
    (folder / "sub").mkdir(parents=True)
    (folder / "a.csv").write_text(ORDERS)
    saved = "Orders;;;\r\n;;;\r\nAMOUNT;ID;ZIP;placed_on\r\n1.000,125;3;1;13.02.2024\r\n;;;\r\n"
    (folder / "sub" / "a.csv").write_text(saved, encoding="utf-16", newline="")
    (folder / "c.json.gz").write_bytes(gzip.compress(b'[{"id": 4, "tags": ["x"]}]'))
    pyarrow.parquet.write_table(pyarrow.table({"Id": [5], "zip": ["7"]}), folder / "d")
    (folder / "e.csv.part").write_text("id\n6\n")
    (folder / "empty.csv").write_text("")
    assert "Loaded 5 rows from 4 files" in load(folder).stdout
    assert types(client) == [
        ("ID", "NUMBER(38,0)"),
        ("ZIP", "VARCHAR(16777216)"),
        ("Placed On", "DATE"),
        ("AMOUNT", "NUMBER(38,3)"),
        ("TAGS", "ARRAY"),
    ]
    assert client.rows("SELECT * EXCLUDE tags FROM t ORDER BY id") == [
        ORDER_ROWS[0],
        (3, "1", date(2024, 2, 13), Decimal("1000.125")),
        (4, None, None, None),
        (5, "7", None, None),
        ORDER_ROWS[1],
    ]
    assert "Loaded 0 rows from 0 files" in load(folder).stdout
    assert client.rows("LIST @%t") == []


@pytest.mark.parametrize("amount", ["1.5", "1,5"], ids=["as it is", "tidied"])
def test_a_grown_file_adds_its_new_rows_and_an_edited_one_is_refused(load, client, tmp_path, amount):
    file = tmp_path / "log.csv"
    file.write_text(f"n;x\n1;{amount}\n")
    load(file)
    file.write_text(f"n;x\n1;{amount}\n;\n2;{amount}\n")
    assert "Loaded 1 row from" in load(file).stdout
    file.write_text(f"n;x\n3;{amount}\n")
    assert "--reload-changed" in load(file, status=1).stderr
    assert client.rows("SELECT n FROM t ORDER BY n") == [(1,), (2,)]
    load(file, "--reload-changed")
    assert client.value("SELECT SUM(x) FROM t") == Decimal("4.5")


def test_parquet_values_reach_their_columns_unchanged_or_fail_their_file(load, client, tmp_path):
    def save(name, **columns):
        pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / name)
        return name

    load(save("first", n=[1], f=[0.5], flag=[True], blob=[b"\xff\x00"], word=["a"]))
    load(save("fits", n=["2"], f=[3], flag=[0], blob=[b"b"], word=[b"c"]))
    for column, value in {"n": "007", "f": 2**60 + 1, "flag": 7}.items():
        assert f"'{value}'" in load(save(column, **{column: [value]}), status=1).stderr
    expected = [(1, 0.5, True, b"\xff\x00", "a"), (2, 3.0, False, b"b", "c")]
    assert client.rows("SELECT * FROM t ORDER BY n") == expected


def test_an_existing_table_is_matched_by_name_and_keeps_the_rejects(load, client, tmp_path):
    client.run("CREATE TABLE t (serial INT IDENTITY, order_day DATE, n NUMBER(5, 1), code TEXT)")
    (tmp_path / "a.csv").write_text("Title\n\nCode;N;Order Day\n1,5;1,5;31/01/2024\nx;seven;\nshort\n")
    done = load("a.csv", status=1)
    assert "Loaded 1 row" in done.stdout
    assert "rejected 2 rows" in done.stdout
    assert "line 5" in done.stderr
    assert "'seven'" in done.stderr
    assert client.rows("SELECT * FROM t") == [(1, date(2024, 1, 31), Decimal("1.5"), "1,5")]
    assert client.value("SELECT COUNT(*) FROM ERROR_TABLE(t)") == 2

    refused = {
        "n\n1.25\n": "'1.25'",
        '{"n": 1.25}': "'1.25'",
        "n,extra\n1,2\n": 'lacks "extra"',
        "a,b\n1,2\n": "None of the file's columns",
        "order_day\n01/02/2024\n": "--date-order",
        "code\ncaf\xe9\n": "--encoding",
        "PK\x03\x04": "Save the sheet as CSV",
    }
    for number, text in enumerate(refused):
        (tmp_path / f"bad{number}").write_text(text, encoding="latin-1")
    done = load(*(f"bad{number}" for number in range(len(refused))), status=1)
    for line, cause in zip(done.stderr.splitlines(), refused.values(), strict=True):
        assert cause in line
    assert client.value("SELECT COUNT(*) FROM t") == 1
    load("bad4", "bad5", "--date-order", "dmy", "--encoding", "windows-1252")
    assert client.rows("SELECT MAX(order_day), MAX(code) FROM t") == [(date(2024, 2, 1), "café")]


def test_names_from_a_file_stay_names(load, client, tmp_path):
    (tmp_path / "a.csv").write_text('select,"x"" INT); DROP TABLE t; --",a\\b\n1,2,3\n')
    load("a.csv")
    assert [name for name, _ in types(client)] == ["SELECT", 'x" INT); DROP TABLE t; --', "a\\b"]


def test_a_url_loads_once_however_it_is_signed(moulin, server, client, database, tmp_path):
    (tmp_path / "orders.csv").write_text(ORDERS)
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        runs = [
            moulin(
                *("load", f"http://127.0.0.1:{web.server_port}/{path}", "--table", f"{database}.public.t"),
                *("--url", server.url),
                MOULIN_PASSWORD=ADMIN_PASSWORD,
                NO_PROXY="*",
            )
            for path in [
                "orders.csv?X-Amz-Signature=one",
                "orders.csv?X-Amz-Signature=two",
                "absent?sig=secret",
            ]
        ]
        web.shutdown()
    assert [done.returncode for done in runs] == [0, 0, 1]
    assert "404" in runs[2].stderr
    assert "secret" not in runs[2].stderr
    assert client.rows("SELECT * FROM t ORDER BY id") == ORDER_ROWS


def test_watching_loads_what_arrives_and_shares_the_data_folder(binary, moulin, tmp_path):
    inbox = tmp_path / "inbox"
    inbox.mkdir()
    command = [binary, "load", inbox, "--table", "t", "--watch"]
    environment = ENVIRONMENT | {"MOULIN_QUIET_PERIOD_MS": "100"}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True
    ) as watcher:
        try:
            for name, text in [("a.csv", "n\n1\n"), ("b.csv", "n,more\n2,x\n"), ("a.csv", "n\n1\n4\n")]:
                drop_file(inbox / name, text)
                assert watcher.stdout.readline().startswith("Loaded 1 row")
            query = "SELECT SUM(n) AS n, MAX(more) AS more FROM t"
            eventually(lambda: moulin("sql", "-o", "csv", "-q", query).stdout, "N,MORE\n7,x\n")
        finally:
            watcher.send_signal(signal.SIGINT)


def test_a_terminal_shows_progress(binary, server, database, client, tmp_path):
    (tmp_path / "a.csv").write_text(ORDERS)
    terminal, device = pty.openpty()
    command = [binary, "load", "a.csv", "--table", f"{database}.public.t", "--data", server.data_dir]
    subprocess.run(
        command, cwd=tmp_path, env=ENVIRONMENT | {"TERM": "xterm"}, stderr=device, check=True, timeout=60
    )
    os.close(device)
    assert f"/{len(ORDERS)} B" in os.read(terminal, 1 << 16).decode(errors="replace")
    os.close(terminal)
