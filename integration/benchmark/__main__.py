"""Loads each file into each engine, checks that all stored the same rows, and prints what it cost them."""

import argparse
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmark.contestants import CONTESTANTS, DUCKDB_TO_PARQUET, MOULIN, Contestant
from benchmark.datasets import Dataset
from benchmark.generate import ensure_file
from benchmark.groups import DATASETS, GROUPS
from benchmark.job import Job, Result
from benchmark.summary import differences
from harness.server import REPOSITORY, built_binary

Standings = dict[Contestant, Result]
"""Each contestant's fastest run."""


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
    parser.add_argument("--group", choices=GROUPS, action="append", default=[], help="load these files")
    parser.add_argument("--file", choices=DATASETS, action="append", default=[], help="load this file")
    parser.add_argument(
        "--check",
        action="store_true",
        help="only see quickly that the engines agree: one run and one setting of each, all in one process",
    )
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


def files_of(source: Path) -> list[Path]:
    return list(source.iterdir()) if source.is_dir() else [source]


def warm_page_cache(source: Path) -> None:
    for path in files_of(source):
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 20):
                pass


def race(dataset: Dataset, source: Path, options: argparse.Namespace) -> Standings:
    """The engines take turns, so that a slow spell of the machine falls on all of them."""
    able = [contestant for contestant in CONTESTANTS if contestant.can_load(dataset)]
    entries = [(one, setting) for one in able for setting in one.settings[: 1 if options.check else None]]
    standings: Standings = {}
    for contestant, setting in entries * (1 if options.check else options.repeats):
        warm_page_cache(source)
        with tempfile.TemporaryDirectory(prefix="output-", dir=source.parent) as output:
            job = Job(dataset, source, Path(output), options.threads, setting, options.binary)
            result = contestant.run_here(job) if options.check else contestant.run(job)
        cost, run = result.cost, f"{dataset.title}, {contestant.name} {result.version} ({setting})"
        figures = (
            f"{cost.stored_bytes / 1e6:.0f} MB stored, {cost.peak_resident_bytes / 2**20:.0f} MiB at most"
        )
        print(f"  {run}: {cost.seconds:.2f} s, {figures}", file=sys.stderr)

        for other, earlier in standings.items():
            if wrong := differences(earlier.summary, result.summary):
                sys.exit("\n  ".join([f"{run} disagrees with {other.name}:", *wrong]))
        if contestant not in standings or cost.seconds < standings[contestant].cost.seconds:
            standings[contestant] = result
    return standings


def table_row(dataset: Dataset, source: Path, standings: Standings) -> list[str]:
    costs = {contestant: result.cost for contestant, result in standings.items()}
    ours, theirs = costs[MOULIN], costs.get(DUCKDB_TO_PARQUET)
    fastest_peer = min(cost.seconds for contestant, cost in costs.items() if contestant != MOULIN)
    return [
        f"`{dataset.title}`",
        f"{sum(path.stat().st_size for path in files_of(source)) / 1e6:.0f}",
        *(f"{costs[one].seconds:.2f}" if one in costs else "" for one in CONTESTANTS),
        f"**{fastest_peer / ours.seconds:.2f}x**",
        f"{ours.stored_bytes / 1e6:.0f}",
        f"{theirs.stored_bytes / 1e6:.0f}" if theirs else "",
        f"{ours.peak_resident_bytes / 2**20:.0f}",
    ]


def main() -> None:
    options = parse_options()
    options.binary = options.binary.resolve() if options.binary else build_release()
    chosen = [dataset for group in options.group for dataset in GROUPS[group]]
    datasets = chosen + [DATASETS[name] for name in options.file] or list(DATASETS.values())
    sources = [ensure_file(dataset, options.data, options.scale) for dataset in datasets]
    # Some engines start helper threads beyond their setting, so all are also held to the same cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    rows = [
        table_row(dataset, source, race(dataset, source, options))
        for dataset, source in zip(datasets, sources, strict=True)
    ]
    if options.check:
        print(f"All engines agree on {len(rows)} loads.")
        return
    print(f"{describe_machine(options.threads)}. Best seconds of {options.repeats}, until synced to disk.\n")
    costs = ["Speed / fastest peer", "Stored MB", "DuckDB's Parquet", "Peak MiB"]
    titles = ["File", "MB", *(contestant.name for contestant in CONTESTANTS), *costs]
    for cells in (titles, ["---", *["--:"] * (len(titles) - 1)], *rows):
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
