"""Loads each file into each engine, checks that all stored the same rows, and prints what it cost them."""

import argparse
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmark.contestants import CONTESTANTS, MOULIN, Contestant
from benchmark.datasets import DATASETS, Dataset
from benchmark.generate import ensure_file
from benchmark.job import Job, Result
from benchmark.summary import differences
from harness.server import REPOSITORY, built_binary

Standings = dict[Contestant, tuple[str, Result]]
"""Each contestant's fastest run, and the setting that gave it."""


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options() -> argparse.Namespace:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument(
        "--scale", type=float, default=1.0, help="TPC-H scale factor, for every file (default: 1)"
    )
    parser.add_argument("--repeats", type=positive, default=3, help="runs of each setting (default: 3)")
    parser.add_argument(
        "--threads", type=positive, default=cores, help=f"for every engine (default: {cores})"
    )
    parser.add_argument("--binary", type=Path, help="the moulin to time (default: build the release binary)")
    parser.add_argument(
        "--data",
        type=Path,
        help="the folder of the input files, which are made if absent; the engines write below it"
        " (default: .tools/bench-data/SCALE)",
    )
    parser.add_argument("--file", choices=DATASETS, action="append", help="load only this file")
    options = parser.parse_args()
    options.data = (options.data or REPOSITORY / ".tools" / "bench-data" / f"{options.scale:g}").resolve()
    return options


def build_release() -> Path:
    subprocess.run(
        ["cargo", "build", "--release", "--locked", "--package", "moulin"], cwd=REPOSITORY, check=True
    )
    return built_binary("release")


def describe_machine(threads: int) -> str:
    processors = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{processors[0]}, {threads} threads, {memory_gib:.0f} GiB, Linux {platform.release()}"


def warm_page_cache(path: Path) -> None:
    with path.open("rb", buffering=0) as file:
        while file.read(1 << 20):
            pass


def race(dataset: Dataset, source: Path, binary: Path, threads: int, repeats: int) -> Standings:
    """The engines take turns, so that a slow spell of the machine falls on all of them."""
    able = [contestant for contestant in CONTESTANTS if dataset.format not in contestant.cannot_read]
    entries = [(contestant, setting) for contestant in able for setting in contestant.settings]
    standings: Standings = {}
    for contestant, setting in entries * repeats:
        warm_page_cache(source)
        with tempfile.TemporaryDirectory(prefix="output-", dir=source.parent) as output:
            result = contestant.run(Job(dataset, source, Path(output), threads, setting, binary))
        print(f"  {contestant.name} ({setting}): {result.cost.seconds:.2f} s", file=sys.stderr)

        for other, (_, earlier) in standings.items():
            if wrong := differences(earlier.summary, result.summary):
                sys.exit("\n  ".join([f"{contestant.name} ({setting}) disagrees with {other.name}:", *wrong]))
        if contestant not in standings or result.cost.seconds < standings[contestant][1].cost.seconds:
            standings[contestant] = setting, result
    return standings


def report(source: Path, standings: Standings) -> None:
    fastest_peer = min(result.cost.seconds for who, (_, result) in standings.items() if who != MOULIN)
    summary = standings[MOULIN][1].summary
    print(f"\n{source.name}: {source.stat().st_size / 1e6:.0f} MB, {summary['count(*)']:,} rows.", end=" ")
    print(f"All engines agree on {len(summary)} aggregates.\n")
    print("| Engine | Version | Fastest setting | Seconds | Speed / fastest peer | Stored MB | Peak MiB |")
    print("|---|---|---|--:|--:|--:|--:|")
    for contestant, (setting, result) in sorted(
        standings.items(), key=lambda entry: entry[1][1].cost.seconds
    ):
        cost = result.cost
        print(
            f"| {contestant.name} | {result.version} | {setting} | {cost.seconds:.2f}"
            f" | {fastest_peer / cost.seconds:.2f}x | {cost.stored_bytes / 1e6:.0f}"
            f" | {cost.peak_resident_bytes / 2**20:.0f} |",
            flush=True,
        )


def main() -> None:
    options = parse_options()
    binary = options.binary.resolve() if options.binary else build_release()
    datasets = [DATASETS[name] for name in options.file or DATASETS]
    sources = [ensure_file(dataset, options.data, options.scale) for dataset in datasets]
    # Some engines start helper threads beyond their setting, so all are also held to the same cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    print(
        f"{describe_machine(options.threads)}. Best of {options.repeats}, until synced to disk.", flush=True
    )
    for dataset, source in zip(datasets, sources, strict=True):
        report(source, race(dataset, source, binary, options.threads, options.repeats))


if __name__ == "__main__":
    main()
