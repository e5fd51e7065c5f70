"""A folder that can lose power: `shim.c` records what was synced there, and the rest can be discarded."""

import contextlib
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

NO_STEP = "^$"
FOLDER = "0"


def compile_shim(folder: Path) -> Path:
    library = folder / "shim.so"
    flags = ["-shared", "-fPIC", "-O1", "-Wall", "-Wextra"]
    subprocess.run(["cc", *flags, "-o", library, Path(__file__).with_name("shim.c"), "-ldl"], check=True)
    return library


@dataclass(frozen=True)
class FailPoint:
    """Just before or after the `count`-th step since the start that matches the regular expression."""

    steps: str
    count: int
    after: bool


class Disk:
    """`root` starts empty, and is written only by processes that run in `environment()`."""

    def __init__(self, shim: Path, folder: Path) -> None:
        self.root = folder.resolve() / "disk"
        self._shim = shim
        self._shadow = folder.resolve() / "shadow"
        self.root.mkdir()
        for part in ("inodes", "contents", "folders"):
            (self._shadow / part).mkdir(parents=True)

    def environment(
        self, fail_point: FailPoint | None = None, skipped_syncs: str = NO_STEP
    ) -> dict[str, str]:
        fail_point = fail_point or FailPoint(NO_STEP, 1, after=False)
        return {
            "LD_PRELOAD": str(self._shim),
            "CRASH_DISK": str(self.root),
            "CRASH_SHADOW": str(self._shadow),
            "CRASH_SKIP": skipped_syncs,
            "CRASH_AT": fail_point.steps,
            "CRASH_COUNT": str(fail_point.count),
            "CRASH_AFTER": str(int(fail_point.after)),
        }

    def steps(self) -> list[str]:
        """Every step that was begun, over all starts."""
        return (self._shadow / "steps").read_text().splitlines()

    @contextlib.contextmanager
    def full(self) -> Iterator[None]:
        """For the length of the block, every write to a file fails with ENOSPC."""
        (self._shadow / "full").touch()
        try:
            yield
        finally:
            (self._shadow / "full").unlink()

    def cut_power(self, keep_removals: bool = False) -> None:
        """Returns each file and folder to its last synced state. No process may be writing.

        A disk may also happen to keep unsynced changes. The ones that can hurt are removals.
        """
        for newer in self._shadow.glob("*/*.new"):
            newer.replace(newer.with_suffix(""))
        self._restore_folder(self.root, "%", keep_removals)

    def _restore_folder(self, folder: Path, listing_name: str, keep_removals: bool) -> None:
        listing = self._shadow / "folders" / listing_name
        records = listing.read_text().split("\0")[:-1] if listing.exists() else []
        synced = {name: inode for inode, name in (record.split(" ", 1) for record in records)}
        present = {
            path.name: FOLDER if path.is_dir() else str(path.stat().st_ino) for path in folder.iterdir()
        }
        if keep_removals:
            synced = {name: inode for name, inode in synced.items() if name in present}
            listing.write_text("".join(f"{inode} {name}\0" for name, inode in synced.items()))

        # What is already right is left alone, so that it keeps its times, as on a real disk.
        for name, inode in present.items() - synced.items():
            if inode == FOLDER:
                shutil.rmtree(folder / name)
            else:
                (folder / name).unlink()
        for name, inode in synced.items():
            if inode == FOLDER:
                (folder / name).mkdir(exist_ok=True)
                self._restore_folder(folder / name, f"{listing_name}{name}%", keep_removals)
            else:
                self._restore_file(folder / name, inode)

    def _restore_file(self, path: Path, inode: str) -> None:
        if not path.exists():
            path.hardlink_to(self._shadow / "inodes" / inode)
        content = self._shadow / "contents" / inode
        synced = content.read_bytes() if content.exists() else b""
        if path.read_bytes() != synced:
            path.write_bytes(synced)
