"""Nodes on one catalog in PostgreSQL."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from harness.server import Server
from harness.services.postgres import Postgres
from harness.services.relay import Relay


class Cluster:
    """Its nodes share an inbox and `environment`. They are killed at the end of the block."""

    def __init__(
        self, binary: Path, postgres: Postgres, folder: Path, environment: Mapping[str, str] | None = None
    ) -> None:
        self.binary = binary
        self.postgres = postgres
        self.folder = folder
        self.catalog = postgres.new_catalog()
        self.inbox = folder / "inbox"
        self.inbox.mkdir(exist_ok=True)
        self.environment = {"MOULIN_SHARED_DIR": str(folder / "shared"), **(environment or {})}
        self.nodes: list[Server] = []
        self.relays: dict[Server, Relay] = {}

    def add(self, is_relayed: bool = False) -> Server:
        """Starts another node. Its relay, if it has one, is in `relays`."""
        name, environment = f"node{len(self.nodes)}", {"MOULIN_CATALOG": self.catalog, **self.environment}
        node = Server(self.binary, self.folder / name, self.inbox, self.folder / f"{name}.log", environment)
        if is_relayed:
            relay = self.relays[node] = Relay(self.postgres.port)
            node.environment["MOULIN_CATALOG"] = self.catalog.replace(f":{relay.target}/", f":{relay.port}/")
        self.nodes.append(node)
        node.start()
        return node

    def sql(self, statement: str) -> str:
        """Runs a statement on the catalog's own tables."""
        return self.postgres.sql(f"SET search_path = {self.catalog.rpartition('=')[2]}", statement)

    def size(self) -> int:
        """How many nodes the catalog lists."""
        return int(self.sql("SELECT count(*) FROM nodes WHERE gone_at IS NULL"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.kill()
        for relay in self.relays.values():
            relay.close()
