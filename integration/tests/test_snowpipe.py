"""The Snowpipe REST API, through the unmodified `snowflake-ingest` SDK."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from harness import KeyPair, drop_file, eventually

pytestmark = pytest.mark.connector4


def create_pipe(client, folder, key_pair):
    key_pair.grant(client)
    client.run(
        "CREATE TABLE t (n INT)",
        f"CREATE STAGE s URL = 'file://{folder}/'",
        "CREATE PIPE p AS COPY INTO t FROM @s/in/ PATTERN = '.*csv.*'",
    )


@pytest.fixture
def manager(server, client, database, inbox, key_pair):
    create_pipe(client, inbox, key_pair)
    return server.ingest_manager(f"{database}.PUBLIC.P", key_pair)


def insert(manager, *paths):
    from snowflake.ingest import StagedFile

    return manager.ingest_files([StagedFile(path, None) for path in paths])


def refusal(manager, *paths):
    from snowflake.ingest.error import IngestResponseError

    with pytest.raises(IngestResponseError) as raised:
        insert(manager, *paths)
    return raised.value.http_error_code


def new_reports(client, manager):
    """What the SDK has not been told yet, once the pipe is idle."""
    eventually(lambda: json.loads(client.value("SELECT SYSTEM$PIPE_STATUS('p')"))["pendingFileCount"], 0)
    return sorted(manager.get_history()["files"], key=lambda file: file["path"])


def test_named_files_load_once_and_are_reported_once(client, manager, inbox):
    drop_file(inbox / "in/a b+é.csv", "1\n2\n")
    drop_file(inbox / "in/d/b.csv.part", "3\n")
    drop_file(inbox / "in/unnamed.csv", "4\n")
    reply = insert(manager, "a b+é.csv", "d/b.csv.part", "a b+é.csv", "c.txt")
    assert (reply["responseCode"], reply["unmatchedPatternFiles"]) == ("SUCCESS", ["c.txt"])

    a, b = new_reports(client, manager)
    assert (a["path"], b["path"], a["stageLocation"]) == ("a b+é.csv", "d/b.csv.part", f"file://{inbox}/in/")
    assert (a["status"], a["complete"], a["fileSize"], a["rowsInserted"]) == ("LOADED", True, 4, 2)
    assert datetime.fromisoformat(a["timeReceived"]) <= datetime.fromisoformat(a["lastInsertTime"])

    (inbox / "in/d/b.csv.part").unlink()
    insert(manager, "a b+é.csv", "d/b.csv.part")
    assert new_reports(client, manager) == []
    assert client.rows("SELECT n FROM t ORDER BY n") == [(1,), (2,), (3,)]


def test_bad_and_missing_files_fail_visibly_and_load_once_mended(client, manager, inbox, tmp_path):
    drop_file(inbox / "in/bad.csv", "1\nx\n")
    drop_file(inbox / "above.csv", "8\n")
    drop_file(tmp_path / "secret.csv", "9\n")
    (inbox / "in/link.csv").symlink_to(tmp_path / "secret.csv")
    insert(manager, "../above.csv", "bad.csv", "link.csv", "missing.csv")
    above, bad, link, missing = reports = new_reports(client, manager)
    assert {report["status"] for report in reports} == {"LOAD_FAILED"}
    assert (bad["firstErrorLineNum"], bad["firstErrorColumnName"]) == (2, '"T"["N":1]')
    assert "Numeric value 'x' is not recognized" in bad["firstError"]
    assert "not found" in missing["firstError"]
    assert "not found" in above["firstError"]
    assert "--allow-dir" in link["firstError"]

    drop_file(inbox / "in/bad.csv", "1\n")
    drop_file(inbox / "in/missing.csv", "2\n")
    insert(manager, "bad.csv", "missing.csv")
    assert [report["status"] for report in new_reports(client, manager)] == ["LOADED", "LOADED"]
    assert client.rows("SELECT n FROM t ORDER BY n") == [(1,), (2,)]


def test_history_scan_keeps_to_its_range(client, manager, inbox):
    drop_file(inbox / "in/a.csv", "1\n")
    insert(manager, "a.csv")
    [report] = new_reports(client, manager)
    client.run("TRUNCATE TABLE t", "CREATE OR REPLACE PIPE p AS COPY INTO t FROM @s/in/")
    loaded_at = report["lastInsertTime"]
    scan = manager.get_history_range(loaded_at)
    assert (scan["files"], scan["completeResult"], scan["rangeEndTime"]) == ([report], True, loaded_at)
    hour_ago = (datetime.now(UTC) - timedelta(hours=1)).isoformat()
    assert manager.get_history_range(hour_ago, loaded_at)["files"] == []


def test_bad_requests_are_refused(server, database, manager, key_pair):
    assert refusal(manager) == 400
    assert refusal(manager, "x" * 1025) == 400
    assert refusal(manager, *(f"{n}.csv" for n in range(5001))) == 429
    assert refusal(server.ingest_manager(f"{database}.PUBLIC.ABSENT", key_pair), "a.csv") == 404
    assert refusal(server.ingest_manager(f"{database}.PUBLIC.P", KeyPair()), "a.csv") == 401


def test_an_acknowledged_file_survives_a_kill_and_replacing_the_pipe(start_server, key_pair):
    server = start_server()
    drop_file(server.allow_dir / "in/a.csv", "1\n")
    with server.connect() as client:
        client.run("CREATE DATABASE d")
        create_pipe(client, server.allow_dir, key_pair)
        client.run("ALTER PIPE p SET PIPE_EXECUTION_PAUSED = TRUE")
    insert(server.ingest_manager("D.PUBLIC.P", key_pair), "a.csv")
    server.kill()
    server.start()
    with server.connect(database="D", schema="PUBLIC") as client:
        status = json.loads(client.value("SELECT SYSTEM$PIPE_STATUS('p')"))
        assert (status["executionState"], status["pendingFileCount"]) == ("PAUSED", 1)
        client.run("CREATE OR REPLACE PIPE p AS COPY INTO t FROM @s/in/")
        eventually(lambda: client.rows("SELECT n FROM t"), [(1,)])
