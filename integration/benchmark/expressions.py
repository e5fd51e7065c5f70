"""Times queries on VARIANT paths, and on each family of functions, against DuckDB."""

import time
from functools import partial
from pathlib import Path

import duckdb

from benchmark.pipes.bench import new_server
from benchmark.pipes.parts import run_parts
from benchmark.tpch import fastest
from harness import tpc
from harness.agreement import Rows, difference
from harness.clients import Client

ROWS = 2_000_000

DOCUMENTS = """
SELECT i AS id, 'kind' || hash(i, 1) % 8 AS kind, hash(i, 2) % 1000 AS amount, md5(i::VARCHAR) AS trace,
    {'id': hash(i, 3) % 100000, 'name': 'user' || hash(i, 4) % 100000,
     'geo': {'country': 'c' || hash(i, 5) % 50, 'lat': hash(i, 6) % 18000 / 100}} AS who,
    ['t' || hash(i, 7) % 9, 'u'] AS tags, [{'sku': hash(i, 8) % 5000, 'count': 2}] AS items
FROM range($rows) AS t(i)
"""
PATH_QUERIES = {
    "Filter, then group": "SELECT {country}, SUM({amount}) FROM {table} WHERE {kind} = 'kind3' GROUP BY 1",
    "Group all rows": "SELECT {kind}, {country}, COUNT(*), MAX({amount}) FROM {table} GROUP BY 1, 2",
    "Find a few rows": "SELECT {trace}, {amount} FROM {table} WHERE {user} = 4242",
    "An array's element": "SELECT {tag}, COUNT(*) FROM {table} GROUP BY 1",
}
# Each path as JSON's, as DuckDB's VARIANT has it, and its type.
PATHS = {
    "kind": ("kind", "kind", "VARCHAR"),
    "amount": ("amount", "amount", "BIGINT"),
    "trace": ("trace", "trace", "VARCHAR"),
    "user": ("who.id", "who.id", "BIGINT"),
    "country": ("who.geo.country", "who.geo.country", "VARCHAR"),
    "tag": ("tags[0]", "tags[1]", "VARCHAR"),
}

COLUMNS = """
SELECT (hash(i, 1) % 1000000)::BIGINT AS n, (hash(i, 2) % 10000000 / 100)::DECIMAL(12, 2) AS price,
    hash(i, 3) % 1000000 / 7 AS f, DATE '2015-01-01' + (hash(i, 4) % 4000)::INT AS d,
    strftime(TIMESTAMP '2015-01-01' + to_seconds((hash(i, 5) % 300000000)::BIGINT), '%Y-%m-%d %X') AS stamp,
    'Order ' || hash(i, 6) % 100000 || ' for user' || hash(i, 7) % 5000 || '@example.org' AS s,
    (hash(i, 8) % 100000)::VARCHAR AS digits, 'region ' || hash(i, 9) % 20 AS region
FROM range($rows) AS t(i)
"""
# Moulin's select list, and DuckDB's where that differs.
FUNCTIONS: dict[str, tuple[str, str | None]] = {
    "Exact arithmetic": ("SUM(price * n + price), SUM(n % 7), SUM(ROUND(price, 1))", None),
    "Floats": ("MAX(SQRT(f) * f), MIN(LN(f + 1)), MAX(FLOOR(f / 3))", None),
    "Conditions": ("SUM(CASE WHEN n < 5000 THEN price WHEN f > 9 THEN 1 END), MAX(GREATEST(n, 7))", None),
    "Dates": (
        "SUM(YEAR(d)), MAX(DATE_TRUNC('month', d)::DATE), MAX(DATEADD(day, 9, d))",
        "SUM(YEAR(d)), MAX(DATE_TRUNC('month', d)::DATE), MAX(d + 9)",
    ),
    "Text to values": ("MAX(stamp::TIMESTAMP), SUM(digits::BIGINT)", None),
    "Values to text": ("MAX(n::VARCHAR), MAX(price::VARCHAR), MAX(d::VARCHAR)", None),
    "Slicing text": ("MAX(SUBSTR(s, 7, 5)), SUM(LENGTH(s)), MAX(SPLIT_PART(s, ' ', 4))", None),
    "Rewriting text": ("MAX(UPPER(s)), MAX(REPLACE(s, 'for', 'by')), MAX(region || digits)", None),
    "LIKE": ("COUNT_IF(s LIKE '%12%user4%'), COUNT_IF(s LIKE '%777%'), COUNT_IF(s ILIKE 'order 1%')", None),
    "Regular expressions": ("MAX(REGEXP_SUBSTR(s, 'user[0-9]+'))", "MAX(regexp_extract(s, 'user[0-9]+'))"),
    "Hashes": ("MAX(MD5(s))", None),
    "Statistics": ("MEDIAN(n), ROUND(STDDEV(f), 3), ROUND(CORR(f, n), 6)", None),
    "Distinct values": ("COUNT(DISTINCT n), COUNT(DISTINCT digits)", None),
    "Windows": ("MAX(r) FROM (SELECT RANK() OVER (PARTITION BY region ORDER BY n) AS r FROM t)", None),
}


def timed(client: Client, duck: duckdb.DuckDBPyConnection, ours: str, *theirs: str) -> list[float]:
    """Each query's milliseconds. All must give the same rows."""

    def ask_duckdb(query: str) -> Rows:
        return duck.execute(query).fetchall()

    seconds, _, rows = fastest(partial(client.rows, ours), time.process_time)
    times = [seconds * 1e3]
    for query in theirs:
        seconds, _, expected = fastest(partial(ask_duckdb, query), time.process_time)
        if problem := difference(rows, expected, ordered=False):
            raise SystemExit(f"{ours}: {problem}")
        times.append(seconds * 1e3)
    return times


def paths(binary: Path, work: Path, scale: float) -> None:
    settings: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "storage_compatibility_version": "latest",
    }
    with new_server(binary, work) as (_, client), duckdb.connect(work / "duck.db", config=settings) as duck:
        duck.execute(f"COPY ({DOCUMENTS}) TO '{work}/documents.json'", {"rows": int(ROWS * scale)})
        duck.execute(
            f"CREATE TABLE texts AS SELECT json AS v FROM read_json_objects('{work}/documents.json')"
        )
        duck.execute("CREATE TABLE shredded AS SELECT v::VARIANT AS v FROM texts; CHECKPOINT")
        client.run(
            f"CREATE STAGE here URL = 'file://{work}/'",
            "CREATE TABLE t (v VARIANT)",
            "COPY INTO t FROM @here FILES = ('documents.json') FILE_FORMAT = (TYPE = JSON)",
            "ALTER SESSION SET USE_CACHED_RESULT = FALSE",
        )
        dialects = {
            "t": {name: f"v:{path}::{kind}" for name, (path, _, kind) in PATHS.items()},
            "texts": {name: f"(v->>'$.{path}')::{kind}" for name, (path, _, kind) in PATHS.items()},
            "shredded": {name: f"v.{path}::{kind}" for name, (_, path, kind) in PATHS.items()},
        }
        print(f"\nPaths in {int(ROWS * scale):,} documents, in milliseconds\n")
        print("| Query | Moulin | DuckDB on JSON | DuckDB on VARIANT | Speed / JSON | Speed / VARIANT |")
        print("|---|--:|--:|--:|--:|--:|")
        for name, query in PATH_QUERIES.items():
            queries = (query.format(table=table, **fields) for table, fields in dialects.items())
            ours, text, shredded = timed(client, duck, *queries)
            ratios = f"{text / ours:.2f}x | {shredded / ours:.2f}x"
            print(f"| {name} | {ours:.0f} | {text:.0f} | {shredded:.0f} | {ratios} |", flush=True)


def functions(binary: Path, work: Path, scale: float) -> None:
    with new_server(binary, work) as (_, client), tpc.open_duckdb() as duck:
        duck.execute(f"COPY ({COLUMNS}) TO '{work}/t.parquet'", {"rows": int(ROWS * scale)})
        tpc.load([work / "t.parquet"], client, duck)
        client.run("ALTER SESSION SET USE_CACHED_RESULT = FALSE")
        print(f"\nFunctions of {int(ROWS * scale):,} rows, in milliseconds\n")
        print("| Family | Moulin | DuckDB on Parquet | Speed / DuckDB |\n|---|--:|--:|--:|")
        for name, (mine, other) in FUNCTIONS.items():
            queries = (
                f"SELECT {text}{'' if 'FROM' in text else ' FROM t'}" for text in (mine, other or mine)
            )
            ours, theirs = timed(client, duck, *queries)
            print(f"| {name} | {ours:.0f} | {theirs:.0f} | {theirs / ours:.2f}x |", flush=True)


if __name__ == "__main__":
    run_parts("bench-expressions", __doc__, {"paths": paths, "functions": functions})
