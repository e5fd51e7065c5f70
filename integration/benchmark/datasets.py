"""The files that are loaded, and their declared types."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path

ODD_TIMESTAMP = "%d/%b/%Y %I:%M:%S %p"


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
    JSON = ".ndjson"
    PARQUET = ".parquet"
    AVRO = ".avro"
    ORC = ".orc"


class Codec(Enum):
    """How a file is compressed as a whole."""

    NONE = ""
    GZIP = ".gz"
    ZSTD = ".zst"


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    nullable: bool = False
    few_values: bool = False
    """A hint for the engines that have a type for such text."""
    value: str = ""
    """DuckDB's SQL that makes its value in row `i`, for a file that is made column by column."""
    transform: str = "{}"
    """What is stored of the field `{}`, in SQL that every engine understands."""


@dataclass(frozen=True)
class Dataset:
    name: str
    format: Format
    columns: tuple[Column, ...]
    rows: int = 0
    """At scale 1, unless TPC-H decides."""
    codec: Codec = Codec.NONE
    parts: int = 1
    """More than one makes it a folder of files."""
    has_odd_timestamps: bool = False
    """They are written as `ODD_TIMESTAMP` says."""
    spoilt_column: str | None = None
    """Some rows have a word in place of this number, and are skipped."""
    may_adopt: bool = True
    """Whether Moulin may keep pages as the file has them."""
    into_variant: bool = False
    """Records are stored whole. The columns are then paths to check, with `__` between their keys."""

    @property
    def file_name(self) -> str:
        return self.name + ("-parts" if self.parts > 1 else "") + self.format.value + self.codec.value

    @property
    def title(self) -> str:
        return self.file_name + ("" if self.may_adopt else ":no-adoption")

    @property
    def has_transform(self) -> bool:
        return any(column.transform != "{}" for column in self.columns)

    def glob(self, source: Path) -> Path:
        return source / f"*{self.format.value}{self.codec.value}" if self.parts > 1 else source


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
    rows=1_400_000,
)

ORDERS = Dataset(
    "orders",
    Format.JSON,
    (
        Column("id", Kind.BIGINT),
        Column("placed_by", Kind.TEXT),
        Column("customer__id", Kind.BIGINT),
        Column("customer__address__city", Kind.TEXT),
        Column("customer__address__geo__lat", Kind.FLOAT),
        Column("payment__captured", Kind.BOOLEAN),
        Column("payment__card__last4", Kind.TEXT, nullable=True),
        Column("note", Kind.TEXT, nullable=True),
    ),
    rows=400_000,
    into_variant=True,
)
