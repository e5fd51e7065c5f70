"""What a refresh computes and writes, in the cases that generated queries leave out."""

import json
import math

import pytest

pytestmark = pytest.mark.connector4

LATEST = """SELECT refresh_action, statistics
    FROM TABLE(information_schema.dynamic_table_refresh_history(NAME => 'd'))
    WHERE state = 'SUCCEEDED' ORDER BY refresh_end_time DESC LIMIT 1"""


def create(client, query):
    client.run(f"CREATE OR REPLACE DYNAMIC TABLE d TARGET_LAG = DOWNSTREAM WAREHOUSE = compute_wh AS {query}")


def refresh(client, *changes):
    """The action, and how many rows it inserted and deleted."""
    client.run(*changes, "ALTER DYNAMIC TABLE d REFRESH")
    [(action, statistics)] = client.rows(LATEST)
    return action, json.loads(statistics)["numInsertedRows"], json.loads(statistics)["numDeletedRows"]


def rows(client):
    return client.rows("SELECT * FROM d ORDER BY ALL")


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("SELECT k FROM t ORDER BY k LIMIT 2", "LIMIT"),
        ("WITH c AS (SELECT k FROM t ORDER BY k LIMIT 2) SELECT a.k FROM c a JOIN c b USING (k)", "LIMIT"),
        ("SELECT k, SUM(k) OVER () AS total FROM t", "without PARTITION BY"),
        ("SELECT k FROM t WHERE k > 0 OR RANDOM() = 0", "new value each time"),
        ("SELECT k FROM t WHERE k < YEAR(CURRENT_DATE())", "current time"),
        ("SELECT TRANSFORM([k], x -> x < YEAR(CURRENT_DATE())) AS early FROM t", "current time"),
        ("SELECT COUNT(DISTINCT e.seq) AS n FROM t, LATERAL FLATTEN([k, k]) e", "SEQ"),
        ("SELECT k FROM t SAMPLE (10 ROWS)", "SAMPLE"),
        (
            "WITH r (k) AS (SELECT k FROM t UNION ALL SELECT k - 1 FROM r WHERE k > 0) SELECT k FROM r",
            "recursive",
        ),
        ("SELECT k, (SELECT COUNT(*) FROM t u WHERE u.k < t.k) AS below FROM t", "correlated"),
    ],
)
def test_other_queries_are_refreshed_in_full_with_a_reason(client, query, reason):
    client.run("CREATE TABLE t AS SELECT $1::INT AS k FROM VALUES (2), (3), (4)")
    create(client, query)
    [shown] = client.dicts("SHOW DYNAMIC TABLES")
    assert shown["refresh_mode"] == "FULL"
    assert reason in shown["refresh_mode_reason"]
    assert refresh(client, "INSERT INTO t VALUES (1)")[0] == "FULL"
    assert rows(client) == client.rows(f"SELECT * FROM ({query}) ORDER BY ALL")


def test_only_a_query_that_can_change_by_itself_is_run_without_new_data(client):
    client.run("CREATE TABLE t AS SELECT $1 AS k FROM VALUES (1), (2)")
    create(client, "SELECT k FROM t LIMIT 5")
    assert refresh(client) == ("NO_DATA", 0, 0)
    assert refresh(client, "INSERT INTO t VALUES (3)") == ("FULL", 1, 0)
    create(client, "SELECT k, IFF(k = 1, UUID_STRING(), '') AS id FROM t")
    assert refresh(client) == ("FULL", 1, 1)


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("SELECT relative_path FROM DIRECTORY(@files)", "directory"),
        ("SELECT name FROM TABLE(information_schema.task_history())", "history"),
        ("SELECT GET_PRESIGNED_URL(@files, path) AS url FROM t", "staged files"),
        ("SELECT SYSTEM$STREAM_HAS_DATA('s') AS has_data", "system function"),
        ("SELECT * FROM VALUES (RANDOM())", "VALUES"),
    ],
)
def test_what_changes_without_a_table_is_not_taken_for_a_constant(client, query, reason):
    client.run(
        "CREATE STAGE files DIRECTORY = (ENABLE = TRUE)",
        "CREATE TABLE t (path VARCHAR)",
        "CREATE STREAM s ON TABLE t",
    )
    create(client, query)
    [shown] = client.dicts("SHOW DYNAMIC TABLES")
    assert reason in shown["refresh_mode_reason"]
    assert refresh(client)[0] == "FULL"
    assert "must give the same rows" in client.error(f"CREATE MATERIALIZED VIEW m AS {query}").msg


@pytest.mark.parametrize(
    ("columns", "complaint"),
    [
        ("b NUMBER(5, 1), a VARCHAR(5)", "now gives B NUMBER(5,1), but was created with A VARCHAR(5)"),
        ("a VARCHAR(5), c NUMBER(5, 1)", "now gives C NUMBER(5,1), but was created with B NUMBER(5,1)"),
        ("a VARCHAR(5), b NUMBER(5, 2)", "now gives B NUMBER(5,2)"),
        ("a VARCHAR(5), b VARCHAR(5)", "now gives B VARCHAR(5)"),
        ("a VARCHAR(5) COLLATE 'en-ci', b NUMBER(5, 1)", "now gives A VARCHAR(5) COLLATE 'en-ci'"),
        ("a VARCHAR(5), b NUMBER(5, 1), c INT", "now gives 3 column(s), but was created with 2"),
    ],
)
def test_a_query_that_has_come_to_give_other_columns_fails(client, columns, complaint):
    client.run("CREATE TABLE t (a VARCHAR(5), b NUMBER(5, 1)) AS SELECT '1', 2")
    create(client, "SELECT * FROM t")
    client.run(f"CREATE OR REPLACE TABLE t ({columns})")
    assert complaint in client.error("ALTER DYNAMIC TABLE d REFRESH").msg
    assert rows(client) == [("1", 2)]
    refresh(client, "CREATE OR REPLACE TABLE t (a VARCHAR, b NUMBER(38, 1)) AS SELECT '3', 4")
    assert rows(client) == [("3", 4)]


def test_loads_that_are_undone_and_rows_that_are_reclustered_are_followed(client, inbox):
    for name, text in {"a": "3,1\n1,2\n", "b": "2,4\n1,8\n", "c": "3,16\n0,32\n"}.items():
        (inbox / f"{name}.csv").write_text(text)
    client.run(
        "CREATE TABLE t (k INT, n INT) CLUSTER BY (k)", f"CREATE STAGE files URL = '{inbox.as_uri()}/'"
    )
    create(client, "SELECT k, SUM(n) AS n FROM t GROUP BY k")
    load = "COPY INTO t FROM @files FILES = ('{}.csv')".format
    assert refresh(client, load("a"), load("b")) == ("INCREMENTAL", 3, 0)
    assert refresh(client, "ALTER TABLE t RECLUSTER") == ("NO_DATA", 0, 0)
    changes = [load("c"), "ALTER TABLE t RECLUSTER", "ALTER TABLE t UNDO LOAD FILES = ('b.csv')"]
    assert refresh(client, *changes)[0] == "INCREMENTAL"
    assert rows(client) == [(0, 32), (1, 2), (3, 17)]


def test_a_tie_leaves_one_row_whichever_of_its_rows_goes(client):
    client.run(
        "CREATE TABLE t AS SELECT 1 AS k, 0 AS rank, SEQ4() AS id FROM TABLE(GENERATOR(ROWCOUNT => 6))"
    )
    create(client, "SELECT id FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY rank) = 1")
    left = set(range(6))
    while left:
        [(winner,)] = rows(client)
        left.remove(winner)
        # The rows that stay also change their order.
        moved = f"UPDATE t SET rank = 0 WHERE id % 2 = {len(left) % 2}"
        assert refresh(client, moved, f"DELETE FROM t WHERE id = {winner}")[0] == "INCREMENTAL"
    assert rows(client) == []


@pytest.mark.parametrize(
    ("sql_type", "old", "new"),
    [
        ("VARCHAR COLLATE 'en-ci'", "'a'", "'A'"),
        ("TIMESTAMP_TZ", "'2026-01-01 01:00 +0100'", "'2026-01-01 00:00 +0000'"),
        ("VARIANT", "PARSE_JSON('{\"a\": [1]}')", "PARSE_JSON('{\"a\": [1e0]}')"),
    ],
)
@pytest.mark.parametrize(
    "query", ["SELECT x FROM t", "SELECT DISTINCT x FROM t", "SELECT MAX(x) AS x FROM t"]
)
def test_a_value_that_compares_as_equal_is_still_another_value(client, query, sql_type, old, new):
    client.run(f"CREATE TABLE t (x {sql_type})", f"INSERT INTO t SELECT {old}")
    create(client, query)
    assert refresh(client, f"UPDATE t SET x = {new}") == ("INCREMENTAL", 1, 1)
    assert client.rows("SELECT x::VARCHAR FROM d") == client.rows("SELECT x::VARCHAR FROM t")


def test_a_sum_of_floats_keeps_no_trace_of_a_deleted_value(client):
    client.run("CREATE TABLE t (k INT, f FLOAT)", "INSERT INTO t VALUES (1, 0.1), (1, 0.2), (2, 0.7)")
    create(
        client, "SELECT total, COUNT(*) AS n FROM (SELECT SUM(f) AS total FROM t GROUP BY k) GROUP BY total"
    )
    assert refresh(client, "INSERT INTO t VALUES (1, 1e100), (2, 'inf')") == ("INCREMENTAL", 2, 2)
    assert rows(client) == [(1e100, 1), (math.inf, 1)]
    assert refresh(client, "DELETE FROM t WHERE f > 1") == ("INCREMENTAL", 2, 2)
    assert rows(client) == [(0.1 + 0.2, 1), (0.7, 1)]


def test_a_sum_may_move_by_more_than_its_type_holds(client):
    large = 9 * 10**37
    client.run("CREATE TABLE t (n INT)", f"INSERT INTO t VALUES ({large})")
    create(client, "SELECT SUM(n) AS total FROM t")
    refresh(client, "UPDATE t SET n = -n")
    assert rows(client) == [(-large,)]
    client.run("INSERT INTO t SELECT * FROM t")
    assert "out of representable range" in client.error("ALTER DYNAMIC TABLE d REFRESH").msg
    assert refresh(client, "TRUNCATE TABLE t") == ("INCREMENTAL", 1, 1)
    assert rows(client) == [(None,)]


@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN", "FULL JOIN"])
def test_an_old_row_never_meets_a_new_one(client, join):
    client.run("CREATE TABLE a AS SELECT 1 AS k, 1 AS n", "CREATE TABLE b AS SELECT 1 AS k, 2 AS n")
    create(client, f"SELECT SUM(1 / (a.n - b.n)) AS total FROM a {join} b ON a.k = b.k")
    assert refresh(client, "UPDATE a SET n = 2", "UPDATE b SET n = 1") == ("INCREMENTAL", 1, 1)
    assert rows(client) == [(1,)]


def test_only_a_change_of_what_the_query_reads_reinitializes(client):
    client.run(
        "CREATE TABLE t (k INT, n INT, other INT)",
        "INSERT INTO t VALUES (1, 10, 0), (2, 20, 0)",
        "CREATE FUNCTION scaled(n INT) RETURNS INT AS 'n'",
        "CREATE VIEW v AS SELECT k, n FROM t",
    )
    create(
        client,
        "SELECT k, SUM(scaled(n)) AS total FROM v WHERE ARRAY_SIZE(FILTER([k], x -> x > 0)) > 0 GROUP BY k",
    )
    unread = [
        "ALTER TABLE t ADD COLUMN added INT DEFAULT 7",
        "UPDATE t SET other = 1",
        "ALTER TABLE t DROP COLUMN other",
    ]
    assert refresh(client, *unread) == ("INCREMENTAL", 0, 0)
    for changes, expected in [
        (["CREATE OR REPLACE TABLE t AS SELECT k, IFF(k = 1, n, 30) AS n FROM t"], [(1, 10), (2, 30)]),
        (["ALTER TABLE t DROP COLUMN n", "ALTER TABLE t ADD COLUMN n INT DEFAULT 10"], [(1, 10), (2, 10)]),
        (["CREATE OR REPLACE VIEW v AS SELECT k, n * k AS n FROM t"], [(1, 10), (2, 20)]),
        (["CREATE OR REPLACE FUNCTION scaled(n INT) RETURNS INT AS 'LEAST(n, 15)'"], [(1, 10), (2, 15)]),
    ]:
        assert refresh(client, *changes) == ("REINITIALIZE", 1, 1)
        assert rows(client) == expected
    assert refresh(client, "DELETE FROM t WHERE k = 1") == ("INCREMENTAL", 0, 1)


def test_a_policy_and_its_mapping_table_are_followed(client):
    client.run(
        "CREATE TABLE t AS SELECT $1::INT AS k FROM VALUES (1), (2), (2)",
        "CREATE TABLE allowed AS SELECT 1::INT AS key",
        "CREATE ROW ACCESS POLICY p AS (k INT) RETURNS BOOLEAN -> k IN (SELECT key FROM allowed)",
    )
    create(client, "SELECT k, COUNT(*) AS n FROM t GROUP BY k")
    assert refresh(client, "ALTER TABLE t ADD ROW ACCESS POLICY p ON (k)") == ("REINITIALIZE", 0, 1)
    assert refresh(client, "UPDATE allowed SET key = 2") == ("INCREMENTAL", 1, 1)
    assert rows(client) == [(2, 2)]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT k, n + 0 AS n FROM t WHERE at > 0",
        "SELECT k, SUM(n) AS n FROM t WHERE at > 0 GROUP BY k",
        "SELECT k, MAX_BY(n, at) AS n FROM t WHERE at > 0 GROUP BY k",
        "SELECT k, n FROM t WHERE at > 0 QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY at DESC) = 1",
    ],
)
def test_a_stream_sees_a_changed_row_as_an_update(client, query):
    client.run(
        "CREATE TABLE t (k INT, n INT, at INT)", "INSERT INTO t VALUES (1, 1, 1), (2, 2, 1), (3, 3, 1)"
    )
    create(client, query)
    client.run("CREATE STREAM s ON DYNAMIC TABLE d")
    refresh(
        client, "UPDATE t SET n = IFF(k = 1, 9, n), at = IFF(k = 2, 0, 2)", "INSERT INTO t VALUES (4, 4, 1)"
    )
    assert client.rows("SELECT k, n, METADATA$ACTION, METADATA$ISUPDATE FROM s ORDER BY 1, 2") == [
        (1, 1, "DELETE", True),
        (1, 9, "INSERT", True),
        (2, 2, "DELETE", False),
        (4, 4, "INSERT", False),
    ]


LARGE = """CREATE TABLE t AS SELECT SEQ4() AS id, NULLIF(id % 5000, 7) AS k,
    NULLIF(id % 3, 0)::VARCHAR AS s, DATEADD(SECOND, id, '2026-01-01'::TIMESTAMP) AS at, {'id': id} AS v
    FROM TABLE(GENERATOR(ROWCOUNT => 40000))"""
OF_LARGE = [
    "SELECT k, s FROM t",
    "SELECT at, v FROM t",
    "SELECT v FROM t",
    "SELECT k, s, COUNT(*) AS n, SUM(id) AS total FROM t GROUP BY k, s",
    "SELECT * FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY k, s ORDER BY at DESC) = 1",
    "SELECT v:id::INT AS id FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY v:id % 9000 ORDER BY at) = 1",
]


def assert_current(client, query):
    summary = "SELECT COUNT(*), HASH_AGG(*) FROM "
    assert client.rows(f"{summary} d") == client.rows(f"{summary} ({query})")


@pytest.mark.parametrize("query", OF_LARGE)
def test_rows_are_found_in_a_table_that_is_too_large_to_read_whole(client, query):
    client.run(LARGE)
    create(client, query)
    for change in [
        "DELETE FROM t WHERE id BETWEEN 35000 AND 35010",
        "UPDATE t SET s = 'x', v = {'id': -id} WHERE id IN (1, 2)",
    ]:
        action, inserted, deleted = refresh(client, change)
        assert (action, inserted <= 11, deleted <= 11) == ("INCREMENTAL", True, True)
        assert_current(client, query)


def test_more_changes_than_fit_in_memory_are_computed_anew(start_server):
    with start_server({"MOULIN_QUERY_MEMORY": "16 MiB"}).connect() as client:
        client.run("CREATE DATABASE small", LARGE)
        create(client, "SELECT id, s FROM t")
        assert refresh(client, "UPDATE t SET s = 'x' WHERE id < 30000")[0] == "REINITIALIZE"
        assert "too many" in client.value(LATEST.replace("refresh_action, statistics", "reinit_reason"))
        assert_current(client, "SELECT id, s FROM t")
        assert refresh(client, "DELETE FROM t WHERE id = 1") == ("INCREMENTAL", 0, 1)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT k, NULL AS nothing, COUNT(*) AS n FROM t GROUP BY ALL",
        "SELECT MAX(NULL) AS nothing FROM t",
        "SELECT 1 AS one FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY NULL ORDER BY k) = 1",
        "SELECT k, e.value AS part FROM t, LATERAL SPLIT_TO_TABLE(k || ',x', ',') e",
        "SELECT name, k FROM (VALUES (1, 'one'), (3, 'three')) n (id, name) LEFT JOIN t ON id = k",
        "SELECT k, k - (SELECT AVG(k) FROM t) AS above FROM t",
        "SELECT a.k, b.k AS greater FROM t a LEFT JOIN t b ON a.k < b.k ORDER BY 1",
        "SELECT a.k FROM t a FULL JOIN t b ON a.k = b.k + 1 FULL JOIN t c ON b.k = c.k + 1",
        "SELECT * FROM (SELECT k, k AS n FROM t) PIVOT (SUM(n) FOR k IN (1, 3)) p (one, three)",
        "SELECT k, COUNT(*) AS n FROM t GROUP BY CUBE (k)",
        "SELECT 1 AS k UNION ALL SELECT k FROM t",
    ],
)
def test_less_usual_queries_are_incremental_too(client, query):
    client.run("CREATE TABLE t (k INT)")
    create(client, query)
    for change in [
        "INSERT INTO t VALUES (1), (2), (2), (NULL)",
        "UPDATE t SET k = 3 WHERE k = 1",
        "DELETE FROM t",
    ]:
        assert refresh(client, change)[0] == "INCREMENTAL"
        assert rows(client) == client.rows(f"SELECT * FROM ({query}) ORDER BY ALL")


def test_the_rows_that_a_refresh_reads_follow_the_change(client):
    numbers = "FROM TABLE(GENERATOR(ROWCOUNT => {}))".format
    client.run(
        f"CREATE TABLE customers AS SELECT SEQ4() AS id, id % 5 AS region {numbers(10000)}",
        f"CREATE TABLE orders AS SELECT SEQ4() AS id, id % 5000 AS customer {numbers(30000)}",
        f"CREATE TABLE lines AS SELECT SEQ4() AS id, FLOOR(id / 2)::INT AS of_order, 1 AS n {numbers(60000)}",
    )
    query = """SELECT region, SUM(n) AS n FROM customers c, orders o, lines l
        WHERE c.id = customer AND o.id = of_order GROUP BY region"""
    create(client, query)
    changes = [
        "UPDATE lines SET n = 2 WHERE id >= 59980",
        "UPDATE orders SET customer = 0 WHERE id = 29001",
    ]
    assert refresh(client, *changes) == ("INCREMENTAL", 5, 5)
    assert_current(client, query)
    statement = client.value(LATEST.replace("refresh_action, statistics", "query_id"))
    rows_read = "SELECT SUM(operator_statistics:output_rows::INT) FROM TABLE(GET_QUERY_OPERATOR_STATS(%s))"
    assert 0 < client.value(f"{rows_read} WHERE operator_type = 'TableScan'", [statement]) < 500


def test_a_secure_view_keeps_its_rows_out_of_the_errors_of_a_refresh(client, server, database):
    role = f"{database}_READER"
    client.run(
        "CREATE TABLE t AS SELECT 1 AS k, '1'::VARCHAR AS text",
        "CREATE SECURE VIEW v AS SELECT k, SUM(text::INT) AS total FROM t GROUP BY k",
        f"CREATE ROLE {role}",
        f"GRANT ROLE {role} TO USER admin",
        f"GRANT USAGE ON DATABASE {database} TO ROLE {role}",
        f"GRANT USAGE, CREATE DYNAMIC TABLE ON SCHEMA public TO ROLE {role}",
        f"GRANT USAGE ON WAREHOUSE compute_wh TO ROLE {role}",
        f"GRANT SELECT ON VIEW v TO ROLE {role}",
    )
    with server.connect(database=database, schema="PUBLIC", role=role) as reader:
        create(reader, "SELECT * FROM v")
        assert refresh(reader) == ("NO_DATA", 0, 0)
        client.run("INSERT INTO t VALUES (1, 'a secret')")
        assert "a secret" not in reader.error("ALTER DYNAMIC TABLE d REFRESH").msg
