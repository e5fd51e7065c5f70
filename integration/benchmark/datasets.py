"""The files that are loaded, and their declared types."""

from dataclasses import dataclass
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


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    nullable: bool = False
    few_values: bool = False
    """A hint for the engines that have a type for such text."""


@dataclass(frozen=True)
class Dataset:
    file_name: str
    columns: tuple[Column, ...]

    @property
    def is_csv(self) -> bool:
        """CSV has a header line and double quotes; anything else is one JSON object a line."""
        return self.file_name.endswith(".csv")


LINEITEM = Dataset(
    "lineitem.csv",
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
    "events.ndjson",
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

DATASETS = {dataset.file_name: dataset for dataset in (LINEITEM, EVENTS)}
