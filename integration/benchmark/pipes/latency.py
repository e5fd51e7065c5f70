"""From sending an event to a query that sees its row, for each source."""

import contextlib
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from benchmark.pipes.bench import new_server, row_count, wait_until
from harness import KeyPair, Server
from harness.services.aws import Minio, Moto
from harness.services.azure import Azurite
from harness.services.gcs import FakeGcs
from harness.services.kafka import Kafka
from harness.services.process import Service
from harness.services.pubsub import PubSub
from harness.sources import Source
from harness.sources.files import FileSource, FolderSource, QueueSource, RestSource
from harness.sources.queues import SqsQueue, StorageQueue, Subscription
from harness.sources.records import KafkaSource, RowsSource

S = TypeVar("S", bound=Service)
WARM_UP = 5


class Services(contextlib.ExitStack):
    def __init__(self, work: Path) -> None:
        super().__init__()
        self.work = work

    def start(self, kind: type[S]) -> S:
        if not kind.is_installed():
            raise FileNotFoundError(kind.name)
        service = kind(self.work / kind.name)
        self.enter_context(service)
        return service


def azure(server: Server, services: Services) -> Source:
    azurite = services.start(Azurite)
    return QueueSource(server, azurite.container(), StorageQueue(azurite), proxied=False)


SOURCES: dict[str, Callable[[Server, Services], Source]] = {
    "Folder": lambda server, _: FolderSource(server),
    "S3 and SQS": lambda server, services: QueueSource(
        server, services.start(Minio).bucket(), SqsQueue(services.start(Moto)), proxied=False
    ),
    "Azure": azure,
    "GCS and Pub/Sub": lambda server, services: QueueSource(
        server, services.start(FakeGcs).bucket(), Subscription(services.start(PubSub)), proxied=False
    ),
    "REST, on S3": lambda server, services: RestSource(
        server, services.start(Minio).bucket(), KeyPair(), proxied=False
    ),
    "Kafka": lambda server, services: KafkaSource(server, services.start(Kafka)),
    "Streamed rows": lambda server, _: RowsSource(server, KeyPair()),
}


def sample(binary: Path, work: Path, name: str, events: int) -> list[float]:
    """One event at a time. Each time includes sending the event and the query that sees its row."""
    times = []
    with Services(work) as services, new_server(binary, work) as (server, client):
        source = services.enter_context(SOURCES[name](server, services))
        client.run("CREATE TABLE t (id INT)")
        source.create(client, "t", "p")
        for n in range(WARM_UP + events):
            if isinstance(source, FileSource):
                key = source.put([n])
                start = time.perf_counter()
                source.announce(key)
            else:
                start = time.perf_counter()
                source.send([n])
            wait_until(lambda: row_count(client) > n, 0.001)  # noqa: B023
            times.append(time.perf_counter() - start)
        assert client.rows("SELECT count(*), count(DISTINCT id) FROM t") == [(len(times), len(times))]
    return times[WARM_UP:]


def report(binary: Path, work: Path, scale: float) -> None:
    events = max(10, round(500 * scale))
    print(f"\nEvent to queryable, {events} events, with the service's own delay and the client's query.\n")
    print("| Source | p50 ms | p99 ms |\n|---|--:|--:|")
    for name in SOURCES:
        try:
            percentiles = statistics.quantiles(sample(binary, work, name, events), n=100, method="inclusive")
            print(f"| {name} | {percentiles[49] * 1e3:.0f} | {percentiles[98] * 1e3:.0f} |", flush=True)
        except FileNotFoundError as missing:
            print(f"| {name} | {missing} is not installed | |")
