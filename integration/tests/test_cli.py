"""The `moulin` program as people run it."""

import gzip
import json
import os
import re
import signal
import stat
import subprocess

import pytest

from harness import ADMIN_PASSWORD, Client, ServerExited, drop_file, eventually
from harness.services.proxy import PathProxy

pytestmark = pytest.mark.connector4

ENVIRONMENT = {name: text for name, text in os.environ.items() if not name.startswith("MOULIN_")}


@pytest.fixture
def run(binary, tmp_path):
    """Runs `moulin sql` to its end."""

    def run(*arguments, stdin="", **environment):
        return subprocess.run(
            [binary, "sql", *arguments],
            input=stdin,
            env=ENVIRONMENT | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=60,
        )

    return run


@pytest.fixture
def sql(run, server, database):
    """The output of statements that must succeed, on the shared server."""

    def sql(statements, output="csv"):
        done = run("--data", server.data_dir, "--database", database, "--output", output, "-q", statements)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return sql


def test_output_formats(sql):
    query = """SELECT 1.5::NUMBER(3,2) AS n, 'a,"b"' AS s, '' AS e, NULL AS z, TRUE AS t,
        '2024-01-02'::DATE AS d, PARSE_JSON('{"k": [1]}') AS v, 'NaN'::FLOAT AS f"""
    assert sql(query) == 'N,S,E,Z,T,D,V,F\n1.50,"a,""b""","",,true,2024-01-02,"{""k"":[1]}",NaN\n'
    assert json.loads(sql(query, "json")) == [
        {
            "N": 1.5,
            "S": 'a,"b"',
            "E": "",
            "Z": None,
            "T": True,
            "D": "2024-01-02",
            "V": {"k": [1]},
            "F": "NaN",
        }
    ]
    assert json.loads(sql("SELECT 1 WHERE FALSE", "json")) == []
    assert sql(r"SELECT 7 AS number, 'a\x1b' AS text", "table").splitlines() == [
        "+--------+---------+",
        "| NUMBER | TEXT    |",
        "+==================+",
        r"|      7 | a\u{1b} |",
        "+--------+---------+",
        "1 row",
    ]


def test_a_long_result_is_printed_whole(sql):
    printed = sql("SELECT SEQ8() AS n FROM TABLE(GENERATOR(ROWCOUNT => 100000)) ORDER BY n")
    assert printed.split() == ["N", *map(str, range(100_000))]


def test_a_script_stops_at_its_first_error(run, tmp_path):
    (tmp_path / "script.sql").write_text(
        "CREATE DATABASE d; CREATE TABLE t (s TEXT);\n"
        "INSERT INTO t VALUES (';'); -- ;\nSELECT nope;\nDROP TABLE t"
    )
    failed = run("-f", "script.sql")
    assert failed.returncode == 1
    assert "line 3: 000904 (42000)" in failed.stderr
    # With no server, each run opens the default data folder itself.
    assert run("--output", "csv", stdin="SELECT s FROM d.public.t").stdout == "S\n;\n"
    assert "cannot use nowhere" in run("--database", "nowhere", "-q", "SELECT 1").stderr


def test_logging_in_by_url(run, server):
    arguments = ["--url", server.url, "--output", "csv", "-q", "SELECT CURRENT_USER() AS u"]
    assert run(*arguments, MOULIN_PASSWORD=ADMIN_PASSWORD).stdout == "U\nADMIN\n"
    for environment, reason in [({}, "MOULIN_PASSWORD"), ({"MOULIN_PASSWORD": "wrong"}, "390100")]:
        refused = run(*arguments, **environment)
        assert (refused.returncode, reason in refused.stderr) == (4, True)


@pytest.fixture
def proxy(server):
    with PathProxy(server.url, "/moulin") as started:
        yield started


@pytest.fixture
def by_proxy(run, proxy, database, tmp_path):
    """Runs a script that makes every kind of request."""
    (tmp_path / "a.csv").write_text("1\n")
    script = (
        "CREATE OR REPLACE STAGE s; PUT file://a.csv @s AUTO_COMPRESS = FALSE; GET @s file://out;"
        "SELECT REPEAT('x ', 40), SEQ8() AS n FROM TABLE(GENERATOR(ROWCOUNT => 20000)) ORDER BY n"
    )
    arguments = ["--url", proxy.url, "--database", database, "-o", "csv", "-q", script]
    return lambda: run(*arguments, MOULIN_PASSWORD=ADMIN_PASSWORD)


def test_the_server_may_be_below_a_proxys_path(by_proxy, proxy, tmp_path):
    done = by_proxy()
    assert (done.returncode, done.stdout.split()[-1]) == (0, ",19999"), done.stderr
    assert (tmp_path / "out/a.csv").read_text() == "1\n"
    assert any("/results/" in request.path for request in proxy.requests)


@pytest.mark.parametrize(
    "broken", ["POST /moulin/queries/", "PUT /moulin/stage/", "GET /moulin/stage/", "GET /moulin/results/"]
)
def test_a_server_that_goes_away_gives_status_3(by_proxy, proxy, broken):
    def is_broken(request):
        return f"{request.method} {request.path}".startswith(broken)

    for fault in [lambda: proxy.fail(502, is_broken), lambda: proxy.cut(is_broken)]:
        fault()
        done = by_proxy()
        assert done.returncode == 3, done.stderr


def test_sigterm_cancels_the_running_statement(server, client):
    statement = "SELECT SYSTEM$WAIT(600) AS terminated"
    status = f"SELECT execution_status FROM TABLE(QUERY_HISTORY()) WHERE query_text = '{statement}'"
    command = [server.binary, "sql", "--data", server.data_dir, "-q", statement]
    with subprocess.Popen(command, env=ENVIRONMENT) as process:
        try:
            eventually(lambda: client.rows(status), [("RUNNING",)])
        finally:
            process.terminate()
        assert process.wait(30) == 130
    eventually(lambda: client.rows(status), [("FAILED_WITH_ERROR",)])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_root_does_not_open_the_folder_of_another_users_stopped_server(run, start_server):
    server = start_server()
    os.chown(server.data_dir / "lock", 10001, 10001)
    assert run("--data", server.data_dir, "-q", "SELECT 1").returncode == 0
    server.stop()
    refused = run("--data", server.data_dir, "-q", "SELECT 1")
    assert (refused.returncode, "sudo -u '#10001'" in refused.stderr) == (1, True)


def test_the_owner_token_is_private_and_is_not_trusted_after_a_crash(run, start_server):
    server = start_server()
    assert stat.S_IMODE((server.data_dir / "server.json").stat().st_mode) == 0o600
    assert run("--data", server.data_dir, "-q", "CREATE DATABASE d").returncode == 0
    server.kill()
    assert run("--data", server.data_dir, "-q", "USE DATABASE d").returncode == 0


def test_put_and_get(sql, run, server, database, tmp_path):
    (tmp_path / "a b.csv").write_text("1\n2\n")
    (tmp_path / "c.csv.gz").write_bytes(gzip.compress(b"3\n"))
    sql("CREATE TABLE t (n INT)")
    for status in ["UPLOADED", "SKIPPED"]:
        rows = json.loads(sql("PUT file://*.csv* @%t/in", "json"))
        assert [(row["target"], row["status"]) for row in rows] == [
            ("a b.csv.gz", status),
            ("c.csv.gz", status),
        ]
    assert sql("COPY INTO t; SELECT SUM(n) FROM t").endswith("\n6\n")
    sql("GET @%t file://out/new")
    assert gzip.decompress((tmp_path / "out/new/a b.csv.gz").read_bytes()) == b"1\n2\n"
    sql("PUT file://c.csv.gz @%t/again")
    for statement, reason in [
        ("PUT file://none @%t", "no file matches"),
        ("GET @%t file://out", "same name"),
    ]:
        refused = run("--data", server.data_dir, "--database", database, "-q", statement)
        assert (refused.returncode, reason in refused.stderr) == (1, True)


def test_the_init_file_runs_at_every_start(start_server, tmp_path):
    init = tmp_path / "init.sql"
    init.write_text("CREATE DATABASE IF NOT EXISTS d; CREATE TABLE IF NOT EXISTS d.public.t (n INT);\n")
    init.write_text(init.read_text() + "INSERT INTO d.public.t VALUES (1);")
    server = start_server(arguments=["--init", init])
    server.restart()
    with server.connect() as session:
        assert session.value("SELECT COUNT(*) FROM d.public.t") == 2
    init.write_text("SELECT 1; SELECT 1 / 0")
    with pytest.raises(ServerExited, match="statement 2: Division by zero"):
        server.restart()


def test_a_second_server_is_refused_and_sigint_is_a_clean_stop(start_server, run):
    server = start_server()
    with pytest.raises(ServerExited, match="exit status 1"):
        start_server(data_dir=server.data_dir)
    assert run("--data", server.data_dir, "-q", "SELECT 1").returncode == 0
    server.process.send_signal(signal.SIGINT)
    assert server.wait() == 0
    assert not (server.data_dir / "server.json").exists()


def test_the_demo(binary, run, tmp_path):
    folder, screen = tmp_path / "it's a demo", tmp_path / "screen"
    folder.mkdir()
    inbox, data = folder / "moulin-demo/inbox", folder / "moulin-demo/data"
    # The second run finds the first one's folder.
    for runs in [1, 2]:
        with (
            screen.open("w") as out,
            subprocess.Popen([binary, "demo"], cwd=folder, env=ENVIRONMENT, stdout=out) as demo,
        ):
            try:
                eventually(lambda: demo.poll() is not None or "Waiting for files" in screen.read_text(), True)
                assert screen.read_text().count("Loaded, 5000 rows") == 6
                drop_file(inbox / f"csv/mine{runs}.csv", 'a,"b,c"\n')
                drop_file(inbox / f"json/bad{runs}.json", "{")
                eventually(lambda: "Loaded, 1 rows into LINES" in screen.read_text(), True)
                eventually(lambda: "Load failed" in screen.read_text(), True)
                counted = run("--data", data, "--database", "demo", "-o", "csv", "-q", "SELECT c2 FROM lines")
                assert counted.stdout == "C2\n" + '"b,c"\n' * runs
                port = int(re.search(r"port=(\d+)", screen.read_text())[1])
                password = (data / "admin-password").read_text().strip()
                with Client("127.0.0.1", port, user="ADMIN", password=password, database="demo") as session:
                    assert session.value("SELECT COUNT(*) FROM orders") == 15_000 * runs
                    merged = session.value("SELECT SUM(orders) FROM revenue")
                    assert merged == session.value("SELECT COUNT(DISTINCT id) FROM orders")
                demo.send_signal(signal.SIGINT)
                assert demo.wait(30) == 0
            finally:
                demo.kill()
