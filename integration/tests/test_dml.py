"""Random UPDATE, DELETE and MERGE statements, in and out of transactions, against DuckDB."""

import random

import duckdb
import pytest

pytestmark = pytest.mark.connector4

# Enough for scans to skip rows by a filter or by a source's keys.
ROWS = 40_000
FILL = "SELECT k, k % 97 AS g, NULLIF(k % 1000, 7) AS v, 'row ' || k AS label FROM"
DIGEST = """SELECT g, COUNT(*), SUM(k), SUM(k * v), COUNT(v), MIN(label), MAX(label), SUM(LENGTH(label))
    FROM t GROUP BY g ORDER BY g"""


def source(chance):
    """Distinct keys, scattered or close together, of which some may be new."""
    start, width = chance.choice([(0, ROWS + 500), (chance.randrange(ROWS), 400), (ROWS - 200, 400)])
    keys = chance.sample(range(start, start + width), chance.choice([1, 15, 300]))
    rows = ", ".join(f"({key}, {chance.choice(['NULL', 1, 2, 3, 500])})" for key in keys)
    return f"(SELECT * FROM (VALUES (-1, 0), {rows}) AS given (k, v)) AS s"


def statement(chance):
    key = chance.randrange(ROWS)
    where = chance.choice(
        [
            f"k = {key}",
            f"k BETWEEN {key} AND {key + 2500}",
            f"g = {key % 97}",
            "v IS NULL",
            f"v = {key % 1000}",
        ]
    )
    matched = ["AND s.v = 1 THEN DELETE", "AND t.v > s.v THEN UPDATE SET v = t.v - s.v, g = s.v"]
    clauses = [f"WHEN MATCHED {clause}" for clause in chance.sample(matched, chance.randrange(3))]
    clauses += chance.sample(
        [
            "WHEN MATCHED THEN UPDATE SET label = t.label || '+'",
            "WHEN NOT MATCHED AND s.v < 500 THEN INSERT (k, g, v) VALUES (s.k, 5, s.v)",
        ],
        chance.randint(1, 2),
    )
    merge = f"MERGE INTO t USING {source(chance)} ON t.k = s.k {' '.join(clauses)}"
    return chance.choice(
        [
            f"UPDATE t SET v = v + g, label = label || '*' WHERE {where}",
            f"DELETE FROM t WHERE {where}",
            f"UPDATE t SET v = s.v FROM {source(chance)} WHERE s.k = t.k",
            f"DELETE FROM t USING {source(chance)} WHERE s.k = t.k AND t.g <> s.v",
            merge,
            merge,
        ]
    )


@pytest.mark.parametrize("seed", range(2))
def test_random_changes_leave_the_rows_that_duckdb_has(client, seed):
    chance = random.Random(seed)
    peer = duckdb.connect(config={"autoinstall_known_extensions": False})
    for run, keys in [
        (client.run, f"(SELECT SEQ8() AS k FROM TABLE(GENERATOR(ROWCOUNT => {ROWS})))"),
        (peer.execute, f"range({ROWS}) AS keys (k)"),
    ]:
        run("CREATE TABLE t (k BIGINT, g BIGINT, v BIGINT, label VARCHAR)")
        for half in ("<", ">="):
            run(f"INSERT INTO t {FILL} {keys} WHERE k {half} {ROWS // 2}")

    for _ in range(6):
        statements = [statement(chance) for _ in range(3)]
        if ending := chance.choice([None, "COMMIT", "COMMIT", "ROLLBACK"]):
            statements = ["BEGIN", *statements, ending]
        for sql in statements:
            [counts], expected = client.rows(sql), peer.execute(sql).fetchall()
            if sql not in ("BEGIN", ending):
                assert [(sum(counts),)] == expected, sql
        assert client.rows(DIGEST) == peer.execute(DIGEST).fetchall(), statements


def test_a_merge_of_hundreds_of_columns(client):
    """Such a plan gets fewer passes of the optimiser, and shorter batches."""
    names, peer = [f"c{n}" for n in range(1, 600)], duckdb.connect()
    values = ", ".join(f"k * {n} % 97 AS {name}" for n, name in enumerate(names, 1))
    tables = {"t": 3000, "s": 4000}
    for table, rows in tables.items():
        keys = f"(SELECT SEQ8() k FROM TABLE(GENERATOR(ROWCOUNT => {rows})))"
        client.run(f"CREATE TABLE {table} AS SELECT k, {values} FROM {keys}")
        peer.execute(f"CREATE TABLE {table} AS SELECT k, {values} FROM range({rows}) r(k)")
    merge = f"""MERGE INTO t USING s ON t.k = s.k WHEN MATCHED AND s.c1 < 9 THEN DELETE
        WHEN MATCHED THEN UPDATE SET c1 = t.c2 + s.c3, c599 = (SELECT MAX(o.c5) FROM s o WHERE o.k = t.c7)
        WHEN NOT MATCHED THEN INSERT VALUES (s.k, {", ".join(f"s.{name}" for name in reversed(names))})"""
    client.run(merge)
    peer.execute(merge)
    some = "SELECT * FROM t WHERE k % 50 = 0 ORDER BY k"
    assert client.rows(some) == peer.execute(some).fetchall()
