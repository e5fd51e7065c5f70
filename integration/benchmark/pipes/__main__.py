"""Measures pipes: latency, many small files, memory with a large backlog, and the cost of idle pipes."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmark.__main__ import build_release, describe_machine
from benchmark.pipes import footprint, latency, small_files
from harness.server import REPOSITORY

PARTS = {
    "latency": latency.report,
    "small-files": small_files.report,
    "backlog": footprint.report_backlog,
    "idle": footprint.report_idle,
}


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench-pipes", description=__doc__)
    parser.add_argument("--part", choices=PARTS, action="append", help="run only this part")
    parser.add_argument("--scale", type=float, default=1.0, help="of every count (default: 1)")
    parser.add_argument("--binary", type=Path, help="the moulin to time (default: build the release binary)")
    parser.add_argument(
        "--work", type=Path, default=REPOSITORY / ".tools", help="a folder on the disk to use"
    )
    options = parser.parse_args()
    binary = options.binary.resolve() if options.binary else build_release()
    print(describe_machine(len(os.sched_getaffinity(0))))
    for part in options.part or PARTS:
        with tempfile.TemporaryDirectory(prefix="bench-pipes-", dir=options.work.resolve()) as work:
            PARTS[part](binary, Path(work), options.scale)


if __name__ == "__main__":
    main()
