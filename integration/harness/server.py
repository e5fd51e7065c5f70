"""One `moulin serve` process on a free loopback port, which can be stopped, killed and started again."""

import os
import re
import select
import subprocess
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.clients import Client, KeyPair, ingest_manager

ADMIN_PASSWORD = "integration-test-password"
REPOSITORY = Path(__file__).resolve().parents[2]
HOST = "127.0.0.1"
WAIT_SECONDS = 60


def first_line(process: subprocess.Popen[str]) -> str:
    """Empty if the process ends without one, and "nothing" if none comes in time."""
    output = process.stdout
    assert output is not None
    return output.readline() if select.select([output], [], [], WAIT_SECONDS)[0] else "nothing"


def built_binary(profile: str) -> Path:
    """Where `cargo build`, run in the repository, leaves the binary."""
    return REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / profile / "moulin"


class ServerExited(Exception):
    """The server ended before it was listening. The message has its log."""


class Server:
    """`environment` and `arguments` add to the defaults, and may be changed between starts."""

    def __init__(
        self,
        binary: Path,
        data_dir: Path,
        allow_dir: Path,
        log_file: Path,
        environment: Mapping[str, str] | None = None,
        arguments: Sequence[str | Path] = (),
    ) -> None:
        self.binary = binary
        self.data_dir = data_dir
        self.allow_dir = allow_dir
        self.log_file = log_file
        self.environment = {"MOULIN_ADMIN_PASSWORD": ADMIN_PASSWORD, **(environment or {})}
        self.arguments = list(arguments)
        self.port = 0
        self.scheme = "http"
        self._process: subprocess.Popen[str] | None = None

    @property
    def process(self) -> subprocess.Popen[str]:
        assert self._process is not None, "the server was never started"
        return self._process

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def url(self) -> str:
        return f"{self.scheme}://{HOST}:{self.port}"

    def log(self) -> str:
        """The standard error of every start so far."""
        return self.log_file.read_text(errors="replace")

    def start(self) -> None:
        """Returns once the server is listening, on a new port."""
        assert not self.running, "the server is already running"
        command: list[str | Path] = [self.binary, "serve", "--data", self.data_dir, "--listen", f"{HOST}:0"]
        # Any test, drill or benchmark can be run with encryption at rest.
        inherited = {
            name: text
            for name, text in os.environ.items()
            if name == "MOULIN_ENCRYPT_DATA" or not name.startswith("MOULIN_")
        }
        if url := os.environ.get("MOULIN_TEST_CATALOG"):
            inherited["MOULIN_CATALOG"] = f"{url}?schema=test_{zlib.crc32(bytes(self.data_dir))}"
        with self.log_file.open("ab") as log:
            self._process = subprocess.Popen(
                [*command, "--allow-dir", self.allow_dir, *self.arguments],
                env=inherited | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        line = first_line(self._process)
        if not line:
            raise ServerExited(f"exit status {self.wait()}\n{self.log()}")
        listening = re.fullmatch(rf"Moulin is listening on (https?)://{HOST}:(\d+)\n", line)
        if not listening:
            self.kill()
            raise AssertionError(f"the server printed {line!r} at start\n{self.log()}")
        self.scheme, self.port = listening[1], int(listening[2])

    def wait(self) -> int:
        """Waits for the process to end, and returns its exit status."""
        with self.process:
            try:
                return self.process.wait(WAIT_SECONDS)
            finally:
                self.process.kill()

    def stop(self) -> None:
        """Asks for a clean shutdown, which must succeed."""
        self.process.terminate()
        status = self.wait()
        assert status == 0, f"the server shut down with status {status}\n{self.log()}"

    def kill(self) -> None:
        """`kill -9`, if the server runs."""
        if self._process is not None:
            self._process.kill()
            self.wait()

    def restart(self) -> None:
        self.stop()
        self.start()

    def connect(self, **options: Any) -> Client:
        """A session as ADMIN. `options` go to the connector; `authenticator` replaces the password."""
        password = {} if "authenticator" in options else {"password": ADMIN_PASSWORD}
        return Client(HOST, self.port, **{"user": "ADMIN", "protocol": self.scheme, **password, **options})

    def ingest_manager(self, pipe: str, key_pair: KeyPair, user: str = "ADMIN") -> Any:
        """snowflake-ingest's `SimpleIngestManager` for the pipe `DATABASE.SCHEMA.NAME`."""
        return ingest_manager(HOST, self.port, pipe, key_pair, user)
