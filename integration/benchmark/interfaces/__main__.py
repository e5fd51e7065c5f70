"""Times each interface on a small and a large input, checks its results, and compares it with a peer."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmark.__main__ import build_release, describe_machine, positive
from benchmark.interfaces import files, kafka, results, rows, statements
from benchmark.interfaces.bench import Bench, Row
from benchmark.interfaces.inputs import Inputs
from harness.server import REPOSITORY

PARTS = {
    "pipe": files.watched_folder,
    "small-files": files.small_files,
    "snowpipe": files.snowpipe,
    "minio": files.minio,
    "load": files.load_command,
    "put": files.put,
    "streaming": rows.streaming,
    "binds": rows.binds,
    "kafka": kafka.pipe,
    "insert": statements.insert_select,
    "merge": statements.wide_merge,
    "unload": results.unload,
    "fetch": results.fetch,
}


def line(row: Row) -> str:
    ours = f"| {row.interface} | {row.input} | {row.ours.seconds:.3f} | {row.ours.server_cpu_seconds:.2f}"
    if row.peer is None:
        return f"{ours} | | | |"
    return f"{ours} | {row.peer.name} | {row.peer.seconds:.3f} | {row.peer.seconds / row.ours.seconds:.2f}x |"


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench-interfaces", description=__doc__)
    parser.add_argument("--part", choices=PARTS, action="append", help="run only this part")
    parser.add_argument("--scale", type=float, default=1.0, help="of the large inputs (default: 1)")
    parser.add_argument("--repeats", type=positive, default=3, help="runs of each case (default: 3)")
    parser.add_argument("--no-peers", action="store_true", help="time only Moulin")
    parser.add_argument("--binary", type=Path, help="the moulin to time (default: build the release binary)")
    parser.add_argument(
        "--data",
        type=Path,
        default=REPOSITORY / ".tools" / "bench-data",
        help="the inputs are kept below it, in a folder for each scale (default: .tools/bench-data)",
    )
    options = parser.parse_args()
    binary, data = options.binary.resolve() if options.binary else build_release(), options.data.resolve()
    data.mkdir(parents=True, exist_ok=True)
    print(f"{describe_machine(len(os.sched_getaffinity(0)))}. Best of {options.repeats}.\n")
    print("| Interface | Input | Moulin, s | Server CPU, s | Peer | Peer, s | Speed / peer |")
    print("|---|---|--:|--:|---|--:|--:|", flush=True)
    with tempfile.TemporaryDirectory(prefix="interfaces-", dir=data) as work:
        bench = Bench(binary, Path(work), Inputs(data, options.scale), options.repeats, not options.no_peers)
        for part in options.part or PARTS:
            for row in PARTS[part](bench):
                print(line(row), flush=True)


if __name__ == "__main__":
    main()
