"""Dynamic tables and materialized views at work: under load, crashes, other roles and several nodes."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest

from harness import eventually
from harness.cluster import Cluster
from harness.command import moulin

pytestmark = pytest.mark.connector4

PASSWORD = "A long password 1"
HISTORY = """(SELECT * FROM TABLE(information_schema.dynamic_table_refresh_history(RESULT_LIMIT => 10000))
    WHERE database_name = CURRENT_DATABASE())"""


def dynamic(name, query, lag="DOWNSTREAM", warehouse="compute_wh"):
    return f"CREATE DYNAMIC TABLE {name} TARGET_LAG = '{lag}' WAREHOUSE = {warehouse} AS {query}"


# BALANCE reaches T by a long way, a short one and directly. Its numbers agree only on one version of T.
DIAMOND = [
    "CREATE TABLE t (id INT, n INT)",
    "INSERT INTO t VALUES (0, 0)",
    dynamic("copied", "SELECT id, n FROM t", "1 second"),
    dynamic("grouped", "SELECT id % 3 AS part, SUM(n) AS n FROM copied GROUP BY 1"),
    dynamic("summed", "SELECT SUM(n) AS n FROM t"),
    dynamic(
        "balance",
        "SELECT 'long' AS way, SUM(n) AS n FROM grouped UNION ALL SELECT 'short', n FROM summed"
        " UNION ALL SELECT 'direct', SUM(n) FROM t",
        "1 second",
    ),
]


def change(client, chance):
    client.run(
        chance.choice(
            [
                f"INSERT INTO t VALUES ({chance.randrange(1, 20)}, {chance.randrange(1000)})",
                f"UPDATE t SET n = n + 1 WHERE id % 4 = {chance.randrange(4)}",
                f"DELETE FROM t WHERE id = {chance.randrange(1, 60)}",
            ]
        )
    )


@contextmanager
def changing(client):
    done, chance = Event(), random.Random(12)

    def work():
        while not done.wait(0.05):
            change(client, chance)

    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(work)
        try:
            yield
        finally:
            done.set()
        worker.result()


def balance(client):
    [total] = {n for (n,) in client.rows("SELECT n FROM balance")}
    return total


def settles(client):
    eventually(lambda: balance(client), client.value("SELECT SUM(n) FROM t"))
    eventually(lambda: sorted(client.rows("SELECT * FROM copied")), sorted(client.rows("SELECT * FROM t")))
    assert client.rows(f"SELECT name, state_message FROM {HISTORY} WHERE state LIKE '%FAILED'") == []


def watch_balance(client, refresher, totals):
    """Statements and the scheduler take turns to bring a new total."""
    seen, deadline = {balance(client)}, time.monotonic() + 90
    while len(seen) < totals:
        assert time.monotonic() < deadline
        time.sleep(0.05)
        if len(seen) % 2:
            refresher.run("ALTER DYNAMIC TABLE grouped REFRESH", "ALTER DYNAMIC TABLE balance REFRESH")
        seen.add(balance(client))


def test_a_diamond_is_never_seen_between_two_versions(server, client, database):
    client.run(*DIAMOND)
    with server.connect(database=database) as writer, changing(writer):
        watch_balance(client, client, totals=5)
    settles(client)


def test_two_nodes_refresh_one_chain_and_either_can_go_on_alone(binary, postgres, tmp_path):
    with Cluster(binary, postgres, tmp_path) as cluster:
        first = cluster.add()
        with first.connect() as client:
            client.run("CREATE DATABASE d", *DIAMOND)
        second = cluster.add()
        with first.connect(database="d") as a, second.connect(database="d") as b:
            with first.connect(database="d") as writer, changing(writer):
                watch_balance(a, b, totals=3)
                watch_balance(b, a, totals=3)
            settles(b)
            a.run("CREATE MATERIALIZED VIEW m AS SELECT SUM(n) AS n FROM t", "UPDATE t SET n = n + 1")
            assert b.value("SELECT n FROM m") == a.value("SELECT SUM(n) FROM t")
        first.kill()
        with second.connect(database="d") as b:
            b.run("INSERT INTO t VALUES (1, 1)")
            settles(b)


def test_a_crash_neither_loses_nor_repeats_a_change(start_server):
    server, chance = start_server(), random.Random(7)
    with server.connect() as client:
        client.run("CREATE DATABASE d", *DIAMOND)
    for _ in range(4):
        with server.connect(database="d") as client:
            balance(client)
            until = time.monotonic() + chance.uniform(0.5, 1.2)
            while time.monotonic() < until:
                change(client, chance)
        server.kill()
        server.start()
    with server.connect(database="d") as client:
        settles(client)


def test_an_idle_table_is_not_refreshed_and_a_change_arrives_within_its_lag(client):
    client.run("CREATE TABLE t (n INT)", dynamic("d", "SELECT n FROM t", "4 seconds"))
    client.run("CREATE TABLE other (n INT)", "INSERT INTO other VALUES (1)")
    time.sleep(4)
    assert client.rows(f"SELECT refresh_trigger FROM {HISTORY}") == [("CREATION",)]
    client.run("INSERT INTO t VALUES (1)")
    eventually(lambda: client.rows("SELECT n FROM d"), [(1,)])
    started_in_time = "SELECT refresh_start_time < completion_target FROM"
    assert client.value(f"{started_in_time} {HISTORY} WHERE name = 'D' ORDER BY data_timestamp DESC LIMIT 1")


def test_a_view_that_is_refreshed_in_full_rests_between_refreshes(client, database):
    slow = "SELECT MAX(SHA2(a.n || b.n)) AS most FROM t a, t b LIMIT 1"
    client.run(
        "CREATE TABLE t AS SELECT SEQ4() AS n FROM TABLE(GENERATOR(ROWCOUNT => 150))",
        f"CREATE MATERIALIZED VIEW m AS {slow}",
    )
    ended = f"""SELECT start_time, end_time
        FROM TABLE(information_schema.materialized_view_refresh_history(
          MATERIALIZED_VIEW_NAME => '{database}.public.m'))
        WHERE refresh_trigger = 'SCHEDULED' AND state = 'SUCCEEDED' ORDER BY 1"""
    for count in (1, 2):
        client.run("INSERT INTO t VALUES (0)")
        eventually(lambda: len(client.rows(ended)), count, timeout=120)
    (start, end), (next_start, _) = client.rows(ended)
    assert next_start - start >= 4 * (end - start)


def test_a_materialized_view_equals_its_query_in_every_statement(server, client, database):
    query = "SELECT id % 5 AS part, COUNT(*) AS c, SUM(n) AS total, MAX(n) AS most FROM t GROUP BY 1"
    client.run("CREATE TABLE t (id INT, n INT)", f"CREATE MATERIALIZED VIEW m AS {query}")
    with server.connect(database=database) as writer, changing(writer):
        until = time.monotonic() + 5
        while time.monotonic() < until:
            rows = client.rows(f"SELECT 0, * FROM m UNION ALL SELECT 1, * FROM ({query})")
            stored, computed = (sorted(row[1:] for row in rows if row[0] == side) for side in (0, 1))
            assert stored == computed
    assert stored


@pytest.fixture
def roles(server, client, database):
    """A session of a role that makes things, and of one that is only let in. The administrator owns T."""
    client.run("CREATE TABLE t (n INT, secret VARCHAR)", "INSERT INTO t VALUES (1, 'one'), (2, 'two')")
    for role in [f"{database}_maker", f"{database}_guest"]:
        client.run(
            f"CREATE ROLE {role}",
            f"CREATE USER {role} PASSWORD = '{PASSWORD}' DEFAULT_ROLE = {role}",
            f"GRANT ROLE {role} TO USER {role}",
            f"GRANT USAGE ON DATABASE {database} TO {role}",
            f"GRANT USAGE ON SCHEMA public TO {role}",
        )
    client.run(
        f"GRANT CREATE DYNAMIC TABLE, CREATE MATERIALIZED VIEW ON SCHEMA public TO {database}_maker",
        f"GRANT SELECT ON t TO {database}_maker",
        f"GRANT SELECT ON FUTURE DYNAMIC TABLES IN SCHEMA public TO {database}_guest",
        f"GRANT SELECT ON FUTURE MATERIALIZED VIEWS IN SCHEMA public TO {database}_guest",
    )
    with (
        server.connect(user=f"{database}_maker", password=PASSWORD, database=database) as maker,
        server.connect(user=f"{database}_guest", password=PASSWORD, database=database) as guest,
    ):
        yield maker, guest


def test_a_refresh_has_its_owners_rights_whoever_asks(client, database, roles):
    maker, guest = roles
    maker.run(dynamic("d", "SELECT n FROM t"))
    assert guest.value("SELECT COUNT(*) FROM d") == 2
    assert [row["text"] for row in guest.dicts("SHOW DYNAMIC TABLES")] == [""]
    assert guest.rows(f"SELECT * FROM {HISTORY}") == []
    assert guest.error("ALTER DYNAMIC TABLE d REFRESH").errno == 3001

    maker.run(f"GRANT OPERATE ON DYNAMIC TABLE d TO {database}_guest")
    client.run("INSERT INTO t VALUES (3, 'three')")
    guest.run("ALTER DYNAMIC TABLE d REFRESH")
    assert guest.value("SELECT COUNT(*) FROM d") == 3
    assert guest.value(f"SELECT COUNT(*) FROM {HISTORY}") == 2

    client.run(f"REVOKE SELECT ON t FROM {database}_maker", "INSERT INTO t VALUES (4, 'four')")
    assert "not authorized" in guest.error("ALTER DYNAMIC TABLE d REFRESH").msg
    assert guest.value("SELECT COUNT(*) FROM d") == 3

    client.run(f"DROP ROLE {database}_maker")
    assert [row["scheduling_state"] for row in client.dicts("SHOW DYNAMIC TABLES")] == ["SUSPENDED"]


def test_policies_hold_on_sources_and_on_derived_tables(client, database, roles):
    maker, guest = roles
    maker.run(dynamic("d", "SELECT * FROM t"), "CREATE MATERIALIZED VIEW m AS SELECT * FROM t")
    client.run(
        "CREATE MASKING POLICY hide AS (v VARCHAR) RETURNS VARCHAR ->"
        " IFF(CURRENT_ROLE() LIKE '%MAKER', v, '*')",
        "CREATE ROW ACCESS POLICY odd AS (n INT) RETURNS BOOLEAN -> n = 1 OR CURRENT_ROLE() LIKE '%MAKER'",
        "ALTER TABLE t MODIFY COLUMN secret SET MASKING POLICY hide",
    )
    maker.run("ALTER MATERIALIZED VIEW m REFRESH")
    # A materialized view's reader meets its table's policies, as a view's does.
    assert guest.rows("SELECT * FROM m ORDER BY n") == [(1, "*"), (2, "*")]
    assert maker.rows("SELECT * FROM m ORDER BY n") == [(1, "one"), (2, "two")]

    client.run(
        "ALTER TABLE t MODIFY COLUMN secret UNSET MASKING POLICY",
        "ALTER DYNAMIC TABLE d MODIFY COLUMN secret SET MASKING POLICY hide",
        "ALTER DYNAMIC TABLE d ADD ROW ACCESS POLICY odd ON (n)",
        "ALTER VIEW m ADD ROW ACCESS POLICY odd ON (n)",
        "UPDATE t SET secret = UPPER(secret)",
    )
    maker.run("ALTER DYNAMIC TABLE d REFRESH")
    assert guest.rows("SELECT * FROM d") == [(1, "*")]
    assert guest.rows("SELECT * FROM m") == [(1, "ONE")]
    assert maker.rows("SELECT * FROM d ORDER BY n") == [(1, "ONE"), (2, "TWO")]


@pytest.mark.parametrize("holder", ["TABLE t", "VIEW v"])
def test_a_materialized_view_does_not_count_the_rows_that_a_policy_under_it_hides(client, roles, holder):
    maker, guest = roles
    client.run(
        "CREATE VIEW v AS SELECT * FROM t",
        "GRANT SELECT ON v TO PUBLIC",
        "CREATE ROW ACCESS POLICY odd AS (n INT) RETURNS BOOLEAN -> n = 1 OR CURRENT_ROLE() LIKE '%MAKER'",
    )
    maker.run("CREATE MATERIALIZED VIEW m AS SELECT * FROM v")
    depth = "SELECT SYSTEM$CLUSTERING_DEPTH('m', '(n)')"

    def counts(session):
        shown = [row["rows"] for row in session.dicts("SHOW MATERIALIZED VIEWS")]
        return [
            *shown,
            session.value("SELECT row_count FROM information_schema.tables WHERE table_name = 'M'"),
        ]

    assert (counts(guest), guest.value(depth)) == ([2, 2], 1)
    client.run(f"ALTER {holder} ADD ROW ACCESS POLICY odd ON (n)")
    assert counts(guest) == [None, None]
    assert guest.error(depth).errno == 3001
    assert (counts(maker), maker.value(depth)) == ([2, 2], 1)


def test_a_refresh_runs_on_its_warehouse_and_is_metered(client, database):
    warehouse = f"{database}_WH"
    client.run(
        f"CREATE WAREHOUSE {warehouse} WAREHOUSE_SIZE = XSMALL AUTO_RESUME = FALSE",
        "USE WAREHOUSE compute_wh",
        "CREATE TABLE t AS SELECT 1 AS n",
        dynamic("d", "SELECT n FROM t", warehouse=warehouse),
        "ALTER DYNAMIC TABLE d REFRESH",
        f"ALTER WAREHOUSE {warehouse} SUSPEND",
        "INSERT INTO t VALUES (2)",
    )
    assert "is suspended" in client.error("ALTER DYNAMIC TABLE d REFRESH").msg
    metered = (
        "SELECT DISTINCT name FROM snowflake.account_usage.metering_history WHERE compute_seconds > 0"
        f" AND (name = '{warehouse}' OR database_name = '{database}') ORDER BY 1"
    )
    assert client.rows(metered) == sorted([("D",), (warehouse,)])


def test_a_materialized_view_that_is_far_behind_is_current_wherever_it_is_read(client):
    client.run(
        "CREATE TABLE t (n INT, noise INT)",
        "CREATE SECURE MATERIALIZED VIEW m AS SELECT * FROM t WHERE n % 2 = 0",
        "CREATE VIEW over_m AS SELECT n FROM m",
        "CREATE STREAM s ON VIEW over_m",
        "CREATE TABLE kept (n INT)",
    )
    # So many scattered numbers need a file, which must last for as long as the read.
    more = "SELECT ROW_NUMBER() OVER (ORDER BY 1), RANDOM() FROM TABLE(GENERATOR(ROWCOUNT => 40000))"
    reads = [
        "SELECT COUNT(DISTINCT noise) FROM m",
        "INSERT INTO kept SELECT n FROM over_m",
        "BEGIN LET c := (SELECT COUNT(noise) FROM m); RETURN c; END",
        "SELECT COUNT(*) FROM s",
    ]
    for count, read in enumerate(reads, 1):
        client.run(f"INSERT INTO t {more}")
        assert int(client.value(read)) == 20000 * count


def test_a_dropped_schema_comes_back_refreshing_and_at_last_leaves_nothing(binary, start_server):
    server = start_server()
    with server.connect() as client:
        client.run("CREATE TRANSIENT DATABASE d", *DIAMOND, "CREATE MATERIALIZED VIEW m AS SELECT * FROM t")
        client.run(
            "DROP SCHEMA public", "UNDROP SCHEMA public", "USE SCHEMA public", "INSERT INTO t VALUES (1, 5)"
        )
        settles(client)
        assert client.value("SELECT SUM(n) FROM m") == 5
        stored = "SELECT COUNT(*) FROM snowflake.account_usage.table_storage_metrics"
        assert client.value(f"{stored} WHERE table_schema <> 'PUBLIC'") == 0
        moulin(binary, "check", "--data", server.data_dir)
        client.run("ALTER DATABASE d SET DATA_RETENTION_TIME_IN_DAYS = 0", "DROP DATABASE d")
        eventually(lambda: (client.run("ALTER STORAGE RECLAIM"), client.value(stored)), (None, 0))
