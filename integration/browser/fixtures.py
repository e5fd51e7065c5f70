"""A pytest plugin: one Chromium for the run, and a fresh profile for each test."""

from collections.abc import Callable, Iterator

import pytest
from playwright.sync_api import Browser

from browser.console import Console, chromium, chromium_path
from harness import Server
from harness.services.proxy import HttpMock


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    if not chromium_path():
        pytest.skip("chromium is not on PATH, and CHROMIUM does not name it")
    with chromium() as launched:
        yield launched


@pytest.fixture
def open_console(browser: Browser) -> Iterator[Callable[[Server | HttpMock], Console]]:
    """Opens a tab that is not signed in. The test fails if the browser complains in it."""
    context = browser.new_context(
        viewport={"width": 1400, "height": 900}, reduced_motion="reduce", ignore_https_errors=True
    )
    opened: list[Console] = []

    def open_tab(server: Server | HttpMock) -> Console:
        opened.append(Console(context.new_page(), server.url))
        return opened[-1]

    yield open_tab
    context.close()
    assert [complaint for console in opened for complaint in console.complaints] == []


@pytest.fixture
def console(server: Server, database: str, open_console: Callable[[Server], Console]) -> Console:
    """Signed in to the shared server as ADMIN."""
    opened = open_console(server)
    opened.sign_in()
    return opened
