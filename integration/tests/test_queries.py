"""Seeded random queries give the same rows in Moulin as in DuckDB.

The generator keeps to SQL on which Snowflake and DuckDB agree: no division, no implicit text casts,
and an explicit NULL order.
"""

import random
from collections import Counter
from decimal import Decimal

import pytest

pytestmark = pytest.mark.connector4

COLUMNS = "id INT, i BIGINT, d DECIMAL(12,2), big DECIMAL(30,0), s VARCHAR, day DATE"
TABLES = ["narrow", "wide", "tiny"]
QUERIES_PER_SEED = 60


def table_rows(rng, table):
    """Only `wide` has a number past 64 bits. Few distinct values make joins and groups meet."""
    bigs = [0, 2, -3, 2**63 - 1] + ([10**24, -(10**24)] if table == "wide" else [])
    domains = [
        range(-3, 5),
        ["0", "2", "-3", "0.25", "1.5", "-2.75"],
        bigs,
        ["''", "'a'", "'ab'", "'b_'", "'a text that is too long to be inline'"],
        ["DATE '2024-02-29'", "DATE '1969-12-31'", "DATE '9999-12-31'"],
    ]
    for number in range(4 if table == "tiny" else 24):
        cells = ["NULL" if rng.random() < 0.15 else str(rng.choice(domain)) for domain in domains]
        yield f"({number}, {', '.join(cells)})"


class Generator:
    def __init__(self, rng):
        self.rng = rng
        self.alias_count = 0

    def pick(self, *choices):
        choice = self.rng.choice(choices)
        return choice() if callable(choice) else choice

    def table(self):
        self.alias_count += 1
        alias = f"t{self.alias_count}"
        return f"{self.pick(*TABLES)} {alias}", alias

    def column(self, aliases, *names):
        return f"{self.pick(*aliases)}.{self.pick(*names or ('i', 'd', 'big', 'id'))}"

    def number(self, aliases, depth=2):
        if depth == 0:
            return self.pick(self.column(aliases), self.column(aliases), "2", "(-1)", "1.5")

        def inner():
            return self.number(aliases, depth - 1)

        return self.pick(
            lambda: self.column(aliases),
            lambda: f"({inner()}::DECIMAL(32,2) {self.pick('+', '-')} {inner()})",
            lambda: f"({self.column(aliases, 'i', 'd', 'big')} * {self.column(aliases, 'i', 'id')})",
            lambda: f"coalesce({inner()}, {inner()})",
            lambda: f"nullif({inner()}, {inner()})",
            lambda: f"CASE WHEN {self.condition(aliases, depth - 1)} THEN {inner()} ELSE {inner()} END",
        )

    def condition(self, aliases, depth=2):
        operator = self.pick("=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM")
        negation = self.pick("", "NOT ")
        column, value = self.column(aliases), self.number(aliases, 0)
        simple = [
            f"{column} {operator} {value}",
            f"{column} {operator} {value}",
            f"{self.column(aliases, 'i', 's', 'day')} IS {negation}NULL",
            f"{column} {negation}IN (2, {self.pick('0.25', 'NULL', '0')}{self.pick('', ', -3, 1.5, 4')})",
            f"{column} {negation}BETWEEN {value} AND 2",
            f"{self.column(aliases, 's')} {negation}LIKE '{self.pick('a%', '_', '%b%', 'ab', '%')}'",
            f"{self.column(aliases, 's')} {operator} {self.column(aliases, 's')}",
            f"{self.column(aliases, 'day')} {operator} DATE '2024-02-29'",
        ]
        if depth == 0:
            return f"({self.pick(*simple)})"

        def inner():
            return self.condition(aliases, depth - 1)

        return self.pick(
            inner,
            lambda: f"({negation}({inner()} {self.pick('AND', 'OR')} {inner()}))",
            lambda: f"({self.number(aliases, depth - 1)} {operator} {self.number(aliases, depth - 1)})",
        )

    def subquery(self, outer):
        """A condition on a subquery, which may be correlated."""
        table, alias = self.table()
        tie = self.pick("TRUE", f"{self.column([alias])} = {self.column(outer)}")
        rows = f"FROM {table} WHERE {tie} AND {self.condition([alias], 0)}"
        loose = f"{rows} AND {self.pick('TRUE', self.condition([alias, *outer], 0))}"
        negation, column = self.pick("", "NOT "), self.column(outer)
        return self.pick(
            f"({negation}EXISTS (SELECT 1 {loose}))",
            f"({column} {negation}IN (SELECT {self.column([alias])} {loose}))",
            f"({column} {self.pick('<', '>=', '<>')} {self.pick('ANY', 'ALL')} (SELECT {alias}.i {loose}))",
            f"({column} {self.pick('<', '=')} (SELECT {self.aggregate([alias])} {rows}))",
        )

    def aggregate(self, aliases):
        function = self.pick("count", "sum", "min", "max")
        argument = f"{self.pick('', '', 'DISTINCT ')}{self.column(aliases)}"
        return self.pick("count(*)", f"{function}({argument})", f"{function}({argument})")

    def source(self):
        text, alias = self.table()
        aliases = [alias]
        for _ in range(self.pick(0, 0, 1, 1, 2)):
            table, alias = self.table()
            tie = f"{self.column(aliases)} {self.pick('=', '=', '=', '<')} {self.column([alias])}"
            aliases.append(alias)
            extra = self.pick("", f" AND {self.condition(aliases, 0)}")
            text += f" {self.pick('INNER', 'LEFT', 'RIGHT', 'FULL')} JOIN {table} ON {tie}{extra}"
        condition, subquery = self.condition(aliases), self.subquery(aliases)
        where = self.pick("TRUE", condition, condition, subquery, f"{condition} OR {subquery}")
        return f"FROM {text} WHERE {where}", aliases

    def select(self):
        """Gives two numbers."""
        source, aliases = self.source()
        first, second = self.number(aliases), self.number(aliases)
        having = self.pick("", f" HAVING {self.aggregate(aliases)} > 1")
        return self.pick(
            f"SELECT {self.pick('', 'DISTINCT ')}{first} AS a, {second} AS b {source}",
            f"SELECT {self.column(aliases)} AS a, {self.subquery(aliases)}::INT AS b {source}",
            f"SELECT {self.column(aliases)} AS a, {self.aggregate(aliases)} AS b {source} GROUP BY 1{having}",
            f"SELECT {self.aggregate(aliases)} AS a, sum({first}) AS b {source}",
        )

    def query(self):
        order = f"a {self.pick('ASC', 'DESC')} NULLS {self.pick('FIRST', 'LAST')}, b NULLS LAST"
        operator = self.pick("UNION", "UNION ALL", "INTERSECT", "EXCEPT")
        # DuckDB gives a set operation over HUGEINT and DECIMAL an inexact type.
        exact = "SELECT a::DECIMAL(38,2), b::DECIMAL(38,2) FROM"
        return self.pick(
            self.select,
            self.select,
            lambda: f"{self.select()} ORDER BY {order} LIMIT 5 OFFSET {self.pick(0, 2)}",
            lambda: f"{exact} ({self.select()}) {operator} {exact} ({self.select()})",
            lambda: f"WITH c AS ({self.select()}) SELECT a, b FROM c WHERE a IN (SELECT b FROM c) OR b > 1",
        )


def comparable(rows, ordered):
    rows = [tuple(None if cell is None else Decimal(cell) for cell in row) for row in rows]
    return rows if ordered else Counter(rows)


@pytest.mark.parametrize("seed", range(4))
def test_random_queries_agree_with_duckdb(client, seed):
    import duckdb

    rng = random.Random(seed)
    reference = duckdb.connect()
    for table in TABLES:
        rows = list(table_rows(rng, table))
        # Several inserts make several partitions, of which filters prune some.
        inserts = [
            f"INSERT INTO {table} VALUES {', '.join(rows[at : at + 6])}" for at in range(0, len(rows), 6)
        ]
        for statement in [f"CREATE TABLE {table} ({COLUMNS})", *inserts]:
            client.run(statement)
            reference.execute(statement)

    generator = Generator(rng)
    for _ in range(QUERIES_PER_SEED):
        query = generator.query()
        ordered = "ORDER BY" in query
        expected = comparable(reference.execute(query).fetchall(), ordered)
        assert comparable(client.rows(query), ordered) == expected, query
