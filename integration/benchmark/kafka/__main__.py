"""Reads one topic of JSON events from Apache Kafka: into tables, and with a bare librdkafka consumer."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmark.__main__ import build_release, describe_machine, positive
from benchmark.datasets import EVENTS
from benchmark.engines.moulin import TYPES
from benchmark.generate import ensure_file
from harness import Server
from harness.kafka_pipes import BY_NAME
from harness.server import REPOSITORY, WAIT_SECONDS
from harness.services.kafka import Kafka, client_library

PARTITIONS = 4
BARE = "librdkafka, discarding"
TYPED = ", ".join(f"{column.name} {TYPES[column.kind]}" for column in EVENTS.columns)
# Each table's columns, its pipe's options, and how to read an event's id.
TABLES = {
    "Moulin, columns by name": (TYPED, BY_NAME, "event_id"),
    "Moulin, RECORD_METADATA and RECORD_CONTENT": (
        "record_metadata VARIANT, record_content VARIANT",
        "",
        "record_content:event_id::BIGINT",
    ),
}


class FastKafka(Kafka):
    java_options = ("-Xmx1g",)


def fill(kafka: Kafka, events: Path) -> tuple[str, int, int]:
    """The topic, its number of records, and the sum of their ids."""
    topic, count, total = kafka.topic(PARTITIONS), 0, 0
    producer = client_library().Producer(kafka.settings(enable_idempotence=True, linger_ms=50))
    with events.open("rb") as lines:
        for count, line in enumerate(lines, 1):
            producer.produce(topic, line.rstrip(), partition=count % PARTITIONS)
            total += int(line[line.index(b":") + 1 : line.index(b",")])
            if count % 50_000 == 0:
                producer.flush(WAIT_SECONDS)
    producer.flush(WAIT_SECONDS)
    return topic, count, total


def compile_bare_consumer(folder: Path) -> Path:
    libraries = Path(client_library().__file__).parents[1] / "confluent_kafka.libs"
    [library], program = libraries.glob("librdkafka*"), folder / "discard"
    source = Path(__file__).with_name("discard.c")
    subprocess.run(["cc", "-O2", "-o", program, source, library, f"-Wl,-rpath,{libraries}"], check=True)
    return program


def load(binary: Path, folder: Path, kafka: Kafka, filled: tuple[str, int, int], table: str) -> float:
    """The seconds from CREATE PIPE until a query counts every record."""
    (topic, count, total), (columns, options, event_id) = filled, TABLES[table]
    with tempfile.TemporaryDirectory(dir=folder) as scratch, contextlib.ExitStack() as running:
        server = Server(binary, Path(scratch, "data"), Path(scratch), Path(scratch, "log"))
        running.callback(server.kill)
        server.start()
        client = running.enter_context(server.connect())
        client.run(
            "CREATE DATABASE bench",
            "USE SCHEMA bench.public",
            f"CREATE TABLE t ({columns})",
            f"CREATE KAFKA INTEGRATION k BOOTSTRAP_SERVERS = '{kafka.address}'",
        )
        os.sync()
        began, source = time.perf_counter(), f"TYPE => 'KAFKA', INTEGRATION => 'K', TOPIC => '{topic}'"
        client.run(f"CREATE PIPE p AS COPY INTO t FROM TABLE(DATA_SOURCE({source})) {options}")
        while client.dicts("SHOW TABLES")[0]["rows"] < count and time.perf_counter() < began + 600:
            time.sleep(0.03)
        seconds = time.perf_counter() - began
        if (found := client.rows(f"SELECT count(*), sum({event_id}) FROM t")) != [(count, total)]:
            sys.exit(f"{table} has {found}, not {(count, total)}")
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench-kafka", description=__doc__)
    parser.add_argument("--scale", type=float, default=2.0, help="1,400,000 events for each 1 (default: 2)")
    parser.add_argument("--repeats", type=positive, default=3, help="runs of each reader (default: 3)")
    parser.add_argument("--binary", type=Path, help="the moulin to time (default: build the release binary)")
    given = parser.parse_args()
    binary = given.binary.resolve() if given.binary else build_release()
    data = REPOSITORY / ".tools" / "bench-data" / f"{given.scale:g}"
    events = ensure_file(EVENTS, data, given.scale)

    times: dict[str, list[float]] = {name: [] for name in [BARE, *TABLES]}
    with tempfile.TemporaryDirectory(dir=data) as scratch, FastKafka(Path(scratch, "kafka")) as kafka:
        topic, count, _ = filled = fill(kafka, events)
        bare = [str(compile_bare_consumer(Path(scratch))), kafka.address, topic, str(PARTITIONS), str(count)]
        for _ in range(given.repeats):
            times[BARE].append(float(subprocess.check_output(bare)))
            for table in TABLES:
                times[table].append(load(binary, Path(scratch), kafka, filled, table))

    print(
        f"{describe_machine(len(os.sched_getaffinity(0)))}, shared with the broker. Best of {given.repeats}."
    )
    print(f"\n{count:,} records, {events.stat().st_size / 1e6:.0f} MB, in {PARTITIONS} partitions.\n")
    print("| Reader | Seconds | Records a second | Rate / bare consumer |\n|---|--:|--:|--:|")
    for name, seconds in ((name, min(each)) for name, each in times.items()):
        print(f"| {name} | {seconds:.2f} | {count / seconds:,.0f} | {min(times[BARE]) / seconds:.2f} |")


if __name__ == "__main__":
    main()
