"""Clustering and search optimization in the background: what queries skip, and that they lose no row."""

import contextlib
import os
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import drop_file, eventually
from harness.cluster import Cluster
from harness.command import moulin
from harness.pruning import (
    PARTITIONS,
    RANGE_FILTER,
    clustering,
    fill_events,
    point_lookup,
    reading,
    search_progress,
)

pytestmark = pytest.mark.connector4

EAGER = {"MOULIN_MAINTENANCE_INTERVAL_MS": "5", "MOULIN_PARTITION_ROWS": "1000"}
ENCRYPTED = EAGER | {"MOULIN_ENCRYPT_DATA": "true"}
SEEDS = range(int(os.environ.get("MOULIN_LAYOUT_SEEDS", "2")))
PATIENCE = 240


def session(server):
    client = server.connect()
    client.run(
        "CREATE DATABASE IF NOT EXISTS d",
        "USE SCHEMA d.public",
        "ALTER SESSION SET USE_CACHED_RESULT = FALSE",
    )
    return client


def insert(client, table, values, first, rows=600):
    """`values` are of `n`, which counts rows, and `k`, which is scattered over 0 to 9,972."""
    numbers = f"SELECT {first} + SEQ4() AS n FROM TABLE(GENERATOR(ROWCOUNT => {rows}))"
    client.run(f"INSERT INTO {table} SELECT {values} FROM (SELECT n, n * 7919 % 9973 AS k FROM ({numbers}))")


def fill(client, table, values, partitions):
    for partition in range(partitions):
        insert(client, table, values, partition * 600)


def await_order(client, table):
    eventually(lambda: clustering(client, table)["average_depth"], 1, PATIENCE)


def await_filters(client, table):
    eventually(lambda: search_progress(client, table), 100, PATIENCE)


def reclustered_rows(client):
    view = "snowflake.account_usage.automatic_clustering_history"
    return client.value(f"SELECT COALESCE(SUM(num_rows_reclustered), 0) FROM {view}")


def let_maintenance_pass(client):
    """Returns once it has gone round all tables that have changed, several times."""
    client.run("CREATE OR REPLACE TABLE marker (n INT, k INT)", "ALTER TABLE marker ADD SEARCH OPTIMIZATION")
    for first in range(3):
        insert(client, "marker", "n, k", first)
        await_filters(client, "marker")
    client.run("DROP TABLE marker")


def catalog(server, sql):
    with contextlib.closing(sqlite3.connect(server.data_dir / "catalog.db")) as connection, connection:
        return connection.execute(sql).fetchall()


def test_a_range_and_a_look_up_each_read_under_a_twentieth_of_200_partitions(start_server):
    client = session(start_server(EAGER))
    fill_events(client, 1000)
    queries = [RANGE_FILTER, point_lookup(77_777)]
    before = [reading(client, query) for query in queries]
    assert [(each.partitions_read, each.partitions_total) for each in before] == [
        (PARTITIONS, PARTITIONS)
    ] * 2

    client.run("ALTER TABLE events CLUSTER BY (happened_at)")
    await_order(client, "events")
    client.run("ALTER TABLE events ADD SEARCH OPTIMIZATION ON EQUALITY(id)")
    await_filters(client, "events")
    for query, earlier in zip(queries, before, strict=True):
        after = reading(client, query)
        assert after.rows == earlier.rows != []
        assert 1 <= after.partitions_read < 0.05 * after.partitions_total
        assert after.partitions_total == pytest.approx(PARTITIONS, abs=10)

    rewritten = reclustered_rows(client)
    assert PARTITIONS * 1000 <= rewritten <= 3 * PARTITIONS * 1000
    client.run("DELETE FROM events WHERE id = 0")
    let_maintenance_pass(client)
    assert reclustered_rows(client) == rewritten


@pytest.mark.parametrize(
    ("key", "condition"),
    [
        ("v:k::NUMBER", "v:k::NUMBER BETWEEN 5000 AND 5100"),
        ("v:word::VARCHAR", "v:word::VARCHAR = 'w5001'"),
        ("TO_DATE(at)", "TO_DATE(at) = '2026-05-05'"),
        ("TO_DATE(at)", "at BETWEEN '2026-05-05' AND '2026-05-06'"),
        ("n % 20, at", "n % 20 = 7"),
        ("name", "name = 'W5001'"),
        ("ratio", "ratio = 5001 / 4"),
    ],
)
def test_a_filter_on_the_key_skips_partitions(start_server, key, condition):
    client = session(start_server(EAGER))
    client.run(
        "CREATE TABLE t (n INT, at TIMESTAMP_NTZ, v VARIANT, name VARCHAR COLLATE 'en-ci', ratio FLOAT)"
    )
    values = "n, DATEADD(HOUR, k, '2026-01-01'), OBJECT_CONSTRUCT('k', k, 'word', 'w' || k), 'w' || k, k / 4"
    fill(client, "t", values, 17)
    query = f"SELECT n FROM t WHERE {condition} ORDER BY n"
    before = reading(client, query)
    client.run(f"ALTER TABLE t CLUSTER BY ({key})", "ALTER TABLE t RECLUSTER")
    after = reading(client, query)
    assert after.rows == before.rows != []
    assert after.partitions_read <= 2 < 15 < before.partitions_read


def test_a_key_s_bounds_are_not_used_under_another_time_zone(start_server):
    client = session(start_server(EAGER))
    client.run("CREATE TABLE t (n INT, at TIMESTAMP_LTZ)", "ALTER SESSION SET TIMEZONE = 'Asia/Tokyo'")
    fill(client, "t", "n, TO_TIMESTAMP_LTZ(k * 3600)", 12)
    client.run("CREATE TABLE plain CLONE t", "ALTER TABLE t CLUSTER BY (HOUR(at))", "ALTER TABLE t RECLUSTER")
    query = "SELECT COUNT(*), SUM(n) FROM {} WHERE HOUR(at) = 3"
    assert reading(client, query.format("t")).partitions_read <= 2
    for zone in ["Asia/Tokyo", "UTC"]:
        client.run(f"ALTER SESSION SET TIMEZONE = '{zone}'")
        assert client.rows(query.format("t")) == client.rows(query.format("plain"))


def test_a_suspended_table_and_a_clone_wait_and_compaction_keeps_their_order(start_server):
    client = session(start_server(EAGER))
    client.run("CREATE TABLE t (n INT, k INT) CLUSTER BY (k)", "ALTER TABLE t SUSPEND RECLUSTER")
    fill(client, "t", "n, k", 40)
    let_maintenance_pass(client)
    assert (clustering(client, "t")["average_depth"], reclustered_rows(client)) == (40, 0)
    client.run("ALTER TABLE t RESUME RECLUSTER", "CREATE TABLE twin CLONE t")
    await_order(client, "t")
    assert client.value("SELECT COUNT(*) FROM TABLE(AUTOMATIC_CLUSTERING_HISTORY(TABLE_NAME => 'twin'))") == 0

    client.run("ALTER TABLE t SUSPEND RECLUSTER", "DELETE FROM t WHERE n % 10 > 0")
    eventually(lambda: clustering(client, "t")["total_partition_count"] < 20, True)
    client.run("ALTER TABLE t COMPACT")
    information = clustering(client, "t")
    assert information["average_depth"] == 1 < information["total_partition_count"]
    assert client.rows("SELECT n FROM t ORDER BY n") == [(n,) for n in range(0, 24_000, 10)]


def test_a_dynamic_table_is_clustered_and_searched_between_its_refreshes(start_server):
    client = session(start_server(EAGER))
    client.run(
        "CREATE TABLE t (n INT, k INT)",
        """CREATE DYNAMIC TABLE doubled TARGET_LAG = DOWNSTREAM WAREHOUSE = compute_wh
        REFRESH_MODE = INCREMENTAL CLUSTER BY (k) AS SELECT 2 * n AS n, k FROM t""",
        "ALTER DYNAMIC TABLE doubled ADD SEARCH OPTIMIZATION ON EQUALITY(n)",
    )
    for number in range(8):
        insert(client, "t", "n, k", number * 600)
        client.run(f"UPDATE t SET k = k + 1 WHERE n % 50 = {number}", "ALTER DYNAMIC TABLE doubled REFRESH")
    client.run("ALTER TABLE doubled RECLUSTER")
    assert client.rows("SELECT * FROM doubled ORDER BY n") == client.rows("SELECT 2 * n, k FROM t ORDER BY n")
    assert reading(client, "SELECT * FROM doubled WHERE k BETWEEN 10 AND 20").partitions_read == 1
    eventually(lambda: reading(client, "SELECT * FROM doubled WHERE n = 4000").partitions_read, 1)


def test_a_failure_is_reported_and_changes_nothing(start_server):
    server = start_server(EAGER)
    client = session(server)
    client.run("CREATE TABLE t (n INT, k INT)")
    fill(client, "t", "n, k", 2)
    [(sound,)] = catalog(server, "SELECT checksum FROM partitions ORDER BY id LIMIT 1")
    catalog(server, f"UPDATE partitions SET checksum = 1 WHERE checksum = {sound}")
    client.run("ALTER TABLE t CLUSTER BY (k)")
    eventually(
        lambda: any("checksum" in each["error"] for each in clustering(client, "t")["clustering_errors"]),
        True,
    )
    catalog(server, f"UPDATE partitions SET checksum = {sound} WHERE checksum = 1")
    await_order(client, "t")
    assert client.rows("SELECT n FROM t ORDER BY n") == [(n,) for n in range(1200)]


class History:
    """Random changes to a clustered and searched table, and to a model of it."""

    def __init__(self, client, inbox, seed):
        self.client, self.inbox, self.rng = client, inbox, random.Random(seed)
        self.rows, self.loads, self.count = {}, {}, 0
        key = ["k", "k % 50, n", "'k' || k"][seed % 3]
        client.run(
            f"CREATE TABLE t (n INT, k INT) CLUSTER BY ({key})",
            "ALTER TABLE t ADD SEARCH OPTIMIZATION",
            "CREATE STREAM changes ON TABLE t",
            "CREATE TABLE seen (n INT, k INT, id VARCHAR, sign INT)",
            f"CREATE STAGE s URL = 'file://{inbox}/'",
        )

    def load(self):
        first, self.count = self.count, self.count + self.rng.choice([3, 200, 900])
        keys = [None, 10**30, *self.rng.sample(range(-5000, 5000), 400)]
        rows = {n: self.rng.choice(keys) for n in range(first, self.count)}
        drop_file(
            self.inbox / f"{first}.csv", "".join(f"{n},{'' if k is None else k}\n" for n, k in rows.items())
        )
        self.client.run(f"COPY INTO t FROM @s FILES = ('{first}.csv')")
        self.rows |= rows
        self.loads[f"{first}.csv"] = rows.keys()

    def undo(self):
        if len(self.loads) > 3:
            name = self.rng.choice(sorted(self.loads))
            self.client.run(f"ALTER TABLE t UNDO LOAD FILES = ('{name}')")
            self.rows = {n: k for n, k in self.rows.items() if n not in self.loads[name]}
            del self.loads[name]

    def update(self):
        rest = self.rng.randrange(17)
        self.client.run(f"UPDATE t SET k = -k WHERE n % 17 = {rest}")
        self.rows = {n: -k if k and n % 17 == rest else k for n, k in self.rows.items()}

    def delete_slowly(self):
        """Rows may be moved between the statement and its commit."""
        doomed = self.rng.sample(sorted(self.rows), min(len(self.rows), 20))
        self.client.run("BEGIN", f"DELETE FROM t WHERE n IN ({', '.join(map(str, [-1, *doomed]))})")
        self.load()
        self.client.run("COMMIT")
        for n in doomed:
            del self.rows[n]

    def consume(self):
        sign = "IFF(METADATA$ACTION = 'INSERT', 1, -1)"
        self.client.run(f"INSERT INTO seen SELECT n, k, METADATA$ROW_ID, {sign} FROM changes")

    def step(self):
        self.rng.choice([self.load, self.load, self.undo, self.update, self.delete_slowly, self.consume])()
        key = self.rng.choice([k for k in self.rows.values() if k is not None] or [0])
        found = self.client.rows(f"SELECT n FROM t WHERE k = {key} ORDER BY n")
        assert found == [(n,) for n, k in sorted(self.rows.items()) if k == key]

    def check(self):
        expected = sorted(self.rows.items())
        assert self.client.rows("SELECT n, k FROM t ORDER BY n") == expected
        self.consume()
        assert (
            self.client.rows("SELECT n, k FROM seen GROUP BY n, k, id HAVING SUM(sign) <> 0 ORDER BY n")
            == expected
        )
        self.client.run("ALTER TABLE t RECLUSTER")
        assert clustering(self.client, "t")["average_depth"] == 1
        assert self.client.value("SELECT SYSTEM$STREAM_HAS_DATA('changes')") is False
        assert self.client.rows("SELECT n, k FROM t ORDER BY n") == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_random_changes_and_crashes_beside_the_background_work(binary, start_server, seed):
    server = start_server(ENCRYPTED if seed % 2 else EAGER)
    history = History(session(server), server.allow_dir, seed)
    for _ in range(3):
        for _ in range(20):
            history.step()
        server.kill()
        server.start()
        history.client = session(server)
    assert reclustered_rows(history.client) > 0
    history.check()
    moulin(binary, "check", "--data", server.data_dir)


def test_two_nodes_recluster_one_table_at_once(binary, postgres, tmp_path):
    with Cluster(binary, postgres, tmp_path) as cluster, ThreadPoolExecutor(1) as pool:
        cluster.environment |= EAGER
        first, second = cluster.add(), cluster.add()
        history, other = History(session(first), first.allow_dir, 0), session(second)
        steps = pool.submit(lambda: [history.step() for _ in range(30)])
        while not steps.done():
            other.run("ALTER TABLE t RECLUSTER")
        steps.result()
        history.check()
        await_filters(other, "t")
        assert reading(other, "SELECT * FROM t WHERE n = 3").partitions_read <= 2
        assert [row["active"] for row in other.dicts("DESCRIBE SEARCH OPTIMIZATION ON t")] == ["true", "true"]
        other.run("DROP TABLE t", f"ALTER STORAGE PURGE HISTORY OF TABLE {cluster.sql(TABLE_ID)}")
        eventually(lambda: cluster.sql("SELECT count(*) FROM filter_pieces"), "0")
        assert not any("maintenance failed" in node.log() for node in cluster.nodes)


def test_a_table_in_a_bucket_keeps_its_layout_when_the_catalog_moves(
    binary, start_server, postgres, minio, tmp_path
):
    environment = EAGER | minio.bucket().store_settings()
    embedded = start_server(environment, data_dir=tmp_path / "shared")
    client = session(embedded)
    client.run("CREATE TABLE t (n INT, k INT, text VARCHAR) CLUSTER BY (k + 1)")
    # Too large to be kept in the catalog.
    fill(client, "t", "n, k, RANDSTR(400, n)", 6)
    client.run("ALTER TABLE t RECLUSTER", "ALTER TABLE t ADD SEARCH OPTIMIZATION ON EQUALITY(n)")
    await_filters(client, "t")
    embedded.kill()
    with Cluster(binary, postgres, tmp_path, environment) as cluster:
        moulin(binary, "move-catalog", "--data", embedded.data_dir, "--catalog", cluster.catalog)
        client = session(cluster.add())
        for condition in "n = 1", "k + 1 = 7920":
            found = reading(client, f"SELECT n, k FROM t WHERE {condition}")
            assert (found.rows, found.partitions_read) == ([(1, 7919)], 1)
        insert(client, "t", "n, k, 'new'", 3600)
        client.run("ALTER TABLE t RECLUSTER")
        await_filters(client, "t")
        assert client.rows("SELECT text FROM t WHERE n = 3600") == [("new",)]
        assert client.rows("SELECT COUNT(*), COUNT(DISTINCT n) FROM t") == [(4200, 4200)]


TABLE_ID = "SELECT DISTINCT table_id FROM search_filters"

# For each column: its type, and literals that it is filled from and compared with.
KINDS = {
    "whole": ("INT", ["0", "7", "-7", "7.0", "7.5", "'7'", "7e0", str(2**63), str(-(10**37))]),
    "narrow": ("NUMBER(9)", ["0", "7", "-7", "7.00", "7.25", "'-7'", "7::FLOAT"]),
    "cents": ("NUMBER(12, 2)", ["0", "7", "7.5", "7.50", "7.501", "-0.07", "'7.5'", "700"]),
    "ratio": ("FLOAT", ["0", "-0.0::FLOAT", "'NaN'::FLOAT", "'inf'::FLOAT", "0.1", "0.1e0", "7", "-7"]),
    "word": ("VARCHAR", ["''", "'a'", "'A'", "'a '", "'é'", "'e'", "'A' COLLATE 'en-ci'", f"'{'x' * 40}y'"]),
    "name": (
        "VARCHAR COLLATE 'en-ci-ai'",
        ["'a'", "'A'", "'é'", "'E'", "'a '", "'a ' COLLATE 'rtrim'", "'E' COLLATE 'utf8'"],
    ),
    "bytes": ("BINARY", ["X''", "X'00'", "X'0000'", "X'FF'"]),
    "flag": ("BOOLEAN", ["TRUE", "FALSE", "'yes'"]),
    "day": ("DATE", ["'2026-01-01'", "'1969-12-31'", "'2026-01-01'::TIMESTAMP_NTZ", "'9999-12-31'"]),
    "clock": ("TIME", ["'00:00:00'", "'12:00:00.000000001'", "'12:00:00'::TIME(0)"]),
    "micros": (
        "TIMESTAMP_NTZ(6)",
        [
            "'2026-01-01'",
            "'2026-01-01'::DATE",
            "'2026-01-01 00:00:00.000001'",
            "'2026-01-01 00:00:00.000001001'::TIMESTAMP_NTZ(9)",
        ],
    ),
    "nanos": (
        "TIMESTAMP_LTZ(9)",
        [
            "'2026-01-01'",
            "'2026-01-01 00:00:00.000000001'",
            "'1969-01-01 00:00:00.000001'",
            "'2026-01-01 02:00 +0200'::TIMESTAMP_TZ",
        ],
    ),
    "zoned": (
        "TIMESTAMP_TZ",
        [
            "'2026-01-01 00:00 +0000'",
            "'2026-01-01 02:00 +0200'",
            "'2026-01-01 02:00 +0000'",
            "'2026-01-01'::TIMESTAMP_LTZ",
        ],
    ),
}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_filter_hides_no_row_of_any_type(start_server, seed):
    client, rng = session(start_server(EAGER)), random.Random(seed)
    client.run(f"CREATE TABLE t (n INT, {', '.join(f'{name} {kind}' for name, (kind, _) in KINDS.items())})")
    # Seven small partitions are too few for compaction.
    for n in range(7):
        values = [
            ", ".join(
                f"({rng.choice([*literals, 'NULL'])})::{kind.split(' COLLATE')[0]}"
                for kind, literals in KINDS.values()
            )
            for _ in range(2)
        ]
        client.run(f"INSERT INTO t SELECT {2 * n}, {values[0]} UNION ALL SELECT {2 * n + 1}, {values[1]}")
    client.run("CREATE TABLE plain CLONE t", "ALTER TABLE t ADD SEARCH OPTIMIZATION")
    await_filters(client, "t")
    conditions = [f"{name} = {literal}" for name, (_, literals) in KINDS.items() for literal in literals]
    for _ in range(25):
        name, (_, literals) = rng.choice(list(KINDS.items()))
        listed = ", ".join(rng.choices([*(each for each in literals if "COLLATE" not in each), "NULL"], k=5))
        a, b, c = rng.sample(conditions, 3)
        conditions += [f"{name} IN ({listed})", rng.choice([f"({a} OR {b} AND {c})", f"NOT ({a} OR {b})"])]
    saved = 0
    for start in range(0, len(conditions), 10):
        some = list(enumerate(conditions[start : start + 10]))
        searched, plain = (
            reading(
                client, " UNION ALL ".join(f"SELECT {i}, n FROM {table} WHERE {each}" for i, each in some)
            )
            for table in ["t", "plain"]
        )
        assert sorted(searched.rows) == sorted(plain.rows), some
        saved += plain.partitions_read - searched.partitions_read
    assert saved > 100


def test_filters_serve_dml_and_follow_changes_of_columns(start_server):
    server = start_server(EAGER)
    client = session(server)
    client.run("CREATE TABLE t (n INT, k NUMBER(9)) ENABLE_SCHEMA_EVOLUTION = TRUE")
    fill(client, "t", "n, k", 12)
    client.run("ALTER TABLE t ADD SEARCH OPTIMIZATION", "ALTER TABLE t ADD COLUMN word VARCHAR DEFAULT 'old'")
    client.run("ALTER TABLE t RENAME COLUMN k TO key", "ALTER TABLE t ALTER key TYPE NUMBER(38)")
    await_filters(client, "t")
    assert client.value("SELECT COUNT(*) FROM t WHERE word = 'old'") == 7200
    past = client.value("SELECT LAST_QUERY_ID()")
    for statement in ["DELETE FROM t WHERE key = 7919", "UPDATE t SET n = -n WHERE key IN (5865, 3811)"]:
        assert reading(client, statement).partitions_read == 1
    assert client.rows("SELECT n FROM t WHERE key IN (7919, 5865, 3811) ORDER BY n") == [(-3,), (-2,)]
    client.run("ALTER TABLE t DROP SEARCH OPTIMIZATION")
    eventually(lambda: catalog(server, "SELECT count(*) FROM filter_pieces"), [(0,)])
    client.run("ALTER TABLE t ADD SEARCH OPTIMIZATION")
    await_filters(client, "t")
    assert client.rows(f"SELECT n FROM t AT (STATEMENT => '{past}') WHERE key = 7919") == [(1,)]

    client.run(f"CREATE STAGE s URL = 'file://{server.allow_dir}/'")
    for n, price in [(-10, "7"), (-11, "0.7"), (-12, "0.07")]:
        drop_file(server.allow_dir / f"{-n}.json", f'{{"n": {n}, "price": {price}}}')
        client.run("COPY INTO t FROM @s FILE_FORMAT = (TYPE = JSON) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE")
        for _ in range(2):
            assert client.rows("SELECT n FROM t WHERE price = 7") == [(-10,)]
            assert client.rows(f"SELECT n FROM t WHERE price = {price}") == [(n,)]
            await_filters(client, "t")


def test_a_clone_of_the_past_does_not_take_a_later_column_s_filter_for_its_own(start_server):
    # Maintenance deletes the clone's unused filter in its next round, which must not come first.
    client = session(start_server({"MOULIN_MAINTENANCE_INTERVAL_MS": "2000"}))
    client.run("CREATE TABLE t AS SELECT 1 n")
    client.run("ALTER TABLE t ADD SEARCH OPTIMIZATION")
    searched = client.value("SELECT LAST_QUERY_ID()")
    client.run("ALTER TABLE t ADD COLUMN word VARCHAR DEFAULT 'old'")
    await_filters(client, "t")
    client.run(
        f"CREATE TABLE twin CLONE t AT (STATEMENT => '{searched}')",
        "ALTER TABLE twin ADD COLUMN word VARCHAR DEFAULT 'new'",
    )
    assert client.rows("SELECT n FROM twin WHERE word = 'new'") == [(1,)]


def test_filters_are_shared_encrypted_backed_up_checked_and_deleted(binary, start_server, tmp_path):
    server = start_server(ENCRYPTED)
    client = session(server)
    client.run("CREATE TABLE t (n INT, k INT)")
    fill(client, "t", "n, k", 12)
    client.run("ALTER TABLE t CLUSTER BY (k)", "ALTER TABLE t RECLUSTER")
    client.run("ALTER TABLE t ADD SEARCH OPTIMIZATION ON EQUALITY(n)")
    await_filters(client, "t")
    pieces = catalog(server, "SELECT id FROM filter_pieces")
    client.run("CREATE TABLE twin CLONE t", "TRUNCATE t", "ALTER STORAGE PURGE HISTORY OF TABLE t")
    client.run("ALTER STORAGE ROTATE KEY", "ALTER STORAGE REENCRYPT", "ALTER STORAGE DROP UNUSED KEYS")
    assert catalog(server, "SELECT id FROM filter_pieces") == pieces != []
    assert catalog(server, "SELECT DISTINCT hex(substr(bits, 1, 6)) FROM filter_pieces") == [
        ("328BA58A7135",)
    ]
    assert catalog(server, "SELECT DISTINCT substr(survey, 1, 8) FROM clustered_partitions") == [
        ("MoulinE1",)
    ]

    key = {"MOULIN_SECRET_KEY": (server.data_dir / "secret-key").read_text().strip()}
    moulin(binary, "backup", "--data", server.data_dir, tmp_path / "backup")
    moulin(binary, "restore", tmp_path / "backup", "--data", tmp_path / "restored", environment=key)
    restored = start_server(ENCRYPTED | key, data_dir=tmp_path / "restored")
    query = "SELECT k FROM twin WHERE n = 1"
    for each in [client, session(restored)]:
        found = reading(each, query)
        assert (found.rows, found.partitions_read) == ([(7919,)], 1)

    catalog(server, "UPDATE filter_pieces SET bits = zeroblob(length(bits))")
    assert client.rows(query) == [(7919,)]
    assert "search filter" in moulin(binary, "check", "--data", server.data_dir, status=5).stdout
    client.run("DROP TABLE twin", f"ALTER STORAGE PURGE HISTORY OF TABLE {catalog(server, TABLE_ID)[0][0]}")
    for table in ["filter_pieces", "search_filters", "clustered_partitions"]:
        assert catalog(server, f"SELECT count(*) FROM {table}") == [(0,)]


def test_a_sort_that_outgrows_its_memory_keeps_every_row(start_server):
    client = session(start_server())
    client.run("CREATE TABLE t (n INT, k INT, long VARCHAR, v VARIANT)")
    for first in range(0, 3000, 1000):
        insert(client, "t", "n, k, REPEAT(n % 3, 60000), ARRAY_CONSTRUCT(n)", first, rows=1000)
    client.run("ALTER TABLE t CLUSTER BY (k)", "ALTER TABLE t RECLUSTER")
    expected = sorted((n * 7919 % 9973, n, str(n % 3), 60000, n) for n in range(3000))
    assert client.rows("SELECT k, n, LEFT(long, 1), LENGTH(long), v[0]::INT FROM t") == expected
