"""Feeds three nodes on PostgreSQL and MinIO through node losses, freezes, cut catalog connections and
crashes of PostgreSQL, then checks every row and every running total, as the drill of one server does."""

import argparse
import contextlib
import copy
import random
import shutil
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.clients import KeyPair
from harness.cluster import Cluster
from harness.crash.drill import Feed, PersistentRestSource, drill_ground, raise_failures, report
from harness.crash.trial import BrokenPromise
from harness.server import WAIT_SECONDS, Server, ServerExited
from harness.services.aws import Minio, Moto
from harness.services.kafka import Kafka
from harness.services.postgres import Postgres
from harness.sources import Source
from harness.sources.files import FolderSource, QueueSource
from harness.sources.queues import SqsQueue
from harness.sources.records import KafkaSource, RowsSource

SERVICES = (Postgres, Minio, Moto, Kafka)
TIMEOUT_SECONDS = 3


class ClusterDrill:
    def __init__(self, binary: Path, folder: Path, seed: int, running: contextlib.ExitStack) -> None:
        self.chance = random.Random(seed)
        self.faults: Counter[str] = Counter()
        self.threads = ThreadPoolExecutor(16)
        self.postgres, minio = Postgres(folder / "postgres"), Minio(folder / "minio")
        moto, kafka = Moto(folder / "moto"), Kafka(folder / "kafka")
        services = [running.push(service) for service in (self.postgres, minio, moto, kafka)]
        list(self.threads.map(lambda service: service.start(), services))
        environment = minio.bucket().store_settings() | {
            "MOULIN_NODE_TIMEOUT_MS": str(TIMEOUT_SECONDS * 1000)
        }
        self.cluster = running.enter_context(Cluster(binary, self.postgres, folder, environment))
        nodes = [self.cluster.add(is_relayed=True) for _ in range(3)]
        # Stands for a load balancer: its port is that of one node after another.
        self.front, key_pair = copy.copy(nodes[0]), KeyPair()
        sources: dict[str, Source] = {
            "s3": QueueSource(self.front, minio.bucket(), SqsQueue(moto), proxied=False),
            "folder": FolderSource(self.front),
            "kafka": KafkaSource(self.front, kafka),
            "rest": PersistentRestSource(self.front, minio.bucket(), key_pair, proxied=False),
            "streamed": RowsSource(self.front, key_pair),
        }
        self.feeds = [
            Feed(table, source, [], random.Random(f"{seed} {table}")) for table, source in sources.items()
        ]

    def set_up(self) -> None:
        with self.front.connect() as client:
            client.run("CREATE DATABASE drill", "USE SCHEMA drill.public")
            # Without history, maintenance deletes what it merges.
            client.run("ALTER ACCOUNT SET DATA_RETENTION_TIME_IN_DAYS = 0 FAIL_SAFE_TIME_IN_DAYS = 0")
            for feed in self.feeds:
                feed.create(client)

    def run(self, count: int) -> None:
        stop = threading.Event()
        feeding = [self.threads.submit(feed.run, stop) for feed in self.feeds]
        faults: list[Callable[[Server], None]] = [
            self.lose,
            self.freeze,
            self.cut,
            self.lose_reply,
            self.crash,
        ]
        try:
            for number in range(count):
                fault = faults[number] if number < len(faults) else self.chance.choice(faults)
                self.wait(self.chance.uniform(0.5, 2))
                fault(self.chance.choice(self.cluster.nodes))
                self.wait(1)
                self.revive()
                raise_failures(feeding)
        finally:
            stop.set()
        while not all(task.done() for task in feeding):
            self.wait(0.1)
            self.revive()
        raise_failures(feeding)

    def outage(self) -> None:
        """Half of them are long enough for an eviction."""
        self.wait(self.chance.uniform(0, 1) + self.chance.choice([0, TIMEOUT_SECONDS + 1]))

    def lose(self, node: Server) -> None:
        self.faults["node losses"] += 1
        node.kill()
        self.outage()
        if self.chance.random() < 0.5:
            shutil.rmtree(node.data_dir)

    def freeze(self, node: Server) -> None:
        self.faults["freezes"] += 1
        node.process.send_signal(signal.SIGSTOP)
        self.outage()
        node.process.send_signal(signal.SIGCONT)

    def cut(self, node: Server) -> None:
        self.faults["cut connections"] += 1
        self.cluster.relays[node].down()
        self.outage()
        self.cluster.relays[node].up()

    def lose_reply(self, node: Server) -> None:
        def deliver(pass_on: Callable[[], None]) -> None:
            self.faults["lost replies"] += 1
            pass_on()

        self.cluster.relays[node].cut_at(b'{"Rows":', deliver)

    def crash(self, _: Server) -> None:
        self.faults["crashes of PostgreSQL"] += 1
        self.postgres.kill()
        self.outage()
        self.postgres.start()

    def revive(self) -> None:
        """Does what a service manager would."""
        for node in self.cluster.nodes:
            if not node.running:
                self.faults["evictions noticed"] += node.wait() == 1
                with contextlib.suppress(ServerExited):
                    node.start()

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.front.port = random.choice(self.cluster.nodes).port
            time.sleep(0.05)

    def check(self) -> None:
        self.wait(TIMEOUT_SECONDS)
        self.revive()
        for node in self.cluster.nodes:
            with node.connect(database="DRILL", schema="PUBLIC") as client:
                for feed in self.feeds:
                    feed.check(client, 2 * WAIT_SECONDS)
                client.run("ALTER STORAGE RECLAIM")
            if "panicked at" in node.log():
                raise BrokenPromise("a node panicked")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/drill-cluster", description=__doc__)
    parser.add_argument("--faults", type=int, default=100, help="how many there are (default 100)")
    with drill_ground(parser, SERVICES) as (given, folder, running):
        drill = ClusterDrill(given.binary, folder, given.seed, running)
        drill.set_up()
        drill.run(given.faults)
        drill.check()
        report(drill.faults, drill.feeds)


if __name__ == "__main__":
    main()
