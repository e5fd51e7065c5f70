"""The engines, and the settings that each is tried with. Every setting compresses what it stores."""

import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from benchmark.datasets import Format
from benchmark.job import Job, Result


@dataclass(frozen=True)
class Contestant:
    name: str
    module: str
    settings: tuple[str, ...]
    cannot_read: tuple[Format, ...] = ()

    def run(self, job: Job) -> Result:
        """Loads in a new process, so that no run inherits another's memory or threads."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_load, self.module, job).result()


def _load(module: str, job: Job) -> Result:
    result: Result = importlib.import_module(f"benchmark.engines.{module}").load(job)
    return result


# DuckDB reads Avro only with an extension, which it would have to download.
_NOT_IN_DUCKDB = (Format.AVRO, Format.ORC)

MOULIN = Contestant("Moulin", "moulin", ("default",))
CONTESTANTS = (
    Contestant("DuckDB to a table", "duck", ("table, in order", "table, any order"), _NOT_IN_DUCKDB),
    Contestant("DuckDB to Parquet", "duck", ("snappy", "lz4"), _NOT_IN_DUCKDB),
    Contestant("Polars to Parquet", "polars_parquet", ("snappy", "lz4"), (Format.ORC,)),
    Contestant("ClickHouse", "clickhouse", ("String", "LowCardinality")),
    MOULIN,
)
