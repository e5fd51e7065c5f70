"""The SQL API, as its reference describes it."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from harness import eventually
from harness.streaming import signed_token

pytestmark = pytest.mark.connector4

PATH = "/api/v2/statements"
ENDLESS = "SELECT SYSTEM$WAIT(100)"


class Api:
    def __init__(self, server, database, token):
        self.url, self.database, self.headers = server.url, database, {"Authorization": f"Bearer {token}"}

    def get(self, path):
        return requests.get(self.url + path, headers=self.headers)

    def post(self, path, body=None):
        return requests.post(self.url + path, json=body, headers=self.headers)

    def submit(self, statement, query="", **fields):
        return self.post(PATH + query, {"statement": statement, "database": self.database, **fields})


@pytest.fixture
def api(server, client, database, key_pair):
    key_pair.grant(client)
    return Api(server, database, signed_token(key_pair))


def test_values_are_text_in_the_documented_forms(api):
    values = """SELECT 1.5::NUMBER(3,2) AS n, TRUE, X'0A', '2019-12-31'::DATE, '00:01:01.5'::TIME(1),
        '1970-01-02'::TIMESTAMP_NTZ(0), '1970-01-01 02:00 +01:00'::TIMESTAMP_TZ, NULL"""
    reply = api.submit(values)
    assert (reply.status_code, reply.json()["code"]) == (200, "090001")
    raw = ["1.50", "true", "0A", "18261", "61.500000000", "86400.000000000", "3600.000000000 1500"]
    assert reply.json()["data"] == [[*raw, None]]
    described = reply.json()["resultSetMetaData"]
    assert (described["numRows"], described["format"]) == (1, "jsonv2")
    assert {"name": "N", "type": "fixed", "scale": 2}.items() <= described["rowType"][0].items()
    formatted = api.submit(values, "?nullable=false", parameters={"date_output_format": "DD/MM/YYYY"})
    assert formatted.json()["data"] == [[*raw[:3], "31/12/2019", *raw[4:], "null"]]
    assert api.submit("SELECT 1 WHERE FALSE").json()["data"] == []


def test_a_large_result_comes_in_partitions(api):
    numbers = "SELECT SEQ8() FROM TABLE(GENERATOR(ROWCOUNT => 100000))"
    first = api.submit(numbers)
    rows, reply = first.json()["data"], first
    while "next" in reply.links:
        reply = api.get(reply.links["next"]["url"])
        rows += reply.json()["data"]
    assert sorted(int(n) for [n] in rows) == list(range(100_000))
    partitions = first.json()["resultSetMetaData"]["partitionInfo"]
    assert len(partitions) > 1
    assert partitions[0]["rowCount"] == len(first.json()["data"])
    assert api.get(f"{first.json()['statementStatusUrl']}?partition={len(partitions)}").status_code == 400
    assert len(api.submit(numbers, parameters={"rows_per_resultset": 7}).json()["data"]) == 7


def test_binds_scripts_and_transactions(api, client):
    client.run("CREATE TABLE t (n INT)")
    inserted = api.submit("INSERT INTO t VALUES (?)", bindings={"1": {"type": "FIXED", "value": ["1", "2"]}})
    assert inserted.json()["stats"]["numRowsInserted"] == 2
    script = "BEGIN; DELETE FROM t WHERE n = 1; SELECT SUM(n) FROM t"
    assert api.submit(script).status_code == 422
    handles = api.submit(script, parameters={"MULTI_STATEMENT_COUNT": "3"}).json()["statementHandles"]
    assert api.get(f"{PATH}/{handles[2]}").json()["data"] == [["2"]]
    # The transaction, which never committed, ends with its request and frees its lock.
    client.run("ALTER SESSION SET LOCK_TIMEOUT = 30")
    assert client.value("DELETE FROM t") == 2


def test_a_retried_request_runs_once(api, client):
    client.run("CREATE TABLE t (n INT)")
    query = f"?requestId={uuid.uuid4()}"
    first, second = (
        api.submit("INSERT INTO t VALUES (1)", query + more).json() for more in ["", "&retry=true"]
    )
    assert first == second
    assert client.value("SELECT COUNT(*) FROM t") == 1


def test_a_retry_after_a_crash_repeats_no_effect(start_server, key_pair):
    server = start_server()
    with server.connect() as client:
        key_pair.grant(client)
        client.run("CREATE DATABASE d", "CREATE TABLE t (n INT)")
    statements = [
        "INSERT INTO t VALUES (1)",
        "BEGIN INSERT INTO t VALUES (2); END",
        "BEGIN INSERT INTO t VALUES (3); SELECT 1 / 0; END",
        "INSERT INTO t SELECT n FROM later",
        "SELECT COUNT(*) FROM t",
    ]
    ids = [uuid.uuid4() for _ in statements]

    def submit_all(more):
        api = Api(server, "D", signed_token(key_pair))
        return [api.submit(sql, f"?requestId={id}{more}") for sql, id in zip(statements, ids, strict=True)]

    first = submit_all("")
    assert [reply.status_code for reply in first] == [200, 200, 422, 422, 200]
    server.kill()
    server.start()
    with server.connect(database="D") as client:
        client.run("CREATE TABLE later AS SELECT 4 AS n")
        second = submit_all("&retry=true")
        assert client.rows("SELECT n FROM t ORDER BY n") == [(1,), (2,), (3,), (4,)]
        assert [reply.status_code for reply in second] == [200, 200, 422, 200, 200]
        assert all(first[n].json()["statementHandle"] in second[n].text for n in range(3))
        assert second[4].json()["data"] == [["4"]]
        # Only a retry gives way.
        submit_all("")
        assert client.value("SELECT COUNT(*) FROM t") == 8


def test_a_retry_that_overtakes_its_request_on_another_node_takes_effect_once(cluster, key_pair):
    nodes = cluster.add(), cluster.add()
    first, second = (Api(node, "D", signed_token(key_pair)) for node in nodes)
    query, update = f"?requestId={uuid.uuid4()}", "UPDATE t SET n = n + 1"
    with nodes[0].connect() as client, ThreadPoolExecutor() as threads:
        key_pair.grant(client)
        client.run("CREATE DATABASE d", "CREATE TABLE t AS SELECT 0::INT AS n")
        client.run("CREATE WAREHOUSE narrow MAX_CONCURRENCY_LEVEL = 1")
        # Each node has a queue of its own.
        endless = "SELECT MAX(n + SEQ8()) FROM t, TABLE(GENERATOR(ROWCOUNT => 1e12))"
        blocker = first.submit(endless, "?async=true", warehouse="narrow").json()["statementStatusUrl"]

        def counts():
            [shown] = client.dicts("SHOW WAREHOUSES LIKE 'narrow'")
            return shown["running"], shown["queued"]

        eventually(counts, (1, 0))
        original = threads.submit(first.submit, update, query, warehouse="narrow")
        eventually(counts, (1, 1))
        assert second.submit(update, f"{query}&retry=true", warehouse="narrow").status_code == 200
        first.post(f"{blocker}/cancel")
        assert "has already succeeded" in original.result().text
        assert client.value("SELECT n FROM t") == 1


def test_asynchronous_statements_timeouts_and_cancelling(api):
    started = api.submit("SELECT 5", "?async=true")
    assert (started.status_code, started.json()["code"]) == (202, "333334")
    eventually(lambda: api.get(started.json()["statementStatusUrl"]).json().get("data"), [["5"]])
    endless = api.submit(ENDLESS, "?async=true").json()["statementStatusUrl"]
    assert api.get(endless).status_code == 202
    assert api.post(f"{endless}/cancel").status_code == 200
    assert (api.get(endless).status_code, api.get(endless).json()["code"]) == (422, "000604")
    assert api.submit(ENDLESS, timeout=1).status_code == 408


def test_failures(api, server, database):
    failed = api.submit("SELECT * FROM missing")
    assert (failed.status_code, failed.json()["code"], failed.json()["sqlState"]) == (422, "002003", "42S02")
    assert api.post(PATH, {"no": "statement"}).status_code == 400
    assert api.get(f"{PATH}/{uuid.uuid4()}").status_code == 422
    assert api.submit("PUT file:///a.csv @~").status_code == 422
    stranger = Api(server, database, "not-a-token")
    assert stranger.submit("SELECT 1").status_code == 401
    assert stranger.get(failed.json()["statementStatusUrl"]).status_code == 401
