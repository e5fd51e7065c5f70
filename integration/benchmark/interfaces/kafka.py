"""A topic of JSON events into a table, against ClickHouse's Kafka engine. The broker shares the cores."""

import multiprocessing
import sys
import uuid
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmark.datasets import EVENTS
from benchmark.engines import moulin
from benchmark.interfaces.bench import Bench, Row, Session, Timing
from benchmark.interfaces.inputs import Input
from benchmark.job import measure
from benchmark.kafka.__main__ import FastKafka, fill
from benchmark.pipes.bench import wait_until
from benchmark.summary import Summary, summarize
from harness.kafka_pipes import BY_NAME
from harness.server import REPOSITORY

BLOCK_ROWS = 100_000
# With the default, a full queue stops fetching for a second.
CLICKHOUSE_CONFIG = """<clickhouse><kafka>
    <fetch_queue_backoff_ms>5</fetch_queue_backoff_ms><enable_metrics_push>false</enable_metrics_push>
</kafka></clickhouse>"""


def _load(address: str, topic: str, by_name: bool, session: Session, source: Input) -> Timing:
    session.client.run(f"CREATE KAFKA INTEGRATION k BOOTSTRAP_SERVERS = '{address}'")
    if by_name:
        session.create_table(source.dataset)
    else:
        session.client.run("CREATE TABLE t (record_metadata VARIANT, record_content VARIANT)")
    records = f"TABLE(DATA_SOURCE(TYPE => 'KAFKA', INTEGRATION => 'K', TOPIC => '{topic}'))"
    create = f"CREATE PIPE p AS COPY INTO t FROM {records} {BY_NAME if by_name else ''}"
    timing = session.time(lambda: session.client.run(create), source.rows)
    typed = (
        f"record_content:{one.name}::{moulin.TYPES[one.kind]} {one.name}" for one in source.dataset.columns
    )
    session.check(source, "t" if by_name else f"(SELECT {', '.join(typed)} FROM t)")
    return timing


def _clickhouse(bench: Bench, address: str, topic: str, source: Input) -> float:
    """Its Kafka engine starts only once in a process."""
    with bench.scratch() as folder, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        seconds, summary = process.submit(_clickhouse_here, folder, address, topic, source).result()
    source.check("ClickHouse", summary)
    return seconds


def _clickhouse_here(folder: Path, address: str, topic: str, source: Input) -> tuple[float, Summary]:
    """The embedded build feeds no materialised view, so each block is moved by an INSERT."""
    from chdb.session import Session as ClickHouse

    from benchmark.engines.clickhouse import declare

    columns = ", ".join(
        declare(replace(column, few_values=False), False) for column in source.dataset.columns
    )
    (config := folder / "config.xml").write_text(CLICKHOUSE_CONFIG)
    with ClickHouse(f"{folder}?config-file={config}") as session:

        def row(sql: str) -> list[object]:
            return [column[0].as_py() for column in session.query(sql, "ArrowTable").columns]

        session.query("CREATE DATABASE bench")
        session.query(f"CREATE TABLE bench.t ({columns}) ENGINE = MergeTree ORDER BY ()")
        session.query("SYSTEM STOP MERGES bench.t")
        session.query(
            f"""CREATE TABLE bench.topic ({columns})
            ENGINE = Kafka('{address}', '{topic}', '{uuid.uuid4().hex}', 'JSONEachRow')
            SETTINGS kafka_commit_on_select = 1, kafka_max_block_size = {min(source.rows, BLOCK_ROWS)},
                kafka_flush_interval_ms = 500, kafka_poll_timeout_ms = 50"""
        )
        session.query(
            "SET stream_like_engine_allow_direct_select = 1, date_time_input_format = 'best_effort'"
        )

        def is_done_after_a_block() -> bool:
            session.query("INSERT INTO bench.t SELECT * FROM bench.topic")
            return row("SELECT count() FROM bench.t") == [source.rows]

        seconds = measure(partial(wait_until, is_done_after_a_block, 0), folder).seconds
        summary = summarize(source.dataset, "bench.t", row)
        session.query("DROP DATABASE bench SYNC")
        return seconds, summary


def pipe(bench: Bench) -> Iterator[Row]:
    # The producer is installed with the tests' clients.
    sys.path += map(str, (REPOSITORY / ".tools/connector4/lib").glob("*/site-packages"))
    with bench.scratch() as folder, FastKafka(folder) as kafka:
        for source in bench.inputs.sizes(EVENTS):
            topic, *_ = fill(kafka, source.path)
            peer = bench.peer(
                "ClickHouse, into columns", partial(_clickhouse, bench, kafka.address, topic, source)
            )
            for name, by_name in [("Kafka, into columns", True), ("Kafka, into RECORD_CONTENT", False)]:
                ours = bench.best_of_new_servers(partial(_load, kafka.address, topic, by_name), source)
                yield Row(name, source.label, ours, peer)
