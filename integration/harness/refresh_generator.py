"""Seeded queries that refresh incrementally, and changes to the tables that they read.

Every relation has the same six columns, so any operator can take any other. Domains are small, so keys are
often NULL or shared and rows often have twins. Where SQL leaves a choice, as between tied rows or two
spellings of a key, the operator shows only what all choices agree on. Floats are quarters, whose sums are
exact in any order.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass

TABLES = ["t1", "t2", "t3"]
COLUMNS = "k, n, s, c, f, v"
DEFINITION = "k INT, n NUMBER(10, 2), s VARCHAR, c VARCHAR COLLATE 'en-ci', f FLOAT, v VARIANT"
_JSON = ["[]", "[1, 2]", "[2, 2, null]", '{"a": 1, "b": [3]}', '{"a": 2}', '{"b": {"a": 1}}', "null", "3"]
VALUES = {
    "k": ["NULL", "0", "1", "2", "3", "4"],
    "n": ["NULL", "0", "1.5", "-1.5", "2", "99999999.99"],
    "s": ["NULL", "''", "'x'", "'X'", "'a text that is longer than a view'"],
    "c": ["NULL", "'a'", "'A'", "'b'", "'B'"],
    "f": ["NULL", "0::FLOAT", "0.25::FLOAT", "-2::FLOAT", "'NaN'::FLOAT"],
    "v": ["NULL", *(f"PARSE_JSON('{text}')" for text in _JSON)],
}
CONDITIONS = [
    "k > 1",
    "k IS NULL OR n > 0",
    "s <> 'x'",
    "c = 'a' OR c IS NULL",
    "f >= 0",
    "v:a IS NULL",
    "k % 2 = 0",
]
NULLS = {
    "k": "NULL::INT",
    "n": "NULL::NUMBER(10, 2)",
    "s": "NULL::VARCHAR",
    "c": "COLLATE(NULL::VARCHAR, 'en-ci')",
    "f": "NULL::FLOAT",
    "v": "NULL::VARIANT",
}
TOTALS = {
    "k": ["COUNT(*)", "COUNT(n)", "SUM(k)", "COUNT_IF(n > 0)"],
    "n": ["SUM(n)", "AVG(n)::NUMBER(38, 2)"],
}
EXTREMES = {"k": ["MAX(k)"], "n": ["MIN(n)", "SUM(n)"], "s": ["MIN(s)", "MAX(s)"], "f": ["SUM(f)", "MAX(f)"]}
OTHER_AGGREGATES = {
    "k": ["COUNT(DISTINCT c)", "COUNT(*)"],
    "n": ["MEDIAN(k)::NUMBER(38, 2)", "SUM(DISTINCT n)"],
    "s": ["LISTAGG(LEFT(s, 1)) WITHIN GROUP (ORDER BY s)"],
    "c": ["LOWER(MAX(c))"],
    "v": ["TO_VARIANT(ARRAY_AGG(DISTINCT k) WITHIN GROUP (ORDER BY k))"],
}
WINDOWS = [
    "ROW_NUMBER() OVER ({partition} ORDER BY {total})",
    "RANK() OVER ({partition} ORDER BY n DESC)",
    "COUNT(*) OVER ({partition})",
    "SUM(k) OVER ({partition} ORDER BY n)",
    "LAG(k) OVER ({partition} ORDER BY {total})",
]
TOTAL_ORDER = "k, n, s, COLLATE(c, ''), f, v"


@dataclass(frozen=True)
class Query:
    text: str
    """May name views and dynamic tables."""
    afresh: str
    """Names no dynamic table."""


def _select(values: dict[str, str], others: dict[str, str] | None = None) -> str:
    """The six columns, each as `values` has it, or else `others`, or else as it was."""
    chosen = (others or {}) | values
    return "SELECT " + ", ".join(f"{chosen.get(name, name)} AS {name}" for name in VALUES)


def _one_spelling(keys: list[str]) -> dict[str, str]:
    return {key: "LOWER(r.c)" if key == "c" else f"r.{key}" for key in keys}


class RefreshGenerator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self._named = dict[str, str]()
        self._joins_left = 0

    def tables(self) -> list[str]:
        creations = [f"CREATE TABLE {table} ({DEFINITION})" for table in TABLES]
        return creations + [self._insert(table, 8) for table in TABLES]

    def query(self) -> Query:
        self._joins_left = 2
        text = self._relation(self.random.randint(1, 3))
        afresh = text
        for name, definition in self._named.items():
            afresh = afresh.replace(f"FROM {name})", f"FROM ({definition}))")
        return Query(text, afresh)

    def offer(self, name: str, query: Query) -> None:
        """Lets later queries read a view or a dynamic table, unless their rows could then grow too many."""
        if " JOIN " not in query.afresh:
            self._named[name] = query.afresh

    def change(self) -> str:
        pick = self.random.choice
        table, column = pick(TABLES), pick(list(VALUES))
        where = f"({pick(CONDITIONS)}) AND ({pick(CONDITIONS)})"
        choices = {
            self._insert(table, self.random.randint(1, 4)): 6,
            f"INSERT INTO {table} SELECT * FROM {pick(TABLES)} WHERE {where} LIMIT 2": 2,
            f"UPDATE {table} SET {column} = {pick(VALUES[column])} WHERE {where}": 5,
            f"UPDATE {table} SET k = (k + 1) % 5 WHERE {pick(CONDITIONS)}": 1,
            f"DELETE FROM {table} WHERE {where}": 5,
            f"INSERT OVERWRITE INTO {table} SELECT * FROM {table} WHERE {pick(CONDITIONS)}": 1,
            f"TRUNCATE TABLE {table}": 0.5,
            f"ALTER TABLE {table} COMPACT": 2,
        }
        return self.random.choices(list(choices), list(choices.values()))[0]

    def _insert(self, table: str, count: int) -> str:
        rows = (", ".join(self.random.choice(values) for values in VALUES.values()) for _ in range(count))
        return f"INSERT INTO {table} " + " UNION ALL ".join(f"SELECT {row}" for row in rows)

    def _relation(self, depth: int) -> str:
        if depth == 0:
            names = list(self._named) if self._named and self.random.random() < 0.3 else TABLES
            return f"SELECT {COLUMNS} FROM {self.random.choice(names)}"
        operators: list[Callable[[Callable[[], str]], str]] = [
            self._filter,
            self._project,
            self._combine,
            self._flatten,
            self._distinct,
            self._aggregate,
            self._aggregate,
            self._window,
            self._qualify,
            self._subquery,
        ]
        if self._joins_left:
            operators += [self._join] * 4 + [self._self_join]
        depths = iter([depth - 1, self.random.randrange(depth)])
        return self.random.choice(operators)(lambda: f"({self._relation(next(depths))})")

    def _keys(self, least: int = 1) -> list[str]:
        return self.random.sample(["k", "k", "n", "s", "c", "f", "v"], self.random.randint(least, 2))

    def _filter(self, rows: Callable[[], str]) -> str:
        return f"SELECT * FROM {rows()} WHERE {self.random.choice(CONDITIONS)}"

    def _project(self, rows: Callable[[], str]) -> str:
        values = {"k": "COALESCE(v:a::INT, k % 2)", "n": "n + k", "s": "UPPER(s)", "f": "f * 2", "v": "v:b"}
        return f"{_select(dict(self.random.sample(list(values.items()), 2)))} FROM {rows()}"

    def _combine(self, rows: Callable[[], str]) -> str:
        operator = self.random.choice(["UNION ALL"] * 4 + ["UNION", "EXCEPT", "INTERSECT"])
        select = "SELECT *" if operator == "UNION ALL" else _select({"c": "LOWER(c)"})
        return f"{select} FROM ({rows()} {operator} {rows()})"

    def _flatten(self, rows: Callable[[], str]) -> str:
        options = self.random.choice(["", ", OUTER => TRUE", ", RECURSIVE => TRUE"])
        values = {"k": "COALESCE(e.index, r.k)", "s": "e.path", "v": "e.value"}
        return f"{_select(values)} FROM {rows()} r, LATERAL FLATTEN(INPUT => r.v{options}) e"

    def _distinct(self, rows: Callable[[], str]) -> str:
        keys = sorted(set(self._keys() + self._keys()))
        return (
            f"{_select(_one_spelling(keys), NULLS)} FROM (SELECT DISTINCT {', '.join(keys)} FROM {rows()}) r"
        )

    def _aggregate(self, rows: Callable[[], str]) -> str:
        keys = sorted(set(self._keys(least=0)))
        family = self.random.choice([TOTALS, TOTALS, EXTREMES, OTHER_AGGREGATES])
        calls = {name: self.random.choice(choices) for name, choices in family.items()}
        shown = [key for key in keys if self.random.random() < 0.8]
        grouped = ", ".join([*keys, *(f"{call} AS of_{name}" for name, call in calls.items())])
        form = "ROLLUP ({})" if self.random.random() < 0.1 else "{}"
        group_by = " GROUP BY " + form.format(", ".join(keys)) if keys else ""
        having = self.random.choice(["", "", " HAVING COUNT(*) > 1"])
        values = {name: f"of_{name}" for name in calls} | _one_spelling(shown)
        return f"{_select(values, NULLS)} FROM (SELECT {grouped} FROM {rows()}{group_by}{having}) r"

    def _partition(self) -> str:
        return "PARTITION BY " + self.random.choice([", ".join(self._keys())] * 3 + ["k % 2", "v:a"])

    def _window(self, rows: Callable[[], str]) -> str:
        call = self.random.choice(WINDOWS).format(partition=self._partition(), total=TOTAL_ORDER)
        return f"{_select({self.random.choice('kn'): call})} FROM {rows()}"

    def _qualify(self, rows: Callable[[], str]) -> str:
        if self.random.random() < 0.5:
            number = f"ROW_NUMBER() OVER ({self._partition()} ORDER BY {TOTAL_ORDER})"
            return f"SELECT * FROM {rows()} QUALIFY {number} = 1"
        keys = self._keys()
        first = f"QUALIFY ROW_NUMBER() OVER (PARTITION BY {', '.join(keys)} ORDER BY n DESC) = 1"
        return f"{_select(_one_spelling([*keys, 'n']), NULLS)} FROM (SELECT * FROM {rows()} {first}) r"

    def _subquery(self, rows: Callable[[], str]) -> str:
        outer, matches = rows(), f"FROM {rows()} b WHERE b.k = a.k"
        forms = [
            f"SELECT * FROM {outer} a WHERE EXISTS (SELECT 1 {matches})",
            f"SELECT * FROM {outer} a WHERE NOT EXISTS (SELECT 1 {matches} AND b.n > 0)",
            f"SELECT * FROM {outer} a WHERE a.n > 0 OR EXISTS (SELECT 1 {matches})",
            f"{_select({'n': f'(SELECT SUM(b.n) {matches})'})} FROM {outer} a",
        ]
        return self.random.choice(forms)

    def _join(self, rows: Callable[[], str]) -> str:
        self._joins_left -= 1
        return self._joined(rows(), rows())

    def _self_join(self, rows: Callable[[], str]) -> str:
        self._joins_left = 0
        return f"WITH twice AS {rows()} {self._joined('twice', 'twice')}"

    def _joined(self, left: str, right: str) -> str:
        pick = self.random.choice
        on = [f"a.{key} {pick(['=', '=', '=', 'IS NOT DISTINCT FROM'])} b.{key}" for key in self._keys()]
        on += pick([[], [], ["a.n <= b.n"], ["b.s <> 'x'"]])
        values = {name: pick([f"a.{name}", f"b.{name}", f"COALESCE(a.{name}, b.{name})"]) for name in VALUES}
        kind = pick(["INNER", "INNER", "LEFT", "LEFT", "RIGHT", "FULL"])
        return f"{_select(values)} FROM {left} a {kind} JOIN {right} b ON {' AND '.join(on)}"
