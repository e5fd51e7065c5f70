"""A new server for one measurement, and what its process has used."""

import contextlib
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from harness import Client, Server
from harness.pipes import open_own

PATIENCE_SECONDS = 1800


@contextlib.contextmanager
def new_server(
    binary: Path, work: Path, environment: Mapping[str, str] | None = None
) -> Iterator[tuple[Server, Client]]:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        server = Server(binary, Path(folder, "data"), work, Path(folder, "log"), environment)
        server.start()
        try:
            with open_own(server) as client:
                yield server, client
        finally:
            server.kill()


def cpu_seconds(server: Server) -> float:
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(server: Server) -> float:
    [kib] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())
    return int(kib) / 1024


def wait_until(holds: Callable[[], bool], pause: float) -> None:
    """Unlike the tests' `eventually`, it keeps one pace, so that the time it takes can be trusted."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError("the pipe did not get there")
        time.sleep(pause)


def row_count(client: Client) -> int:
    return int(client.value("SELECT count(*) FROM t"))
