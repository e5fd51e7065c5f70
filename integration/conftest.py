"""The fixtures of the end-to-end tests. `docs/testing.md` lists them."""

import importlib.util
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path

import pytest

from harness import CONNECTOR_MAJOR, Client, KeyPair, Server
from harness.cluster import Cluster
from harness.crash.disk import Disk, compile_shim
from harness.crash.trial import Trial
from harness.server import built_binary
from harness.services.postgres import Postgres

# A file that is marked whole may import libraries that only connector 4.x has beside it.
_NEED_CONNECTOR_4 = [
    str(path)
    for path in Path(__file__).with_name("tests").glob("test_*.py")
    if re.search(r"^pytestmark = .*connector4", path.read_text(encoding="utf-8"), re.MULTILINE)
]
# Each of these libraries is in one environment, where `scripts/test` runs its file.
_NEED_LIBRARY = {
    "tests/test_console.py": "playwright",
    "tests/test_console_safety.py": "playwright",
    "tests/test_iceberg.py": "pyiceberg",
    "tests/test_snowpark.py": "snowflake.snowpark",
    "tests/test_sqlalchemy.py": "sqlalchemy",
}
collect_ignore = [path for path, library in _NEED_LIBRARY.items() if not importlib.util.find_spec(library)]
collect_ignore += [] if CONNECTOR_MAJOR == 4 else _NEED_CONNECTOR_4
_database_numbers = itertools.count(1)
# The logs that a test's servers write to, each with its length when the test began.
_LOGS = pytest.StashKey[list[tuple[Path, int]]]()


def pytest_report_header() -> str:
    return f"Snowflake connector {CONNECTOR_MAJOR}.x"


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if CONNECTOR_MAJOR != 4:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("connector4")])
        items[:] = [item for item in items if not item.get_closest_marker("connector4")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Shows what the servers logged during a test that fails, and fails a test in which one panicked."""
    report = yield
    if report.when == "teardown":
        return report
    log = "".join(
        path.read_bytes()[start:].decode(errors="replace") for path, start in item.stash.get(_LOGS, [])
    )
    if report.when == "call" and report.passed and "panicked at" in log:
        report.outcome, report.longrepr = "failed", "the server panicked"
    if report.failed and log:
        report.sections.append(("server log", log[-4000:]))
    return report


def _follow_log(request: pytest.FixtureRequest, server: Server) -> None:
    server.log_file.touch()
    request.node.stash.setdefault(_LOGS, []).append((server.log_file, server.log_file.stat().st_size))


@pytest.fixture(scope="session")
def binary() -> Iterator[Path]:
    """The binary under test, under a name of its own so that a rebuild does not change it mid-run."""
    built = Path(os.environ.get("MOULIN_BINARY") or built_binary("debug")).resolve()
    if not built.exists():
        pytest.exit(f"{built} does not exist: run `cargo build`, or set MOULIN_BINARY")
    with tempfile.TemporaryDirectory() as folder:
        pinned = Path(folder, "moulin")
        try:
            pinned.hardlink_to(built)
        except OSError:
            shutil.copy(built, pinned)
        yield pinned


@pytest.fixture(scope="session")
def shared_server(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    folder = tmp_path_factory.mktemp("shared")
    (folder / "inboxes").mkdir()
    server = Server(binary, folder / "data", folder / "inboxes", folder / "server.log")
    server.start()
    yield server
    server.stop()


@pytest.fixture
def server(shared_server: Server, request: pytest.FixtureRequest) -> Server:
    """The server that tests share. A test that stops or configures one uses `start_server`."""
    assert shared_server.running, f"the shared server has ended\n{shared_server.log()[-4000:]}"
    _follow_log(request, shared_server)
    return shared_server


@pytest.fixture
def database(server: Server) -> Iterator[str]:
    """The name of a new database on the shared server."""
    name = f"TEST_{next(_database_numbers)}"
    with server.connect() as admin:
        admin.run(f"CREATE DATABASE {name}")
        yield name
        admin.run(f"DROP DATABASE IF EXISTS {name}")


@pytest.fixture
def client(server: Server, database: str) -> Iterator[Client]:
    """A session in the PUBLIC schema of `database`."""
    with server.connect(database=database, schema="PUBLIC") as session:
        yield session


@pytest.fixture
def inbox(server: Server) -> Path:
    """An empty folder that the shared server's `file://` stages may reach."""
    return Path(tempfile.mkdtemp(prefix="inbox-", dir=server.allow_dir))


@pytest.fixture(scope="session")
def key_pair() -> KeyPair:
    return KeyPair()


@pytest.fixture(scope="session")
def shim(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return compile_shim(tmp_path_factory.mktemp("shim"))


@pytest.fixture
def new_trial(
    binary: Path, shim: Path, key_pair: KeyPair, tmp_path: Path, request: pytest.FixtureRequest
) -> Callable[[int], Trial]:
    """Makes a crash trial from a seed, on a disk of its own."""

    def make(seed: int) -> Trial:
        folder = Path(tempfile.mkdtemp(prefix="trial-", dir=tmp_path))
        (folder / "inbox").mkdir()
        disk = Disk(shim, folder)
        server = Server(binary, disk.root / "data", folder / "inbox", folder / "server.log")
        request.addfinalizer(server.kill)
        _follow_log(request, server)
        return Trial(server, disk, key_pair, seed)

    return make


@pytest.fixture
def cluster(binary: Path, postgres: Postgres, tmp_path: Path) -> Iterator[Cluster]:
    """A catalog in PostgreSQL, to which the test adds nodes."""
    with Cluster(binary, postgres, tmp_path) as cluster:
        yield cluster
        assert not any("panicked at" in node.log() for node in cluster.nodes)


@pytest.fixture
def start_server(binary: Path, tmp_path: Path, request: pytest.FixtureRequest) -> Callable[..., Server]:
    """Starts a server of the test's own, on an empty data folder unless one is given."""

    def start(
        environment: dict[str, str] | None = None,
        arguments: Sequence[str | Path] = (),
        data_dir: Path | None = None,
    ) -> Server:
        folder = Path(tempfile.mkdtemp(prefix="server-", dir=tmp_path))
        (folder / "inbox").mkdir()
        data_dir = data_dir or folder / "data"
        server = Server(binary, data_dir, folder / "inbox", folder / "server.log", environment, arguments)
        request.addfinalizer(server.kill)
        _follow_log(request, server)
        server.start()
        return server

    return start
