"""`moulin backup` and `moulin restore`."""

import concurrent.futures
import json
import random
import shutil
import stat
import subprocess
import threading

import pytest

from harness import ServerExited, drop_file, eventually
from harness.command import clean_environment, moulin
from harness.crash.disk import Disk, FailPoint
from harness.kafka_pipes import KafkaPipe
from harness.pipes import expect, numbers, open_own, status

pytestmark = pytest.mark.connector4

KEY = {"MOULIN_SECRET_KEY": "5e" * 32}
ROWS = 400
ROTATION = [f"ALTER STORAGE {step}" for step in ["ROTATE KEY", "REENCRYPT", "DROP UNUSED KEYS"]]
NO_HISTORY = "DATA_RETENTION_TIME_IN_DAYS = 0"


def rows(number):
    """Too large to be kept in the catalog."""
    rng = random.Random(number)
    return "".join(f"{number * ROWS + n},{rng.randbytes(100).hex()}\n" for n in range(ROWS))


def files_in(client, table):
    """The numbers of the files whose rows are there, each exactly once."""
    found = client.rows(f"SELECT FLOOR(n / {ROWS})::INT, COUNT(*), COUNT(DISTINCT n) FROM {table} GROUP BY 1")
    assert {(count, distinct) for _, count, distinct in found} <= {(ROWS, ROWS)}
    return sorted(number for number, _, _ in found)


def put(client, folder, number, stage):
    client.run(
        f"PUT 'file://{drop_file(folder / f'{number}.csv', rows(number))}' @{stage} AUTO_COMPRESS = FALSE"
    )


def small_folder(start_server, tmp_path, environment):
    server = start_server(environment)
    client = open_own(server)
    client.run(f"CREATE TRANSIENT TABLE t (n INT, s TEXT) {NO_HISTORY}", "CREATE STAGE s")
    for number in [0, 1]:
        put(client, tmp_path, number, "s")
    client.run("COPY INTO t FROM @s FILES = ('0.csv')")
    return server, client


@pytest.mark.parametrize("encrypted", ["false", "true"])
def test_a_backup_taken_during_loads_ends_with_every_row_once(start_server, tmp_path, encrypted):
    settings = KEY | {"MOULIN_MAINTENANCE_INTERVAL_MS": "5", "MOULIN_ENCRYPT_DATA": encrypted}
    server = start_server(settings)
    client, inbox = open_own(server), server.allow_dir
    client.run(
        *(
            f"CREATE TRANSIENT TABLE {name} (n INT, s TEXT) {NO_HISTORY}"
            for name in ["watched", "purged", "copied"]
        ),
        f"CREATE STAGE inbox URL = 'file://{inbox}/'",
        "CREATE STAGE uploads",
        "CREATE STREAM changes ON TABLE watched",
        "CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO watched FROM @inbox",
        "CREATE TASK onward WHEN SYSTEM$STREAM_HAS_DATA('changes') "
        "AS INSERT INTO copied SELECT n, s FROM changes",
        "ALTER TASK onward RESUME",
    )
    sent, enough = [], threading.Event()

    def feed():
        feeder = open_own(server)
        while not enough.is_set():
            number = len(sent)
            drop_file(inbox / f"{number}.csv", rows(number))
            put(feeder, tmp_path, number, "uploads")
            sent.append(number)
            if number % 2:
                feeder.run("COPY INTO purged FROM @uploads PURGE = TRUE", "ALTER TABLE watched COMPACT")
                feeder.run("ALTER STORAGE RECLAIM")
            if number % 3 == 1:
                feeder.run(*ROTATION)

    backups = []
    with concurrent.futures.ThreadPoolExecutor() as pool:
        feeding = pool.submit(feed)
        try:
            for name in ["first", "second"]:
                goal = len(sent) + 3
                eventually(lambda goal=goal: feeding.done() or len(sent) >= goal, True, timeout=60)
                backups.append((tmp_path / name, list(sent)))
                moulin(server.binary, "backup", tmp_path / name, "--data", server.data_dir)
            moulin(server.binary, "check", "--data", server.data_dir, environment=KEY)
        finally:
            enough.set()
        feeding.result()
    server.stop()

    for backup, acknowledged in backups:
        folder = backup.with_suffix(".restored")
        moulin(server.binary, "restore", backup, "--data", folder)
        moulin(server.binary, "check", "--data", folder, environment=KEY)
        restored = start_server(settings, ["--allow-dir", inbox], folder)
        client = open_own(restored)
        client.run("COPY INTO purged FROM @uploads")
        uploaded = files_in(client, "purged")
        assert (uploaded, len(uploaded) >= len(acknowledged)) == (sent[: len(uploaded)], True)
        eventually(
            lambda client=client: [files_in(client, "watched"), files_in(client, "copied")], [sent, sent]
        )
        restored.stop()


def test_files_that_expire_or_are_purged_after_the_snapshot_are_in_the_backup(
    start_server, tmp_path, minio, fault_proxy
):
    bucket, proxy = minio.bucket(), fault_proxy(minio.url)
    server, client = small_folder(
        start_server, tmp_path, KEY | bucket.store_settings("old/") | {"MOULIN_ENCRYPT_DATA": "true"}
    )
    reading, go_on = threading.Event(), threading.Event()

    def hold_up(request):
        if ".enc" in request.path:
            reading.set()
            go_on.wait(60)
        return proxy.forward(request)

    proxy.answer = hold_up
    with concurrent.futures.ThreadPoolExecutor() as pool:
        arguments = ["backup", tmp_path / "backup", "--data", server.data_dir]
        copying = pool.submit(
            moulin, server.binary, *arguments, environment=bucket.store_settings("old/", proxy.url)
        )
        try:
            assert reading.wait(60)
            client.run(*ROTATION)
            client.run(
                "COPY INTO t FROM @s PURGE = TRUE", "REMOVE @s", "DROP TABLE t", "ALTER STORAGE RECLAIM"
            )
        finally:
            go_on.set()
        copying.result()
    client.run("ALTER STORAGE RECLAIM")
    assert [key for key in bucket.keys() if key.endswith(".enc")] == []  # noqa: SIM118

    restore = ["restore", tmp_path / "backup", "--data"]
    refused = moulin(
        server.binary, *restore, tmp_path / "no", environment=bucket.store_settings("old/"), status=1
    )
    assert "holds the tables" in refused.stderr
    for name, settings in [("local", {}), ("remote", bucket.store_settings("new/"))]:
        moulin(server.binary, *restore, tmp_path / name, environment=settings)
        moulin(server.binary, "check", "--data", tmp_path / name, environment=KEY | settings)
        client = open_own(start_server(KEY | settings, data_dir=tmp_path / name))
        assert files_in(client, "t") == [0]
        client.run("COPY INTO t FROM @s")
        assert files_in(client, "t") == [0, 1]
    assert list((tmp_path / "remote/tables").iterdir()) == []


def test_pipes_go_on_where_the_backup_left_them(start_server, tmp_path, kafka):
    server = start_server(KEY)
    client = open_own(server)
    topic = KafkaPipe(client, kafka)
    topic.create()
    client.run("CREATE TABLE files (n INT, s TEXT)", "CREATE STAGE s")
    put(client, tmp_path, 0, "s")
    client.run("CREATE PIPE staged AUTO_INGEST = TRUE AS COPY INTO files FROM @s")
    put(client, tmp_path, 1, "s")
    topic.send(1, 2)
    topic.expect(1, 2)
    eventually(lambda: files_in(client, "files"), [1])
    moulin(server.binary, "backup", tmp_path / "backup", "--data", server.data_dir)
    topic.send(3)
    topic.expect(1, 2, 3)
    server.stop()

    # This way of moving a backup loses its files' times.
    shutil.copytree(tmp_path / "backup", tmp_path / "moved", copy_function=shutil.copyfile)
    moulin(server.binary, "restore", tmp_path / "moved", "--data", tmp_path / "restored")
    topic.client = client = open_own(start_server(KEY, data_dir=tmp_path / "restored"))
    topic.expect(1, 2, 3)
    eventually(lambda: "lastListingTimestamp" in status(client, "staged"), True)
    put(client, tmp_path, 2, "s")
    eventually(
        lambda: 2 in files_in(client, "files") and status(client, "staged")["pendingFileCount"] == 0, True
    )
    assert files_in(client, "files") == [1, 2]


def test_files_older_than_a_pipe_stay_out_when_their_folder_moves_too(start_server, tmp_path):
    server = start_server(KEY)
    client, inbox = open_own(server), server.allow_dir / "in"
    inbox.mkdir()
    for number in [1, 2]:
        drop_file(inbox / f"{number}.csv", f"{number}\n")
    client.run("CREATE TABLE t (n INT)", f"CREATE STAGE s URL = 'file://{inbox}/'")
    client.run("CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO t FROM @s")
    # With the name, size and time of an old file, it is new all the same.
    shutil.copystat(inbox / "2.csv", drop_file(inbox / "2.csv.part", "3\n"))
    (inbox / "2.csv.part").rename(inbox / "2.csv")
    expect(client, [3])
    server.stop()
    moulin(server.binary, "backup", tmp_path / "backup", "--data", server.data_dir)

    shutil.copytree(inbox.rename(server.allow_dir / "old"), inbox)
    drop_file(inbox / "4.csv", "4\n")
    moulin(server.binary, "restore", tmp_path / "backup", "--data", tmp_path / "restored")
    client = open_own(start_server(KEY, ["--allow-dir", inbox], tmp_path / "restored"))
    eventually(lambda: 4 in numbers(client) and status(client)["pendingFileCount"] == 0, True)
    assert numbers(client) == [3, 4]


def test_the_key_goes_with_a_backup_only_when_asked_for(start_server, tmp_path):
    server, client = small_folder(start_server, tmp_path, {})
    client.run(
        "CREATE STAGE lake URL = 's3://b/' CREDENTIALS = (AWS_KEY_ID = 'i' AWS_SECRET_KEY = 'hunter2')"
    )
    server.stop()
    key = (server.data_dir / "secret-key").read_bytes().strip()
    for name, flags in [("without", []), ("with", ["--with-key"])]:
        moulin(server.binary, "backup", tmp_path / name, "--data", server.data_dir, *flags)
        paths = list((tmp_path / name).rglob("*"))
        assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600, 0o700}
        content = b"".join(path.read_bytes() for path in paths if path.is_file())
        assert (key in content, b"hunter2" in content) == (name == "with", False)
        moulin(server.binary, "restore", tmp_path / name, "--data", tmp_path / f"{name}-restored")
    with pytest.raises(ServerExited, match="needs the secret key"):
        start_server(data_dir=tmp_path / "without-restored")
    for name, settings in [("without", {"MOULIN_SECRET_KEY": key.decode()}), ("with", {})]:
        assert files_in(open_own(start_server(settings, data_dir=tmp_path / f"{name}-restored")), "t") == [0]
    wrong = ["backup", tmp_path / "wrong", "--data", server.data_dir, "--with-key"]
    assert "another key" in moulin(server.binary, *wrong, environment=KEY, status=1).stderr


def test_nothing_is_overwritten_and_nothing_damaged_is_restored(start_server, tmp_path):
    server, _ = small_folder(start_server, tmp_path, KEY)
    backup, target = tmp_path / "backup", tmp_path / "target"

    def refused(*arguments):
        return moulin(server.binary, *arguments, status=1).stderr

    moulin(server.binary, "backup", backup, "--data", server.data_dir)
    assert "not empty" in refused("backup", backup, "--data", server.data_dir)
    assert "within" in refused("backup", server.data_dir / "inside", "--data", server.data_dir)
    assert "no data folder" in refused("backup", tmp_path / "other", "--data", tmp_path / "typo")
    assert "not empty" in refused("restore", backup, "--data", server.data_dir)
    assert files_in(open_own(server), "t") == [0]

    manifest = json.loads((backup / "backup.json").read_text())
    assert len(manifest["files"]) == 4
    for name in manifest["files"]:
        whole = (backup / name).read_bytes()
        (backup / name).write_bytes(whole[:100] + bytes([whole[100] ^ 1]) + whole[101:])
        assert f"{name} does not match" in refused("restore", backup, "--data", target)
        assert list(target.iterdir()) == []
        (backup / name).write_bytes(whole)
    outside = {"../0.csv": manifest["files"]["catalog.backup"]}
    for change, reason in [
        ({"catalog_format": 99}, "format 99"),
        ({"files": manifest["files"] | outside}, "outside"),
    ]:
        (backup / "backup.json").write_text(json.dumps(manifest | change))
        assert reason in refused("restore", backup, "--data", target)
    with pytest.raises(ServerExited, match="is missing or empty"):
        start_server(KEY, data_dir=backup)


def test_after_a_power_cut_a_backup_or_a_restore_is_whole_or_refused(start_server, tmp_path, shim):
    server, _ = small_folder(start_server, tmp_path, KEY)
    server.stop()
    moulin(server.binary, "backup", tmp_path / "good", "--data", server.data_dir)

    def cut_at_each_sync(name, arguments):
        """Gives the folder as each cut leaves it, and whether the command had ended."""
        for count in range(1, 100):
            (tmp_path / f"{name}{count}").mkdir()
            disk = Disk(shim, tmp_path / f"{name}{count}")
            variables = clean_environment(disk.environment(FailPoint("^sync ", count, after=False)))
            command = [server.binary, *arguments(disk.root / "out")]
            has_ended = (
                subprocess.run(command, env=variables, capture_output=True, check=False).returncode == 0
            )
            disk.cut_power()
            yield disk.root / "out", has_ended
            if has_ended:
                assert count > 5
                return
        raise AssertionError("the command never ended")

    def exit_status(*arguments):
        return subprocess.run(
            [server.binary, *arguments], env=clean_environment(KEY), capture_output=True
        ).returncode

    for folder, has_ended in cut_at_each_sync(
        "backup", lambda out: ["backup", out, "--data", server.data_dir]
    ):
        restored = folder.parents[1] / "restored"
        assert exit_status("restore", folder, "--data", restored) == (0 if has_ended else 1)
    assert files_in(open_own(start_server(KEY, data_dir=restored)), "t") == [0]
    for folder, has_ended in cut_at_each_sync(
        "restore", lambda out: ["restore", tmp_path / "good", "--data", out]
    ):
        assert exit_status("check", "--data", folder) == (0 if has_ended else 1)
    assert len(open_own(start_server(KEY, data_dir=folder)).rows("LIST @s")) == 2
