"""The secret key, and encryption at rest."""

import hashlib
import hmac
import io
import itertools
import os
import secrets
import signal
import sqlite3
from contextlib import closing, suppress

import pyarrow.parquet
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from harness import Server, ServerExited, eventually
from harness.crash.disk import Disk, FailPoint
from harness.files import files_holding
from harness.plain_session import PlainSession, ServerGone

pytestmark = pytest.mark.connector4

ON, OFF = {"MOULIN_ENCRYPT_DATA": "true"}, {"MOULIN_ENCRYPT_DATA": "false"}
MARK = "xylophone"
# Binary digests neither compress nor go in a dictionary, so a plain file would show the mark.
MARKED = f"MD5_BINARY(seq4()::TEXT) || TO_BINARY('{MARK}', 'UTF-8')"
ROWS = f"SELECT seq4(), {MARKED} FROM TABLE(GENERATOR(ROWCOUNT => %d))"
KEYS = "SHOW STORAGE KEYS"


def session(server):
    client = server.connect(session_parameters={"USE_CACHED_RESULT": False})
    client.run("CREATE DATABASE IF NOT EXISTS d", "USE d", "CREATE TABLE IF NOT EXISTS t (n INT, b BINARY)")
    return client


def refusal(server, **environment):
    server.environment = environment
    with pytest.raises(ServerExited) as exited:
        server.start()
    return str(exited.value).splitlines()[-1]


def states(client):
    return {key["key_id"]: key["state"] for key in client.dicts(KEYS) if key["key_id"]}


def put(client, path, content, stage="@s"):
    path.write_bytes(content)
    client.run(f"PUT file://{path} {stage} AUTO_COMPRESS = FALSE")


def test_a_wrong_missing_or_exposed_key_is_refused_and_changes_nothing(start_server, tmp_path):
    server = start_server()
    session(server).run("CREATE STAGE s")
    server.stop()
    key_file, catalog = server.data_dir / "secret-key", (server.data_dir / "catalog.db").read_bytes()
    key, settings, wrong = key_file.read_text().strip(), server.environment, secrets.token_hex(32)
    assert key_file.stat().st_mode & 0o777 == 0o600

    assert "holds another key" in refusal(server, MOULIN_SECRET_KEY=wrong)
    assert "64 hexadecimal digits" in refusal(server, MOULIN_SECRET_KEY=key[:-1])
    key_file.chmod(0o640)
    assert "chmod 600" in refusal(server)
    key_file.chmod(0o600)
    moved = key_file.rename(tmp_path / "key")
    assert "secret-key does not exist" in refusal(server)
    assert "secret-key does not exist" in refusal(server, MOULIN_PREVIOUS_SECRET_KEY=wrong)
    assert "typo does not exist" in refusal(server, MOULIN_SECRET_KEY_FILE=str(tmp_path / "typo"))
    within_reach = moved.rename(server.allow_dir / "key")
    assert "--allow-dir" in refusal(server, MOULIN_SECRET_KEY_FILE=str(within_reach))
    within_reach.rename(moved)
    assert (key_file.exists(), (server.data_dir / "catalog.db").read_bytes() == catalog) == (False, True)

    for source in [{"MOULIN_SECRET_KEY": key.upper()}, {"MOULIN_SECRET_KEY_FILE": str(moved)}]:
        server.environment = settings | source
        server.start()
        assert session(server).rows("LIST @s") == []
        server.stop()
    assert not key_file.exists()
    assert [text for text in [key[:-1], wrong] if text in server.log()] == []


def test_changing_the_secret_key_survives_a_power_cut_at_any_step(binary, shim, tmp_path):
    disk = Disk(shim, tmp_path)
    server = Server(binary, disk.root / "data", tmp_path, tmp_path / "log")
    settings, key = server.environment | ON, secrets.token_hex(32)
    server.environment = settings | disk.environment() | {"MOULIN_SECRET_KEY": key}
    server.start()
    session(server).run(f"INSERT INTO t {ROWS % 5000}")
    for step in itertools.count(1):
        server.kill()
        old, key = key, secrets.token_hex(32)
        change = settings | {"MOULIN_SECRET_KEY": key, "MOULIN_PREVIOUS_SECRET_KEY": old}
        server.environment = change | disk.environment(FailPoint(".", step, after=False))
        try:
            server.start()
            break
        except ServerExited:
            assert server.process.returncode == -signal.SIGKILL
        disk.cut_power()
        server.environment = change | disk.environment()
        server.start()
    server.kill()
    disk.cut_power()
    assert step > 2
    assert "holds another key" in refusal(server, MOULIN_SECRET_KEY=old)
    server.environment = {"MOULIN_SECRET_KEY": key}
    server.start()
    try:
        assert session(server).value("SELECT count(DISTINCT b) FROM t") == 5000
    finally:
        server.kill()


def test_rotation_survives_a_power_cut_at_any_step(binary, shim, tmp_path):
    disk = Disk(shim, tmp_path)
    server = Server(binary, disk.root / "data", tmp_path, tmp_path / "log")
    settings = server.environment | ON | {"MOULIN_MAINTENANCE_INTERVAL_MS": "999999"}
    server.environment = settings | disk.environment()
    server.start()
    session(server).run(f"INSERT INTO t {ROWS % 5000}", "CREATE STAGE s", "COPY INTO @s/a FROM (SELECT 7)")
    held = "SELECT count(DISTINCT b), (SELECT $1 FROM @d.public.s) FROM d.public.t"
    # The model test crashes at the steps on the catalog.
    for step in range(1, 20):
        server.kill()
        disk.cut_power(keep_removals=step % 2 == 0)
        server.environment = settings | disk.environment(
            FailPoint("^(sync|rename) data/(tables|stages)/", step, after=True)
        )
        with suppress(ServerGone, ServerExited):
            server.start()
            with closing(PlainSession(server)) as plain:
                assert plain.rows(held) == [["5000", "7"]]
                for verb in ["DROP UNUSED KEYS", "ROTATE KEY", "REENCRYPT", "DROP UNUSED KEYS"]:
                    plain.rows(f"ALTER STORAGE {verb}")
            break
    server.kill()
    disk.cut_power()
    server.environment = settings
    server.start()
    try:
        assert (8 < step < 19, session(server).rows(held)) == (True, [(5000, "7")])
        assert list(states(session(server)).values()) == ["ACTIVE"]
    finally:
        server.kill()


def unseal(key, name, sealed):
    """As docs/storage-format.md has it."""
    start = 32 + int.from_bytes(sealed[10:12], "little")
    cipher = AESGCM(hmac.digest(key, sealed[:start] + name.encode(), hashlib.sha256))
    blocks = [sealed[at : at + 16400] for at in range(start, len(sealed), 16400)]
    return b"".join(
        cipher.decrypt(index.to_bytes(8) + (index == len(blocks) - 1).to_bytes(4), block, None)
        for index, block in enumerate(blocks)
    )


def test_another_program_reads_the_files_with_the_key_and_damage_is_found(start_server):
    key = secrets.token_bytes(32)
    server = start_server(ON | {"MOULIN_SECRET_KEY": key.hex(), "MOULIN_MAINTENANCE_INTERVAL_MS": "999999"})
    client = session(server)
    client.run(*[f"INSERT INTO t {ROWS % 20000}"] * 2)
    with closing(sqlite3.connect(f"file:{server.data_dir / 'catalog.db'}?mode=ro", uri=True)) as catalog:
        [(wrapped,)] = catalog.execute("SELECT wrapped FROM encryption_keys")
    first, second = sorted((server.data_dir / "tables").glob("*.1.enc"))
    sealed = first.read_bytes()
    parquet = unseal(unseal(key, "key 1", wrapped), first.name, sealed)
    assert sorted(pyarrow.parquet.read_table(io.BytesIO(parquet))["N"].to_pylist()) == list(range(20000))

    query = "SELECT count(DISTINCT b) FROM t"
    for damaged in [
        second.read_bytes(),
        sealed[:-1],
        sealed[:99] + bytes([sealed[99] ^ 1]) + sealed[100:],
        parquet,
    ]:
        first.write_bytes(damaged)
        assert "does not match its checksum" in client.error(query).msg
    first.write_bytes(sealed)
    assert (client.value(query), client.value("SELECT count(b) FROM t WHERE n = 19999")) == (20000, 2)


@pytest.mark.parametrize("settings", [ON, OFF], ids=["on", "off, which shows that the search finds rows"])
def test_no_row_is_on_disk_in_the_clear(start_server, tmp_path, settings):
    server = start_server(settings | {"MOULIN_QUERY_MEMORY": "8 MiB", "MOULIN_THREADS": "2"})
    client = session(server)
    client.run("CREATE STAGE s", "CREATE TABLE small (n INT, s TEXT)", f"INSERT INTO t {ROWS % 300_000}")
    put(client, tmp_path / "a.csv", f"1,{MARK}\n{MARK},2\n".encode())
    client.run("COPY INTO small FROM @s ON_ERROR = CONTINUE", "COPY INTO @s/out FROM small")
    assert client.value("SELECT count(*) FROM ERROR_TABLE(small)") == 1

    # A second name keeps each spill file after its query.
    spilled, links = server.data_dir / "spill", server.data_dir / "links"
    links.mkdir()
    with client.connection.cursor() as cursor:
        cursor.execute_async("SELECT * FROM t ORDER BY b")
        while client.connection.is_still_running(client.connection.get_query_status(cursor.sfqid)):
            for path in spilled.glob("*/*"):
                with suppress(FileNotFoundError, FileExistsError):
                    os.link(path, links / path.name)
        cursor.get_results_from_sfqid(cursor.sfqid)
        found = [row[1] for row in cursor.fetchall()]
    digests = sorted(hashlib.md5(b"%d" % n).digest() + MARK.encode() for n in range(300_000))
    assert found == digests
    assert client.value(f"SELECT count(b) FROM TABLE(RESULT_SCAN('{cursor.sfqid}'))") == 300_000

    folders = ["tables", "stages", "links", "results", "kept-results"]
    assert all(any((server.data_dir / folder).iterdir()) for folder in folders)
    showing = {path.parts[0].removesuffix("-wal") for path in files_holding(server.data_dir, MARK)}
    assert showing == (set() if settings == ON else {*folders, "catalog.db"})


def test_switching_and_rotating_keep_history_clones_streams_and_pipes(start_server, tmp_path):
    server = start_server()
    client = session(server)
    client.run("CREATE STAGE s DIRECTORY = (ENABLE = TRUE)", "CREATE TABLE piped (s TEXT)")
    put(client, tmp_path / "old.csv", f"{MARK} older than the pipe\n".encode())
    # This one starts as an encrypted file does.
    lookalike = bytes.fromhex("328ba58a7135") + bytes(100)
    put(client, tmp_path / "lookalike", lookalike, "@~")
    client.run("CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO piped FROM @s", f"INSERT INTO t {ROWS % 5000}")
    client.run("CREATE STREAM changes ON TABLE t", "CREATE TABLE twin CLONE t", "DELETE FROM t WHERE n < 10")
    deletion = client.value("SELECT LAST_QUERY_ID()")
    client.run(f"INSERT INTO t {ROWS % 3}", "ALTER STAGE s REFRESH", "CREATE STREAM files ON STAGE s")
    put(client, tmp_path / "a.csv", f"{MARK}\n".encode())
    eventually(lambda: client.value("SELECT count(*) FROM piped"), 1)
    sources = ["t", "twin", "changes", f"t BEFORE (STATEMENT => '{deletion}')"]

    def everything():
        client.run("ALTER STAGE s REFRESH")
        counts = [client.value(f"SELECT count(DISTINCT b) FROM {source}") for source in sources]
        staged = client.rows("SELECT $1 FROM @s ORDER BY 1"), client.rows("LIST @s"), client.rows("LIST @~")
        return counts, staged, client.rows("SELECT relative_path FROM files")

    before = everything()
    assert (before[0], before[2]) == ([4993, 5000, 10, 5000], [("a.csv",)])
    assert before[1][2][0][1:3] == (106, hashlib.md5(lookalike).hexdigest())

    def restart(settings):
        server.environment = settings
        server.restart()
        return session(server)

    client = restart(ON)
    assert everything() == before
    client.run("ALTER STORAGE REENCRYPT")
    assert (everything(), files_holding(server.data_dir, MARK)) == (before, [])
    assert [key["key_id"] for key in client.dicts(KEYS)] == [1]

    assert client.value("ALTER STORAGE ROTATE KEY") == 2
    assert (client.rows("ALTER STORAGE DROP UNUSED KEYS"), states(client)) == ([], {1: "IN USE", 2: "ACTIVE"})
    assert client.rows("ALTER STORAGE REENCRYPT")[0][:2] == (1, 3)
    assert (states(client), client.rows("ALTER STORAGE DROP UNUSED KEYS")) == (
        {1: "UNUSED", 2: "ACTIVE"},
        [(1,)],
    )
    [active] = client.dicts(KEYS)
    assert (active["table_files"], active["stage_bytes"]) == (1, sum(row[1] for row in before[1][1]) + 106)

    # Without the setting, as with `moulin sql --data`, it stays on.
    client = restart({})
    put(client, tmp_path / "b.csv", f"{MARK}\n".encode())
    eventually(lambda: client.rows("SELECT s FROM piped"), [(MARK,)] * 2)
    assert files_holding(server.data_dir, MARK) == []
    client.run("REMOVE @s/b.csv")

    client = restart(OFF)
    client.run("ALTER STORAGE REENCRYPT")
    assert everything() == before
    assert [path.suffix for path in (server.data_dir / "tables").iterdir()] == [".parquet"]
    client.run("CREATE TABLE purged (s TEXT)", "COPY INTO purged FROM @s PURGE = TRUE")
    assert (client.value("SELECT count(*) FROM purged"), client.rows("LIST @s")) == (2, [])


def test_only_an_administrator_manages_keys(client):
    client.run("USE ROLE sysadmin", "USE SECONDARY ROLES NONE")
    for sql in [KEYS, *(f"ALTER STORAGE {verb}" for verb in ["ROTATE KEY", "REENCRYPT", "DROP UNUSED KEYS"])]:
        assert client.error(sql).errno == 3001


def test_a_bucket_and_its_cache_hold_only_encrypted_files(start_server, aws):
    bucket = aws.bucket()
    server = start_server(ON | bucket.store_settings())
    session(server).run(f"INSERT INTO t {ROWS % 5000}", "ALTER STORAGE ROTATE KEY", "ALTER STORAGE REENCRYPT")
    assert session(server).rows("ALTER STORAGE DROP UNUSED KEYS") == [(1,)]
    server.restart()
    assert session(server).value("SELECT count(DISTINCT b) FROM t") == 5000
    [stored] = [key for key in bucket.keys() if "." in key]  # noqa: SIM118
    assert (stored[-6:], MARK.encode() in bucket.get(stored)) == (".2.enc", False)
    session(server).run(f"CREATE STAGE s {bucket.stage_sql()}")
    session(server).run(
        f"COPY INTO @s/out FROM (SELECT '{MARK}') SINGLE = TRUE FILE_FORMAT = (COMPRESSION = NONE)"
    )
    assert bucket.get("out") == f"{MARK}\n".encode()
    assert ((server.data_dir / "cache" / stored).exists(), files_holding(server.data_dir, MARK)) == (True, [])
