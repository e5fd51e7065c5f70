"""Feeds five sources through crashes, outages, bad events and a full disk, then checks every row.

Only the rows prove anything here. Each source numbers the rows that it sends, and its table must end up
with exactly those. Behind each table, tasks keep running totals that any lost or repeated step would spoil.
"""

import argparse
import contextlib
import os
import random
import re
import shutil
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import requests

from harness.clients import Client, KeyPair
from harness.crash.disk import Disk, FailPoint, compile_shim
from harness.crash.totals import Totals
from harness.crash.trial import BrokenPromise, Crash, Trial
from harness.server import ADMIN_PASSWORD, WAIT_SECONDS, Server, built_binary
from harness.services.aws import Minio, Moto
from harness.services.azure import Azurite
from harness.services.kafka import Kafka
from harness.services.process import Service
from harness.sources import Batch, Source
from harness.sources.files import QueueSource, RestSource
from harness.sources.queues import SqsQueue, StorageQueue
from harness.sources.records import KafkaSource, RowsSource
from harness.streaming import signed_token
from harness.waiting import eventually

SERVICES: Sequence[type[Service]] = (Minio, Moto, Azurite, Kafka)
LARGE_ROWS = 12_000
"""So many scattered numbers are too much for a partition inside the catalog."""
SCATTER = 0x2545F4914F6CDD1D
"""Odd, so that multiplying by it modulo a power of two gives every row a number of its own."""


class PersistentRestSource(RestSource):
    """Tries until the server answers. `snowflake-ingest` would go on calling a dead port for minutes."""

    def announce(self, key: str) -> None:
        def is_queued() -> bool:
            url = f"{self.server.url}/v1/data/pipes/{self.pipe}/insertFiles"
            with contextlib.suppress(requests.RequestException):
                return requests.post(
                    url, json={"files": [{"path": key}]}, headers=login, timeout=WAIT_SECONDS
                ).ok
            return False

        login = {"Authorization": f"Bearer {signed_token(self.key_pair)}"}
        eventually(is_queued, True, 2 * WAIT_SECONDS)


@dataclass
class Feed:
    """A source, its table, and the rows that it has accepted. It waits while one of its `gates` is held."""

    table: str
    source: Source
    gates: Sequence[threading.Lock]
    chance: random.Random
    ids: list[int] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    mischief: Counter[str] = field(default_factory=Counter)

    def create(self, client: Client) -> None:
        if isinstance(self.source, QueueSource):
            self.source.pipe_options = "RECONCILE_INTERVAL = '5 seconds'"
        client.run(f"CREATE TABLE {self.table} (id INT)")
        Totals(client, self.table).create()
        self.source.create(client, self.table, self.table)

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(self.chance.uniform(0.01, 0.1)):
            with contextlib.ExitStack() as held:
                for gate in self.gates:
                    held.enter_context(gate)
                self.send()

    def send(self) -> None:
        count = LARGE_ROWS if self.is_due("large", 0.01, at=4) else self.chance.randint(1, 50)
        ids = [n * SCATTER % 2**62 for n in range(len(self.ids), len(self.ids) + count)]
        if isinstance(self.source, QueueSource) and self.is_due("dropped", 0.15, at=2):
            self.source.put(ids)
        else:
            self.batches.append(self.source.send(ids))
        self.ids += ids
        if self.batches and self.is_due("repeated", 0.2, at=3):
            self.source.redeliver(self.chance.choice(self.batches[-5:]))

    def is_due(self, mischief: str, share: float, at: int) -> bool:
        """Each kind has happened by the `at`-th batch, so that even a short drill has them all."""
        is_due = self.chance.random() < share or (len(self.batches) >= at and not self.mischief[mischief])
        self.mischief[mischief] += is_due
        return is_due

    def check(self, client: Client, seconds: float) -> None:
        with contextlib.suppress(AssertionError):
            eventually(lambda: self.loaded(client) >= len(self.ids), True, seconds)
        found, sent = Counter(n for (n,) in client.rows(f"SELECT id FROM {self.table}")), Counter(self.ids)
        if found != sent:
            status = client.value(f"SELECT SYSTEM$PIPE_STATUS('{self.table}')")
            lost, extra = (sent - found).total(), (found - sent).total()
            raise BrokenPromise(f"{self.table} lacks {lost} rows, and has {extra} too many\n{status}")
        Totals(client, self.table).check(self.ids, seconds)

    def loaded(self, client: Client) -> int:
        return int(client.value(f"SELECT count(*) FROM {self.table}"))


class Drill:
    def __init__(self, binary: Path, folder: Path, seed: int, running: contextlib.ExitStack) -> None:
        (folder / "inbox").mkdir()
        self.disk = Disk(compile_shim(folder), folder)
        self.server = Server(binary, self.disk.root / "data", folder / "inbox", folder / "server.log")
        self.key_pair = KeyPair()
        self.trial = Trial(self.server, self.disk, self.key_pair, seed)
        self.chance = self.trial.random
        self.faults: Counter[str] = Counter()
        self.threads = ThreadPoolExecutor(16)
        running.callback(self.server.kill)

        minio, moto = Minio(folder / "minio"), Moto(folder / "moto")
        azurite, kafka = Azurite(folder / "azurite"), Kafka(folder / "kafka")
        services: Sequence[Service] = (minio, moto, azurite, kafka)
        self.gates = {service: threading.Lock() for service in services}
        for service in self.gates:
            running.push(service)
        list(self.threads.map(lambda service: service.start(), self.gates))
        self.server.environment = {"MOULIN_ADMIN_PASSWORD": ADMIN_PASSWORD, **self.disk.environment()}
        self.server.start()
        sources: dict[str, tuple[Source, Sequence[Service]]] = {
            "s3": (QueueSource(self.server, minio.bucket(), SqsQueue(moto), proxied=False), [minio, moto]),
            "azure": (
                QueueSource(self.server, azurite.container(), StorageQueue(azurite), proxied=False),
                [azurite],
            ),
            "kafka": (KafkaSource(self.server, kafka), [kafka]),
            "rest": (
                PersistentRestSource(self.server, minio.bucket(), self.key_pair, proxied=False),
                [minio],
            ),
            "streamed": (RowsSource(self.server, self.key_pair), []),
        }
        self.feeds = [
            Feed(table, source, [self.gates[each] for each in needs], random.Random(f"{seed} {table}"))
            for table, (source, needs) in sources.items()
        ]

    def set_up(self) -> None:
        with self.server.connect() as client:
            client.run("CREATE DATABASE drill", "USE SCHEMA drill.public")
            for feed in self.feeds:
                feed.create(client)
        self.trial.crash(Crash.POWER_CUT)

    def run(self, kills: int) -> None:
        stop = threading.Event()
        feeding = [self.threads.submit(feed.run, stop) for feed in self.feeds]
        outages: dict[Service, Future[None]] = {}
        # Each service goes down at least once, after the rows have had time to flow.
        first_outage = {service: self.chance.randint(kills // 2, kills * 3 // 4) for service in self.gates}
        try:
            for kill in range(kills):
                for service in self.gates:
                    is_due, seconds = self.chance.random() < 0.04, self.chance.uniform(0.5, 3)
                    if (is_due or kill == first_outage[service]) and (
                        service not in outages or outages[service].done()
                    ):
                        raise_failures([*outages.values()])
                        outages[service] = self.threads.submit(self.interrupt, service, seconds)
                        self.faults[f"outages of {service.name}"] += 1
                self.live_once(fills_disk=self.chance.random() < 0.1 or kill == 1)
                raise_failures(feeding)
                if (kill + 1) % 20 == 0:
                    print(
                        f"{kill + 1} kills, {sum(len(feed.ids) for feed in self.feeds)} rows sent", flush=True
                    )
            self.trial.start()
        finally:
            stop.set()
            for outage in outages.values():
                outage.result()
        for task in feeding:
            task.result()

    def live_once(self, fills_disk: bool) -> None:
        """One life of the server. It ends at a random moment, or just before or after one of its syncs."""
        fail_point = FailPoint("^sync ", self.chance.randint(1, 40), after=self.chance.random() < 0.5)
        has_fail_point, crash = self.chance.random() < 0.4, self.chance.choice(list(Crash))
        spans = [self.chance.uniform(0.2, 1.2) for _ in range(3)]
        if self.trial.start(fail_point if has_fail_point and not fills_disk else None):
            self.wait(spans[0])
            if fills_disk:
                with self.disk.full():
                    self.wait(spans[1])
                self.faults["full disks"] += 1
                self.wait(spans[2])
        self.trial.crash(crash)
        self.faults["kills"] += 1
        self.faults["power cuts"] += crash is not Crash.KILL

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.server.running and time.monotonic() < deadline:
            time.sleep(0.01)

    def interrupt(self, service: Service, seconds: float) -> None:
        """moto keeps its queues in memory, so it is frozen where the others are stopped."""
        down, up = (
            (service.pause, service.resume) if isinstance(service, Moto) else (service.stop, service.start)
        )
        with self.gates[service]:
            down()
            time.sleep(seconds)
            up()

    def check(self) -> None:
        """What was seen must also outlast a power cut, and a restarted pipe must add only what is new."""
        with self.server.connect(database="DRILL", schema="PUBLIC") as client:
            for feed in self.feeds:
                feed.check(client, 2 * WAIT_SECONDS)
        self.trial.crash(Crash.POWER_CUT)
        self.trial.start()
        with self.server.connect(database="DRILL", schema="PUBLIC") as client:
            for feed in self.feeds:
                feed.check(client, 0)
                feed.send()
            for feed in self.feeds:
                feed.check(client, 2 * WAIT_SECONDS)
        if "panicked at" in self.server.log():
            raise BrokenPromise("the server panicked")


def raise_failures(tasks: Sequence[Future[None]]) -> None:
    for task in tasks:
        if task.done():
            task.result()


@contextlib.contextmanager
def drill_ground(
    parser: argparse.ArgumentParser, services: Sequence[type[Service]]
) -> Iterator[tuple[argparse.Namespace, Path, contextlib.ExitStack]]:
    """Gives the arguments, a folder, and a stack that ends whatever the drill starts."""
    parser.add_argument("--seed", type=int, default=1, help="fixes the rows and the faults (default 1)")
    parser.add_argument(
        "--binary", type=Path, default=os.environ.get("MOULIN_BINARY") or built_binary("debug")
    )
    given = parser.parse_args()
    if missing := [service.name for service in services if not service.is_installed()]:
        parser.error(f"these services are not installed: {', '.join(missing)}")

    folder, began = Path(tempfile.mkdtemp(prefix="moulin-drill-")), time.monotonic()
    print(
        f"Seed {given.seed}. The data and the logs are in {folder}, and stay there if the drill fails.",
        flush=True,
    )
    # A rebuild must not change the server from one life to the next.
    given.binary = Path(shutil.copy(given.binary, folder / "moulin"))
    with contextlib.ExitStack() as running:
        yield given, folder, running
    shutil.rmtree(folder)
    print(f"Nothing was lost or doubled, in {time.monotonic() - began:.0f} s.")


def report(faults: Counter[str], feeds: Sequence[Feed]) -> None:
    print(", ".join(f"{count} {fault}" for fault, count in faults.items()))
    for feed in feeds:
        repeated, dropped = feed.mischief["repeated"], feed.mischief["dropped"]
        print(
            f"{feed.table:9}{len(feed.ids):9} rows; {repeated} deliveries repeated, {dropped} events dropped"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/drill", description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="how often the server is killed (default 200)")
    with drill_ground(parser, SERVICES) as (given, folder, running):
        drill = Drill(given.binary, folder, given.seed, running)
        drill.set_up()
        drill.run(given.kills)
        drill.check()
        complaints = re.findall("No space|disk is full", drill.server.log())
        drill.faults["complaints of a full disk"] = len(complaints)
        report(drill.faults, drill.feeds)


if __name__ == "__main__":
    main()
