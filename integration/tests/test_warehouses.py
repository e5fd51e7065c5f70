"""Warehouses: their threads, memory and queues, what is metered, and the quotas of resource monitors."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest

from harness import drop_file, eventually
from harness.member import Member
from harness.services.proxy import Reply

pytestmark = pytest.mark.connector4

CANCELLED, SUSPENDED, TIMEOUT, OVER_QUOTA = 604, 606, 630, 90073
LONG = "SELECT SYSTEM$WAIT(100), n FROM t"
READ = "SELECT n FROM t WHERE RANDOM() IS NOT NULL"


class Warehouse:
    """A warehouse with its database's name, and sessions on it that run statements in the background."""

    def __init__(self, server, admin, database):
        self.server, self.admin, self.name = server, admin, database
        self.pool = ThreadPoolExecutor(8)

    def alter(self, action):
        self.admin.run(f"ALTER WAREHOUSE {self.name} {action}")

    def connect(self):
        return self.server.connect(database=self.name, schema="PUBLIC", warehouse=self.name)

    def shown(self, *columns):
        [row] = self.admin.dicts(f"SHOW WAREHOUSES LIKE '{self.name}'")
        return [row[column] for column in columns]

    def start(self, statement, then=None):
        """The future holds the error's number, or 0. It first waits for `then`: running and queued."""

        def run():
            with self.connect() as session:
                try:
                    session.run(statement)
                except Exception as error:
                    return error.errno
                return 0

        future = self.pool.submit(run)
        if then:
            eventually(lambda: self.shown("running", "queued"), then)
        return future

    def errno(self, statement):
        return self.start(statement).result()


@pytest.fixture
def warehouse(server, client, database):
    client.run(
        "CREATE TABLE t AS SELECT 1::INT AS n", f"CREATE WAREHOUSE {database}", "USE WAREHOUSE compute_wh"
    )
    warehouse = Warehouse(server, client, database)
    yield warehouse
    warehouse.alter("ABORT ALL QUERIES")
    warehouse.pool.shutdown()
    client.run(f"DROP WAREHOUSE {database}", f"DROP RESOURCE MONITOR IF EXISTS {database}")


def query_threads(server):
    """The nanoseconds that each thread for queries has run, by its id."""
    threads = Path(f"/proc/{server.process.pid}/task").iterdir()
    times = Counter()
    for thread in threads:
        try:
            if (thread / "comm").read_text() == "query\n":
                times[thread.name] = int((thread / "schedstat").read_text().split()[0])
        except OSError:
            continue
    return times


def test_a_size_gives_threads_and_memory_of_its_own(start_server):
    server = start_server({"MOULIN_THREADS": "3"})
    sort = (
        "SELECT MAX(r) FROM (SELECT ROW_NUMBER() OVER (ORDER BY -i) AS r FROM t) WHERE RANDOM() IS NOT NULL"
    )
    spilled = (
        "SELECT bytes_spilled_to_local_storage FROM TABLE(QUERY_HISTORY()) WHERE query_id = LAST_QUERY_ID()"
    )
    with server.connect() as client:
        client.run(
            "CREATE DATABASE d", "CREATE TABLE t AS SELECT SEQ8() i FROM TABLE(GENERATOR(ROWCOUNT => 300000))"
        )
        assert (client.value(sort), client.value(spilled)) == (300_000, 0)
        shared = query_threads(server)
        client.run("CREATE WAREHOUSE small THREADS = 1 QUERY_MEMORY = '2 MiB'")
        assert client.value(sort) == 300_000
        assert client.value(spilled) > 0
        after = query_threads(server)
        own = after.keys() - shared.keys()
        assert sum(map(after.get, own)) > 10 * sum((after - shared)[thread] for thread in shared)

        # No size has more than the server. The old threads end.
        client.run("ALTER WAREHOUSE small UNSET THREADS, QUERY_MEMORY")
        client.run("ALTER WAREHOUSE small SET WAREHOUSE_SIZE = XLARGE")
        assert (client.value(sort), client.value(spilled)) == (300_000, 0)
        eventually(lambda: own & query_threads(server).keys(), set())
        [shown] = client.dicts("SHOW WAREHOUSES LIKE 'small'")
        assert (shown["threads"], shown["query_memory"]) == (3, 2 << 30)


def test_a_statement_outlasts_a_resize(warehouse):
    warehouse.alter("SET THREADS = 1")
    running = warehouse.start("SELECT SYSTEM$WAIT(2), n FROM t", then=[1, 0])
    warehouse.alter("SET QUERY_MEMORY = '64 MiB'")
    assert (warehouse.errno(READ), running.result()) == (0, 0)


def test_statements_beyond_the_limit_wait_and_start_in_order(warehouse, client):
    warehouse.alter("SET MAX_CONCURRENCY_LEVEL = 1")
    client.run("CREATE SEQUENCE s", "CREATE TABLE log (turn INT, arrival INT)")
    running = warehouse.start(LONG, then=[1, 0])
    waiting = [warehouse.start(f"INSERT INTO log SELECT s.NEXTVAL, {n}", then=[1, n]) for n in [1, 2, 3]]
    # Neither another warehouse nor a statement without rows is held up.
    assert client.rows(READ) == [(1,)]
    for statement in ["SELECT 1", "SHOW TABLES", "SELECT * FROM information_schema.tables"]:
        assert warehouse.errno(statement) == 0
    assert not any(future.done() for future in waiting)

    warehouse.alter("SET MAX_CONCURRENCY_LEVEL = 2")
    assert [future.result() for future in waiting] == [0, 0, 0]
    assert client.rows("SELECT arrival FROM log ORDER BY turn") == [(1,), (2,), (3,)]
    history = f"TABLE(QUERY_HISTORY_BY_WAREHOUSE('{warehouse.name}'))"
    assert (
        client.rows(f"SELECT query_type FROM {history} WHERE queued_overload_time > 0") == [("INSERT",)] * 3
    )
    warehouse.alter("ABORT ALL QUERIES")
    assert running.result() == CANCELLED
    eventually(lambda: warehouse.shown("running", "queued"), [0, 0])


def test_one_turn_is_enough_for_locks_scripts_and_loads(warehouse, client, inbox):
    warehouse.alter("SET MAX_CONCURRENCY_LEVEL = 1 THREADS = 1")
    drop_file(inbox / "a.csv", "5\n")
    client.run(f"CREATE STAGE inbox URL = 'file://{inbox}/'")
    with warehouse.connect() as holder:
        holder.run("BEGIN", "UPDATE t SET n = n + 1")
        blocked = warehouse.start("UPDATE t SET n = n * 10")
        eventually(lambda: sum(warehouse.name in lock["resource"] for lock in client.dicts("SHOW LOCKS")), 2)
        holder.run("UPDATE t SET n = n + 1", "COMMIT")
        assert blocked.result() == 0
        holder.run(
            "COPY INTO t FROM @inbox",
            "COPY INTO @inbox/out/ FROM t",
            """EXECUTE IMMEDIATE $$ DECLARE c CURSOR FOR SELECT n FROM t; most INT; BEGIN
                 FOR r IN c DO
                   SELECT MAX(n) INTO :most FROM t;
                   LET least := (SELECT MIN(n) FROM t);
                   INSERT INTO t VALUES (:most + :least);
                 END FOR;
               END $$""",
        )
    assert client.rows("SELECT n FROM t ORDER BY n") == [(5,), (30,), (35,), (40,)]


def test_the_timeouts_of_the_queue_and_of_a_statement(warehouse):
    warehouse.alter("SET MAX_CONCURRENCY_LEVEL = 1 STATEMENT_QUEUED_TIMEOUT_IN_SECONDS = 1")
    running = warehouse.start(LONG, then=[1, 0])
    assert (warehouse.errno("DELETE FROM t"), running.done()) == (TIMEOUT, False)
    warehouse.alter("SET STATEMENT_TIMEOUT_IN_SECONDS = 1")
    assert running.result() == TIMEOUT
    assert warehouse.admin.rows(READ) == [(1,)]


def test_a_suspended_warehouse_resumes_by_itself_or_refuses(warehouse):
    warehouse.alter("SUSPEND")
    assert (warehouse.errno("SELECT 1"), warehouse.shown("state")) == (0, ["SUSPENDED"])
    assert (warehouse.errno(READ), warehouse.shown("state")) == (0, ["STARTED"])

    warehouse.alter("SET AUTO_RESUME = FALSE MAX_CONCURRENCY_LEVEL = 1")
    running = warehouse.start("SELECT SYSTEM$WAIT(3), n FROM t", then=[1, 0])
    waiting = warehouse.start(READ, then=[1, 1])
    warehouse.alter("SUSPEND")
    assert (running.result(), waiting.result()) == (0, SUSPENDED)
    for statement in [
        READ,
        "SELECT * FROM t AT (OFFSET => 0)",
        "INSERT INTO t VALUES (2)",
        "CREATE TABLE u AS SELECT 1 AS n",
        "EXECUTE IMMEDIATE $$ BEGIN RETURN (SELECT MAX(n) FROM t); END $$",
    ]:
        assert warehouse.errno(statement) == SUSPENDED, statement
    warehouse.alter("RESUME")
    assert warehouse.errno(READ) == 0


def test_a_session_without_a_usable_warehouse_runs_on_the_default(start_server, key_pair):
    server = start_server()
    with server.connect() as admin:
        admin.run("CREATE DATABASE d", "CREATE TABLE t AS SELECT 1 AS n", "CREATE WAREHOUSE own")
        member = Member(server, admin, key_pair)
        member.grant("SELECT ON t", "USAGE ON WAREHOUSE own")
        admin.run("ALTER WAREHOUSE compute_wh SET AUTO_RESUME = FALSE", "ALTER WAREHOUSE compute_wh SUSPEND")
        member.client.run("USE WAREHOUSE own", READ)
        member.revoke("USAGE ON WAREHOUSE own")
        assert member.client.error(READ).errno == SUSPENDED


def test_warehouses_pipes_and_tasks_are_metered_across_a_restart(start_server):
    server = start_server()
    with server.connect() as client:
        client.run(
            "CREATE DATABASE d",
            "CREATE TABLE t (n INT)",
            f"CREATE STAGE inbox URL = 'file://{server.allow_dir}/'",
            "CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO t FROM @inbox",
            "CREATE WAREHOUSE big WAREHOUSE_SIZE = MEDIUM",
            "CREATE TASK slow WAREHOUSE = big AS SELECT SYSTEM$WAIT(1), n FROM t",
            "USE WAREHOUSE compute_wh",
        )
        drop_file(server.allow_dir / "a.csv", "1\n")
        eventually(lambda: client.rows("SELECT n FROM t"), [(1,)])
        client.run("EXECUTE TASK slow")
        eventually(lambda: client.rows("SELECT state FROM TABLE(TASK_HISTORY())"), [("SUCCEEDED",)])
        elapsed = client.value("SELECT MAX(total_elapsed_time) FROM TABLE(QUERY_HISTORY_BY_WAREHOUSE('BIG'))")
    server.restart()
    with server.connect() as client:
        rows = client.rows(
            """SELECT service_type, name, SUM(compute_seconds), SUM(credits_used)
               FROM snowflake.account_usage.metering_history GROUP BY ALL"""
        )
        used = {(kind, name): (seconds, credits) for kind, name, seconds, credits in rows}
        seconds, credits = used["WAREHOUSE_METERING", "BIG"]
        assert 1 <= seconds <= Decimal(elapsed + 1) / 1000
        # Medium is four credits an hour.
        assert credits == pytest.approx(seconds * 4 / 3600, abs=Decimal("1e-7"))
        assert used["TASK", "SLOW"][0] >= seconds
        assert (used["PIPE", "P"][0] > 0, used["PIPE", "P"][1], used["TASK", "SLOW"][1]) == (True, 0, 0)
        view = "snowflake.account_usage.warehouse_metering_history"
        assert client.value(f"SELECT SUM(credits_used) FROM {view} WHERE warehouse_name = 'BIG'") == credits


def watch(warehouse, definition):
    """An X-Small warehouse uses 0.0003 credits in about a second."""
    warehouse.admin.run(f"CREATE RESOURCE MONITOR {warehouse.name} WITH CREDIT_QUOTA = 0.0003 {definition}")
    warehouse.alter(f"SET RESOURCE_MONITOR = {warehouse.name}")


def test_a_quota_lets_running_statements_finish_and_a_greater_one_resumes(warehouse, client):
    watch(warehouse, "TRIGGERS ON 100 PERCENT DO SUSPEND")
    running = warehouse.start("SELECT SYSTEM$WAIT(4), n FROM t")
    eventually(lambda: warehouse.shown("state"), ["SUSPENDED"])
    assert (warehouse.errno(READ), running.result()) == (OVER_QUOTA, 0)
    assert client.error(f"ALTER WAREHOUSE {warehouse.name} RESUME").errno == OVER_QUOTA
    [shown] = client.dicts(f"SHOW RESOURCE MONITORS LIKE '{warehouse.name}'")
    assert (shown["remaining_credits"], shown["level"], shown["suspend_at"]) == (0, "WAREHOUSE", "100%")
    client.run(f"ALTER RESOURCE MONITOR {warehouse.name} SET CREDIT_QUOTA = 1")
    assert warehouse.errno(READ) == 0
    client.run(f"ALTER RESOURCE MONITOR {warehouse.name} SET END_TIMESTAMP = '2020-01-01'")
    assert warehouse.errno(READ) == OVER_QUOTA
    client.run(f"DROP RESOURCE MONITOR {warehouse.name}")
    assert (warehouse.errno(READ), warehouse.shown("resource_monitor")) == (0, ["null"])


def test_a_quota_notifies_once_for_each_trigger_and_can_suspend_at_once(warehouse, client, http_mock):
    hook = http_mock(lambda _: Reply(200))
    client.run(f"CREATE NOTIFICATION INTEGRATION {warehouse.name} TYPE = WEBHOOK WEBHOOK_URL = '{hook.url}'")
    triggers = "TRIGGERS ON 10 PERCENT DO NOTIFY ON 200 PERCENT DO SUSPEND_IMMEDIATE"
    watch(warehouse, f"NOTIFICATION_INTEGRATION = {warehouse.name} {triggers}")
    assert warehouse.errno("INSERT INTO t SELECT n FROM t WHERE SYSTEM$WAIT(100) IS NOT NULL") == OVER_QUOTA
    assert client.rows(READ) == [(1,)]

    def events():
        bodies = (json.loads(request.body) for request in hook.requests)
        return sorted((body["resourceMonitorName"], body["percent"], body["action"]) for body in bodies)

    eventually(events, [(warehouse.name, 10, "NOTIFY"), (warehouse.name, 200, "SUSPEND_IMMEDIATE")])


def test_only_an_administrator_takes_a_monitor_away(server, warehouse, client, key_pair):
    watch(warehouse, "")
    name, member = warehouse.name, Member(server, client, key_pair)
    member.grant("CREATE WAREHOUSE ON ACCOUNT", f"OWNERSHIP ON WAREHOUSE {name}")
    member.client.run(f"ALTER WAREHOUSE {name} SET AUTO_SUSPEND = 5")
    assert member.is_refused(f"ALTER WAREHOUSE {name} UNSET RESOURCE_MONITOR")
    assert member.is_refused(f"CREATE OR REPLACE WAREHOUSE {name}")
    assert member.is_refused(f"ALTER RESOURCE MONITOR {name} SET CREDIT_QUOTA = 9")
    assert member.client.rows("SHOW RESOURCE MONITORS") == []
    assert warehouse.shown("resource_monitor") == [name]
    member.grant(f"MONITOR ON RESOURCE MONITOR {name}")
    assert [row["name"] for row in member.client.dicts("SHOW RESOURCE MONITORS")] == [name]


def test_a_monitor_is_checked_and_comes_back_from_its_definition(warehouse, client):
    name = warehouse.name
    times = "FREQUENCY = WEEKLY START_TIMESTAMP = '2999-01-01 08:30' END_TIMESTAMP = '3000-01-01'"
    watch(warehouse, f"{times} COMMENT = 'c' TRIGGERS ON 75 PERCENT DO NOTIFY ON 50 PERCENT DO NOTIFY")

    def shown():
        return client.dicts(f"SHOW RESOURCE MONITORS LIKE '{name}'")[0] | {"created_on": None}

    before = shown()
    assert (before["notify_at"], before["frequency"], before["credit_quota"]) == (
        "50%,75%",
        "WEEKLY",
        Decimal("0.0003"),
    )
    client.run(client.value(f"SELECT GET_DDL('RESOURCE MONITOR', '{name}')"))
    assert shown() == before
    client.run(f"ALTER RESOURCE MONITOR {name} SET CREDIT_QUOTA = NULL END_TIMESTAMP = NULL NOTRIGGERS")
    assert shown() == before | dict.fromkeys(["credit_quota", "remaining_credits", "end_time", "notify_at"])
    for change, named in [
        ("SET CREDIT_QUOTA = -1", "CREDIT_QUOTA"),
        ("SET FREQUENCY = DAILY", "START_TIMESTAMP"),
        ("SET NOTIFY_USERS = (admin)", "NOTIFY_USERS"),
        ("SET NOTIFICATION_INTEGRATION = missing", "MISSING"),
        ("TRIGGERS ON 0 PERCENT DO NOTIFY", "PERCENT"),
        ("TRIGGERS ON 5 PERCENT DO NOTHING", "NOTHING"),
    ]:
        assert named in client.error(f"ALTER RESOURCE MONITOR {name} {change}").msg
    assert "MISSING" in client.error(f"ALTER WAREHOUSE {name} SET RESOURCE_MONITOR = missing").msg


def test_the_warehouse_of_sessions_without_one_stays(client):
    for statement in "DROP WAREHOUSE compute_wh", "ALTER WAREHOUSE compute_wh RENAME TO other":
        assert "cannot be dropped or renamed" in client.error(statement).msg
