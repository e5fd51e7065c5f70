"""Polars, streaming into Parquet."""

import os
from typing import Literal, cast

from benchmark.datasets import ODD_TIMESTAMP, Format, Kind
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
    dataset, source = job.dataset, job.dataset.glob(job.source)
    schema = {column.name: types[column.kind] for column in dataset.columns}
    compression = cast(Literal["snappy", "lz4"], job.setting)
    skips = dataset.spoilt_column is not None

    def named(kind: Kind) -> list[str]:
        return [column.name for column in dataset.columns if column.kind is kind]

    def convert() -> None:
        if dataset.has_odd_timestamps:
            rows = pl.scan_csv(source, schema=schema | dict.fromkeys(named(Kind.TIMESTAMP), pl.String()))
            rows = rows.with_columns(
                pl.col(named(Kind.TIMESTAMP)).str.to_datetime(ODD_TIMESTAMP, cache=False)
            )
        elif dataset.format is Format.CSV:
            rows = pl.scan_csv(source, schema=schema, ignore_errors=skips)
        elif dataset.format is Format.PARQUET:
            rows = pl.scan_parquet(source)
        elif dataset.format is Format.AVRO:
            rows = pl.read_avro(source).lazy()
        else:
            # Its JSON reader refuses to read a number as a decimal.
            money = named(Kind.MONEY)
            rows = pl.scan_ndjson(
                source, schema=schema | dict.fromkeys(money, pl.Float64()), ignore_errors=skips
            )
            rows = rows.with_columns(pl.col(money).cast(types[Kind.MONEY]))
        if skips:
            rows = rows.drop_nulls(dataset.spoilt_column)
        if dataset.has_transform:
            rows = rows.select(
                pl.sql_expr(one.transform.format(one.name)).alias(one.name) for one in dataset.columns
            )
        rows.sink_parquet(
            job.output / "loaded.parquet", compression=compression, maintain_order=False, engine="streaming"
        )

    cost = measure(convert, job.output)
    # Imported late, so that DuckDB is no part of the memory that is measured.
    from benchmark.engines.duck import summarize_parquet

    return Result(pl.__version__, cost, summarize_parquet(job.dataset, job.output))
