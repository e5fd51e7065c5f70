"""Timing Moulin and its peers, and checking what Moulin stored."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from benchmark.contestants import CONTESTANTS, MOULIN, Contestant
from benchmark.datasets import Dataset, Format
from benchmark.engines import moulin
from benchmark.interfaces.inputs import Input, Inputs
from benchmark.job import Job
from benchmark.latency import Wire
from benchmark.pipes.bench import PATIENCE_SECONDS, cpu_seconds, new_server
from benchmark.summary import summarize
from harness import Client, KeyPair, Server, eventually
from harness.kafka_pipes import BY_NAME

CLICKHOUSE_FOR_SMALL_FILES = Contestant("ClickHouse", "clickhouse", ("small files",))


@dataclass(frozen=True, order=True)
class Timing:
    seconds: float
    server_cpu_seconds: float


@dataclass(frozen=True, order=True)
class Peer:
    seconds: float
    name: str


@dataclass(frozen=True)
class Row:
    interface: str
    input: str
    ours: Timing
    peer: Peer | None


def seconds_of(work: Callable[[], object]) -> float:
    os.sync()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def copy_options(dataset: Dataset) -> str:
    if dataset.format is Format.CSV:
        return f"FILE_FORMAT = (TYPE = CSV{moulin.CSV})"
    return f"FILE_FORMAT = (TYPE = {dataset.format.name}) {BY_NAME}"


@dataclass
class Session:
    """A new server. Its stage `s` is the empty `folder`, and its table is `t`."""

    server: Server
    client: Client
    folder: Path

    @cached_property
    def key_pair(self) -> KeyPair:
        key_pair = KeyPair()
        key_pair.grant(self.client)
        return key_pair

    def create_table(self, dataset: Dataset) -> None:
        columns = ", ".join(f"{column.name} {moulin.TYPES[column.kind]}" for column in dataset.columns)
        self.client.run(f"CREATE TABLE t ({columns})")

    def link(self, source: Input, folder: Path | None = None) -> list[str]:
        """Gives the files a name in the stage, or in another folder."""
        for file in source.files:
            ((folder or self.folder) / file.name).hardlink_to(file)
        return [file.name for file in source.files]

    def fill(self, source: Input) -> None:
        self.create_table(source.dataset)
        self.link(source)
        self.client.run(f"COPY INTO t FROM @s {copy_options(source.dataset)}")

    def time(self, work: Callable[[], object], until_rows: int | None = None) -> Timing:
        """With `until_rows`, the clock runs on until a query counts that many."""
        # The connector's own work on each poll would take a good part of a core from the server.
        wire = Wire(self.server, "D")
        query = {"sqlText": f"SELECT 1 FROM (SELECT count(*) AS n FROM public.t) WHERE n >= {until_rows}"}

        def to_the_end() -> None:
            start = time.perf_counter()
            work()
            while until_rows and not wire.post("/queries/v1/query-request", query)[1]["total"]:
                if (waited := time.perf_counter() - start) > PATIENCE_SECONDS:
                    raise TimeoutError("the rows did not arrive")
                time.sleep(0.001 + waited / 50)

        before = cpu_seconds(self.server)
        return Timing(seconds_of(to_the_end), cpu_seconds(self.server) - before)

    def check(self, source: Input, table: str = "t") -> None:
        source.check("Moulin", summarize(source.dataset, table, lambda sql: self.client.rows(sql)[0]))


@dataclass
class Bench:
    binary: Path
    work: Path
    inputs: Inputs
    repeats: int
    has_peers: bool
    _loaders: dict[Input, Peer | None] = field(default_factory=dict)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.work) as folder:
            yield Path(folder)

    @contextlib.contextmanager
    def session(self) -> Iterator[Session]:
        with self.scratch() as folder, new_server(self.binary, self.work) as (server, client):
            client.run(
                "ALTER SESSION SET USE_CACHED_RESULT = FALSE", f"CREATE STAGE s URL = 'file://{folder}/'"
            )
            # A new server sets some disk space aside, which is no part of what is timed.
            eventually((server.data_dir / "ballast").exists, True)
            yield Session(server, client, folder)

    def best(self, run: Callable[[], Timing]) -> Timing:
        return min(run() for _ in range(self.repeats))

    def best_of_new_servers(self, run: Callable[[Session, Input], Timing], source: Input) -> Timing:
        def once() -> Timing:
            with self.session() as session:
                return run(session, source)

        return self.best(once)

    def peer(self, name: str, run: Callable[[], float]) -> Peer | None:
        return Peer(min(run() for _ in range(self.repeats)), name) if self.has_peers else None

    def fastest_loader(self, source: Input) -> Peer | None:
        """Of all the peers of `scripts/bench`, each with every one of its settings."""
        if source not in self._loaders:
            self._loaders[source] = min(self._load_by_peers(source)) if self.has_peers else None
        return self._loaders[source]

    def _load_by_peers(self, source: Input) -> Iterable[Peer]:
        threads = len(os.sched_getaffinity(0))
        peers = [one for one in CONTESTANTS if one != MOULIN and one.can_load(source.dataset)]
        if len(source.files) > 1:
            peers.append(CLICKHOUSE_FOR_SMALL_FILES)
        for peer, setting in [(one, setting) for one in peers for setting in one.settings] * self.repeats:
            with self.scratch() as output:
                result = peer.run(Job(source.dataset, source.path, output, threads, setting, self.binary))
            source.check(peer.name, result.summary)
            yield Peer(result.cost.seconds, peer.name)
