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
    peak_resident_bytes: int


@dataclass(frozen=True)
class Result:
    version: str
    cost: Cost
    summary: Summary


def measure(load: Callable[[], object], stored_in: Path, pid: int | None = None) -> Cost:
    """Times `load` until all of `stored_in` is on disk. `pid` does the work, if not this process."""
    os.sync()
    start = time.perf_counter()
    load()
    paths = [stored_in, *stored_in.rglob("*")]
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
    seconds = time.perf_counter() - start

    [peak_kib] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid or 'self'}/status").read_text())
    return Cost(seconds, sum(path.stat().st_size for path in paths if path.is_file()), int(peak_kib) * 1024)
