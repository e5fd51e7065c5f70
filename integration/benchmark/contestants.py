"""The engines, and the settings that each is tried with. Every setting compresses what it stores."""

import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from benchmark.datasets import Dataset, Format
from benchmark.job import Job, Result


@dataclass(frozen=True)
class Contestant:
    name: str
    module: str
    settings: tuple[str, ...]
    cannot_read: tuple[Format, ...] = ()
    has_variant: bool = True

    def can_load(self, dataset: Dataset) -> bool:
        return dataset.format not in self.cannot_read and (self.has_variant or not dataset.into_variant)

    def run(self, job: Job) -> Result:
        """Loads in a new process, so that no run inherits another's memory or threads."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(self.run_here, job).result()

    def run_here(self, job: Job) -> Result:
        result: Result = importlib.import_module(f"benchmark.engines.{self.module}").load(job)
        return result


# DuckDB reads Avro only with an extension, which it would have to download.
_NOT_IN_DUCKDB = (Format.AVRO, Format.ORC)

MOULIN = Contestant("Moulin", "moulin", ("default",))
DUCKDB_TO_PARQUET = Contestant("DuckDB to Parquet", "duck", ("snappy", "lz4"), _NOT_IN_DUCKDB)
CONTESTANTS = (
    MOULIN,
    DUCKDB_TO_PARQUET,
    Contestant("DuckDB to a table", "duck", ("table, in order", "table, any order"), _NOT_IN_DUCKDB),
    Contestant("Polars", "polars_parquet", ("snappy", "lz4"), (Format.ORC,), has_variant=False),
    Contestant("ClickHouse", "clickhouse", ("String", "LowCardinality")),
)
