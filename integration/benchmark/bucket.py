"""Loads one large CSV file from MinIO, against downloading it and against loading it from a folder."""

import argparse
import os
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmark.__main__ import build_release, describe_machine, positive, warm_page_cache
from benchmark.datasets import LINEITEM
from benchmark.engines import moulin
from benchmark.generate import ensure_file
from benchmark.job import Job
from benchmark.summary import Summary, differences
from harness.server import REPOSITORY
from harness.services.aws import Bucket, Minio

CONNECTIONS = (1, 4)


def download(url: str, size: int, connections: int) -> float:
    """The seconds that it takes to receive the file's bytes and do nothing with them."""

    def fetch(part: int) -> int:
        first, last = size * part // connections, size * (part + 1) // connections - 1
        buffer = bytearray(1 << 20)
        with urllib.request.urlopen(
            urllib.request.Request(url, headers={"Range": f"bytes={first}-{last}"})
        ) as reply:
            return sum(iter(partial(reply.readinto, buffer), 0))

    start = time.perf_counter()
    with ThreadPoolExecutor(connections) as pool:
        assert sum(pool.map(fetch, range(connections))) == size
    return time.perf_counter() - start


def race(source: Path, bucket: Bucket, binary: Path, threads: int, repeats: int) -> None:
    size, times, peaks = source.stat().st_size, dict[str, list[float]](), dict[str, str]()
    url = bucket.service.s3.generate_presigned_url("get_object", {"Bucket": bucket.name, "Key": source.name})
    expected: Summary | None = None
    for _ in range(repeats):
        for connections in CONNECTIONS:
            times.setdefault(f"Download in {connections} range(s)", []).append(
                download(url, size, connections)
            )
        for name, stage in [("COPY from a folder", None), ("COPY from MinIO", bucket.stage_sql())]:
            warm_page_cache(source)
            with tempfile.TemporaryDirectory(prefix="output-", dir=source.parent) as output:
                result = moulin.load(Job(LINEITEM, source, Path(output), threads, "defaults", binary), stage)
            expected = expected or result.summary
            if wrong := differences(expected, result.summary):
                sys.exit("\n  ".join([f"{name} stored other rows:", *wrong]))
            times.setdefault(name, []).append(result.cost.seconds)
            peaks[name] = f"{result.cost.peak_resident_bytes / 2**20:.0f}"

    fastest = min(min(runs) for name, runs in times.items() if name not in peaks)
    print(f"\n{source.name}: {size / 1e6:.0f} MB.\n")
    print("| Case | Seconds | MB/s | Time / fastest download | Peak MiB |\n|---|--:|--:|--:|--:|")
    for name, runs in times.items():
        best = min(runs)
        figures = f"{best:.2f} | {size / 1e6 / best:.0f} | {best / fastest:.2f}"
        print(f"| {name} | {figures} | {peaks.get(name, '')} |")


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench-bucket", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="TPC-H scale factor (default: 1)")
    parser.add_argument("--repeats", type=positive, default=3, help="runs of each case (default: 3)")
    parser.add_argument("--binary", type=Path, help="the moulin to time (default: build the release binary)")
    parser.add_argument("--data", type=Path, help="the folder of the file (default: .tools/bench-data/SCALE)")
    options = parser.parse_args()
    if not Minio.is_installed():
        sys.exit("MinIO is not installed: see scripts/install-services.")
    binary = options.binary.resolve() if options.binary else build_release()
    data = (options.data or REPOSITORY / ".tools" / "bench-data" / f"{options.scale:g}").resolve()
    source, threads = ensure_file(LINEITEM, data, options.scale), len(os.sched_getaffinity(0))
    print(f"{describe_machine(threads)}, shared with MinIO. Best of {options.repeats}.", flush=True)
    with tempfile.TemporaryDirectory(prefix="minio-", dir=data) as folder, Minio(Path(folder)) as minio:
        bucket = minio.bucket()
        minio.s3.upload_file(str(source), bucket.name, source.name)
        race(source, bucket, binary, threads, options.repeats)


if __name__ == "__main__":
    main()
