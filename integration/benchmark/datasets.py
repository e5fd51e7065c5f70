"""The files that are loaded, and their declared types."""

from dataclasses import dataclass, replace
from enum import Enum


class Kind(Enum):
    """A column type that every engine has."""

    BIGINT = "64-bit integer"
    INTEGER = "32-bit integer"
    MONEY = "decimal(15, 2)"
    FLOAT = "64-bit float"
    BOOLEAN = "boolean"
    TEXT = "text"
    DATE = "date"
    TIMESTAMP = "timestamp in milliseconds"


class Format(Enum):
    """A file format, by the end of a file's name. CSV has a header line and double quotes."""

    CSV = ".csv"
    GZIP_CSV = ".csv.gz"
    JSON = ".ndjson"
    PARQUET = ".parquet"
    AVRO = ".avro"
    ORC = ".orc"


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    nullable: bool = False
    few_values: bool = False
    """A hint for the engines that have a type for such text."""


@dataclass(frozen=True)
class Dataset:
    name: str
    format: Format
    columns: tuple[Column, ...]

    @property
    def file_name(self) -> str:
        return self.name + self.format.value

    @property
    def is_csv(self) -> bool:
        return self.format in (Format.CSV, Format.GZIP_CSV)


LINEITEM = Dataset(
    "lineitem",
    Format.CSV,
    (
        Column("l_orderkey", Kind.BIGINT),
        Column("l_partkey", Kind.BIGINT),
        Column("l_suppkey", Kind.BIGINT),
        Column("l_linenumber", Kind.INTEGER),
        Column("l_quantity", Kind.MONEY),
        Column("l_extendedprice", Kind.MONEY),
        Column("l_discount", Kind.MONEY),
        Column("l_tax", Kind.MONEY),
        Column("l_returnflag", Kind.TEXT, few_values=True),
        Column("l_linestatus", Kind.TEXT, few_values=True),
        Column("l_shipdate", Kind.DATE),
        Column("l_commitdate", Kind.DATE),
        Column("l_receiptdate", Kind.DATE),
        Column("l_shipinstruct", Kind.TEXT, few_values=True),
        Column("l_shipmode", Kind.TEXT, few_values=True),
        Column("l_comment", Kind.TEXT),
    ),
)

EVENTS = Dataset(
    "events",
    Format.JSON,
    (
        Column("event_id", Kind.BIGINT),
        Column("event_time", Kind.TIMESTAMP),
        Column("user_id", Kind.BIGINT),
        Column("session_id", Kind.TEXT),
        Column("event_type", Kind.TEXT, few_values=True),
        Column("country", Kind.TEXT, few_values=True),
        Column("city", Kind.TEXT, few_values=True),
        Column("device", Kind.TEXT, few_values=True),
        Column("url", Kind.TEXT),
        Column("campaign", Kind.TEXT, nullable=True),
        Column("amount", Kind.MONEY, nullable=True),
        Column("quantity", Kind.INTEGER),
        Column("score", Kind.FLOAT),
        Column("is_member", Kind.BOOLEAN),
        Column("message", Kind.TEXT, nullable=True),
    ),
)

_CONVERTED = [
    replace(LINEITEM, format=to) for to in (Format.GZIP_CSV, Format.PARQUET, Format.AVRO, Format.ORC)
]
DATASETS = {dataset.file_name: dataset for dataset in (LINEITEM, EVENTS, *_CONVERTED)}
