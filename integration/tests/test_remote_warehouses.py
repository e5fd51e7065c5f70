"""Warehouses on Ballista: the same answers as the server's own, whatever happens to the cluster."""

import os
import re
import signal
import socket
import ssl
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from harness import eventually, tpc
from harness.agreement import difference
from harness.pruning import search_progress
from harness.server import REPOSITORY, Server
from harness.services.relay import Relay
from harness.warehouse import SERVER_ENVIRONMENT, Cluster

pytestmark = pytest.mark.connector4

CANCELLED, NO_PRIVILEGE, DIVISION_BY_ZERO = 604, 3001, 100051
GROUPS = "SELECT k, COUNT(*), SUM(n) FROM big GROUP BY k ORDER BY k"
# Its first stages leave files for the later ones to fetch.
STAGED = """SELECT a.k, COUNT(*), SUM(LENGTH(b.text)) FROM big a FULL JOIN big b ON a.n = b.n + 1
            GROUP BY 1 ORDER BY 1"""
ENDLESS = "SELECT COUNT(*) FROM big a JOIN big b ON SHA2(a.n || b.n) < a.text"


@pytest.fixture(scope="module")
def home(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("remote")
    (folder / "inbox").mkdir()
    server = Server(binary, folder / "data", folder / "inbox", folder / "server.log", SERVER_ENVIRONMENT)
    server.start()
    with server.connect() as admin:
        admin.run(
            "CREATE DATABASE d",
            """CREATE TABLE big AS SELECT n, n % 7 k, 'row ' || n text, OBJECT_CONSTRUCT('a', [n, n % 3]) v
               FROM (SELECT ROW_NUMBER() OVER (ORDER BY 1) n FROM TABLE(GENERATOR(ROWCOUNT => 220000)))""",
            "DELETE FROM big WHERE n % 10 = 3",
            "INSERT INTO big SELECT 0, NULL, 'in the catalog', NULL",
        )
    yield server
    server.stop()
    assert "panicked" not in server.log()


def start_cluster(server, stack, executors=2, **environment):
    folder = Path(tempfile.mkdtemp(dir=server.data_dir.parent))
    cluster = Cluster(server.binary, folder, ["--data", server.data_dir], environment)
    stack.enter_context(closing(cluster))
    for _ in range(executors):
        cluster.add_executor()
    return cluster


def session_on(server, stack, *clusters, options="MIN_REMOTE_SCAN = 0"):
    session = stack.enter_context(server.connect(database="d", schema="public"))
    addresses = ", ".join(f"'{cluster.address}'" for cluster in clusters)
    name = f"on_{clusters[0].address.split(':')[1]}_{session.connection.session_id}"
    session.run(f"CREATE WAREHOUSE {name} CLUSTERS = ({addresses}) {options}")
    session.run("ALTER SESSION SET USE_CACHED_RESULT = FALSE")
    return session


def operators(session):
    stats = "SELECT operator_type FROM TABLE(GET_QUERY_OPERATOR_STATS(LAST_QUERY_ID())) ORDER BY operator_id"
    return [kind for (kind,) in session.rows(stats)]


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module")
def steady(home):
    with ExitStack() as stack:
        yield start_cluster(home, stack)


@pytest.fixture
def remote(home, steady, stack):
    return session_on(home, stack, steady)


@pytest.fixture
def local(home):
    with home.connect(database="d", schema="public") as session:
        yield session


@pytest.fixture(scope="module")
def tpch(home):
    if not (REPOSITORY / ".tools" / "tpc-queries").exists():
        pytest.skip("scripts/install-services installs the queries")
    files = tpc.generate("tpch", 0.04, Path(tempfile.mkdtemp(dir=home.allow_dir)))
    with home.connect(database="d", schema="public") as client, tpc.open_duckdb() as duck:
        tpc.load(files, client, duck)
    return tpc.queries("tpch")


@pytest.mark.parametrize("number", range(1, 23))
def test_tpch_runs_whole_on_the_cluster_with_the_local_result(tpch, remote, local, number):
    rows = remote.rows(tpch[number])
    assert operators(remote) == ["Result", "Remote"]
    assert rows == local.rows(tpch[number])


@pytest.mark.parametrize(
    "query",
    [
        GROUPS,
        "SELECT v:a[1]::INT, MEDIAN(n), LISTAGG(DISTINCT k) WITHIN GROUP (ORDER BY k) FROM big GROUP BY 1",
        "SELECT f.value::INT % 5, COUNT(*) FROM big, LATERAL FLATTEN(v:a) f GROUP BY 1",
        "SELECT n FROM big QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY n DESC) = 2",
        "SELECT COUNT(*), COUNT(b.n) FROM (SELECT n FROM big WHERE n < 9) a LEFT JOIN big b ON a.n + 1 = b.n",
        "SELECT COUNT(*), COUNT(a.n), COUNT(b.n) FROM big a FULL JOIN big b ON a.n + 1 = b.n",
        "SELECT SUM(n) FROM (SELECT n FROM big UNION ALL SELECT SUM(n) FROM big UNION ALL SELECT 1)",
        "SELECT COUNT(*) FROM (SELECT n FROM big WHERE k = 2 LIMIT 1234) a JOIN big b USING (n)",
        "SELECT SUM(b.k) FROM (SELECT n FROM big ORDER BY n DESC LIMIT 9 OFFSET 4) a JOIN big b USING (n)",
        "SELECT n, REGEXP_SUBSTR(text, '[0-9]{2}$'), TO_CHAR(n, '9,999') FROM big WHERE text LIKE '%w%9999%'",
    ],
)
def test_scans_of_several_streams_give_the_local_result(remote, local, query):
    rows = remote.rows(query)
    assert operators(remote) == ["Result", "Remote"]
    assert difference(rows, local.rows(query), ordered=False) is None


@pytest.mark.parametrize("join", ["CROSS JOIN big b", "JOIN big b ON a.n < b.n + 1000000"])
@pytest.mark.parametrize(
    "some",
    [
        "SELECT n FROM big WHERE k < 6 LIMIT 3",
        "SELECT n FROM big WHERE n < 90 GROUP BY n LIMIT 3 OFFSET 1",
        "SELECT n FROM big WHERE n % 9000 = 1 QUALIFY ROW_NUMBER() OVER (ORDER BY n * 0) <= 3",
    ],
)
def test_every_task_of_a_join_without_keys_sees_the_same_rows(remote, some, join):
    assert remote.rows(f"SELECT COUNT(DISTINCT a.n), COUNT(*) FROM ({some}) a {join}") == [(3, 3 * 198001)]
    assert operators(remote) == ["Result", "Remote"]


def test_a_large_sorted_result_keeps_its_order(remote):
    expected = [(n,) for n in range(220000, -1, -1) if n % 10 != 3]
    assert remote.rows("SELECT n FROM big ORDER BY n DESC") == expected


def test_what_only_the_server_can_do_runs_above_the_clusters_part(remote, local):
    remote.run(
        "CREATE OR REPLACE FUNCTION twice(x FLOAT) RETURNS FLOAT LANGUAGE JAVASCRIPT AS 'return 2 * X'"
    )
    query = "SELECT k, twice(COUNT(*)) FROM big GROUP BY k ORDER BY k"
    rows = remote.rows(query)
    kinds = operators(remote)
    assert kinds[-1] == "Remote"
    assert "Aggregate" not in kinds
    assert rows == local.rows(query)


def test_small_queries_stay_on_the_server(home, steady, stack):
    session = session_on(home, stack, steady, options="MIN_REMOTE_SCAN = '100 kB'")
    session.run("CREATE OR REPLACE TABLE small AS SELECT 1 n", "SELECT SUM(n + 1) FROM small")
    assert "Remote" not in operators(session)
    session.run(GROUPS)
    assert "Remote" in operators(session)


def test_dml_reads_on_the_cluster_and_sees_its_transactions_own_rows(remote, local):
    statements = [
        "BEGIN",
        "INSERT INTO copy SELECT n + 1000000, 9, text, v FROM copy WHERE n < 100",
        "DELETE FROM copy WHERE k = 1",
        "UPDATE copy SET text = UPPER(text) WHERE k IN (2, 9)",
        """MERGE INTO copy USING (SELECT n * 3 n FROM big WHERE k = 4) s ON copy.n = s.n
           WHEN MATCHED THEN UPDATE SET k = -1 WHEN NOT MATCHED THEN INSERT (n) VALUES (s.n)""",
    ]
    digests = []
    for session in remote, local:
        session.run("CREATE OR REPLACE TABLE copy CLONE big", *statements)
        assert ("Remote" in operators(session)) == (session is remote)
        session.run("COMMIT")
        digests.append(local.rows("SELECT COUNT(*), HASH_AGG(*) FROM copy"))
    assert digests[0] == digests[1]


@pytest.mark.parametrize(
    "query", ["SELECT k, SUM(1 / (n - 777)) FROM big GROUP BY k", "SELECT 1 / (SUM(k) * 0) FROM big"]
)
def test_errors_of_any_stage_keep_their_numbers(remote, local, query):
    ours, theirs = local.error(query), remote.error(query)
    assert (theirs.errno, theirs.sqlstate, theirs.raw_msg) == (DIVISION_BY_ZERO, ours.sqlstate, ours.raw_msg)


def test_a_clustered_and_searched_table_is_read_on_the_cluster(remote, local):
    local.run(
        "CREATE OR REPLACE TABLE ordered CLONE big",
        "ALTER TABLE ordered CLUSTER BY (n % 100)",
        "ALTER TABLE ordered RECLUSTER",
        "ALTER TABLE ordered ADD SEARCH OPTIMIZATION ON EQUALITY(text)",
        "DELETE FROM ordered WHERE n = 107",
    )
    eventually(lambda: search_progress(local, "ordered"), 100)
    query = "SELECT n FROM ordered WHERE n % 100 = 7 AND text IN ('row 7', 'row 107', 'row 207') ORDER BY n"
    assert remote.rows(query) == [(7,), (207,)]
    assert operators(remote) == ["Result", "Remote"]


def test_a_join_that_outgrows_the_executors_memory_runs_again_sorted(home, stack, local):
    session = session_on(home, stack, start_cluster(home, stack, MOULIN_QUERY_MEMORY="16MiB"))
    local.run("CREATE OR REPLACE TABLE wide AS SELECT n, RPAD(n, 400) text FROM big WHERE n <= 60000")
    query = "SELECT COUNT(*) FROM wide a JOIN wide b ON a.n = b.n AND LEFT(a.text || b.text, 1) < '4'"
    assert session.value(query) == local.value(query)
    assert operators(session).count("Remote") == 2


def test_policies_hold_and_a_secure_view_quotes_no_value_from_any_stage(home, remote):
    remote.run(
        "CREATE OR REPLACE TABLE guarded CLONE big",
        "CREATE OR REPLACE ROW ACCESS POLICY even AS (k INT) RETURNS BOOLEAN -> k % 2 = 0",
        "CREATE OR REPLACE MASKING POLICY stars AS (t VARCHAR) RETURNS VARCHAR -> LEFT(t, 2) || '*'",
        "ALTER TABLE guarded ADD ROW ACCESS POLICY even ON (k)",
        "ALTER TABLE guarded MODIFY COLUMN text SET MASKING POLICY stars",
        "CREATE OR REPLACE SECURE VIEW failing AS SELECT k, SUM(text::INT) total FROM big GROUP BY k",
        """CREATE OR REPLACE SECURE VIEW crossed AS SELECT SUM(a.x + b.n) total
           FROM (SELECT MAX(text)::INT x FROM big) a, big b""",
        "CREATE ROLE IF NOT EXISTS reader",
        "GRANT ROLE reader TO USER admin",
        "GRANT USAGE ON DATABASE d TO ROLE reader",
        "GRANT USAGE ON SCHEMA public TO ROLE reader",
        "GRANT SELECT ON guarded TO ROLE reader",
        "GRANT SELECT ON ALL VIEWS IN SCHEMA public TO ROLE reader",
        f"GRANT USAGE ON WAREHOUSE {remote.value('SELECT CURRENT_WAREHOUSE()')} TO ROLE reader",
        "USE ROLE reader",
        "USE SECONDARY ROLES NONE",
    )
    assert remote.rows("SELECT DISTINCT k, text FROM guarded ORDER BY k") == [
        (k, "ro*") for k in (0, 2, 4, 6)
    ]
    assert "Remote" in operators(remote)
    for view in "failing", "crossed":
        assert remote.error(f"SELECT * FROM {view}").raw_msg == "Error in secure object"


def test_only_an_administrator_names_clusters(steady, local):
    local.run("USE ROLE sysadmin", "USE SECONDARY ROLES NONE")
    assert local.error(f"CREATE WAREHOUSE own CLUSTERS = ('{steady.address}')").errno == NO_PRIVILEGE
    assert "HOST:PORT" in local.error("CREATE WAREHOUSE own CLUSTERS = ('http://127.0.0.1/x')").msg


@pytest.mark.parametrize(
    ("environment", "cause"),
    [({}, "worker_secret"), ({**SERVER_ENVIRONMENT, "MOULIN_ENCRYPT_DATA": "true"}, "encrypt_data")],
)
def test_a_server_that_cannot_use_clusters_says_why(start_server, steady, environment, cause):
    with start_server(environment).connect() as admin:
        assert cause in admin.error(f"CREATE WAREHOUSE far CLUSTERS = ('{steady.address}')").msg


def test_another_secret_is_refused(home, stack):
    stranger = start_cluster(home, stack, executors=0, MOULIN_WORKER_SECRET="x" * 32)
    assert "another worker_secret" in session_on(home, stack, stranger).error(GROUPS).msg


def test_processes_listen_on_loopback_and_answer_nobody_without_the_certificate(steady):
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    tls.set_alpn_protocols(["h2"])
    for process in steady.scheduler, steady.executors[0]:
        host, port = process.address.split(":")
        assert host == "127.0.0.1"
        with (
            pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"),
            tls.wrap_socket(socket.create_connection((host, int(port)), timeout=30)) as connection,
        ):
            connection.recv(1)


def test_a_job_leaves_no_files(steady, remote):
    remote.run(GROUPS)
    eventually(lambda: [file for executor in steady.executors for file in steady.files_of(executor)], [])


def test_cancelling_a_query_frees_the_executors(steady, remote, local):
    def busy_ticks():
        stats = [Path(f"/proc/{executor.process.pid}/stat").read_text() for executor in steady.executors]
        return sum(int(stat.split()[13]) for stat in stats)

    with ThreadPoolExecutor(1) as pool:
        idle, running = busy_ticks(), pool.submit(remote.error, ENDLESS)
        eventually(lambda: busy_ticks() > idle + 100, True)
        local.run(f"SELECT SYSTEM$CANCEL_ALL_QUERIES({remote.connection.session_id})")
        assert running.result().errno == CANCELLED
    assert remote.rows(GROUPS) == local.rows(GROUPS)


def interrupt(cluster, running, fault):
    """Signals the first executor that holds rows of the running query."""
    while not (holders := [executor for executor in cluster.executors if cluster.files_of(executor)]):
        assert not running.done()
        time.sleep(0.005)
    os.kill(holders[0].process.pid, fault)
    cluster.executors.remove(holders[0])
    assert not running.done()


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_losing_an_executor_in_mid_query_changes_no_result(home, stack, local, fault):
    cluster = start_cluster(home, stack)
    session = session_on(home, stack, cluster)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(session.rows, STAGED)
        interrupt(cluster, running, fault)
        assert running.result() == local.rows(STAGED)


def test_tpch_is_right_while_an_executor_is_killed(home, stack, tpch, local):
    cluster = start_cluster(home, stack)
    session = session_on(home, stack, cluster)
    for number in 9, 21:
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(session.rows, tpch[number])
            interrupt(cluster, running, signal.SIGKILL)
            assert running.result() == local.rows(tpch[number])
        cluster.add_executor()
        eventually(lambda: [file for one in cluster.executors for file in cluster.files_of(one)], [])
    assert len(list(cluster.scratch.iterdir())) == 2, "a new executor deletes what a killed one left"


def test_a_job_survives_a_cut_that_loses_its_executors_reports(home, stack, local):
    cluster = start_cluster(home, stack, executors=0)
    with closing(Relay(int(cluster.address.split(":")[1]))) as relay:
        executor = cluster.add_executor(scheduler=f"127.0.0.1:{relay.port}")
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(session_on(home, stack, cluster).rows, STAGED)
            while not cluster.files_of(executor):
                assert not running.done()
                time.sleep(0.005)
            relay.down()
            time.sleep(4)
            relay.up()
            assert running.result() == local.rows(STAGED)


def test_a_job_that_a_restarted_scheduler_has_forgotten_leaves_no_files(home, stack, local):
    cluster = start_cluster(home, stack, executors=1)
    [executor], session = cluster.executors, session_on(home, stack, cluster)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(session.error, ENDLESS)
        eventually(lambda: bool(cluster.files_of(executor)), True)
        cluster.scheduler.kill()
        running.result()
    cluster.start_scheduler(cluster.address)
    eventually(lambda: cluster.files_of(executor), [])


def test_the_job_of_a_killed_server_ends(start_server, stack):
    server = start_server(SERVER_ENVIRONMENT)
    with server.connect() as admin:
        admin.run(
            "CREATE DATABASE d",
            "CREATE TABLE big AS SELECT SEQ4() n, 'row' text FROM TABLE(GENERATOR(ROWCOUNT => 220000))",
        )
    cluster = start_cluster(server, stack, executors=1)
    [executor], session = cluster.executors, server.connect(database="d", schema="public")
    session.run(f"CREATE WAREHOUSE far CLUSTERS = ('{cluster.address}') MIN_REMOTE_SCAN = 0")
    session.connection.cursor().execute_async(ENDLESS)
    eventually(lambda: bool(cluster.files_of(executor)), True)
    server.kill()
    eventually(lambda: "no server waits" in cluster.scheduler.log(), True, 60)
    eventually(lambda: cluster.files_of(executor), [])


def test_a_warehouse_uses_whichever_of_its_clusters_is_up(home, stack, local):
    first, second = (start_cluster(home, stack, executors=1) for _ in range(2))
    session, expected = session_on(home, stack, first, second), local.rows(GROUPS)
    first.scheduler.kill()
    assert session.rows(GROUPS) == expected
    second.scheduler.kill()
    assert re.search(f"{first.address}.*{second.address}", session.error(GROUPS).msg)
    first.start_scheduler(first.address)

    def answer():
        try:
            return session.rows(GROUPS)
        except Exception as error:
            return error

    eventually(answer, expected)


def test_streams_and_refreshes_give_the_local_result(remote, local):
    query = "SELECT k, MAX(text) AS most FROM few GROUP BY k"
    warehouse = remote.value("SELECT CURRENT_WAREHOUSE()")
    remote.run(
        "CREATE TABLE few AS SELECT n, k, text FROM big WHERE n BETWEEN 1 AND 50",
        "CREATE STREAM changed ON TABLE few",
        f"CREATE DYNAMIC TABLE maxima TARGET_LAG = DOWNSTREAM WAREHOUSE = {warehouse} AS {query}",
        "UPDATE few SET text = IFF(n = 1, text, 'zero') WHERE n < 5",
        "ALTER DYNAMIC TABLE maxima REFRESH",
    )
    assert sorted(local.rows("SELECT * FROM maxima")) == sorted(local.rows(query))
    changes = remote.rows("SELECT * FROM changed ORDER BY ALL")
    assert operators(remote) == ["Result", "Remote"]
    assert [row[0] for row in changes] == [2, 2, 4, 4]
    assert changes == local.rows("SELECT * FROM changed ORDER BY ALL")


def test_executors_read_tables_from_a_bucket(start_server, stack, minio):
    store = minio.bucket().store_settings()
    server = start_server(SERVER_ENVIRONMENT | store)
    cluster = stack.enter_context(closing(Cluster(server.binary, server.data_dir.parent, [], store)))
    cluster.add_executor()
    with server.connect() as admin:
        admin.run(
            "CREATE DATABASE d",
            """CREATE TABLE t AS SELECT n, SQRT(n) root
               FROM (SELECT ROW_NUMBER() OVER (ORDER BY 1) n FROM TABLE(GENERATOR(ROWCOUNT => 50000)))""",
        )
    session = session_on(server, stack, cluster)
    assert session.value("SELECT SUM(n) FROM t WHERE root > 0") == 50000 * 50001 // 2
    assert operators(session) == ["Result", "Remote"]
    assert any(cluster.scratch.glob("*/cache/*"))
