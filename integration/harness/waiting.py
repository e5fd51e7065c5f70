"""Waiting for what happens in the background, without fixed sleeps."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def eventually(probe: Callable[[], T], expected: T, timeout: float = 30.0) -> None:
    """Calls `probe` until it returns `expected`, and fails with its last answer after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while (actual := probe()) != expected:
        if time.monotonic() > deadline:
            raise AssertionError(f"expected {expected!r}, but after {timeout} s it is still {actual!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
