"""Looking at a pipe and at the numbers that it loads."""

import json
from typing import Any

from harness.clients import Client
from harness.server import Server
from harness.waiting import eventually


def open_own(server: Server) -> Client:
    """A session in the database `D` of a server that is the test's own."""
    with server.connect() as admin:
        admin.run("CREATE DATABASE IF NOT EXISTS d")
    return server.connect(database="D", schema="PUBLIC")


def status(client: Client, pipe: str = "p") -> Any:
    return json.loads(client.value(f"SELECT SYSTEM$PIPE_STATUS('{pipe}')"))


def numbers(client: Client, table: str = "t") -> list[int]:
    """The table's only column, sorted."""
    return sorted(n for (n,) in client.rows(f"SELECT * FROM {table}"))


def expect(client: Client, expected: list[int], table: str = "t", pipe: str = "p") -> None:
    """The table reaches these rows, and the pipe has nothing more to add."""
    eventually(lambda: numbers(client, table), expected)
    eventually(lambda: status(client, pipe)["pendingFileCount"], 0)
    assert numbers(client, table) == expected
