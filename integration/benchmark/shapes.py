"""Files of shapes that are unlike the usual ones. Their values use the macros of `generate`."""

from dataclasses import replace

from benchmark.datasets import Column, Dataset, Format, Kind

_ID = Column("id", Kind.BIGINT, value="i")
_VALUES = {
    Kind.BIGINT: "draw(i, {salt}, 1000000000)",
    Kind.TEXT: "'item-' || draw(i, {salt}, 5000)",
    Kind.MONEY: "(draw(i, {salt}, 999999) * 0.01)::DECIMAL(15, 2)",
    Kind.DATE: "DATE '2020-01-01' + draw(i, {salt}, 2500)::INTEGER",
    Kind.INTEGER: "draw(i, {salt}, 100)",
    Kind.FLOAT: "draw(i, {salt}, 100000000) / 1e6",
    Kind.BOOLEAN: "draw(i, {salt}, 2) = 0",
    Kind.TIMESTAMP: "make_timestamp_ms(1772323200000 + 1000 * draw(i, {salt}, 30000000))",
}


def _column(number: int, kind: Kind, value: str | None = None) -> Column:
    return Column(f"c{number}", kind, value=(value or _VALUES[kind]).format(salt=number))


def _mixed(count: int) -> tuple[Column, ...]:
    """Columns of each type in turn."""
    kinds = list(_VALUES)
    return tuple(_column(number, kinds[number % len(kinds)]) for number in range(count))


def _alike(count: int, kind: Kind, value: str | None = None) -> tuple[Column, ...]:
    return _ID, *(_column(number, kind, value) for number in range(count))


def _present_in(percent: int, columns: tuple[Column, ...]) -> tuple[Column, ...]:
    return _ID, *(
        replace(one, nullable=True, value=f"CASE WHEN draw(i, {salt}, 100) < {percent} THEN {one.value} END")
        for salt, one in enumerate(columns, 1000)
    )


def _phrase(words: str, count: str) -> str:
    number = "CASE WHEN n % 4 = 0 THEN draw(i, 16384 + 8 * n + {salt}, 999) END"
    word = f"concat(skewed(i, 8 + 8 * n + {{salt}}, {words}), {number})"
    return f"array_to_string([{word} FOR n IN range({count})], ' ')"


_WORDS = """
the of and to in is that it was for on are as with his they at be this from have or by one had not
but what all were when we there can an your which their said if will each about how up out them then
she many some would other into has more her two like him see time could make than first been its who
now people made over did down only way find use may water long little very after words called just
where most know
"""
_PROSE = str(_WORDS.split())
_QUOTED = """['"yes"', 'a,b', 'say "no",', 'line' || chr(10), '""', 'plain', '5" disk']"""
_FOREIGN = "['配送', '注文を', 'спасибо', 'заказ', 'größe', 'très', '👍', '감사합니다', 'شكرا', 'ευχαριστώ']"
_TRANSFORMS = {Kind.TEXT: "upper(substr({}, 3))", Kind.INTEGER: "{} * 2 + 1", Kind.FLOAT: "abs({} - 50)"}
_TRANSFORMED = tuple(replace(one, transform=_TRANSFORMS.get(one.kind, "{}")) for one in _mixed(13))

SHIFTING_KEYS = Dataset("shifting-keys", Format.JSON, _present_in(50, _mixed(32)), 500_000)
"""Each record has its own half of the keys, in its own order."""

SHAPES = (
    Dataset("500-columns", Format.CSV, _mixed(500), 40_000),
    Dataset("long-text", Format.CSV, _alike(1, Kind.TEXT, _phrase(_PROSE, "draw(i, 0, 2000) + 1")), 30_000),
    Dataset("quoted", Format.CSV, _alike(4, Kind.TEXT, _phrase(_QUOTED, "5")), 800_000),
    Dataset("mostly-null", Format.CSV, _present_in(5, _mixed(100)), 1_000_000),
    Dataset("non-ascii", Format.CSV, _alike(4, Kind.TEXT, _phrase(_FOREIGN, "5")), 700_000),
    Dataset(
        "floats",
        Format.CSV,
        _alike(10, Kind.FLOAT, "exp(draw(i, {salt}, 1000000000000) / 2e10 - 25)"),
        1_000_000,
    ),
    Dataset("odd-timestamps", Format.CSV, _alike(5, Kind.TIMESTAMP), 1_500_000, has_odd_timestamps=True),
    SHIFTING_KEYS,
    Dataset("transform", Format.CSV, _TRANSFORMED, 1_600_000),
    Dataset("transform", Format.JSON, _TRANSFORMED, 1_000_000),
    Dataset("bad-rows", Format.CSV, _mixed(13), 1_600_000, spoilt_column="c4"),
    Dataset("bad-rows", Format.JSON, _mixed(13), 1_000_000, spoilt_column="c4"),
)
