"""Sessions, queries and results: through the connectors, and as raw HTTP where they hide the detail."""

import base64
import gzip
import http.client
import json
import math
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta, timezone
from datetime import time as clock
from decimal import Decimal
from hashlib import sha256

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding

from harness import ADMIN_PASSWORD, CONNECTOR_MAJOR, KeyPair, eventually

# isort: split

from snowflake.connector import Error

RUNNING = "333334"
QUERY = "/queries/v1/query-request"


def numbers(count):
    return f"(SELECT SEQ8() AS n FROM TABLE(GENERATOR(ROWCOUNT => {count})))"


def count_pairs(side):
    """A query that takes time in proportion to the square of `side`, and gives that square."""
    return f"SELECT COUNT(*) FROM {numbers(side)} a, {numbers(side)} b WHERE a.n + b.n >= 0"


ENDLESS = count_pairs(1_000_000)


class Raw:
    """The session protocol without a connector."""

    def __init__(self, server, log_in=True):
        self.server, self.token = server, None
        if log_in:
            data = self.log_in(LOGIN_NAME="admin", PASSWORD=ADMIN_PASSWORD)["data"]
            self.token, self.master_token = data["token"], data["masterToken"]

    def log_in(self, **fields):
        return self.call("/session/v1/login-request", {"data": fields})

    def send(self, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.server.port, timeout=60)
        token = {"Authorization": f'Snowflake Token="{self.token}"'} if self.token else {}
        payload = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, payload, token | (headers or {}))
        return connection

    def status(self, *arguments):
        return self.send(*arguments).getresponse().status

    def call(self, *arguments):
        return json.load(self.send(*arguments).getresponse())

    def submit(self, sql, request_id=None, **fields):
        return self.call(f"{QUERY}?requestId={request_id or uuid.uuid4()}", {"sqlText": sql, **fields})

    def wait(self, reply):
        while reply["code"] == RUNNING:
            reply = self.call(reply["data"]["getResultUrl"])
        return reply

    def state(self, query_id):
        return self.call(f"/monitoring/queries/{query_id}")["data"]["queries"][0]["status"]


@pytest.fixture(params=["ARROW", "JSON"])
def reader(request, client):
    """A session that receives results in each format."""
    client.run(f"ALTER SESSION SET PYTHON_CONNECTOR_QUERY_RESULT_FORMAT = {request.param}")
    return client


def zone(minutes):
    return timezone(timedelta(minutes=minutes))


VALUES = {
    "NUMBER": {"0": 0, "-9223372036854775808": -(2**63), "9" * 38: 10**38 - 1},
    "NUMBER(10,2)": {"-0.05": Decimal("-0.05"), "12345678.9": Decimal("12345678.90")},
    "NUMBER(38,20)": {"-1.5": Decimal("-1.5"), "1e-20": Decimal("1e-20")},
    "FLOAT": {"0.1": 0.1, "-1e300": -1e300, "inf": math.inf, "-inf": -math.inf},
    "VARCHAR": {"": "", 'é"\n😀': 'é"\n😀'},
    "BINARY": {"": b"", "00ff": b"\x00\xff"},
    "BOOLEAN": {"true": True, "false": False},
    "DATE": {"0001-01-01": date.min, "1969-12-31": date(1969, 12, 31), "9999-12-31": date.max},
    "TIME(0)": {"01:02:03": clock(1, 2, 3)},
    "TIME(3)": {"23:59:59.999": clock(23, 59, 59, 999000)},
    "TIME(9)": {"00:00:00": clock(0), "23:59:59.999999": clock.max},
    "TIMESTAMP_NTZ(0)": {"1960-01-02 03:04:05": datetime(1960, 1, 2, 3, 4, 5)},
    "TIMESTAMP_NTZ(3)": {"1969-12-31 23:59:58.250": datetime(1969, 12, 31, 23, 59, 58, 250000)},
    "TIMESTAMP_NTZ(6)": {"2024-02-29 01:02:03.000004": datetime(2024, 2, 29, 1, 2, 3, 4)},
    "TIMESTAMP_NTZ(9)": {
        "1969-12-31 23:59:58.25": datetime(1969, 12, 31, 23, 59, 58, 250000),
        "9999-12-31 23:59:59": datetime(9999, 12, 31, 23, 59, 59),
    },
    "TIMESTAMP_LTZ(3)": {"2024-02-29 01:02:03.5 +01:00": datetime(2024, 2, 29, 0, 2, 3, 500000, UTC)},
    "TIMESTAMP_LTZ(9)": {"1969-12-31 23:59:58.25 +00:00": datetime(1969, 12, 31, 23, 59, 58, 250000, UTC)},
    "TIMESTAMP_TZ(3)": {"2024-02-29 01:02:03.5 +05:45": datetime(2024, 2, 29, 1, 2, 3, 500000, zone(345))},
    "TIMESTAMP_TZ(6)": {"2024-02-29 01:02:03.25 +00:00": datetime(2024, 2, 29, 1, 2, 3, 250000, UTC)},
    "TIMESTAMP_TZ(9)": {"1969-06-01 12:00:00.25 -08:00": datetime(1969, 6, 1, 12, 0, 0, 250000, zone(-480))},
}


@pytest.mark.parametrize("sql_type", VALUES)
def test_every_scalar_type_reads_back(reader, sql_type):
    texts, expected = [*VALUES[sql_type], None], [*VALUES[sql_type].values(), None]
    rows = ", ".join(f"({position}, %s)" for position in range(len(texts)))
    reader.rows(
        f"CREATE TABLE t AS SELECT column1 AS position, column2::{sql_type} AS v FROM VALUES {rows}", texts
    )
    read = [value for (value,) in reader.rows("SELECT v FROM t ORDER BY position")]
    assert read == expected
    for value, wanted in zip(read, expected, strict=True):
        assert isinstance(value, bytes | bytearray if isinstance(wanted, bytes) else type(wanted))
        assert not isinstance(wanted, datetime) or value.utcoffset() == wanted.utcoffset()
    assert reader.rows("SELECT v FROM t WHERE position < 0") == []


def test_semi_structured_values_nulls_and_nan(reader):
    [row] = reader.rows("""SELECT PARSE_JSON('{"a":[1,null]}')::OBJECT, PARSE_JSON('[]')::ARRAY,
        PARSE_JSON('"x"'), PARSE_JSON('null'), NULL::VARIANT, NULL, 'NaN'::FLOAT""")
    assert row[:6] == ('{\n  "a": [\n    1,\n    null\n  ]\n}', "[]", '"x"', "null", None, None)
    assert math.isnan(row[6])


def test_local_timestamps_follow_the_session_zone(reader):
    reader.run("ALTER SESSION SET TIMEZONE = 'Asia/Kolkata'")
    value = reader.value("SELECT '2024-01-01 00:00:00 +00:00'::TIMESTAMP_LTZ")
    assert (value.hour, value.minute, value.utcoffset()) == (5, 30, timedelta(minutes=330))


def test_column_metadata_is_the_declared_type_whatever_the_values(client):
    client.run("CREATE TABLE t (n NUMBER(30,2) NOT NULL, s VARCHAR(5), at TIMESTAMP_NTZ(3))")
    cursor = client.connection.cursor()
    seen = [cursor.describe("SELECT * FROM t")]
    for number in ["1", "1e27"]:
        client.run(f"INSERT INTO t (n) VALUES ('{number}')")
        seen.append(cursor.execute("SELECT * FROM t").description)
    for n, s, at in seen:
        assert (n.name, n.type_code, n.precision, n.scale, n.is_nullable) == ("N", 0, 30, 2, False)
        assert (s.type_code, s.internal_size, s.is_nullable, at.type_code, at.scale) == (2, 5, True, 8, 3)


def test_describing_runs_nothing(client):
    client.run("CREATE TABLE t (n INT)")
    client.connection.cursor().describe("INSERT INTO t VALUES (1)")
    client.connection.cursor().describe("DROP TABLE t")
    assert client.value("SELECT COUNT(*) FROM t") == 0


def test_a_large_result_comes_in_chunks(reader):
    # The last column outgrows 64 bits part of the way through.
    count, padding = 60_000, "x" * 200
    cursor = reader.connection.cursor()
    cursor.execute(f"SELECT n, '{padding}' || n, n * 200000000000000 FROM {numbers(count)} ORDER BY n")
    assert len(cursor.get_result_batches()) > 2
    assert cursor.rowcount == count
    assert cursor.fetchall() == [(n, f"{padding}{n}", n * 200_000_000_000_000) for n in range(count)]


def test_pandas_gets_native_columns(client):
    query = f"SELECT n::INT AS n, '2024-01-02 03:04:05.123456789'::TIMESTAMP AS at FROM {numbers(50_000)}"
    frame = client.connection.cursor().execute(query).fetch_pandas_all()
    assert (frame["N"].dtype.kind, frame["N"].sum()) == ("i", sum(range(50_000)))
    assert frame["AT"].iloc[0].isoformat() == "2024-01-02T03:04:05.123456789"


def test_errors_and_counts(client):
    error = client.error("SELECT * FROM nowhere")
    assert (error.errno, error.sqlstate) == (2003, "42S02")
    assert uuid.UUID(error.sfqid)
    assert "line 2 at position 2" in client.error("SELECT 1 +\n  FROM t").msg
    assert "too large" in client.error("SELECT 1" + "+1" * 100_000).msg
    client.run("CREATE TABLE t (n INT)", "CREATE SCHEMA other")
    assert client.connection.cursor().execute("INSERT INTO public.t VALUES (1), (2)").rowcount == 2
    assert client.connection.schema == "OTHER"


def test_the_deepest_statements_that_parse_also_run(client):
    assert client.value("SELECT 0" + "+1" * 490) == 490
    assert client.value("SELECT " + "ABS(" * 100 + "-1" + ")" * 100) == 1
    assert client.value("SELECT COUNT(*) FROM (SELECT 1" + " UNION ALL SELECT 1" * 400 + ")") == 401
    anything = " OR ".join(f"n = {2 * n}" for n in range(1000))
    assert client.value(f"SELECT COUNT(*) FROM {numbers(10)} WHERE {anything}") == 5


def test_bound_values_keep_their_types(server):
    values = [
        -7,
        10**30,
        Decimal("-12.340"),
        0.1,
        "it's \\ ?",
        True,
        b"\x00\xff",
        None,
        date(1960, 1, 2),
        clock(1, 2, 3, 4),
        datetime(2024, 2, 29, 1, 2, 3, 4),
    ]
    with server.connect(paramstyle="qmark") as session:
        assert session.rows("SELECT " + ", ".join("?" * len(values)), values) == [tuple(values)]
        instant = datetime(2024, 2, 29, 1, 2, 3, 4, zone(90))
        assert session.value("SELECT ?", [("TIMESTAMP_TZ", instant)]) == instant
        assert session.error("SELECT ?, ?", [1]).errno == 2049
    with server.connect(paramstyle="numeric") as session:
        assert session.rows("SELECT :2, :1, :2", ["a", "b"]) == [("b", "a", "b")]


def test_several_statements_must_be_asked_for(client):
    script = "CREATE TABLE t (n INT); INSERT INTO t VALUES (1), (2); SELECT SUM(n) FROM t"
    assert client.error(script).errno == 8
    cursor = client.connection.cursor().execute(script, num_statements=3)
    results = [cursor.fetchall()]
    while cursor.nextset():
        results.append(cursor.fetchall())
    assert results == [[("Table T successfully created.",)], [(2,)], [(3,)]]
    with pytest.raises(Error, match="Statement 2 of 3 failed"):
        cursor.execute("INSERT INTO t VALUES (4); SELECT 1 / 0; DROP TABLE t", num_statements=0)
    assert client.value("SELECT SUM(n) FROM t") == 7


def test_asynchronous_queries(client, server):
    cursor = client.connection.cursor()
    cursor.execute_async(f"SELECT n FROM {numbers(100_000)} ORDER BY n")
    with server.connect() as other:
        fetching = other.connection.cursor()
        fetching.get_results_from_sfqid(cursor.sfqid)
        assert fetching.fetchall() == [(n,) for n in range(100_000)]
    cursor.execute_async("SELECT * FROM nowhere")
    eventually(lambda: client.connection.get_query_status(cursor.sfqid).name, "FAILED_WITH_ERROR")
    with pytest.raises(Error, match="does not exist"):
        client.connection.get_query_status_throw_if_error(cursor.sfqid)


def test_cancelling(client):
    cursor, connection = client.connection.cursor(), client.connection
    cursor.execute_async(ENDLESS)
    query_id = cursor.sfqid
    assert connection.get_query_status(query_id).name == "RUNNING"
    assert cursor.abort_query(query_id)
    eventually(lambda: connection.is_still_running(connection.get_query_status(query_id)), False)
    with pytest.raises(Error) as timeout:
        cursor.execute(f"CREATE TABLE t AS {ENDLESS}", timeout=1)
    # 4.x cancels the request, where 5.x has the server enforce the timeout.
    assert timeout.value.errno == (604 if CONNECTOR_MAJOR == 4 else 630)
    assert client.rows("SHOW TABLES") == []


def test_long_queries_are_polled(start_server):
    with start_server({"MOULIN_LONG_QUERY_MS": "1"}).connect() as session:
        assert session.value(count_pairs(1000)) == 1_000_000
        assert session.error("SELECT 1 / 0").errno == 100051


def test_tokens_are_renewed_and_idle_sessions_end(start_server):
    server = start_server({"MOULIN_SESSION_TOKEN_MS": "1000", "MOULIN_SESSION_IDLE_MS": "4000"})
    idle, beating = Raw(server), Raw(server)
    with server.connect() as session:
        session.run("ALTER SESSION SET TIMEZONE = 'Asia/Tokyo'")
        for _ in range(4):
            time.sleep(1.1)
            assert session.value("SELECT CURRENT_TIMESTAMP()").utcoffset() == timedelta(hours=9)
            assert beating.call("/session/heartbeat", b"")["code"] == "390112"
            assert beating.call("/session/token-request", {})["code"] == "390114"
            beating.token = beating.master_token
            beating.token = beating.call("/session/token-request", {})["data"]["sessionToken"]
            assert beating.call("/session/heartbeat", b"")["success"]
    assert idle.submit("SELECT 1")["code"] == "390111"


def test_password_and_key_pair_logins(server, client, key_pair):
    for wrong in [{"password": "wrong"}, {"user": "nobody"}]:
        with pytest.raises(Error, match="Incorrect username or password"):
            server.connect(**wrong)
    key_pair.grant(client)
    with server.connect(authenticator="SNOWFLAKE_JWT", private_key=key_pair.private_der) as session:
        assert session.value("SELECT CURRENT_USER()") == "ADMIN"
    with pytest.raises(Error, match="JWT token is invalid"):
        server.connect(authenticator="SNOWFLAKE_JWT", private_key=KeyPair().private_der)
    assert ADMIN_PASSWORD not in server.log()


def signed_token(named, signer, issued, expires, algorithm="RS256"):
    def encode(part):
        return base64.urlsafe_b64encode(part).rstrip(b"=")

    digest = base64.b64encode(sha256(base64.b64decode(named.public_base64)).digest()).decode()
    claims = {"sub": "LOCAL.ADMIN", "iss": f"LOCAL.ADMIN.SHA256:{digest}", "iat": issued, "exp": expires}
    message = b".".join(encode(json.dumps(part).encode()) for part in [{"alg": algorithm}, claims])
    key = serialization.load_der_private_key(signer.private_der, None)
    return (message + b"." + encode(key.sign(message, padding.PKCS1v15(), hashes.SHA256()))).decode()


@pytest.mark.connector4
def test_a_jwt_must_be_current_and_signed_by_the_key_it_names(server, client, key_pair):
    def accepted(*token, user="admin"):
        fields = {"AUTHENTICATOR": "SNOWFLAKE_JWT", "LOGIN_NAME": user, "TOKEN": signed_token(*token)}
        return Raw(server, log_in=False).log_in(**fields)["success"]

    key_pair.grant(client)
    now = int(time.time())
    assert accepted(key_pair, key_pair, now, now + 60)
    assert accepted(key_pair, key_pair, now * 1000, (now + 60) * 1000)
    assert not accepted(key_pair, key_pair, now - 60, now - 1)
    assert not accepted(key_pair, key_pair, now - 3601, now + 60)
    assert not accepted(key_pair, key_pair, now + 600, now + 660)
    assert not accepted(key_pair, KeyPair(), now, now + 60)
    assert not accepted(key_pair, key_pair, now, now + 60, "none")
    assert not accepted(key_pair, key_pair, now, now + 60, user="another")


@pytest.mark.connector4
def test_only_the_health_check_needs_no_credentials(server):
    nobody, session = Raw(server, log_in=False), Raw(server)
    result = session.submit(f"SELECT n FROM {numbers(100_000)}")["data"]
    chunk = result["chunks"][0]["url"].removeprefix(server.url)
    assert nobody.status("/healthz") == 200
    assert nobody.status(chunk, None, result["chunkHeaders"]) == 200
    assert nobody.status(chunk) == 404
    for path in [QUERY, "/telemetry/send", "/session?delete=true", "/v1/data/pipes/P/insertFiles"]:
        assert nobody.status(path, {}) == 401
    for path in [f"/queries/{result['queryId']}/result", "/monitoring/queries/x", "/stage/files/x"]:
        assert nobody.status(path) == 401
    assert not nobody.log_in(AUTHENTICATOR="MOULIN_OWNER", TOKEN="")["success"]
    assert session.call("/telemetry/send", {"logs": []})["success"]


@pytest.mark.connector4
def test_bad_and_oversized_requests_are_refused(server):
    session, gzipped = Raw(server), {"Content-Encoding": "gzip"}
    assert session.status(QUERY, gzip.compress(b" " * (33 << 20)), gzipped) == 413
    assert session.status("/session/v1/login-request", gzip.compress(b" " * (1 << 20)), gzipped) == 413
    assert session.status(QUERY, b"not gzip", gzipped) == 400
    assert "secret" not in session.call("/session/v1/login-request", {"data": "secret"})["message"]
    for kind, value in [("FIXED", "x"), ("DATE", "9" * 18), ("TIME", "-1"), ("TIMESTAMP_TZ", "0 9999")]:
        reply = session.submit("SELECT ?", bindings={"1": {"type": kind, "value": value}})
        assert "Invalid bind value" in reply["message"]


@pytest.mark.connector4
def test_a_request_sent_again_runs_once(server, client, database):
    client.run("CREATE TABLE t (n INT)")
    session, request_id = Raw(server), uuid.uuid4()
    insert = f"INSERT INTO {database}.public.t {count_pairs(3000)}"
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda _: session.wait(session.submit(insert, request_id)), range(4)))
    replies.append(session.submit(insert, request_id))
    assert all(reply == replies[0] for reply in replies)
    assert replies[0]["data"]["rowset"] == [["1"]]
    assert client.rows("SELECT n FROM t") == [(9_000_000,)]


@pytest.mark.connector4
def test_a_dropped_connection_leaves_its_statement_running(server, client, database):
    client.run("CREATE TABLE t (n INT)")
    session, request_id = Raw(server), uuid.uuid4()
    script = (
        f"CREATE TABLE {database}.public.started (n INT); INSERT INTO {database}.public.t {count_pairs(5000)}"
    )
    body = {"sqlText": script, "parameters": {"MULTI_STATEMENT_COUNT": 2}}
    connection = session.send(f"{QUERY}?requestId={request_id}", body)
    eventually(lambda: len(client.rows("SHOW TABLES")), 2)
    connection.close()
    eventually(lambda: client.value("SELECT COUNT(*) FROM t"), 1)
    assert session.wait(session.call(f"{QUERY}?requestId={request_id}", body))["success"]
    assert client.value("SELECT COUNT(*) FROM t") == 1


@pytest.mark.connector4
def test_logging_out_cancels_the_sessions_statements(server):
    session, watcher = Raw(server), Raw(server)
    running = session.submit(ENDLESS, asyncExec=True)
    assert watcher.state(running["data"]["queryId"]) == "RUNNING"
    assert session.call("/session?delete=true", b"")["success"]
    assert watcher.wait(running)["code"] == "000604"
    assert session.submit("SELECT 1")["code"] == "390111"


@pytest.mark.connector4
def test_results_on_disk_are_bounded_and_expire(start_server):
    server = start_server({"MOULIN_RESULT_DISK_MAX": "3 MiB", "MOULIN_SESSION_IDLE_MS": "3000"})
    with server.connect() as session:
        assert "result_disk_max" in session.error(f"SELECT n FROM {numbers(1_000_000)}").msg
        # Results that were read make room for new ones.
        for _ in range(6):
            assert len(session.rows(f"SELECT n FROM {numbers(100_000)}")) == 100_000
    assert any((server.data_dir / "results").iterdir())
    eventually(lambda: list((server.data_dir / "results").iterdir()), [])


@pytest.mark.connector4
def test_shutdown_cancels_what_does_not_finish(start_server):
    server = start_server()
    session = Raw(server)
    session.submit("CREATE DATABASE d")
    waiting = session.send(f"{QUERY}?requestId=1", {"sqlText": f"CREATE TABLE t AS {ENDLESS}"})
    assert session.submit("SELECT 1")["success"]
    server.stop()
    assert json.load(waiting.getresponse())["code"] == "000604"
    server.start()
    with server.connect(database="D") as after:
        assert after.rows("SHOW TABLES") == []
