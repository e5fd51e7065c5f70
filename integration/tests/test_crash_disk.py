"""The crash tests' disk, on small programs whose durability follows from POSIX."""

import os
import signal
import subprocess
import sys

import pytest

from harness.crash.disk import Disk, FailPoint

pytestmark = pytest.mark.connector4

PRELUDE = """
import os
def sync(path): os.fsync(os.open(path, os.O_RDONLY))
def write(path, text):
    with open(path, "a") as file: file.write(text)
def write_synced(path, text):
    with open(path, "a") as file: file.write(text); file.flush(); os.fdatasync(file.fileno())
"""


@pytest.fixture
def disk(shim, tmp_path):
    return Disk(shim, tmp_path)


def run(disk, program, **faults):
    environment = os.environ | disk.environment(**faults)
    return subprocess.run(
        [sys.executable, "-BSc", PRELUDE + program], cwd=disk.root, env=environment
    ).returncode


def files(disk):
    return {
        str(path.relative_to(disk.root)): path.read_text() for path in disk.root.rglob("*") if path.is_file()
    }


@pytest.mark.parametrize(
    ("program", "survivors"),
    [
        ("write('a', '1')", {}),
        ("write_synced('a', '1')", {}),
        ("write('a', '1'); sync('.')", {"a": ""}),
        ("write_synced('a', '1'); sync('.'); write('a', '2')", {"a": "1"}),
        ("write('a', '1'); sync('.'); write_synced('a', '2')", {"a": "12"}),
        ("write_synced('a', '1'); sync('.'); os.rename('a', 'b')", {"a": "1"}),
        ("write_synced('a', '1'); os.rename('a', 'b'); sync('.')", {"b": "1"}),
        ("write_synced('a', '1'); sync('.'); write_synced('b', '2'); os.rename('b', 'a')", {"a": "1"}),
        ("write_synced('a', '1'); sync('.'); os.remove('a'); write_synced('a', '2')", {"a": "1"}),
        ("write_synced('a', '1'); sync('.'); os.remove('a'); sync('.')", {}),
        ("os.mkdir('d'); write_synced('d/a', '1'); sync('d')", {}),
        ("os.mkdir('d'); write_synced('d/a', '1'); sync('.')", {}),
        ("os.mkdir('d'); sync('.'); write_synced('d/a', '1'); sync('d')", {"d/a": "1"}),
    ],
)
def test_a_power_cut_leaves_only_what_was_synced(disk, program, survivors):
    assert run(disk, program) == 0
    disk.cut_power()
    assert files(disk) == survivors


def test_a_later_process_can_sync_what_an_earlier_one_wrote(disk):
    assert run(disk, "write('a', '1'); write('b', '2')") == 0
    assert run(disk, "sync('a'); sync('.')") == 0
    disk.cut_power()
    assert files(disk) == {"a": "1", "b": ""}


def test_a_removal_that_was_kept_stays_kept(disk):
    assert run(disk, "write_synced('a', '1'); write_synced('b', '2'); sync('.'); os.remove('a')") == 0
    disk.cut_power(keep_removals=True)
    disk.cut_power()
    assert files(disk) == {"b": "2"}


def test_a_skipped_sync_keeps_nothing(disk):
    assert (
        run(disk, "write_synced('a', '1'); write_synced('b', '2'); sync('.')", skipped_syncs="^sync a$") == 0
    )
    disk.cut_power()
    assert files(disk) == {"a": "", "b": "2"}


@pytest.mark.parametrize(("after", "survivor"), [(False, "1"), (True, "12")])
def test_a_fail_point_kills_beside_the_chosen_step(disk, after, survivor):
    program = "write('a', ''); sync('.'); [write_synced('a', digit) for digit in '123']"
    assert run(disk, program, fail_point=FailPoint("^sync a$", 2, after)) == -signal.SIGKILL
    assert files(disk) == {"a": "12"}
    assert disk.steps() == ["sync ", "sync a", "sync a"]
    disk.cut_power()
    assert files(disk) == {"a": survivor}
