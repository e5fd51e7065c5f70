"""The sources whose batches are files. Writing a file and announcing it are separate steps, so that a test
can lose, repeat or reorder announcements."""

import contextlib
import tempfile
import uuid
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from harness.clients import Client, KeyPair
from harness.files import drop_file
from harness.server import Server
from harness.services.proxy import FaultProxy
from harness.sources.queues import EventQueue
from harness.sources.source import Source


class AnyBucket(Protocol):
    name: str
    endpoint: str

    def stage_sql(self, path: str = "", endpoint: str | None = None) -> str: ...

    def put(self, key: str, content: str | bytes) -> None: ...


class FileSource(Source):
    pipe_options = ""
    """May be set before `create`, as to a short RECONCILE_INTERVAL."""

    @abstractmethod
    def write(self, key: str, content: str) -> None: ...

    @abstractmethod
    def announce(self, key: str) -> None: ...

    def put(self, ids: Sequence[int]) -> str:
        """Writes a file without announcing it, and returns its key."""
        key = f"{uuid.uuid4().hex[:16]}.csv"
        self.write(key, "".join(f"{n}\n" for n in ids))
        return key

    def send(self, ids: Sequence[int]) -> str:
        key = self.put(ids)
        self.announce(key)
        return key

    def redeliver(self, batch: str) -> None:
        self.announce(batch)

    def send_all(self, batches: Sequence[Sequence[int]], order: Sequence[int]) -> None:
        keys = [self.put(ids) for ids in batches]
        for index in order:
            self.announce(keys[index])

    def create_pipe(self, client: Client, table: str, pipe: str, stage: str, options: str) -> None:
        client.run(
            f"CREATE STAGE {pipe}_stage {stage}",
            f"CREATE PIPE {pipe} {options} {self.pipe_options} AS COPY INTO {table} FROM @{pipe}_stage",
        )


class FolderSource(FileSource):
    """A file is written beside a watched folder, and announced by moving it in or reopening it."""

    name = "folder"

    def __init__(self, server: Server) -> None:
        super().__init__(server)
        self.parent = Path(tempfile.mkdtemp(prefix="source-", dir=server.allow_dir))
        self.folder = self.parent / "watched"
        self.folder.mkdir()

    def create(self, client: Client, table: str, pipe: str) -> None:
        self.create_pipe(client, table, pipe, f"URL = 'file://{self.folder}/'", "AUTO_INGEST = TRUE")

    def write(self, key: str, content: str) -> None:
        drop_file(self.parent / key, content)

    def announce(self, key: str) -> None:
        if (self.parent / key).exists():
            (self.parent / key).rename(self.folder / key)
        else:
            (self.folder / key).open("a").close()

    @contextlib.contextmanager
    def outage(self) -> Iterator[None]:
        watched = self.folder
        self.folder = watched.rename(self.parent / "away")
        try:
            yield
        finally:
            self.folder = self.folder.rename(watched)


class BucketSource(FileSource):
    """Without `proxied`, the server reaches the services directly, and `outage` does nothing."""

    def __init__(self, server: Server, bucket: AnyBucket, proxied: bool) -> None:
        super().__init__(server)
        self.bucket = bucket
        self.proxied = proxied
        self.stage_sql = bucket.stage_sql(endpoint=self.proxy_to(bucket.endpoint))

    def proxy_to(self, url: str) -> str | None:
        if not self.proxied:
            return None
        self.proxies.append(FaultProxy(url))
        return self.proxies[-1].url

    def write(self, key: str, content: str) -> None:
        self.bucket.put(key, content)


class QueueSource(BucketSource):
    """A bucket of any cloud, whose events come through that cloud's queue."""

    name = "queue"

    def __init__(self, server: Server, bucket: AnyBucket, queue: EventQueue, proxied: bool = True) -> None:
        super().__init__(server, bucket, proxied)
        self.queue = queue
        self.integration = f"QUEUE_OF_{bucket.name.upper()}"

    def create(self, client: Client, table: str, pipe: str) -> None:
        options = self.queue.integration_sql(self.proxy_to(self.queue.url))
        client.run(f"CREATE NOTIFICATION INTEGRATION {self.integration} {options}")
        self.create_pipe(
            client, table, pipe, self.stage_sql, f"AUTO_INGEST = TRUE INTEGRATION = '{self.integration}'"
        )

    def announce(self, key: str) -> None:
        self.queue.announce(self.bucket.name, key)


class ListedSource(BucketSource):
    """A bucket without a queue."""

    name = "listed"
    pipe_options = "RECONCILE_INTERVAL = '1 second'"

    def __init__(self, server: Server, bucket: AnyBucket, proxied: bool = True) -> None:
        super().__init__(server, bucket, proxied)

    def create(self, client: Client, table: str, pipe: str) -> None:
        self.create_pipe(client, table, pipe, self.stage_sql, "AUTO_INGEST = TRUE")

    def announce(self, key: str) -> None:
        """Every listing shows every file again."""


class RestSource(BucketSource):
    """A bucket whose files `snowflake-ingest` announces. `announce` raises while the server is down."""

    name = "rest"

    def __init__(self, server: Server, bucket: AnyBucket, key_pair: KeyPair, proxied: bool = True) -> None:
        super().__init__(server, bucket, proxied)
        self.key_pair = key_pair
        self._managers: dict[int, Any] = {}

    def create(self, client: Client, table: str, pipe: str) -> None:
        self.key_pair.grant(client)
        self.create_pipe(client, table, pipe, self.stage_sql, "")
        [(database, schema)] = client.rows("SELECT current_database(), current_schema()")
        self.pipe = f"{database}.{schema}.{pipe.upper()}"

    def announce(self, key: str) -> None:
        from snowflake.ingest import StagedFile

        if (port := self.server.port) not in self._managers:
            self._managers = {port: self.server.ingest_manager(self.pipe, self.key_pair)}
        self._managers[port].ingest_files([StagedFile(key, None)])
