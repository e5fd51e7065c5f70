"""Apache Kafka: one node, with a listener for each kind of security."""

import importlib
import subprocess
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from harness.server import HOST, WAIT_SECONDS
from harness.services.certificates import Authority
from harness.services.process import Service, accepts_connections, free_port
from harness.services.relay import Relay
from harness.waiting import eventually

USER = "reader"
PASSWORD = "kafka-test-password"
SECURITY = "org.apache.kafka.common.security"


def client_library(part: str = "") -> Any:
    """confluent-kafka, which only connector 4.x has beside it."""
    return importlib.import_module(f"confluent_kafka{part}")


class Kafka(Service):
    """It also listens on `tls_port` (with client certificates), `sasl_port` (inside TLS) and `relay`."""

    name = "kafka"
    # Quick to start, and slow at volume.
    java_options: Sequence[str] = ("-Xmx400m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.tls_port, self.sasl_port, self._controller_port = free_port(), free_port(), free_port()
        self.relay = Relay(free_port())
        self.authority = Authority()
        self.address = f"{HOST}:{self.port}"
        self._producer: Any = None

    def command(self) -> Sequence[str | Path]:
        return [*self._java(), "kafka.Kafka", self.folder / "server.properties"]

    def start(self) -> None:
        if not (self.folder / "server.properties").exists():
            self._format()
        super().start()

    def is_ready(self) -> bool:
        if not accepts_connections(self.port):
            return False
        try:
            return bool(self.admin().list_topics(timeout=2).brokers)
        except client_library().KafkaException:
            return False

    def __exit__(self, *_: object) -> None:
        self.forget_producer()
        self.relay.close()
        self.kill()

    def settings(self, **others: Any) -> dict[str, Any]:
        """For a client of the test's own. Underscores in the names of `others` stand for dots."""
        fixed = {"bootstrap.servers": self.address, "enable.metrics.push": False, "log_level": 0}
        named = {name.replace("_", "."): value for name, value in others.items()}
        return {**fixed, "reconnect.backoff.max.ms": 500, **named}

    def admin(self) -> Any:
        return client_library(".admin").AdminClient(self.settings())

    def topic(self, partitions: int = 1, name: str | None = None, **config: str) -> str:
        """Creates a topic, and returns its name once it takes records."""
        topic, admin = name or f"t{uuid.uuid4().hex[:12]}", self.admin()
        config = {key.replace("_", "."): value for key, value in config.items()}
        admin.create_topics([client_library(".admin").NewTopic(topic, partitions, config=config)])[
            topic
        ].result(WAIT_SECONDS)
        eventually(lambda: len(admin.list_topics(topic, WAIT_SECONDS).topics[topic].partitions), partitions)
        return topic

    def delete_topic(self, topic: str) -> None:
        admin = self.admin()
        admin.delete_topics([topic])[topic].result(WAIT_SECONDS)
        eventually(lambda: topic in admin.list_topics(timeout=WAIT_SECONDS).topics, False)
        self.forget_producer()

    def forget_producer(self) -> None:
        """The one in use remembers each topic's partitions and sequence numbers."""
        self._producer = None

    def produce(self, topic: str, values: Iterable[str | bytes | None], **fields: Any) -> None:
        """Returns once every record is stored, once. `fields` are those of `Producer.produce`."""
        if self._producer is None:
            self._producer = client_library().Producer(self.settings(enable_idempotence=True, linger_ms=0))
        producer, failures = self._producer, []
        for value in values:
            producer.produce(topic, value, on_delivery=lambda error, _: failures.append(error), **fields)
        assert producer.flush(2 * WAIT_SECONDS) == 0, "Kafka did not take the records"
        assert not any(failures), next(filter(None, failures))

    def group_offsets(self, group: str, topic: str, partitions: int = 1) -> list[int]:
        consumer = client_library().Consumer(self.settings(group_id=group))
        try:
            wanted = [client_library().TopicPartition(topic, number) for number in range(partitions)]
            return [each.offset for each in consumer.committed(wanted, WAIT_SECONDS)]
        finally:
            consumer.close()

    def _java(self) -> list[str]:
        logging = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        return ["java", *self.java_options, logging, "-cp", f"{self.home()}/*"]

    def _format(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "authority.pem").write_text(self.authority.certificate)
        (self.folder / "broker.pem").write_text("".join(self.authority.issue()))
        listeners = {
            "PLAIN": ("PLAINTEXT", self.port),
            "RELAYED": ("PLAINTEXT", self.relay.target),
            "TLS": ("SSL", self.tls_port),
            "SASL": ("SASL_SSL", self.sasl_port),
            "CONTROLLER": ("PLAINTEXT", self._controller_port),
        }
        addresses = ",".join(f"{name}://{HOST}:{port}" for name, (_, port) in listeners.items())
        login = "listener.name.sasl.{}.sasl.jaas.config".format
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{HOST}:{self._controller_port}",
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAIN",
            "listeners": addresses,
            "advertised.listeners": addresses.replace(f":{self.relay.target},", f":{self.relay.port},"),
            "listener.security.protocol.map": ",".join(
                f"{name}:{kind}" for name, (kind, _) in listeners.items()
            ),
            "log.dirs": self.folder / "logs",
            "auto.create.topics.enable": "false",
            "num.network.threads": 1,
            "num.io.threads": 2,
            # A restarted broker waits for its old session to end.
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 300,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "log.index.size.max.bytes": 1 << 20,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.folder / "authority.pem",
            "listener.name.tls.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            login("plain"): f'{SECURITY}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";',
            login("scram-sha-256"): f"{SECURITY}.scram.ScramLoginModule required;",
            login("scram-sha-512"): f"{SECURITY}.scram.ScramLoginModule required;",
            # It takes unsigned tokens, and checks their claims.
            login("oauthbearer"): f"{SECURITY}.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="read";',
            "listener.name.sasl.oauthbearer.connections.max.reauth.ms": 3_600_000,
        }
        path = self.folder / "server.properties"
        path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        users = [f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]" for bits in (256, 512)]
        tool = [
            "kafka.tools.StorageTool",
            "format",
            "--cluster-id",
            uuid.uuid4().hex[:21] + "A",
            "--config",
            str(path),
        ]
        subprocess.run([*self._java(), *tool, *users], check=True, stdout=subprocess.DEVNULL)
