"""One data folder through a series of crashes, and the check that it kept every promise.

A delivery that was acknowledged is never sent again, so nothing can make up for its loss. One that was not is
sent again after the restart, as a client would, and must not double. The exception is an INSERT, which a
client cannot safely repeat: its rows must be there once or not at all.
"""

import itertools
import json
import multiprocessing
import random
import signal
import time
from collections.abc import Callable, Iterable
from enum import Enum

import snowflake.connector

from harness.clients import Client, KeyPair
from harness.crash.disk import NO_STEP, Disk, FailPoint
from harness.crash.senders import DATABASE, LARGE_ROWS, Delivery, Destination, Parcel, Route, send_all
from harness.server import Server, ServerExited
from harness.waiting import eventually

PASSWORD_FILE = "admin-password"
COLUMNS = "(parcel INT, line INT, payload VARCHAR)"

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["harness.crash.senders", "snowflake.ingest"])


class BrokenPromise(AssertionError):
    """The server lost, doubled or changed something, or cannot use its own data folder."""


class Crash(Enum):
    KILL = "the process dies, and the system keeps all its writes"
    POWER_CUT = "all that was not synced is lost"
    POWER_CUT_KEEPING_REMOVALS = "all that was not synced is lost, but removed files stay removed"


class Trial:
    """`server` is not started yet, and has its data folder on `disk`."""

    def __init__(self, server: Server, disk: Disk, key_pair: KeyPair, seed: int) -> None:
        self.server = server
        self.disk = disk
        self.random = random.Random(seed)
        self.skipped_syncs = NO_STEP
        self.settings: dict[str, str] = {}
        self._key_pair = key_pair
        self._journal = server.log_file.with_name("journal")
        self._journal.touch()
        self._deliveries: list[Delivery] = []
        self._parcel_numbers = itertools.count(1)
        self._password = ""

    def start(self, fail_point: FailPoint | None = None) -> bool:
        """False if the server came to the fail point before it was listening."""
        self.server.environment = self.disk.environment(fail_point, self.skipped_syncs) | self.settings
        try:
            self.server.start()
        except ServerExited as exited:
            if fail_point and self.server.process.returncode == -signal.SIGKILL:
                return False
            raise BrokenPromise(f"the server does not start: {exited}") from None
        return True

    def set_up(self) -> None:
        """Creates the tables, stages and pipes on the running server."""
        self._password = (self.server.data_dir / PASSWORD_FILE).read_text().strip()
        with self.server.connect(password=self._password) as client:
            self._key_pair.grant(client)
            client.run(
                f"CREATE DATABASE {DATABASE}", f"USE SCHEMA {DATABASE}.PUBLIC", "CREATE STAGE uploaded"
            )
            # Without history, maintenance deletes partitions as soon as it has merged them.
            client.run(
                f"ALTER DATABASE {DATABASE} SET DATA_RETENTION_TIME_IN_DAYS = 0 FAIL_SAFE_TIME_IN_DAYS = 0"
            )
            for route in Route:
                (self.server.allow_dir / route).mkdir()
                client.run(f"CREATE TABLE {route} {COLUMNS}")
            for route in (Route.WATCHED, Route.ANNOUNCED, Route.COPIED):
                client.run(f"CREATE STAGE {route} URL = 'file://{self.server.allow_dir / route}/'")
            for route in (Route.WATCHED, Route.UPLOADED, Route.ANNOUNCED):
                automatic = route is not Route.ANNOUNCED
                client.run(
                    f"CREATE PIPE {route} AUTO_INGEST = {automatic} AS COPY INTO {route} FROM @{route}"
                )
            (self.server.allow_dir / Route.COPIED / "large_parcel").write_text(Parcel(0, LARGE_ROWS).csv())
            client.run(f"CREATE TABLE large_parcel {COLUMNS}")
            client.run("COPY INTO large_parcel FROM @copied FILES = ('large_parcel')")

    def plan(
        self, deliveries_per_route: int, files_max: int, large_share: float, routes: Iterable[Route] = Route
    ) -> None:
        """Adds deliveries for the next `send`. `large_share` of them hold one large parcel."""
        for _, route in itertools.product(range(deliveries_per_route), routes):
            count = 1 if route is Route.INSERTED else self.random.randint(1, files_max)
            sizes = [self.random.randint(1, 5) for _ in range(count)]
            if self.random.random() < large_share:
                sizes[self.random.randrange(count)] = LARGE_ROWS
            parcels = tuple(Parcel(next(self._parcel_numbers), rows) for rows in sizes)
            self._deliveries.append(Delivery(len(self._deliveries), route, parcels))

    def send(self, kill_at: float | None = None) -> None:
        """Sends what is owed, until it is done or the server is dead.

        With `kill_at`, the server is killed soon after that share of the deliveries has been begun.
        """
        sent, acknowledged = self._recorded("sent"), self._recorded("acknowledged")
        owed = [
            delivery
            for delivery in self._deliveries
            if str(delivery.number) not in (sent if delivery.route is Route.INSERTED else acknowledged)
        ]
        delay = self.random.uniform(0, 0.03)
        senders = _PROCESSES.Process(target=send_all, args=(owed, self._destination(), self._journal))
        senders.start()
        try:
            while senders.is_alive() and self.server.running:
                if kill_at is not None and len(self._recorded("sent")) - len(sent) >= kill_at * len(owed):
                    time.sleep(delay)
                    self.server.kill()
                senders.join(0.005)
            # Time to record a reply that got out just before the server died, or for a dying server to end.
            senders.join(0.1)
            if senders.exitcode and not _within(5, lambda: not self.server.running):
                raise AssertionError(f"a sender failed while the server ran: {self._recorded('failed')[-1]}")
        finally:
            senders.kill()
            senders.join()

    def crash(self, crash: Crash) -> None:
        """Kills the server if it still runs."""
        self.server.kill()
        status = self.server.process.returncode
        assert status in (0, -signal.SIGKILL), f"the server ended by itself with status {status}"
        if crash is not Crash.KILL:
            self.disk.cut_power(keep_removals=crash is Crash.POWER_CUT_KEEPING_REMOVALS)

    def check(self, pipe_seconds: float = 60) -> int:
        """Holds the running server to all that it acknowledged, and returns the number of parcels in that."""
        password_file = self.server.data_dir / PASSWORD_FILE
        if not password_file.exists() or password_file.read_text().strip() != self._password:
            raise BrokenPromise("the generated password is lost")
        try:
            with self._destination().connect() as client:
                for route in (Route.COPIED, Route.INSERTED):
                    self._check_table(client, route, route, 0)
                for route in (Route.WATCHED, Route.UPLOADED, Route.ANNOUNCED):
                    self._check_table(client, route, route, pipe_seconds)
                # An uploaded file is a promise of its own, even once its rows are loaded.
                client.run(f"CREATE OR REPLACE TABLE reread {COLUMNS}", "COPY INTO reread FROM @uploaded")
                self._check_table(client, "reread", Route.UPLOADED, 0)
        except snowflake.connector.Error as error:
            raise BrokenPromise(f"a statement fails: {error}") from None
        return sum(len(self._parcels(route, "acknowledged")) for route in Route)

    def _check_table(self, client: Client, table: str, route: Route, seconds: float) -> None:
        promised, possible = self._parcels(route, "acknowledged"), self._parcels(route, "sent")
        if seconds:
            _within(
                seconds, lambda: _is_idle(client, route) and _parcel_count(client, table) >= len(promised)
            )
        found = {
            number: facts
            for number, *facts in client.rows(
                "SELECT parcel, count(*), count(DISTINCT line), min(payload), max(payload)"
                f" FROM {table} GROUP BY parcel"
            )
        }
        if lost := promised.keys() - found.keys():
            raise BrokenPromise(f"{table} lacks {len(lost)} acknowledged parcels, such as {min(lost)}")
        for number, facts in found.items():
            if number not in possible:
                raise BrokenPromise(f"{table} has parcel {number}, which was never sent")
            payloads = possible[number].payloads()
            if facts != [len(payloads), len(payloads), min(payloads), max(payloads)]:
                raise BrokenPromise(f"{table} has {possible[number]} as {facts}")

    def _destination(self) -> Destination:
        return Destination(self.server.port, self._password, self._key_pair, self.server.allow_dir)

    def _recorded(self, event: str) -> list[str]:
        entries = (line.partition(" ") for line in self._journal.read_text().splitlines())
        return [detail for name, _, detail in entries if name == event]

    def _parcels(self, route: Route, event: str) -> dict[int, Parcel]:
        deliveries = [self._deliveries[int(number)] for number in self._recorded(event)]
        return {
            parcel.number: parcel for each in deliveries if each.route is route for parcel in each.parcels
        }


def _is_idle(client: Client, pipe: str) -> bool:
    pending: int = json.loads(client.value(f"SELECT SYSTEM$PIPE_STATUS('{pipe}')"))["pendingFileCount"]
    return pending == 0


def _parcel_count(client: Client, table: str) -> int:
    return int(client.value(f"SELECT count(DISTINCT parcel) FROM {table}"))


def _within(seconds: float, condition: Callable[[], bool]) -> bool:
    try:
        eventually(condition, True, seconds)
    except AssertionError:
        return False
    return True
