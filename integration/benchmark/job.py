"""One load by one engine: what it is given, how it is measured, and what it reports."""

import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmark.datasets import Dataset
from benchmark.summary import Summary


@dataclass(frozen=True)
class Job:
    dataset: Dataset
    source: Path
    output: Path
    """An empty folder for all that the engine stores."""
    threads: int
    setting: str
    moulin_binary: Path


@dataclass(frozen=True)
class Cost:
    seconds: float
    stored_bytes: int
    """What the load added to the folder."""
    peak_resident_bytes: int


@dataclass(frozen=True)
class Result:
    version: str
    cost: Cost
    summary: Summary


def measure(load: Callable[[], object], stored_in: Path, pid: int | None = None) -> Cost:
    """Times `load` until all of `stored_in` is on disk. `pid` does the work, if not this process."""
    bytes_before = _bytes_in(stored_in)
    os.sync()
    start = time.perf_counter()
    load()
    for path in [stored_in, *stored_in.rglob("*")]:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
    seconds = time.perf_counter() - start

    [peak_kib] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid or 'self'}/status").read_text())
    return Cost(seconds, _bytes_in(stored_in) - bytes_before, int(peak_kib) * 1024)


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
