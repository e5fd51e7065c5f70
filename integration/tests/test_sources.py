"""What every source must come through with each row loaded exactly once."""

import random
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from harness import eventually
from harness.pipes import expect, numbers, open_own, status
from harness.sources.files import FolderSource, ListedSource, QueueSource, RestSource
from harness.sources.queues import SqsQueue, StorageQueue, Subscription
from harness.sources.records import KafkaSource, RowsSource

pytestmark = pytest.mark.connector4

# Each takes the server, and a function that gives a fixture by its name.
SOURCES = {
    "folder": lambda server, need: FolderSource(server),
    "s3": lambda server, need: QueueSource(server, need("aws").bucket(), SqsQueue(need("aws"))),
    "azure": lambda server, need: QueueSource(
        server, need("azurite").container(), StorageQueue(need("azurite"))
    ),
    "gcs": lambda server, need: QueueSource(server, need("gcs").bucket(), Subscription(need("pubsub"))),
    "listed": lambda server, need: ListedSource(server, need("aws").bucket()),
    "rest": lambda server, need: RestSource(server, need("aws").bucket(), need("key_pair")),
    "kafka": lambda server, need: KafkaSource(server, need("kafka")),
    "rows": lambda server, need: RowsSource(server, need("key_pair")),
}


@pytest.fixture(params=SOURCES)
def open_source(request):
    def make(server, client):
        source = SOURCES[request.param](server, request.getfixturevalue)
        request.addfinalizer(source.close)
        client.run("CREATE TABLE t (id INT)")
        source.create(client, "t", "p")
        return source

    return make


@pytest.fixture
def source(open_source, server, client):
    return open_source(server, client)


def batches(start, count):
    return [[n, n + 1] for n in range(start, start + 2 * count, 2)]


def test_redelivery(source, client):
    first, second = source.send([0, 1]), source.send([2])
    source.redeliver(second)
    expect(client, [0, 1, 2])
    source.redeliver(first)
    source.redeliver(second)
    source.send([3])
    expect(client, [0, 1, 2, 3])


def test_reordering(source, client):
    source.send_all(batches(0, 12), random.Random(4).sample(range(12), 12))
    expect(client, list(range(24)))


def test_outage(source, client):
    if not source.has_service:
        pytest.skip("the client talks to the server itself")
    source.send([0])
    expect(client, [0])
    with source.outage():
        source.send([1, 2])
        eventually(lambda: bool(status(client).keys() & {"error", "channelErrorMessage"}), True)
    source.send([3])
    expect(client, [0, 1, 2, 3])
    eventually(lambda: status(client).keys() & {"error", "channelErrorMessage"}, set())
    assert status(client)["executionState"] == "RUNNING"
    assert "lastFailedFilePath" not in status(client)


def test_backpressure(source, client):
    """While the pipe takes nothing, the source holds the rows or makes its sender wait."""
    client.run("ALTER PIPE p SET PIPE_EXECUTION_PAUSED = TRUE")
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(source.send_all, batches(0, 40), range(40))
        wait([sending], timeout=2)
        seen_while_paused = status(client)["executionState"], numbers(client)
        client.run("ALTER PIPE p SET PIPE_EXECUTION_PAUSED = FALSE")
        sending.result()
    assert seen_while_paused == ("PAUSED", [])
    expect(client, list(range(80)))


@pytest.mark.parametrize("end", ["kill", "stop"], ids=["restart", "shutdown"])
def test_ending_the_server_with_rows_on_their_way(open_source, start_server, end):
    server = start_server()
    with open_own(server) as client:
        source = open_source(server, client)
        loaded = source.send([0, 1])
        expect(client, [0, 1])
    on_their_way = [source.send(ids) for ids in batches(2, 5)]
    getattr(server, end)()
    server.start()
    with open_own(server) as client:
        expect(client, list(range(12)))
        for batch in [loaded, *on_their_way]:
            source.redeliver(batch)
        source.send([12])
        expect(client, list(range(13)))
