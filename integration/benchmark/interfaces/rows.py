"""The interfaces to which a client sends rows."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmark.datasets import EVENTS, LINEITEM
from benchmark.engines import duck
from benchmark.interfaces.bench import Bench, Row, Session, Timing, seconds_of
from benchmark.interfaces.inputs import Input
from benchmark.summary import summarize
from harness.streaming import Streamer

CHANNELS = 4
REQUEST_BYTES = 4_000_000
DEFAULT_PIPE = "T-STREAMING"
BOUND_SHARE = 0.005


def _stream(session: Session, source: Input) -> Timing:
    """Each request is synced before the next on its channel is sent."""
    session.create_table(source.dataset)
    with source.path.open("rb") as file:
        requests = [b"".join(lines) for lines in iter(lambda: file.readlines(REQUEST_BYTES), [])]
    streamers = [Streamer(session.server, session.key_pair, "D") for _ in range(CHANNELS)]
    tokens = [streamer.open(DEFAULT_PIPE, f"C{n}")[0] for n, streamer in enumerate(streamers)]

    def send(n: int) -> None:
        for offset, rows in enumerate(requests[n::CHANNELS]):
            reply = streamers[n].append(DEFAULT_PIPE, f"C{n}", tokens[n], rows, offset)
            reply.raise_for_status()
            tokens[n] = reply.json()["next_continuation_token"]

    with ThreadPoolExecutor(CHANNELS) as pool:
        timing = session.time(lambda: list(pool.map(send, range(CHANNELS))))
    session.check(source)
    return timing


def streaming(bench: Bench) -> Iterator[Row]:
    for source in bench.inputs.sizes(EVENTS):
        ours = bench.best_of_new_servers(_stream, source)
        yield Row(f"Streaming, {CHANNELS} channels", source.label, ours, bench.fastest_loader(source))


def _bound_insert(source: Input) -> tuple[str, list[tuple[object, ...]]]:
    with duck.connect_duckdb() as database:
        rows = database.execute(duck.query_file(source.dataset, source.path)).fetchall()
    return f"INSERT INTO t VALUES ({', '.join('?' for _ in source.dataset.columns)})", rows


def binds(bench: Bench) -> Iterator[Row]:
    def ours(session: Session, source: Input) -> Timing:
        session.create_table(source.dataset)
        sql, rows = _bound_insert(source)
        with session.server.connect(database="D", schema="PUBLIC", paramstyle="qmark") as client:
            timing = session.time(lambda: client.connection.cursor().executemany(sql, rows))
        session.check(source)
        return timing

    def duckdb(source: Input) -> float:
        sql, rows = _bound_insert(source)
        with bench.scratch() as folder, duck.connect_duckdb(folder / "bench.duckdb") as database:
            database.execute(f"CREATE TABLE t AS {duck.query_file(source.dataset, source.path)} LIMIT 0")
            seconds = seconds_of(lambda: database.begin().executemany(sql, rows).commit())
            source.check(
                "DuckDB", summarize(source.dataset, "t", lambda sql: database.execute(sql).fetchall()[0])
            )
            return seconds

    for source in bench.inputs.sizes(LINEITEM, BOUND_SHARE):
        peer = bench.peer("DuckDB", partial(duckdb, source))
        yield Row("INSERT, `executemany`", source.label, bench.best_of_new_servers(ours, source), peer)
