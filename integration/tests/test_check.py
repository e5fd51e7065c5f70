"""`moulin check`, on copies of one folder that are each damaged in one way."""

import contextlib
import json
import random
import shutil
import sqlite3

import pytest

from harness import Server, drop_file
from harness.command import moulin
from harness.pipes import open_own

pytestmark = pytest.mark.connector4

ROWS = 20_000


def fill(server):
    """BIG is one file, shared with TWIN. SMALL has a deleted row and a reject. GONE is history."""
    client, rng = open_own(server), random.Random(1)
    drop_file(server.allow_dir / "big.csv", "".join(f"{n},{rng.randbytes(8).hex()}\n" for n in range(ROWS)))
    drop_file(server.allow_dir / "small.csv", "1\n2\nx\n3\n")
    client.run(
        f"CREATE STAGE s URL = 'file://{server.allow_dir}/'",
        "CREATE TABLE big (n INT, s TEXT)",
        "COPY INTO big FROM @s/big",
        "CREATE TABLE twin CLONE big",
        "CREATE TABLE small (n INT)",
        "COPY INTO small FROM @s/small ON_ERROR = CONTINUE",
        "DELETE FROM small WHERE n = 2",
        "CREATE TABLE gone AS SELECT 1 AS n",
        "TRUNCATE gone",
        f"PUT 'file://{server.allow_dir}/small.csv' @%small",
    )
    return client


@pytest.fixture(scope="module")
def sound(binary, tmp_path_factory):
    home = tmp_path_factory.mktemp("check")
    (home / "inbox").mkdir()
    server = Server(binary, home / "data", home / "inbox", home / "log")
    server.start()
    fill(server)
    server.stop()
    return server.data_dir


@pytest.fixture
def folder(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "data")


def damaged(binary, folder, environment=None):
    report = json.loads(
        moulin(binary, "check", "--data", folder, "--json", status=5, environment=environment).stdout
    )
    return sorted({damage["object"] for damage in report["damage"]})


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]


def test_a_sound_folder_passes_and_is_left_as_it_was(binary, folder):
    def contents():
        # SQLite removes its empty log when the last connection closes.
        kept = [path for path in folder.rglob("*") if not path.name.startswith("catalog.db-")]
        return {path: path.read_bytes() for path in kept if path.is_file()}

    before = contents()
    shown = moulin(binary, "check", "--data", folder).stdout
    assert shown.startswith("Checked 4 tables, 5 partitions (1 in files) and 1 staged file: ")
    assert (shown.endswith("Nothing is damaged.\n"), contents()) == (True, before)


def test_any_changed_byte_of_a_file_names_the_tables_that_share_it(binary, folder):
    [path] = (folder / "tables").iterdir()
    whole = path.read_bytes()
    footer = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    # The byte before the footer is in a page directory.
    places = [0, footer - 1, footer, len(whole) - 6, *random.Random(2).sample(range(footer), 4)]
    for content in [*(flipped(whole, at) for at in places), whole[:-1], b""]:
        path.write_bytes(content)
        assert damaged(binary, folder) == ["table D.PUBLIC.BIG", "table D.PUBLIC.TWIN"]
    path.unlink()
    shown = moulin(binary, "check", "--data", folder, status=5).stdout
    assert f"DAMAGED  table D.PUBLIC.BIG (20,000 rows): Failed to open partition {path.name}" in shown


def of(table, sign=""):
    return (
        f"(SELECT p.id FROM partitions p JOIN objects o ON p.table_id = {sign}o.id WHERE o.name = '{table}')"
    )


SPOIL_INLINE = (
    "UPDATE inline_partitions SET parquet = CAST('PAR2' || substr(parquet, 5) AS BLOB) WHERE partition_id = "
)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (SPOIL_INLINE + of("SMALL"), "table D.PUBLIC.SMALL"),
        (SPOIL_INLINE + of("SMALL", "-"), "rejects of table D.PUBLIC.SMALL"),
        (SPOIL_INLINE + of("GONE"), "history of table D.PUBLIC.GONE"),
        (f"DELETE FROM inline_partitions WHERE partition_id = {of('SMALL')}", "table D.PUBLIC.SMALL"),
        (f"DELETE FROM partitions WHERE id = {of('SMALL', '-')}", "table D.PUBLIC.SMALL"),
        (f"DELETE FROM partitions WHERE id = {of('TWIN')}", "table D.PUBLIC.TWIN"),
        (
            f"UPDATE deletion_vectors SET positions = x'00' WHERE partition_id = {of('SMALL')}",
            "table D.PUBLIC.SMALL",
        ),
        (f"DELETE FROM deletion_vectors WHERE partition_id = {of('SMALL')}", "table D.PUBLIC.SMALL"),
        (f"UPDATE partitions SET stats = '{{' WHERE id = {of('BIG')}", "table D.PUBLIC.BIG"),
        (f"UPDATE partitions SET checksum = 1 WHERE id = {of('TWIN')}", "table D.PUBLIC.TWIN"),
        (
            f"UPDATE partitions SET row_count = 9 WHERE id = {of('SMALL', '-')}",
            "rejects of table D.PUBLIC.SMALL",
        ),
        ("UPDATE objects SET definition = '{' WHERE name = 'S'", "stage S"),
    ],
)
def test_damage_within_the_catalog(binary, folder, change, named):
    with contextlib.closing(sqlite3.connect(folder / "catalog.db")) as catalog, catalog:
        assert catalog.execute(change).rowcount == 1
    assert damaged(binary, folder) == [named]


def test_a_damaged_catalog_file(binary, folder):
    whole = (folder / "catalog.db").read_bytes()
    for content in [whole[: len(whole) // 2], b"x" * 100 + whole[100:]]:
        (folder / "catalog.db").write_bytes(content)
        assert damaged(binary, folder) == ["the catalog"]


def test_an_encrypted_folder_and_its_bucket_while_the_server_runs(start_server, minio):
    bucket = minio.bucket()
    settings = bucket.store_settings() | {"MOULIN_ENCRYPT_DATA": "true"}
    server = start_server(settings)
    client, check = fill(server), [server.binary, "check", "--data", server.data_dir]
    moulin(*check, environment=settings)
    assert "--store" in moulin(*check, status=1).stderr

    [key] = [key for key in bucket.keys() if key.endswith(".enc")]  # noqa: SIM118
    bucket.put(key, flipped(bucket.get(key), 5000))
    [staged] = (server.data_dir / "stages").rglob("*.gz")
    staged.write_bytes(flipped(staged.read_bytes(), staged.stat().st_size - 1))
    # The server's cache still has the file as it was.
    assert client.value("SELECT COUNT(DISTINCT s) FROM big") == ROWS
    named = ["files of table D.PUBLIC.SMALL", "table D.PUBLIC.BIG", "table D.PUBLIC.TWIN"]
    assert damaged(server.binary, server.data_dir, settings) == named
