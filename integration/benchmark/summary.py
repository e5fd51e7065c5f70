"""Aggregates of every column, read back from what an engine stored, that all engines must agree on."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from benchmark.datasets import Dataset, Kind

Summary = dict[str, object]

_NUMBER = ("sum({})", "min({})", "max({})")
_ORDERED = ("count(DISTINCT {})", "min({})", "max({})")
_AGGREGATES = {
    Kind.BIGINT: _NUMBER,
    Kind.INTEGER: _NUMBER,
    Kind.MONEY: _NUMBER,
    Kind.FLOAT: _NUMBER,
    Kind.BOOLEAN: ("sum(CASE WHEN {} THEN 1 ELSE 0 END)",),
    Kind.TEXT: (*_ORDERED, "sum(char_length({}))"),
    Kind.DATE: _ORDERED,
    Kind.TIMESTAMP: _ORDERED,
}
_QUERIES_MAX = 16


def summarize(dataset: Dataset, table: str, query_row: Callable[[str], Sequence[object]]) -> Summary:
    summary: Summary = {}
    for first in range(min(_QUERIES_MAX, len(dataset.columns))):
        aggregates = ["count(*)"] + [
            form.format(column.name)
            for column in dataset.columns[first::_QUERIES_MAX]
            for form in ("count({})", *_AGGREGATES[column.kind])
        ]
        row = query_row(f"SELECT {', '.join(aggregates)} FROM {table}")
        summary.update(zip(aggregates, map(_without_zone, row), strict=True))
    return summary


def paths_as_columns(dataset: Dataset, table: str, read: Callable[[str, Kind], str]) -> str:
    """A table with the dataset's columns. `read` gives the SQL for a path such as `a.b` in `record`."""
    if not dataset.into_variant:
        return table
    paths = (f"{read(one.name.replace('__', '.'), one.kind)} AS {one.name}" for one in dataset.columns)
    return f"(SELECT {', '.join(paths)} FROM {table})"


def _without_zone(value: object) -> object:
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).replace(tzinfo=None)
    return value


def differences(expected: Summary, actual: Summary) -> list[str]:
    return [
        f"{name} is {actual[name]!r}, not {value!r}"
        for name, value in expected.items()
        if not _agree(value, actual[name])
    ]


def _agree(left: object, right: object) -> bool:
    if isinstance(left, float) and isinstance(right, float):
        # A sum of floats depends on the order of adding.
        return math.isclose(left, right, rel_tol=1e-11)
    return left == right
