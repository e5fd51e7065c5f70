"""What every source can do."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

from harness.clients import Client
from harness.server import Server
from harness.services.proxy import FaultProxy

Batch = Any
"""Whatever a source needs to deliver some rows again."""


class Source(ABC):
    """Feeds one pipe with rows that are one number each. A `with` block closes it."""

    name: ClassVar[str]
    has_service: ClassVar[bool] = True
    """Whether the server depends on something that `outage` can take away."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.proxies: list[FaultProxy] = []

    @abstractmethod
    def create(self, client: Client, table: str, pipe: str) -> None:
        """Creates the pipe and all that it needs, in the client's schema. The table `(id INT)` exists."""

    @abstractmethod
    def send(self, ids: Sequence[int]) -> Batch:
        """Returns once the source has accepted the rows, which must then load exactly once."""

    @abstractmethod
    def redeliver(self, batch: Batch) -> None:
        """Delivers a batch again, as the source does when an acknowledgement is lost."""

    def send_all(self, batches: Sequence[Sequence[int]], order: Sequence[int]) -> None:
        """The server hears of the batches in the order of these indexes."""
        for index in order:
            self.send(batches[index])

    @contextlib.contextmanager
    def outage(self) -> Iterator[None]:
        """The server cannot reach the source's services, though `send` still can."""
        for proxy in self.proxies:
            proxy.down()
        try:
            yield
        finally:
            for proxy in self.proxies:
                proxy.up()

    def close(self) -> None:
        for proxy in self.proxies:
            proxy.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
