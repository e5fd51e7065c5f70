"""The interfaces that take files. A load is compared with the fastest peer on the same files, in a folder."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from filecmp import cmp
from functools import partial
from pathlib import Path

import requests

from benchmark.datasets import EVENTS, LINEITEM
from benchmark.interfaces.bench import Bench, Row, Session, Timing, copy_options, seconds_of
from benchmark.interfaces.inputs import Input
from benchmark.pipes.bench import wait_until
from harness.command import moulin
from harness.pipes import status
from harness.services.aws import Minio
from harness.streaming import signed_token

INSERT_FILES_MAX = 5000


def _through_watched_folder(session: Session, source: Input) -> Timing:
    """The clock starts when a folder of the files is moved into the watched one."""
    (outside := session.folder / "outside").mkdir()
    (watched := session.folder / "watched").mkdir()
    session.link(source, outside)
    session.create_table(source.dataset)
    copy = f"COPY INTO t FROM @s/watched/ {copy_options(source.dataset)}"
    session.client.run(f"CREATE PIPE p AUTO_INGEST = TRUE AS {copy}")
    wait_until(lambda: "lastListingTimestamp" in status(session.client), 0.01)
    timing = session.time(lambda: outside.rename(watched / "in"), source.rows)
    session.check(source)
    return timing


def watched_folder(bench: Bench) -> Iterator[Row]:
    for source in bench.inputs.sizes(LINEITEM):
        ours = bench.best_of_new_servers(_through_watched_folder, source)
        yield Row("Pipe, a watched folder", source.label, ours, bench.fastest_loader(source))


def small_files(bench: Bench) -> Iterator[Row]:
    source = bench.inputs.small_files()
    ours = bench.best_of_new_servers(_through_watched_folder, source)
    yield Row("Pipe, a watched folder", source.label, ours, bench.fastest_loader(source))


def _through_insert_files(session: Session, source: Input) -> Timing:
    names, http = session.link(source), requests.Session()
    session.create_table(source.dataset)
    session.client.run(f"CREATE PIPE p AS COPY INTO t FROM @s {copy_options(source.dataset)}")
    http.trust_env = False
    http.headers["Authorization"] = f"Bearer {signed_token(session.key_pair)}"

    def announce() -> None:
        for first in range(0, len(names), INSERT_FILES_MAX):
            body = {"files": [{"path": name} for name in names[first : first + INSERT_FILES_MAX]]}
            url = f"{session.server.url}/v1/data/pipes/D.PUBLIC.P/insertFiles"
            http.post(url, json=body).raise_for_status()

    timing = session.time(announce, source.rows)
    session.check(source)
    return timing


def snowpipe(bench: Bench) -> Iterator[Row]:
    for source in [*bench.inputs.sizes(LINEITEM), bench.inputs.small_files()]:
        ours = bench.best_of_new_servers(_through_insert_files, source)
        yield Row("Pipe, `insertFiles`", source.label, ours, bench.fastest_loader(source))


def minio(bench: Bench) -> Iterator[Row]:
    """MinIO shares the cores, and the peers are spared it."""

    def copy(stage: str, session: Session, source: Input) -> Timing:
        session.create_table(source.dataset)
        session.client.run(f"ALTER STAGE s SET {stage}")
        sql = f"COPY INTO t FROM @s {copy_options(source.dataset)}"
        timing = session.time(lambda: session.client.run(sql))
        session.check(source)
        return timing

    with bench.scratch() as folder, Minio(folder) as service, ThreadPoolExecutor(4) as pool:

        def store(bucket: str, file: Path) -> None:
            with file.open("rb") as content:
                service.s3.put_object(Bucket=bucket, Key=file.name, Body=content)

        for source in [*bench.inputs.sizes(LINEITEM), bench.inputs.small_files(0.1)]:
            bucket = service.bucket()
            list(pool.map(partial(store, bucket.name), source.files))
            ours = bench.best_of_new_servers(partial(copy, bucket.stage_sql()), source)
            yield Row("COPY from MinIO", source.label, ours, bench.fastest_loader(source))


def load_command(bench: Bench) -> Iterator[Row]:
    """Moulin finds the columns and their types, which the peers are told."""

    def load(session: Session, source: Input) -> Timing:
        path = source.path.parent if len(source.files) > 1 else source.path
        target = ["--table", "d.public.t", "--data", str(session.server.data_dir)]
        timing = session.time(lambda: moulin(bench.binary, "load", path, *target))
        # Its types are its own, so they are cast to the declared ones.
        session.client.run("ALTER TABLE t RENAME TO found")
        session.create_table(source.dataset)
        names = ", ".join(column.name for column in source.dataset.columns)
        session.client.run(f"INSERT INTO t SELECT {names} FROM found")
        session.check(source)
        return timing

    for source in [
        *bench.inputs.sizes(LINEITEM),
        bench.inputs.sizes(EVENTS)[-1],
        bench.inputs.small_files(0.1),
    ]:
        yield Row(
            "`moulin load`",
            source.label,
            bench.best_of_new_servers(load, source),
            bench.fastest_loader(source),
        )


def put(bench: Bench) -> Iterator[Row]:
    def upload(by_connector: bool, session: Session, source: Input) -> Timing:
        session.client.run("CREATE STAGE internal")
        sql = f"PUT 'file://{source.path}' @d.public.internal AUTO_COMPRESS = {not by_connector}"
        command = partial(moulin, bench.binary, "sql", "--data", session.server.data_dir, "-q")
        timing = session.time(lambda: session.client.run(sql) if by_connector else command(sql))
        session.create_table(source.dataset)
        session.client.run(f"COPY INTO t FROM @internal {copy_options(source.dataset)}")
        session.check(source)
        return timing

    def copy_and_sync(source: Input) -> float:
        def copy(folder: Path) -> None:
            for file in source.files:
                with file.open("rb") as content, (folder / file.name).open("wb") as out:
                    shutil.copyfileobj(content, out, 1 << 20)
                    out.flush()
                    os.fsync(out.fileno())

        with bench.scratch() as folder:
            seconds = seconds_of(partial(copy, folder))
            assert all(cmp(file, folder / file.name, shallow=False) for file in source.files)
            return seconds

    for source in bench.inputs.sizes(LINEITEM):
        ours = bench.best_of_new_servers(partial(upload, True), source)
        peer = bench.peer("A copy and a sync", partial(copy_and_sync, source))
        yield Row("PUT, from the Python connector", source.label, ours, peer)
        ours = bench.best_of_new_servers(partial(upload, False), source)
        yield Row("PUT with gzip, from `moulin sql`", source.label, ours, None)
