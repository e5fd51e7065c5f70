"""Runs the built `moulin` binary and drives it with Snowflake's own clients, on loopback only."""

from harness.clients import CONNECTOR_MAJOR, Client, KeyPair
from harness.files import drop_file
from harness.server import ADMIN_PASSWORD, Server, ServerExited
from harness.waiting import eventually

__all__ = [
    "ADMIN_PASSWORD",
    "CONNECTOR_MAJOR",
    "Client",
    "KeyPair",
    "Server",
    "ServerExited",
    "drop_file",
    "eventually",
]
