"""`--catalog`: the catalog in PostgreSQL, and several nodes on it."""

import json
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ServerExited, drop_file, eventually
from harness.cluster import Cluster
from harness.command import moulin
from harness.kafka_pipes import BY_NAME, records
from harness.plain_session import PlainSession, StatementFailed
from harness.services.certificates import Authority
from harness.services.postgres import GUARDED_USER, Postgres
from harness.services.proxy import Reply

pytestmark = pytest.mark.connector4

# So many scattered numbers are too much for a partition inside the catalog.
FILE_ROWS = "SELECT random() FROM TABLE(generator(ROWCOUNT => 20000))"
QUICK = {"MOULIN_NODE_TIMEOUT_MS": "3000"}


@pytest.fixture
def own_postgres(postgres, tmp_path):
    with Postgres(tmp_path / "postgres") as server:
        yield server


def session(node):
    client = node.connect(network_timeout=60)
    client.run("CREATE DATABASE IF NOT EXISTS d", "USE d", "CREATE TABLE IF NOT EXISTS t (n INT)")
    return client


def numbers(client):
    return [n for (n,) in client.rows("SELECT n FROM t ORDER BY n")]


def rows_loaded_by(node):
    """What this node's own pipes have committed."""
    session = PlainSession(node)
    lines = session._request("/metrics", None, session._headers).decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith("moulin_pipe_rows_loaded_total"))


@pytest.mark.parametrize("fate", ["committed", "never_sent", "committed_before_a_crash"])
def test_a_commit_without_a_reply_is_reported_as_it_turned_out(binary, own_postgres, tmp_path, fate):
    def intercept(pass_on):
        if fate != "never_sent":
            pass_on()
            eventually(lambda: cluster.sql("SELECT count(*) FROM partitions"), "1")
        if fate == "committed_before_a_crash":
            own_postgres.kill()
            own_postgres.start()

    with Cluster(binary, own_postgres, tmp_path) as cluster:
        node = cluster.add(is_relayed=True)
        client = session(node)
        # Only a commit that changes rows tells the other nodes of them.
        cluster.relays[node].cut_at(b'{"Rows":', intercept)
        if fate == "never_sent":
            assert "nothing has been changed" in client.error(f"INSERT INTO t {FILE_ROWS}").msg
        else:
            assert client.value(f"INSERT INTO t {FILE_ROWS}") == 20000
        count = 0 if fate == "never_sent" else 1
        assert client.value("SELECT count(DISTINCT n) FROM t") == 20000 * count
        assert len(list((tmp_path / "shared/tables").iterdir())) == count


def test_an_outage_of_postgres_evicts_nobody_and_pipes_go_on(binary, own_postgres, tmp_path):
    with Cluster(binary, own_postgres, tmp_path, QUICK) as cluster:
        a, b = session(cluster.add()), session(cluster.add())
        a.run(f"CREATE STAGE s URL = 'file://{cluster.inbox}/'")
        a.run("CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO t FROM @s")
        plain = PlainSession(cluster.nodes[1])
        own_postgres.kill()
        with pytest.raises(StatementFailed, match="use the catalog"):
            plain.run("INSERT INTO d.public.t VALUES (-1)")
        for n in range(20):
            drop_file(cluster.inbox / f"{n}.csv", f"{n}\n")
            time.sleep(0.2)
        own_postgres.start()
        eventually(lambda: numbers(b), list(range(20)))
        assert (cluster.size(), numbers(a)) == (2, list(range(20)))


def test_a_password_goes_through_verified_tls_and_into_no_message(binary, own_postgres, tmp_path):
    authority = Authority()
    for name, text in zip(["server.key", "server.crt"], authority.issue(), strict=True):
        own_postgres.write(name, text)
    own_postgres.sql("ALTER SYSTEM SET ssl = on", f"CREATE USER {GUARDED_USER} PASSWORD 'hunter@2'")
    own_postgres.sql(f"CREATE SCHEMA moulin AUTHORIZATION {GUARDED_USER}")
    own_postgres.restart()
    (tmp_path / "right.pem").write_text(authority.certificate)
    (tmp_path / "wrong.pem").write_text(Authority().certificate)

    def start(password, options):
        url = own_postgres.url.replace("postgres@", f"{GUARDED_USER}:{password}@")
        cluster.environment |= {"MOULIN_CATALOG": f"{url}?{options}", "MOULIN_LOG": "trace"}
        return cluster.add()

    with Cluster(binary, own_postgres, tmp_path) as cluster:
        for password, options, cause in [
            ("hunter3", f"sslrootcert={tmp_path}/right.pem", "authentication failed"),
            ("hunter%402", f"sslrootcert={tmp_path}/wrong.pem", "certificate"),
            ("hunter%402", "sslmode=disable", "no encryption"),
            ("hunter@2", "", "percent-encoded"),
        ]:
            with pytest.raises(ServerExited, match=cause):
                start(password, options)
        client = session(start("hunter%402", f"sslrootcert={tmp_path}/right.pem"))
        client.run("INSERT INTO t VALUES (1)", "ALTER STORAGE ROTATE KEY", "ALTER STORAGE REENCRYPT")
        assert numbers(client) == [1]
        assert not any("hunter" in node.log() for node in cluster.nodes)


def test_a_node_without_the_shared_folder_is_refused(cluster):
    cluster.add()
    del cluster.environment["MOULIN_SHARED_DIR"]
    with pytest.raises(ServerExited, match="not the folder that this catalog's nodes share"):
        cluster.add()


def test_what_one_node_does_holds_on_the_other(cluster, tmp_path):
    first = cluster.add()
    a = session(first)
    a.run("CREATE TEMPORARY TABLE own AS SELECT 1 AS n", f"CREATE TABLE large (n) AS {FILE_ROWS}")
    second = cluster.add()
    b = session(second)
    assert b.value("SELECT sum(n) FROM large") == a.value("SELECT sum(n) FROM large")
    assert (a.value("SELECT n FROM own"), b.error("SELECT n FROM own").errno) == (1, 2003)

    a.run(
        "CREATE STAGE s", "ALTER ACCOUNT SET DATE_INPUT_FORMAT = 'DD.MM.YYYY'", "CREATE TABLE days (d DATE)"
    )
    b.run("CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO days FROM @s")
    for day in range(1, 13):
        drop_file(tmp_path / f"days/{day}.csv", f"{day:02}.02.2020\n")
    a.run(f"PUT 'file://{tmp_path}/days/*.csv' @s")
    eventually(lambda: b.rows("SELECT count(*), sum(day(d)), max(month(d)) FROM days"), [(12, 78, 2)])

    a.run("CREATE USER u PASSWORD = 'a long password'")
    visitor = PlainSession(second, "U", "a long password")
    a.run("DROP USER u")
    time.sleep(1)
    with pytest.raises(StatementFailed):
        visitor.run("SELECT 1")


def test_a_crash_of_postgres_forgets_the_locks_and_loses_no_update(binary, own_postgres, tmp_path):
    with Cluster(binary, own_postgres, tmp_path) as cluster:
        a, b = session(cluster.add()), session(cluster.add())
        a.run("INSERT INTO t VALUES (0)", "UPDATE t SET n = 1")
        b.run("BEGIN", "UPDATE t SET n = n + 100")
        own_postgres.kill()
        own_postgres.start()
        a.run("UPDATE t SET n = n + 1")
        assert "Another transaction changed the rows" in b.error("COMMIT").msg
        b.run("UPDATE t SET n = n + 10")
        assert numbers(a) == [12]


def test_the_locks_of_a_dead_node_are_freed(cluster):
    cluster.environment |= QUICK
    doomed = cluster.add()
    a, b = PlainSession(doomed), session(cluster.add())
    b.run("INSERT INTO t VALUES (0)")
    a.run("BEGIN", "UPDATE d.public.t SET n = 100")
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(b.run, "UPDATE t SET n = n + 1")
        eventually(lambda: [lock[4] for lock in a.rows("SHOW LOCKS")], ["HOLDING", "WAITING"])
        doomed.kill()
        waiting.result()
    assert numbers(b) == [1]
    doomed.start()
    eventually(lambda: cluster.sql("SELECT count(*) FROM lock_claims"), "0")


def test_two_nodes_that_unload_one_stream_write_its_rows_once(cluster):
    a, b = session(cluster.add()), session(cluster.add())
    a.run("CREATE STREAM changes ON TABLE t", "CREATE STAGE s", "INSERT INTO t VALUES (1), (2)")
    a.run("BEGIN", "COPY INTO @s/a/ FROM (SELECT n FROM changes)")
    with ThreadPoolExecutor() as threads:
        second = threads.submit(b.run, "COPY INTO @s/b/ FROM (SELECT n FROM changes)")
        eventually(lambda: second.done() or len(a.rows("SHOW LOCKS")) == 2, True)
        a.run("COMMIT")
        second.result()
    assert a.rows("SELECT $1 FROM @s ORDER BY 1") == [("1",), ("2",)]


def test_a_transaction_on_one_node_keeps_files_from_the_clean_up_of_another(cluster):
    a, b = session(cluster.add()), session(cluster.add())
    a.run(f"CREATE TRANSIENT TABLE brief (n) DATA_RETENTION_TIME_IN_DAYS = 0 AS {FILE_ROWS}", "BEGIN")
    b.run("TRUNCATE brief", "ALTER STORAGE RECLAIM")
    assert list((cluster.folder / "shared/tables").iterdir())
    a.run("COMMIT")
    eventually(
        lambda: b.run("ALTER STORAGE RECLAIM") or list((cluster.folder / "shared/tables").iterdir()), []
    )


def test_nodes_share_files_and_partitions_and_take_over_from_a_dead_one(cluster, kafka):
    nodes = [cluster.add(), cluster.add()]
    client, topic = session(nodes[0]), kafka.topic(24)
    source = f"TABLE(DATA_SOURCE(TYPE => 'KAFKA', INTEGRATION => 'K', TOPIC => '{topic}'))"
    client.run(
        f"CREATE STAGE s URL = 'file://{cluster.inbox}/'",
        "CREATE PIPE files AUTO_INGEST = TRUE AS COPY INTO t FROM @s",
        f"CREATE KAFKA INTEGRATION k BOOTSTRAP_SERVERS = '{kafka.address}'",
        "CREATE TABLE m (id INT)",
        f"CREATE PIPE messages AS COPY INTO m FROM {source} {BY_NAME}",
    )

    def send_files(first):
        for n in range(first, first + 24):
            drop_file(cluster.inbox / f"{n}.csv", f"{n}\n")

    def send_messages(first):
        for n in range(24):
            kafka.produce(topic, records(first + n), partition=n)

    def loaded():
        return numbers(client), [n for (n,) in client.rows("SELECT id FROM m ORDER BY id")]

    send_files(0)
    eventually(loaded, (list(range(24)), []))
    files = [rows_loaded_by(node) for node in nodes]
    send_messages(0)
    eventually(loaded, (list(range(24)),) * 2)
    assert all(0 < before < rows_loaded_by(node) for node, before in zip(nodes, files, strict=True))

    nodes[1].kill()
    began = time.monotonic()
    send_files(24)
    eventually(lambda: numbers(client), list(range(48)))
    assert time.monotonic() - began < 10
    send_messages(24)
    eventually(loaded, (list(range(48)),) * 2)


def test_each_task_runs_once_wherever_it_is_started_and_can_be_cancelled_from_anywhere(cluster):
    clients = a, b = session(cluster.add()), session(cluster.add())
    for n in range(6):
        a.run(f"CREATE TASK once{n} AS BEGIN INSERT INTO t VALUES ({n}); INSERT INTO t VALUES ({n}); END")
        clients[n % 2].run(f"EXECUTE TASK once{n} AWAIT")
    assert numbers(b) == sorted([*range(6)] * 2)

    def states():
        history = "TABLE(information_schema.task_history(TASK_NAME => 'SLOW'))"
        return [state for (state,) in a.rows(f"SELECT state FROM {history} ORDER BY scheduled_time")]

    a.run("CREATE TASK slow AS CALL SYSTEM$WAIT(100)")
    for earlier, client in enumerate(clients):
        a.run("EXECUTE TASK slow")
        eventually(states, ["CANCELLED"] * earlier + ["EXECUTING"])
        client.run("SELECT SYSTEM$USER_TASK_CANCEL_ONGOING_EXECUTIONS('slow')")
        eventually(states, ["CANCELLED"] * (earlier + 1))


def test_a_quota_that_one_node_uses_up_holds_on_the_other(cluster):
    a, b = session(cluster.add()), session(cluster.add())
    a.run("INSERT INTO t VALUES (1)", "CREATE WAREHOUSE w")
    # About a second of a warehouse that takes a credit an hour.
    a.run("CREATE RESOURCE MONITOR m WITH CREDIT_QUOTA = 0.0003 TRIGGERS ON 100 PERCENT DO SUSPEND")
    a.run("ALTER WAREHOUSE w SET RESOURCE_MONITOR = m", "SELECT SYSTEM$WAIT(2), n FROM t")
    b.run("USE WAREHOUSE w")
    eventually(lambda: b.dicts("SHOW WAREHOUSES LIKE 'w'")[0]["state"], "SUSPENDED")
    assert "exceeded its quota" in b.error("INSERT INTO t VALUES (2)").msg
    used = "SELECT SUM(compute_seconds) >= 2 FROM snowflake.account_usage.metering_history WHERE name = 'W'"
    eventually(lambda: b.value(used), True)


def test_a_letter_is_sent_by_one_node(cluster, http_mock):
    received = []
    hook = http_mock(lambda request: received.append(json.loads(request.body)) or Reply(200))
    clients = session(cluster.add()), session(cluster.add())
    clients[0].run(f"CREATE NOTIFICATION INTEGRATION w TYPE = WEBHOOK WEBHOOK_URL = '{hook.url}'")
    for n, client in enumerate(clients):
        client.run(
            "CALL SYSTEM$SEND_SNOWFLAKE_NOTIFICATION(SNOWFLAKE.NOTIFICATION.APPLICATION_JSON("
            f"'[{n}]'), SNOWFLAKE.NOTIFICATION.INTEGRATION('w'))"
        )
    eventually(lambda: cluster.sql("SELECT count(*) FROM outbox"), "0")
    assert sorted(received) == [[0], [1]]


def test_a_node_that_freezes_within_a_commit_holds_up_nobody_and_commits_nothing(cluster):
    cluster.environment |= QUICK
    frozen = cluster.add(is_relayed=True)
    a, b = PlainSession(frozen), session(cluster.add())

    def freeze(pass_on):
        frozen.process.send_signal(signal.SIGSTOP)
        b.run("INSERT INTO t VALUES (1)", "ALTER STORAGE RECLAIM")
        pass_on()

    cluster.relays[frozen].cut_at(b'{"Rows":', freeze)
    with ThreadPoolExecutor() as threads:
        insert = threads.submit(a.run, f"INSERT INTO d.public.t {FILE_ROWS}")
        eventually(cluster.size, 1)
        frozen.process.send_signal(signal.SIGCONT)
        assert insert.exception()
    assert frozen.wait() == 1
    assert "its work has moved to the others" in frozen.log()
    eventually(lambda: numbers(b), [1])
    frozen.start()
    assert (numbers(session(frozen)), cluster.size()) == ([1], 2)


@pytest.mark.parametrize("has_bucket", [False, True])
def test_a_folder_moves_to_postgres_and_its_backup_back(binary, cluster, start_server, request, has_bucket):
    environment = {"MOULIN_ENCRYPT_DATA": "true"}
    if has_bucket:
        environment |= request.getfixturevalue("minio").bucket().store_settings()
    shared = cluster.folder / "shared"
    embedded = start_server(environment, data_dir=shared)
    client = session(embedded)
    rows = "".join(f"{n}\n" for n in random.Random(1).sample(range(2**60), 20000))
    client.run(f"PUT 'file://{drop_file(cluster.folder / 'a.csv', rows)}' @%t", "COPY INTO t")
    client.run("CREATE STREAM changes ON TABLE t", "DELETE FROM t WHERE n % 7 = 0")
    state = "SELECT count(*), sum(n), (SELECT count(*) FROM changes) FROM t"
    before = client.rows(state)

    move = ["move-catalog", "--data", shared, "--catalog", cluster.catalog]
    assert "in use" in moulin(binary, *move, status=1).stderr
    embedded.kill()
    moulin(binary, *move)
    # As if it had died before its last step.
    (shared / "catalog-before-move.db").rename(shared / "catalog.db")
    with pytest.raises(ServerExited, match="is in PostgreSQL"):
        embedded.start()
    moulin(binary, *move)

    cluster.environment |= environment
    for client in session(cluster.add()), session(cluster.add()):
        client.run("COPY INTO t")
        assert client.rows(state) == before
    assert not any("copied or moved" in node.log() for node in cluster.nodes)
    settings = cluster.nodes[0].environment
    assert "Nothing is damaged" in moulin(binary, "check", environment=settings).stdout
    moulin(binary, "backup", cluster.folder / "backup", "--with-key", environment=settings)
    moulin(binary, "restore", cluster.folder / "backup", "--data", cluster.folder / "restored")
    client = session(start_server(data_dir=cluster.folder / "restored"))
    assert (client.rows(state), len(client.rows("LIST @%t"))) == (before, 1)
