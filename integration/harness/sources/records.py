"""The sources whose batches are records: Kafka, and rows streamed over HTTP."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import requests

from harness.clients import Client, KeyPair
from harness.kafka_pipes import BY_NAME, records
from harness.server import HOST, WAIT_SECONDS, Server
from harness.services.kafka import Kafka, client_library
from harness.sources.source import Source
from harness.streaming import Streamer, ndjson
from harness.waiting import eventually

PARTITIONS = 3
CHANNEL = "C"


class KafkaSource(Source):
    name = "kafka"

    def __init__(self, server: Server, kafka: Kafka) -> None:
        super().__init__(server)
        self.kafka = kafka
        self.topic = kafka.topic(PARTITIONS)
        self._partitions = itertools.cycle(range(PARTITIONS))

    def create(self, client: Client, table: str, pipe: str) -> None:
        name = self.topic
        arguments = f"TYPE => 'KAFKA', INTEGRATION => '{name}', TOPIC => '{name}', GROUP_ID => '{name}'"
        client.run(
            f"CREATE KAFKA INTEGRATION {self.topic} BOOTSTRAP_SERVERS = '{HOST}:{self.kafka.relay.port}'",
            f"CREATE PIPE {pipe} AS COPY INTO {table} FROM TABLE(DATA_SOURCE({arguments})) {BY_NAME}",
        )

    def send(self, ids: Sequence[int]) -> int:
        partition = next(self._partitions)
        self.kafka.produce(self.topic, records(*ids), partition=partition)
        return partition

    def redeliver(self, batch: int) -> None:
        """Rewinds the consumer group, which is how Kafka comes to deliver records again."""
        library = client_library()
        start = library.ConsumerGroupTopicPartitions(
            self.topic, [library.TopicPartition(self.topic, batch, 0)]
        )
        admin = self.kafka.admin()
        # A broker that has just started may not be ready to coordinate a group.
        eventually(
            lambda: admin.alter_consumer_group_offsets([start])[self.topic].exception(WAIT_SECONDS), None
        )

    @contextlib.contextmanager
    def outage(self) -> Iterator[None]:
        self.kafka.relay.down()
        try:
            yield
        finally:
            self.kafka.relay.up()


class RowsSource(Source):
    """A client that numbers its batches. After a failure it opens its channel to ask what arrived."""

    name = "rows"
    has_service = False

    def __init__(self, server: Server, key_pair: KeyPair) -> None:
        super().__init__(server)
        self.key_pair = key_pair
        self._numbers = itertools.count(1)
        self._token: str | None = None

    def create(self, client: Client, table: str, pipe: str) -> None:
        self.key_pair.grant(client)
        client.run(
            f"CREATE PIPE {pipe} AS COPY INTO {table} FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')) {BY_NAME}"
        )
        self.pipe = pipe
        self.streamer = Streamer(self.server, self.key_pair, client.value("SELECT current_database()"))

    def send(self, ids: Sequence[int]) -> tuple[Any, ...]:
        rows, number = ndjson({"id": n} for n in ids), next(self._numbers)
        used = ["0_0"]

        def is_committed() -> bool:
            token, self._token = self._token, None
            with _unavailability_ignored():
                if token is None:
                    token, status = self.streamer.open(self.pipe, CHANNEL)
                    committed = int(status["last_committed_offset_token"] or 0)
                    assert committed >= number - 1, f"batch {number - 1} was acknowledged, and is lost"
                    if committed == number:
                        self._token = token
                        return True
                used.append(token)
                reply = self.streamer.append(self.pipe, CHANNEL, token, rows, number)
                reply.raise_for_status()
                self._token = reply.json()["next_continuation_token"]
            return self._token is not None

        eventually(is_committed, True, 2 * WAIT_SECONDS)
        return used[-1], rows, number

    def redeliver(self, batch: tuple[Any, ...]) -> None:
        """Sends the very same request again, as a client or a proxy does that missed the answer."""
        with _unavailability_ignored():
            reply = self.streamer.append(self.pipe, CHANNEL, *batch)
            if reply.status_code != 409:
                reply.raise_for_status()


@contextlib.contextmanager
def _unavailability_ignored() -> Iterator[None]:
    try:
        yield
    except requests.HTTPError as error:
        if error.response is None or error.response.status_code != 503:
            raise
    except requests.RequestException:
        pass
