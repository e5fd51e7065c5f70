"""Shorthands for the tests of Kafka pipes."""

import json

from harness.clients import Client
from harness.services.kafka import Kafka
from harness.waiting import eventually

BY_NAME = "MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE"


def records(*ids: int) -> list[str]:
    return [json.dumps({"id": n}) for n in ids]


class KafkaPipe:
    """A new topic, an integration of the same name, and the statements that make pipe `p` into table `t`."""

    def __init__(self, client: Client, kafka: Kafka, integration: str = "", address: str = "") -> None:
        address = address or kafka.address
        self.client = client
        self.kafka = kafka
        # Records with old times must not expire.
        self.topic = kafka.topic(retention_ms="-1")
        client.run(f"CREATE KAFKA INTEGRATION {self.topic} BOOTSTRAP_SERVERS = '{address}' {integration}")

    def source(self, **arguments: str | None) -> str:
        """`arguments` add to those of DATA_SOURCE, and `None` takes one away."""
        given = {"type": "KAFKA", "integration": self.topic, "topic": self.topic, **arguments}
        listed = ", ".join(f"{name} => '{value}'" for name, value in given.items() if value)
        return f"TABLE(DATA_SOURCE({listed}))"

    def create(self, columns: str = "id INT", options: str = BY_NAME, **arguments: str | None) -> None:
        self.client.run(f"CREATE TABLE t ({columns})")
        self.replace(options, **arguments)

    def replace(self, options: str = BY_NAME, **arguments: str | None) -> None:
        self.client.run(f"CREATE OR REPLACE PIPE p AS COPY INTO t FROM {self.source(**arguments)} {options}")

    def expect(self, *ids: int) -> None:
        """For a table that has other columns too."""
        eventually(lambda: [n for (n,) in self.client.rows("SELECT id FROM t ORDER BY id")], list(ids))

    def send(self, *ids: int) -> None:
        self.kafka.produce(self.topic, records(*ids))
