"""Kafka pipes, against Apache Kafka: what loads, and from where."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually
from harness.kafka_pipes import KafkaPipe, records
from harness.pipes import expect, numbers, open_own, status
from harness.server import WAIT_SECONDS
from harness.services.kafka import client_library

pytestmark = pytest.mark.connector4


@pytest.fixture
def pipe(client, kafka):
    return KafkaPipe(client, kafka)


def lost(client):
    eventually(lambda: status(client)["executionState"], "STOPPED_OFFSETS_LOST")
    return status(client)["error"]


def test_the_connectors_two_columns(pipe, client, kafka):
    headers = [("trace", "a1"), ("raw", b"\xff\x00"), ("none", None)]
    kafka.produce(pipe.topic, ['{"a": [1,\n 2]}'], key="k1", headers=headers, timestamp=1_700_000_000_123)
    kafka.produce(pipe.topic, [None], key=b"\xfe")
    kafka.produce(pipe.topic, ["\ufeff7", b'\0\0\0\0\x09{"framed": true}'])
    pipe.create("record_metadata VARIANT, record_content VARIANT", "")
    eventually(lambda: client.value("SELECT count(*) FROM t"), 4)
    metadata, contents = zip(
        *[
            map(json.loads, row)
            for row in client.rows("SELECT * FROM t ORDER BY record_metadata:offset::INT")
        ],
        strict=True,
    )
    assert contents == ({"a": [1, 2]}, {}, 7, {"framed": True})
    assert abs(metadata[0].pop("SnowflakeConnectorPushTime") / 1000 - time.time()) < 600
    assert metadata[0] == {
        "topic": pipe.topic,
        "partition": 0,
        "offset": 0,
        "CreateTime": 1_700_000_000_123,
        "key": "k1",
        "headers": {"trace": "a1", "raw": "FF00", "none": None},
    }
    assert (metadata[1]["key"], "key" in metadata[2], metadata[3]["schema_id"]) == ("FE", False, 9)


def test_csv_through_a_transform_and_tombstones(pipe, client, kafka):
    kafka.produce(pipe.topic, ['1,"a\nb"', None, "2,c\n"], key="k")
    fields = "$1, $2, METADATA$RECORD:offset"
    csv = """FILE_FORMAT = (TYPE = CSV FIELD_OPTIONALLY_ENCLOSED_BY = '"')"""
    client.run(
        "CREATE TABLE t (id INT, note VARCHAR, at INT)",
        "CREATE TABLE u (id INT, note VARCHAR)",
        f"CREATE PIPE p AS COPY INTO t FROM (SELECT {fields} FROM {pipe.source()}) {csv}",
        f"CREATE PIPE q AS COPY INTO u FROM {pipe.source(tombstones='IGNORE')} {csv}",
    )
    eventually(
        lambda: client.rows("SELECT * FROM t ORDER BY at"), [(1, "a\nb", 0), (None, None, 1), (2, "c", 2)]
    )
    eventually(lambda: client.rows("SELECT * FROM u ORDER BY id"), [(1, "a\nb"), (2, "c")])


def test_a_new_field_in_the_middle_of_a_batch(pipe, client, kafka):
    kafka.produce(
        pipe.topic, [json.dumps({"id": n} | ({"note": "new"} if n >= 10 else {})) for n in range(20)]
    )
    client.run("CREATE TABLE t (id INT) ENABLE_SCHEMA_EVOLUTION = TRUE")
    pipe.replace()
    pipe.expect(*range(20))
    assert client.rows("SELECT note FROM t ORDER BY id") == [(None,)] * 10 + [("new",)] * 10


def test_bad_records_are_kept_and_hold_nothing_up(pipe, client, kafka):
    bad = ['{"id":', '{"id": 1} {"id": 2}', "", b"\xff", '{"id": 100}']
    kafka.produce(pipe.topic, ['{"id": 0}', *bad, '{"id": 3}'])
    pipe.create("id NUMBER(2), record_metadata VARIANT")
    pipe.expect(0, 3)
    errors = "SELECT source, row_number FROM ERROR_TABLE(t) ORDER BY 2"
    assert client.rows(errors) == [(f"kafka://{pipe.topic}/0", offset) for offset in range(1, 6)]
    client.run("ALTER TABLE t ALTER COLUMN id SET DATA TYPE NUMBER(9)", "ALTER TABLE t REPLAY ERRORS")
    assert client.rows("SELECT id, record_metadata:offset::INT FROM t ORDER BY id") == [
        (0, 0),
        (3, 6),
        (100, 5),
    ]
    assert len(client.rows(errors)) == 4


def test_only_committed_transactions_load_across_gaps_and_a_restart(start_server, kafka):
    server = start_server()
    with open_own(server) as client:
        pipe = KafkaPipe(client, kafka)
        pipe.create()
        producer = client_library().Producer(kafka.settings(transactional_id=pipe.topic))
        producer.init_transactions(WAIT_SECONDS)

        def begin(*ids):
            producer.begin_transaction()
            for record in records(*ids):
                producer.produce(pipe.topic, record)
            producer.flush(WAIT_SECONDS)

        begin(0, 1)
        producer.commit_transaction(WAIT_SECONDS)
        expect(client, [0, 1])
    server.kill()
    begin(-1)
    producer.abort_transaction(WAIT_SECONDS)
    begin(5)
    producer.commit_transaction(WAIT_SECONDS)
    begin(-2)
    server.start()
    with open_own(server) as client:
        expect(client, [0, 1, 5])
        producer.abort_transaction(WAIT_SECONDS)
        begin(9)
        producer.commit_transaction(WAIT_SECONDS)
        expect(client, [0, 1, 5, 9])
        # Each transaction ends in a marker, which takes an offset. The pipe passes the last one too.
        eventually(lambda: kafka.group_offsets(status(client)["consumerGroup"], pipe.topic), [11])
        assert status(client)["lag"] == 0


def test_replacing_the_pipe_while_records_pour_in(pipe, client, kafka):
    pipe.create()
    with ThreadPoolExecutor() as pool:
        pouring = pool.submit(
            lambda: [pipe.send(*range(n, n + 20)) or time.sleep(0.01) for n in range(0, 3000, 20)]
        )
        while not pouring.done():
            before = len(numbers(client))
            pipe.replace()
            eventually(lambda before=before: pouring.done() or len(numbers(client)) > before, True)
        pouring.result()
    expect(client, list(range(3000)))


def test_a_pattern_finds_new_topics_and_partitions(pipe, client, kafka):
    first = kafka.topic(name=f"{pipe.topic}.a")
    pipe.send(-1)
    kafka.produce(first, records(0))
    pipe.create(topic=None, topic_pattern=f"{pipe.topic}[.].", start="LATEST")
    kafka.produce(first, records(1))
    kafka.produce(kafka.topic(name=f"{pipe.topic}.b"), records(2))
    kafka.produce(kafka.topic(name=f"{pipe.topic}.long"), records(-2))
    admin = kafka.admin()
    admin.create_partitions([client_library(".admin").NewPartitions(first, 2)])[first].result(WAIT_SECONDS)
    eventually(lambda: len(admin.list_topics(first, WAIT_SECONDS).topics[first].partitions), 2)
    kafka.forget_producer()
    kafka.produce(first, records(3), partition=1)
    expect(client, [1, 2, 3])

    assert "FOR TOPIC" in client.error("ALTER PIPE p RESET OFFSETS TO (0 = 0)").msg
    client.run(f"ALTER PIPE p RESET OFFSETS FOR TOPIC '{pipe.topic}.b' TO EARLIEST")
    expect(client, [1, 2, 2, 3])


def test_resetting_offsets(pipe, client, kafka):
    for n in range(4):
        kafka.produce(pipe.topic, records(n), timestamp=(1_000_000_000 + n) * 1000)
    other = client_library().Consumer(kafka.settings(group_id=pipe.topic))
    other.commit(offsets=[client_library().TopicPartition(pipe.topic, 0, 3)], asynchronous=False)
    other.close()
    pipe.create(start_group=pipe.topic)
    expect(client, [3])
    for target, loaded in [
        ("EARLIEST", [0, 1, 2, 3]),
        ("(0 = 1)", [1, 2, 3]),
        ("TIMESTAMP '2001-09-09 01:46:42 +00:00'", [2, 3]),
        (f"GROUP '{pipe.topic}'", [3]),
    ]:
        client.run("TRUNCATE TABLE t", f"ALTER PIPE p RESET OFFSETS TO {target}")
        expect(client, loaded)
    for target, complaint in [
        ("(0 = 5)", "from 0 to 4"),
        ("(1 = 0)", "no partition 1"),
        ("GROUP 'nobody'", "no offsets"),
    ]:
        assert complaint in client.error(f"ALTER PIPE p RESET OFFSETS TO {target}").msg

    client.run("ALTER PIPE p SET PIPE_EXECUTION_PAUSED = TRUE")
    pipe.send(4, 5)
    eventually(lambda: status(client).get("lag"), 2)
    client.run("ALTER PIPE p RESET OFFSETS TO LATEST", "ALTER PIPE p SET PIPE_EXECUTION_PAUSED = FALSE")
    pipe.send(6)
    expect(client, [3, 6])
    assert kafka.group_offsets(pipe.topic, pipe.topic) == [3]


def test_offsets_outlast_the_table_but_not_a_dropped_pipe(pipe, client):
    pipe.create()
    pipe.send(0)
    expect(client, [0])
    client.run("DROP TABLE t")
    pipe.send(1)
    eventually(lambda: status(client)["executionState"], "STOPPED_MISSING_TABLE")
    client.run("CREATE TABLE t (id INT)")
    expect(client, [1])
    client.run("DROP PIPE p")
    pipe.replace()
    expect(client, [0, 1, 1])


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_recreated_topic_stops_the_pipe(pipe, client, kafka, is_paused):
    pipe.create()
    pipe.send(0)
    expect(client, [0])
    client.run(f"ALTER PIPE p SET PIPE_EXECUTION_PAUSED = {is_paused}")
    kafka.delete_topic(pipe.topic)
    kafka.topic(name=pipe.topic)
    pipe.send(1, 2, 3)
    client.run("ALTER PIPE p SET PIPE_EXECUTION_PAUSED = FALSE")
    assert "deleted and created again" in lost(client)
    assert numbers(client) == [0]
    client.run("ALTER PIPE p RESET OFFSETS TO EARLIEST")
    expect(client, [0, 1, 2, 3])
    eventually(lambda: status(client)["executionState"], "RUNNING")


def test_retention_that_passes_the_offset_stops_the_pipe(pipe, client, kafka):
    pipe.create()
    pipe.send(0)
    expect(client, [0])
    client.run("ALTER PIPE p SET PIPE_EXECUTION_PAUSED = TRUE")
    pipe.send(1, 2, 3)
    admin = kafka.admin()
    for deletion in admin.delete_records([client_library().TopicPartition(pipe.topic, 0, 3)]).values():
        deletion.result(WAIT_SECONDS)
    client.run("ALTER PIPE p SET PIPE_EXECUTION_PAUSED = FALSE")
    error = lost(client)
    assert "Offsets 1 to 2 of partition 0" in error
    assert numbers(client) == [0]
    client.run(error.partition("run ")[2].replace("..", "p").removesuffix("."))
    expect(client, [0, 3])


def test_a_missing_topic_is_waited_for_and_not_created(pipe, client, kafka):
    pipe.create(topic=f"{pipe.topic}, {pipe.topic}.later")
    eventually(lambda: status(client).get("error"), f"Topic '{pipe.topic}.later' does not exist.")
    kafka.produce(kafka.topic(name=f"{pipe.topic}.later"), records(1))
    pipe.send(0)
    expect(client, [0, 1])


def test_the_server_shuts_down_while_the_broker_does_not_answer(start_server, kafka):
    server = start_server()
    with open_own(server) as client:
        pipe = KafkaPipe(client, kafka)
        pipe.create()
        pipe.send(0)
        expect(client, [0])
    kafka.pause()
    try:
        server.stop()
    finally:
        kafka.resume()


def test_every_compression(pipe, client, kafka):
    for n, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        producer = client_library().Producer(kafka.settings(compression_type=codec))
        producer.produce(pipe.topic, json.dumps({"id": n, "padding": "x" * 1000}))
        producer.flush(WAIT_SECONDS)
    pipe.create()
    expect(client, [0, 1, 2, 3])


def test_sources_that_make_no_sense_are_refused(pipe, client):
    client.run("CREATE TABLE t (v VARIANT)")
    for arguments, options, complaint in [
        ({"topic": "a.*"}, "", "TOPIC_PATTERN"),
        ({"topic_pattern": "a"}, "", "either TOPIC or TOPIC_PATTERN"),
        ({"integration": "nothing"}, "", "does not exist"),
        ({"start": "SOON"}, "", "START"),
        ({"colour": "red"}, "", "COLOUR"),
        ({}, "FILE_FORMAT = (TYPE = AVRO)", "SCHEMA_REGISTRY_URL"),
        ({}, "FILE_FORMAT = (TYPE = PARQUET)", "PARQUET"),
        ({}, "FILE_FORMAT = (TYPE = CSV SKIP_HEADER = 1)", "SKIP_HEADER"),
        ({}, "ON_ERROR = SKIP_FILE", "CONTINUE"),
    ]:
        assert (
            complaint
            in client.error(f"CREATE PIPE p AS COPY INTO t FROM {pipe.source(**arguments)} {options}").msg
        )
