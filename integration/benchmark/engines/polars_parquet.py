"""Polars, streaming into Parquet."""

import os
from typing import Literal, cast

from benchmark.datasets import Format, Kind
from benchmark.job import Job, Result, measure


def load(job: Job) -> Result:
    # Polars sizes its pool when it is imported.
    os.environ["POLARS_MAX_THREADS"] = str(job.threads)
    import polars as pl

    types = {
        Kind.BIGINT: pl.Int64(),
        Kind.INTEGER: pl.Int32(),
        Kind.MONEY: pl.Decimal(15, 2),
        Kind.FLOAT: pl.Float64(),
        Kind.BOOLEAN: pl.Boolean(),
        Kind.TEXT: pl.String(),
        Kind.DATE: pl.Date(),
        Kind.TIMESTAMP: pl.Datetime("ms"),
    }
    schema = {column.name: types[column.kind] for column in job.dataset.columns}
    compression = cast(Literal["snappy", "lz4"], job.setting)

    def convert() -> None:
        if job.dataset.is_csv:
            rows = pl.scan_csv(job.source, schema=schema)
        elif job.dataset.format is Format.PARQUET:
            rows = pl.scan_parquet(job.source)
        elif job.dataset.format is Format.AVRO:
            rows = pl.read_avro(job.source).lazy()
        else:
            # Its JSON reader refuses to read a number as a decimal.
            money = [column.name for column in job.dataset.columns if column.kind is Kind.MONEY]
            rows = pl.scan_ndjson(job.source, schema=schema | dict.fromkeys(money, pl.Float64()))
            rows = rows.with_columns(pl.col(money).cast(types[Kind.MONEY]))
        rows.sink_parquet(
            job.output / "loaded.parquet", compression=compression, maintain_order=False, engine="streaming"
        )

    cost = measure(convert, job.output)
    # Imported late, so that DuckDB is no part of the memory that is measured.
    from benchmark.engines.duck import summarize_parquet

    return Result(pl.__version__, cost, summarize_parquet(job.dataset, job.output))
