"""The clients that feed a server until it dies: one thread for each way that rows can arrive.

They run in a process of their own, because Snowflake's clients retry for minutes when a server is gone and
cannot be interrupted. Each attempt and each acknowledgement is appended to a journal as it happens.
"""

import os
import random
import tempfile
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from harness.clients import Client, KeyPair, ingest_manager
from harness.files import drop_file
from harness.server import HOST

DATABASE = "CRASH"
LARGE_ROWS = 600
PAYLOAD_CHARACTERS = 300
"""So many random characters, in that many rows, are too much for a partition inside the catalog."""


class Route(StrEnum):
    """A way into a table. The table, and any stage, folder and pipe, have the route's name."""

    WATCHED = "watched"
    UPLOADED = "uploaded"
    ANNOUNCED = "announced"
    COPIED = "copied"
    INSERTED = "inserted"


@dataclass(frozen=True)
class Parcel:
    """The rows of one file or INSERT. Each row is the parcel's number, a line number and a payload."""

    number: int
    rows: int

    def payloads(self) -> list[str]:
        # Large parcels share their payloads, so that INSERT can select them from one table.
        generator = random.Random(0 if self.rows == LARGE_ROWS else self.number)
        return [generator.randbytes(PAYLOAD_CHARACTERS // 2).hex() for _ in range(self.rows)]

    def csv(self) -> str:
        return "".join(f"{self.number},{line},{payload}\n" for line, payload in enumerate(self.payloads()))

    def values(self) -> str:
        return ", ".join(
            f"({self.number}, {line}, '{payload}')" for line, payload in enumerate(self.payloads())
        )


@dataclass(frozen=True)
class Delivery:
    """Parcels that are sent, and acknowledged, together."""

    number: int
    route: Route
    parcels: tuple[Parcel, ...]


@dataclass(frozen=True)
class Destination:
    port: int
    password: str
    key_pair: KeyPair
    inbox: Path

    def connect(self) -> Client:
        return Client(
            HOST, self.port, user="ADMIN", password=self.password, database=DATABASE, schema="PUBLIC"
        )


def folder_of(delivery: Delivery) -> str:
    """Some deliveries go to the top of their stage, some to a folder in use, and some to a new one."""
    return ("", "shared/", f"own/{delivery.number}/")[delivery.parcels[0].number % 3]


def write_files(delivery: Delivery, root: Path) -> list[str]:
    keys = [f"{folder_of(delivery)}{parcel.number}.csv" for parcel in delivery.parcels]
    for key, parcel in zip(keys, delivery.parcels, strict=True):
        if not (root / key).exists():
            drop_file(root / key, parcel.csv())
    return keys


def sender(route: Route, destination: Destination) -> Callable[[Delivery], object]:
    """A function that returns once its delivery is acknowledged."""
    folder = destination.inbox / route
    if route is Route.WATCHED:
        return lambda delivery: write_files(delivery, folder)

    if route is Route.ANNOUNCED:
        from snowflake.ingest import StagedFile

        manager = ingest_manager(
            HOST, destination.port, f"{DATABASE}.PUBLIC.ANNOUNCED", destination.key_pair, "ADMIN"
        )
        return lambda delivery: manager.ingest_files(
            [StagedFile(key, None) for key in write_files(delivery, folder)]
        )

    client = destination.connect()

    def upload(delivery: Delivery) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as local:
            write_files(delivery, Path(local))
            below = folder_of(delivery)
            client.run(f"PUT 'file://{local}/{below}*.csv' '@uploaded/{below}' AUTO_COMPRESS = FALSE")

    def copy(delivery: Delivery) -> None:
        files = ", ".join(f"'{key}'" for key in write_files(delivery, folder))
        client.run(f"COPY INTO copied FROM @copied FILES = ({files})")

    def insert(delivery: Delivery) -> None:
        [parcel] = delivery.parcels
        if parcel.rows == LARGE_ROWS:
            client.run(f"INSERT INTO inserted SELECT {parcel.number}, line, payload FROM large_parcel")
        else:
            client.run(f"INSERT INTO inserted VALUES {parcel.values()}")

    return {Route.UPLOADED: upload, Route.COPIED: copy, Route.INSERTED: insert}[route]


def send_all(deliveries: Sequence[Delivery], destination: Destination, journal_path: Path) -> None:
    """The body of the senders' process. The first failure ends it with status 1, its cause in the journal."""
    journal = os.open(journal_path, os.O_WRONLY | os.O_APPEND)

    def send_route(route: Route) -> None:
        send = sender(route, destination)
        for delivery in deliveries:
            if delivery.route is route:
                os.write(journal, f"sent {delivery.number}\n".encode())
                send(delivery)
                os.write(journal, f"acknowledged {delivery.number}\n".encode())

    threads = ThreadPoolExecutor(len(Route))
    routes = [threads.submit(send_route, route) for route in {delivery.route for delivery in deliveries}]
    for route in wait(routes, return_when=FIRST_EXCEPTION).done:
        if failure := route.exception():
            os.write(journal, f"failed {traceback.format_exception(failure)!r}\n".encode())
            os._exit(1)
    os._exit(0)
