"""A remote warehouse's cluster: `moulin warehouse` processes on loopback."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.server import HOST, first_line
from harness.waiting import eventually

WORKER_SECRET = "a secret for the integration tests"
SERVER_ENVIRONMENT = {"MOULIN_WORKER_SECRET": WORKER_SECRET}


class Process:
    """It is listening once it is made."""

    def __init__(self, command: Sequence[str | Path], log_file: Path, environment: Mapping[str, str]) -> None:
        self.log_file = log_file
        inherited = {name: text for name, text in os.environ.items() if not name.startswith("MOULIN_")}
        with log_file.open("ab") as log:
            self.process = subprocess.Popen(
                command,
                env={**inherited, **SERVER_ENVIRONMENT, **environment},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        line = first_line(self.process)
        listening = re.fullmatch(r"The \w+ is listening on (\S+)\n", line)
        if not listening:
            self.kill()
            raise AssertionError(f"it printed {line!r} at start\n{self.log()}")
        self.address = listening[1]

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def kill(self) -> None:
        with self.process:
            self.process.kill()


class Cluster:
    """`tables` tells executors where the files are: `--data DIR` or `--store URL`."""

    def __init__(
        self,
        binary: Path,
        folder: Path,
        tables: Sequence[str | Path],
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.binary, self.folder, self.tables = binary, folder, tables
        self.environment = {"MOULIN_THREADS": "2", **(environment or {})}
        self.scratch = folder / "scratch"
        self.processes: list[Process] = []
        self.executors: list[Process] = []
        self.scheduler = self.start_scheduler(f"{HOST}:0")
        self.address = self.scheduler.address

    def _start(self, *arguments: str | Path) -> Process:
        log_file = self.folder / f"{arguments[0]}-{len(self.processes)}.log"
        self.processes.append(Process([self.binary, "warehouse", *arguments], log_file, self.environment))
        return self.processes[-1]

    def start_scheduler(self, address: str) -> Process:
        self.scheduler = self._start("scheduler", "--listen", address)
        return self.scheduler

    def add_executor(self, scheduler: str | None = None) -> Process:
        executor = self._start(
            "executor", "--scheduler", scheduler or self.address, "--scratch", self.scratch, *self.tables
        )
        eventually(lambda: "taking tasks" in executor.log(), True)
        self.executors.append(executor)
        return executor

    def files_of(self, executor: Process) -> list[Path]:
        """The rows that it holds for jobs. It keeps its own folder open."""
        opened = [Path(os.path.realpath(link)) for link in Path(f"/proc/{executor.process.pid}/fd").iterdir()]
        [own] = {path for path in opened if path.parent == self.scratch}
        return [
            Path(folder, name)
            for folder, _, names in os.walk(own)
            for name in names
            if name.endswith(".arrow")
        ]

    def close(self) -> None:
        for process in self.processes:
            process.kill()
        panics = [process.log() for process in self.processes if "panicked" in process.log()]
        assert not panics, panics[0]
