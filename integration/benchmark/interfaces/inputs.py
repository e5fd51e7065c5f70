"""What goes through the interfaces, and what DuckDB finds in it."""

import random
import sys
import tempfile
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from benchmark.datasets import Column, Dataset, Format, Kind
from benchmark.engines.duck import connect_duckdb, query_file
from benchmark.generate import ensure_file
from benchmark.summary import Summary, differences, summarize

SMALL_SCALE = 0.001
SMALL_FILES_AT_SCALE_1 = 20_000
SMALL_FILE_BYTES = 2000
READINGS = Dataset(
    "readings",
    Format.CSV,
    (
        Column("id", Kind.BIGINT),
        Column("sensor", Kind.TEXT, few_values=True),
        Column("taken", Kind.TIMESTAMP),
        Column("reading", Kind.FLOAT),
    ),
)


@dataclass(frozen=True)
class Input:
    dataset: Dataset
    path: Path
    """A file, or a pattern for the files of one folder."""

    @cached_property
    def files(self) -> list[Path]:
        return sorted(self.path.parent.glob(self.path.name))

    @cached_property
    def expected(self) -> Summary:
        with connect_duckdb() as database:
            database.execute(f"CREATE TABLE t AS {query_file(self.dataset, self.path)}")
            return summarize(self.dataset, "t", lambda sql: database.execute(sql).fetchall()[0])

    @property
    def rows(self) -> int:
        return int(str(self.expected["count(*)"]))

    @property
    def label(self) -> str:
        if len(self.files) > 1:
            return f"{len(self.files):,} files of {SMALL_FILE_BYTES // 1000} KB"
        return f"`{self.path.name}`, {self.rows:,} rows"

    def check(self, who: str, found: Summary) -> None:
        if wrong := differences(self.expected, found):
            sys.exit("\n  ".join([f"{who} has other rows than {self.path}:", *wrong]))


@dataclass(frozen=True)
class Inputs:
    folder: Path
    scale: float

    def sizes(self, dataset: Dataset, share: float = 1) -> list[Input]:
        """The small input and the large one. `share` shrinks that for an interface whose client is slow."""
        scales = sorted({SMALL_SCALE, max(SMALL_SCALE, self.scale * share)})
        return [_file(dataset, self.folder / f"{scale:g}", scale) for scale in scales]

    def small_files(self, share: float = 1) -> Input:
        count = max(2, round(SMALL_FILES_AT_SCALE_1 * self.scale * share))
        folder = self.folder / f"readings-{count}"
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                _write_readings(Path(scratch, "draft"), count).rename(folder)
        return Input(READINGS, folder / "*.csv")


@cache
def _file(dataset: Dataset, folder: Path, scale: float) -> Input:
    return Input(dataset, ensure_file(dataset, folder, scale))


def _write_readings(folder: Path, files: int) -> Path:
    folder.mkdir()
    draw, rows = random.Random(1), 0
    for n in range(files):
        text = ",".join(column.name for column in READINGS.columns) + "\n"
        while len(text) < SMALL_FILE_BYTES:
            taken = f"2026-01-{draw.randint(1, 28):02} {draw.randrange(24):02}:{draw.randrange(60):02}:00"
            text += f"{rows},sensor-{draw.randrange(500)},{taken},{draw.uniform(0, 100):.3f}\n"
            rows += 1
        (folder / f"{n}.csv").write_text(text)
    return folder
