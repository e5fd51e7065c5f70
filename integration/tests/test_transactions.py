"""Sessions that change the same rows at once: locks, deadlocks, abandoned transactions and crashes."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import drop_file, eventually
from harness.cluster import Cluster
from harness.crash.trial import PASSWORD_FILE, Crash

pytestmark = pytest.mark.connector4

LOCK_REFUSED = 625
ABORTED = 670


@pytest.fixture(scope="module")
def two_nodes(binary, postgres, tmp_path_factory):
    with Cluster(binary, postgres, tmp_path_factory.mktemp("cluster")) as cluster:
        yield [cluster.add(), cluster.add()]


@pytest.fixture(params=["one server", "two nodes"])
def nodes(request, shared_server):
    return [shared_server] if request.param == "one server" else request.getfixturevalue("two_nodes")


@pytest.fixture
def server(nodes):
    return nodes[-1]


@pytest.fixture
def connect(nodes, database, request):
    """Opens further sessions, which end with the test. They are on each node in turn."""
    turns = itertools.cycle(nodes)

    def open_session(lock_timeout=60, **options):
        parameters = {"LOCK_TIMEOUT": lock_timeout}
        session = next(turns).connect(
            database=database, schema="PUBLIC", session_parameters=parameters, **options
        )
        request.addfinalizer(session.connection.close)
        return session

    return open_session


@pytest.fixture
def pool():
    with ThreadPoolExecutor(6) as threads:
        yield threads


def locks(client):
    database = client.connection.database
    shown = (lock for lock in client.dicts("SHOW LOCKS") if lock["resource"].startswith(f"{database}."))
    return [(lock["resource"].split(".")[-1], lock["status"]) for lock in shown]


def test_the_connector_reads_row_counts_and_ends_transactions(client, connect):
    client.run("CREATE TABLE t AS SELECT * FROM VALUES (1), (2), (3)", "CREATE TABLE u (n INT)")
    manual = connect(autocommit=False).connection
    for sql, count, columns in [
        ("UPDATE t SET column1 = 0 WHERE column1 > 1", 2, ["rows updated", "multi-joined rows updated"]),
        ("INSERT ALL INTO t INTO u SELECT 5", 2, ["rows inserted into T", "rows inserted into U"]),
        ("MERGE INTO t USING u ON column1 < n WHEN MATCHED THEN DELETE", 3, ["rows deleted"]),
        ("DELETE FROM u", 1, ["rows deleted"]),
    ]:
        cursor = manual.cursor()
        assert [column.name for column in cursor.describe(sql)] == [f"number of {name}" for name in columns]
        assert cursor.execute(sql).rowcount == count, sql
    assert client.value("SELECT SUM(column1) FROM t") == 6
    manual.commit()
    manual.cursor().execute("DELETE FROM t")
    manual.rollback()
    assert client.rows("SELECT * FROM t") == [(5,)]


def test_concurrent_sessions_lose_no_update_and_readers_see_whole_transactions(client, connect, pool):
    client.run(
        "CREATE TABLE accounts AS SELECT SEQ4() AS id, 0::INT AS money FROM TABLE(GENERATOR(ROWCOUNT => 4))"
    )
    client.run("CREATE TABLE tallies (key INT, n INT)", "CREATE TABLE entries (id INT, money INT)")
    rounds = 6

    def transfer(seed):
        session, chance = connect(), random.Random(seed)
        for _ in range(rounds):
            payer, payee = chance.sample(range(4), 2)
            session.run(
                "BEGIN",
                f"UPDATE accounts SET money = money - 7 WHERE id = {payer}",
                f"INSERT INTO entries VALUES ({payer}, -7), ({payee}, 7)",
                f"UPDATE accounts SET money = money + 7 WHERE id = {payee}",
                chance.choice(["COMMIT", "COMMIT", "ROLLBACK"]),
            )

    def count(_):
        session = connect()
        for key in range(rounds):
            session.run(
                f"MERGE INTO tallies USING (SELECT {key} AS k) ON key = k "
                "WHEN MATCHED THEN UPDATE SET n = n + 1 WHEN NOT MATCHED THEN INSERT VALUES (k, 1)"
            )

    workers = [pool.submit(work, seed) for work in (transfer, count) for seed in range(3)]
    gaps = "SELECT id, SUM(money) FROM (SELECT * FROM accounts UNION ALL SELECT id, -money FROM entries) "
    gaps += "GROUP BY id"
    while True:
        is_last = all(worker.done() for worker in workers)
        assert sorted(client.rows(gaps)) == [(id, 0) for id in range(4)]
        if is_last:
            break
    for worker in workers:
        worker.result()
    assert client.value("SELECT COUNT(*) FROM entries") > 0
    assert client.rows("SELECT * FROM tallies ORDER BY key") == [(key, 3) for key in range(rounds)]


def test_a_waiter_goes_on_from_what_was_committed_and_a_pipe_does_not_wait(client, connect, pool, inbox):
    client.run("CREATE TABLE t AS SELECT 1::INT AS n", f"CREATE STAGE s URL = 'file://{inbox}/'")
    client.run("CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO t FROM @s")
    holder, hasty = connect(), connect(lock_timeout=1)
    holder.run("BEGIN NAME slow", "UPDATE t SET n = n + 1")
    waiting = pool.submit(connect().run, "UPDATE t SET n = n * 10")
    eventually(lambda: locks(client), [("T", "HOLDING"), ("T", "WAITING")])
    assert "SLOW" in [transaction["name"] for transaction in holder.dicts("SHOW TRANSACTIONS IN ACCOUNT")]
    assert hasty.error("DELETE FROM t").errno == LOCK_REFUSED

    drop_file(inbox / "a.csv", "5\n")
    eventually(lambda: client.value("SELECT SUM(n) FROM t"), 6)
    holder.run("COMMIT")
    waiting.result()
    assert client.rows("SELECT n FROM t ORDER BY n") == [(20,), (50,)]
    eventually(lambda: locks(client), [])


def test_a_deadlock_fails_the_newest_statement_and_leaves_its_transaction_open(client, connect, pool):
    client.run(*(f"CREATE TABLE {name} AS SELECT 0::INT AS n" for name in "abc"))
    first, second, third = sessions = [connect() for _ in range(3)]
    for session, name in zip(sessions, "abc", strict=True):
        session.run("BEGIN", f"UPDATE {name} SET n = n + 1")
    waits = [
        pool.submit(session.run, f"UPDATE {name} SET n = n + 10", "COMMIT")
        for session, name in [(first, "b"), (second, "c")]
    ]
    eventually(lambda: [name for name, status in locks(client) if status == "WAITING"], ["B", "C"])
    error = third.error("UPDATE a SET n = n + 10")
    assert (error.errno, "deadlock" in error.msg) == (LOCK_REFUSED, True)
    third.run("COMMIT")
    for wait in waits:
        wait.result()
    assert client.rows("SELECT * FROM a, b, c") == [(1, 11, 11)]


def test_a_transaction_that_is_closed_or_aborted_frees_its_locks(client, connect, pool):
    client.run("CREATE TABLE t AS SELECT 1::INT AS n")
    leaver, victim = connect(), connect()
    leaver.run("BEGIN", "DELETE FROM t")
    leaver.connection.rest.delete_session()
    victim.run("BEGIN", "UPDATE t SET n = 100")
    waiting = pool.submit(connect().run, "UPDATE t SET n = n + 1")
    eventually(lambda: len(locks(client)), 2)
    transaction = victim.value("SELECT CURRENT_TRANSACTION()")
    assert client.value(f"SELECT SYSTEM$ABORT_TRANSACTION({transaction})").startswith("Aborted")
    waiting.result()
    assert victim.error("INSERT INTO t VALUES (3)").errno == ABORTED
    victim.run("ROLLBACK")
    assert victim.rows("SELECT n FROM t") == [(2,)]


@pytest.mark.parametrize("is_clustered", [False, True])
def test_an_idle_transaction_is_aborted_only_if_it_is_in_the_way(start_server, request, is_clustered):
    settings = {"MOULIN_TRANSACTION_IDLE_MS": "500"}
    if is_clustered:
        cluster = request.getfixturevalue("cluster")
        cluster.environment |= settings
        server, other = cluster.add(), cluster.add()
    else:
        server = other = start_server(settings)
    with other.connect() as client:
        client.run(
            "CREATE DATABASE d", "CREATE TABLE t AS SELECT 1::INT AS n", "CREATE TABLE u AS SELECT 1 AS n"
        )
        harmless, blocking = (server.connect(database="D", schema="PUBLIC") for _ in range(2))
        with harmless, blocking:
            harmless.run("BEGIN", "DELETE FROM u")
            blocking.run("BEGIN", "DELETE FROM t")
            client.run("UPDATE t SET n = 2")
            assert blocking.error("COMMIT").errno == ABORTED
            harmless.run("COMMIT")
        assert client.rows("SELECT n, (SELECT COUNT(*) FROM u) FROM t") == [(2, 0)]


@pytest.mark.timeout(600)
def test_a_transaction_is_whole_or_absent_after_a_crash(new_trial):
    trial = new_trial(0)
    trial.start()
    password = (trial.server.data_dir / PASSWORD_FILE).read_text().strip()

    def connect():
        return trial.server.connect(password=password, database="D", schema="PUBLIC")

    def state():
        with connect() as client:
            return client.rows("SELECT SUM(n), COUNT(*), (SELECT COUNT(*) FROM loaded) FROM t")[0]

    with connect() as client:
        client.run("CREATE DATABASE d", f"CREATE STAGE s URL = 'file://{trial.server.allow_dir}/'")
        client.run("CREATE TABLE t (n INT, padding VARCHAR)", "CREATE TABLE loaded (n INT)")
        # Too much for the catalog to hold, so each update writes a file.
        client.rows(
            "INSERT INTO t VALUES "
            + ", ".join(f"(0, '{trial.random.randbytes(999).hex()}')" for _ in range(99))
        )

    commits = 0
    for number, (ending, crash) in enumerate(
        (ending, crash) for ending in (None, "COMMIT") for crash in Crash
    ):
        drop_file(trial.server.allow_dir / f"{number}.csv", "1\n")
        client = connect()
        client.run("BEGIN", "UPDATE t SET n = n + 1", "COPY INTO loaded FROM @s", *filter(None, [ending]))
        trial.crash(crash)
        trial.start()
        commits += ending is not None
        assert state() == (99 * commits, 99, number + 1 if ending else 0)
