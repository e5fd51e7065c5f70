"""The Snowpipe Streaming REST API, through plain HTTP."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pyarrow
import pytest

from harness import KeyPair
from harness.streaming import Streamer, ndjson, signed_token

pytestmark = pytest.mark.connector4

PIPE = "t-streaming"
SOURCE = "TABLE(DATA_SOURCE(TYPE => 'STREAMING'))"


@pytest.fixture
def streamer(server, client, database, key_pair):
    key_pair.grant(client)
    client.run("CREATE TABLE t (id INT, note VARCHAR)")
    return Streamer(server, key_pair, database.lower())


def rows(*ids):
    return ndjson({"id": n} for n in ids)


def ids(client):
    return [n for (n,) in client.rows("SELECT id FROM t ORDER BY id")]


def refusal(reply):
    return reply.status_code, reply.json()["code"]


def following(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()["next_continuation_token"]


def test_rows_and_their_offset_token_are_there_when_the_answer_comes(streamer, client, database):
    token, status = streamer.open(PIPE, "mine")
    assert status["last_committed_offset_token"] is None
    assert [status[f"{part}_name"] for part in ["database", "schema", "pipe", "channel"]] == [
        database,
        "PUBLIC",
        "T-STREAMING",
        "MINE",
    ]
    token = following(
        streamer.append(
            PIPE, "mine", token, b'\xef\xbb\xbf{"ID": 1, "x": 0}\r\n\n{"id": 2, "Note": "\xc3\xa9"}', "a/b c"
        )
    )
    assert client.rows("SELECT * FROM t ORDER BY id") == [(1, None), (2, "é")]
    following(streamer.append(PIPE, "MINE", token, rows(3)))
    [(name, status)] = streamer.statuses(PIPE, "MINE", "OTHER").items()
    assert (name, status["channel_status_code"], status["last_committed_offset_token"]) == (
        "MINE",
        "SUCCESS",
        "a/b c",
    )
    assert (status["rows_parsed"], status["rows_inserted"], status["rows_errors"]) == (3, 3, 0)
    assert [(pipe["name"], pipe["kind"]) for pipe in client.dicts("SHOW PIPES")] == [
        ("T-STREAMING", "STREAMING")
    ]


def test_opening_again_fences_the_old_writer(streamer, client):
    old = following(streamer.append(PIPE, "c", streamer.open(PIPE, "c")[0], rows(1), 1))
    new, status = streamer.open(PIPE, "c")
    assert status["last_committed_offset_token"] == "1"
    assert refusal(streamer.append(PIPE, "c", old, rows(2), 2)) == (409, "STALE_CONTINUATION_TOKEN_SEQUENCER")
    following(streamer.append(PIPE, "c", new, rows(3), 2))
    assert streamer.open(PIPE, "c", offset_token="9")[1]["last_committed_offset_token"] == "9"

    last, _ = streamer.open(PIPE, "c")
    assert streamer.channel("DELETE", PIPE, "c").status_code == 200
    assert streamer.append(PIPE, "c", last, rows(4)).status_code == 404
    assert streamer.open(PIPE, "c")[1]["last_committed_offset_token"] is None
    assert streamer.append(PIPE, "c", last, rows(4)).status_code == 409
    assert ids(client) == [1, 3]


def test_a_request_that_comes_twice_counts_once(streamer, client, server, key_pair, database):
    token, _ = streamer.open(PIPE, "c")
    senders = [Streamer(server, key_pair, database) for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        answers = set(pool.map(lambda each: following(each.append(PIPE, "c", token, rows(1, 2), 1)), senders))
    assert refusal(streamer.append(PIPE, "c", token, rows(3), 2)) == (
        409,
        "ERR_CHANNEL_HAS_INVALID_ROW_SEQUENCER",
    )
    [token] = answers
    # Offset tokens are the client's own business, and never make rows a repeat.
    following(streamer.append(PIPE, "c", token, rows(1, 2), 1))
    assert ids(client) == [1, 1, 2, 2]


def test_bad_rows_go_to_the_error_table_and_the_channel_goes_on(streamer, client):
    body = b'{"id": 1}\n{"id": "x"}\n{"id":\n{"id": 4}\n{"id": 5} {"id": 6}\n'
    following(streamer.append(PIPE, "c", streamer.open(PIPE, "c")[0], body, 7))
    assert ids(client) == [1, 4]
    status = streamer.statuses(PIPE, "C")["C"]
    assert (status["rows_parsed"], status["rows_errors"], status["last_error_offset_upper_bound"]) == (
        5,
        3,
        "7",
    )
    assert "Numeric value 'x' is not recognized" in status["last_error_message"]
    assert client.rows("SELECT source, row_number, rejected_record FROM ERROR_TABLE(t) ORDER BY 2") == [
        ("channel://C/7", 2, '{"id": "x"}'),
        ("channel://C/7", 3, '{"id":'),
        ("channel://C/7", 5, '{"id": 5} {"id": 6}'),
    ]


def test_the_default_pipe_fills_absent_columns_with_their_defaults(streamer, client):
    client.run(
        "CREATE OR REPLACE TABLE t (id INT, n INT AUTOINCREMENT, note VARCHAR DEFAULT 'none',"
        " size INT NOT NULL DEFAULT 7, b BINARY)"
    )
    given = [
        {"id": 1},
        {"id": 2, "note": None, "n": 50},
        {"id": 3, "NOTE": "x", "size": 8, "b": "AP8="},
        {"id": 4, "size": None},
    ]
    assert streamer.post_rows("tables/t", ndjson(given)).json() == {"message": "OK"}
    assert client.rows("SELECT id, note, size, b FROM t ORDER BY id") == [
        (1, "none", 7, None),
        (2, None, 7, None),
        (3, "x", 8, b"\x00\xff"),
    ]
    assert client.rows("SELECT count(DISTINCT n), max(n) FROM t") == [(3, 50)]


def test_a_custom_pipe_transforms_and_keeps_its_channels_when_replaced(streamer, client):
    client.run(f"CREATE PIPE p AS COPY INTO t FROM (SELECT $1:n * 2, $1:who.name FROM {SOURCE})")
    token = following(
        streamer.append("p", "c", streamer.open("p", "c")[0], ndjson([{"n": 2, "who": {"name": "a"}}]), 1)
    )
    client.run(f"CREATE OR REPLACE PIPE p AS COPY INTO t (id) FROM (SELECT $1:n FROM {SOURCE})")
    following(streamer.append("p", "c", token, ndjson([{"n": 5}]), 2))
    assert streamer.post_rows("pipes/p/channels/ELASTIC", ndjson([{"n": 6}])).status_code == 200
    assert client.rows("SELECT * FROM t ORDER BY id") == [(4, "a"), (5, None), (6, None)]
    client.run("DROP PIPE p", f"CREATE PIPE p AS COPY INTO t (id) FROM (SELECT $1:n FROM {SOURCE})")
    assert streamer.statuses("p", "C") == {}


def test_channels_evolve_one_table_at_once(streamer, client, server, key_pair, database):
    client.run("ALTER TABLE t SET ENABLE_SCHEMA_EVOLUTION = TRUE")

    def send(n):
        return (
            Streamer(server, key_pair, database)
            .post_rows("tables/t", ndjson([{"id": n, f"c{n}": n}]))
            .status_code
        )

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(send, range(4))) == {200}
    assert client.rows("SELECT count(*), sum(c0), sum(c1), sum(c2), sum(c3) FROM t") == [(4, 0, 1, 2, 3)]


def test_a_batch_cannot_widen_a_table_past_the_limit(streamer, client):
    columns = ", ".join(f"c{n} INT" for n in range(1900))
    client.run(f"CREATE TABLE wide ({columns}) ENABLE_SCHEMA_EVOLUTION = TRUE")
    records = [{f"k{record}_{key}": 1 for key in range(60)} for record in range(3)]
    assert streamer.post_rows("tables/wide", ndjson(records)).status_code == 200
    assert len(client.rows("DESCRIBE TABLE wide")) == 1960
    assert client.value("SELECT count(*) FROM wide") == 1
    assert client.value("SELECT count(*) FROM ERROR_TABLE(wide)") == 2


def test_compressed_rows_and_the_limits(streamer, client):
    def post(body, encoding=None):
        return streamer.post_rows("tables/t", body, encoding)

    assert post(gzip.compress(rows(1)) + gzip.compress(rows(2)), "gzip").status_code == 200
    assert post(pyarrow.compress(rows(3), "zstd", asbytes=True), "zstd").status_code == 200
    assert "Content-Encoding" in post(gzip.compress(rows(4))).json()["message"]
    assert "UTF-16" in post(rows(4).decode().encode("utf-16")).json()["message"]
    assert post(gzip.compress(rows(4))[:-6], "gzip").status_code == 400
    assert post(pyarrow.compress(rows(4), "zstd", asbytes=True)[:-2], "zstd").status_code == 400
    assert post(rows(4), "br").status_code == 400
    assert refusal(post(rows(4) + b" " * (4 << 20))) == (413, "ERR_REQUEST_TOO_LARGE")
    assert refusal(post(gzip.compress(rows(4) + b" " * (64 << 20), 1), "gzip")) == (
        413,
        "ERR_REQUEST_TOO_LARGE",
    )
    assert refusal(post(b"{}\n" * 1_000_001)) == (413, "ERR_REQUEST_TOO_LARGE")
    assert ids(client) == [1, 2, 3]


def test_requests_that_make_no_sense_are_refused(streamer, client):
    client.run("CREATE STAGE s", "CREATE PIPE files AS COPY INTO t FROM @s")
    assert refusal(streamer.channel("PUT", "files", "c")) == (
        404,
        "ERR_PIPE_DOES_NOT_EXIST_OR_NOT_AUTHORIZED",
    )
    assert refusal(streamer.channel("PUT", "u-streaming", "c")) == (
        404,
        "ERR_TABLE_DOES_NOT_EXIST_NOT_AUTHORIZED",
    )
    assert streamer.channel("PUT", PIPE, "elastic").status_code == 400
    assert streamer.post_rows("tables/t", rows(1), endOffsetToken=1).status_code == 400
    streamer.open(PIPE, "c")
    assert streamer.post_rows(f"pipes/{PIPE}/channels/c", rows(1)).status_code == 400
    assert (
        "JSON" in client.error(f"CREATE PIPE p AS COPY INTO t FROM {SOURCE} FILE_FORMAT = (TYPE = CSV)").msg
    )
    assert ids(client) == []


def test_a_table_of_any_name_has_a_default_pipe(streamer, client):
    client.run('CREATE TABLE "odd ""name""; --" (id INT)')
    assert streamer.post_rows('tables/"odd ""name""; --"', rows(1)).status_code == 200
    assert client.value('SELECT id FROM "odd ""name""; --"') == 1


def test_a_scoped_token_only_streams_and_ends_with_its_key(server, client, database, streamer, key_pair):
    scoped = streamer
    assert scoped.post_rows("tables/t", rows(1)).status_code == 200
    assert scoped.call("GET", f"/v1/data/pipes/{database}.PUBLIC.P/insertReport").status_code == 401
    assert scoped.call("POST", "/oauth/token", data={"grant_type": "x"}).status_code == 401
    answer = scoped.call("GET", "/v2/streaming/hostname", headers={"Accept": "application/json"})
    assert json.loads(answer.text) == {"hostname": server.url.removeprefix("http://")}

    KeyPair().grant(client)
    for token in [scoped.token, signed_token(key_pair), ""]:
        scoped.token = token
        assert scoped.post_rows("tables/t", rows(2)).status_code == 401
    assert ids(client) == [1]
