"""PostgreSQL, for catalogs. As a program, it runs a command with a database in `MOULIN_TEST_CATALOG`."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path

from harness.server import HOST
from harness.services.process import Service

NOBODY = 65534
GUARDED_USER = "guarded"
"""The one user who needs a password and TLS, once a test has created it."""


class Postgres(Service):
    name = "postgres"

    def __init__(self, folder: Path, is_durable: bool = False) -> None:
        super().__init__(folder)
        self.is_durable = is_durable
        # It refuses to run as root, and another user cannot reach root's folders.
        self.own_folder = Path(tempfile.mkdtemp(prefix="moulin-postgres-"))
        self.data = self.own_folder / "data"
        self._hand_over(self.own_folder)
        options = ["--auth=trust", "--no-sync", "--username=postgres", "--encoding=UTF8", "--locale=C"]
        subprocess.run(self._program("initdb", *options, self.data), check=True, capture_output=True)
        rules = [f"hostssl all {GUARDED_USER} all scram-sha-256", "host all postgres all trust"]
        self.write("pg_hba.conf", "\n".join(rules))

    def _hand_over(self, path: Path) -> None:
        if os.geteuid() == 0:
            os.chown(path, NOBODY, NOBODY)

    def _program(self, name: str, *arguments: str | Path) -> list[str | Path]:
        as_nobody = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        program = (self.home() / "bin" / name).resolve()
        return [*(as_nobody if os.geteuid() == 0 else []), "env", "-C", self.own_folder, program, *arguments]

    def write(self, name: str, text: str) -> None:
        """Puts a file that only the server may read in its data folder."""
        path = self.data / name
        path.write_text(text)
        path.chmod(0o600)
        self._hand_over(path)

    def command(self) -> Sequence[str | Path]:
        settings = [f"listen_addresses={HOST}", "unix_socket_directories=", "max_connections=400"]
        settings.append(f"fsync={self.is_durable}")
        return self._program(
            "postgres", "-D", self.data, "-p", str(self.port), *(f"--{each}" for each in settings)
        )

    def is_ready(self) -> bool:
        probe = self._program("pg_isready", "-q", "-h", HOST, "-p", str(self.port), "-U", "postgres")
        return subprocess.run(probe, check=False).returncode == 0

    @property
    def url(self) -> str:
        return f"postgres://postgres@{HOST}:{self.port}/postgres"

    def new_catalog(self) -> str:
        """The URL of a schema that nobody has used."""
        return f"{self.url}?schema=test_{uuid.uuid4().hex}"

    def sql(self, *statements: str) -> str:
        command = self._program("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", self.url)
        command += [f"--command={statement}" for statement in statements]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    def stop(self) -> None:
        self._end(signal.SIGINT)

    def kill(self) -> None:
        """Every process ends at once, and the next start recovers from the log."""
        self._end(signal.SIGQUIT)

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.own_folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as logs, Postgres(Path(logs)) as postgres:
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | {"MOULIN_TEST_CATALOG": postgres.url}))
