"""Work that is shared among threads once it is large gives the same rows, in order where that is promised."""

import random
import zlib

import pytest

from harness.command import moulin
from harness.pipes import open_own

pytestmark = pytest.mark.connector4


@pytest.fixture
def server(start_server):
    return start_server({"MOULIN_THREADS": "4"})


@pytest.fixture
def client(server):
    with open_own(server) as session:
        yield session


def numbers(rows):
    return f"(SELECT SEQ8() AS n FROM TABLE(GENERATOR(ROWCOUNT => {rows})))"


def test_a_large_insert_keeps_every_row_or_none(client):
    rows = 1_400_000
    client.run(f"CREATE TABLE t AS SELECT n FROM {numbers(rows)}")
    digest = "SELECT COUNT(*), COUNT(DISTINCT n), SUM(n) FROM t"
    assert client.rows(digest) == [(rows, rows, rows * (rows - 1) // 2)]
    assert (
        "Division by zero"
        in client.error(f"INSERT INTO t SELECT 1 / (n - {rows - 1}) FROM {numbers(rows)}").msg
    )
    assert client.value("SELECT COUNT(*) FROM t") == rows


@pytest.mark.parametrize("encoding", ["ARROW", "JSON"])
def test_a_large_result_keeps_its_order(client, encoding):
    """The last numbers outgrow 64 bits."""
    rows = 30_000
    client.run(f"ALTER SESSION SET PYTHON_CONNECTOR_QUERY_RESULT_FORMAT = {encoding}")
    fetched = client.rows(
        f"""SELECT n * {4 * 10**14}, REPEAT('"', n % 200) FROM {numbers(rows)} ORDER BY n"""
    )
    assert fetched == [(n * 10**14 * 4, '"' * (n % 200)) for n in range(rows)]


def test_put_compresses_a_large_file_into_one_gzip_stream(server, tmp_path):
    files = {"empty.csv": b"", "large.csv": random.Random(1).randbytes(1_300_000).hex().encode()}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    script = f"PUT file://{tmp_path}/*.csv @~; GET @~ file://{tmp_path}/back"
    moulin(server.binary, "sql", "--data", server.data_dir, "-q", script)
    for name, content in files.items():
        stream = zlib.decompressobj(wbits=31)
        assert stream.decompress((tmp_path / f"back/{name}.gz").read_bytes()) == content
        assert (stream.eof, stream.unused_data) == (True, b"")
