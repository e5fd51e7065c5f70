"""`moulin status` and PIPELINE_STATUS. Each fix that they offer is run, and must help."""

import json
import time

import pytest

from harness import drop_file, eventually
from harness.command import moulin
from harness.kafka_pipes import KafkaPipe, records
from harness.member import Member
from harness.pipes import open_own

pytestmark = pytest.mark.connector4


def row(client, name, max_lag=60):
    [found] = client.dicts(
        f"SELECT * FROM TABLE(PIPELINE_STATUS(MAX_LAG_SECONDS => {max_lag})) "
        f"WHERE database_name = CURRENT_DATABASE() AND name = '{name}'"
    )
    return found


def becomes(client, name, health, max_lag=60):
    eventually(lambda: row(client, name, max_lag)["HEALTH"], health)
    return row(client, name, max_lag)


def nodes(found, column):
    return [(node["kind"], node["name"]) for node in json.loads(found[column])]


def add_pipe(client, folder):
    client.run("CREATE TABLE t (n INT)", f"CREATE STAGE s URL = 'file://{folder}/'")
    client.run("CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO t FROM @s")


def test_a_pipe_through_its_troubles(client, inbox):
    add_pipe(client, inbox)
    drop_file(inbox / "a.csv", "1\n2\n")
    eventually(lambda: row(client, "P")["ROWS_LAST_MINUTE"], 2)
    well = becomes(client, "P", "OK")
    assert (nodes(well, "SOURCES"), nodes(well, "TARGETS")) == ([("STAGE", "S")], [("TABLE", "T")])
    assert (well["CAUSE"], well["FIX"], well["ERRORS_LAST_HOUR"]) == (None, None, 0)
    assert well["LAST_SUCCESS"] is not None

    client.run("ALTER PIPE p SET PIPE_EXECUTION_PAUSED = TRUE")
    client.run(becomes(client, "P", "PAUSED")["FIX"])
    client.run("DROP TABLE t")
    stopped = becomes(client, "P", "FAILING")
    assert (stopped["STATE"], "does not exist" in stopped["CAUSE"]) == ("STOPPED_MISSING_TABLE", True)
    client.run(stopped["FIX"])

    with (inbox / "open.csv").open("w") as writing:
        print(3, file=writing, flush=True)
        client.run("ALTER PIPE p REFRESH")
        behind = becomes(client, "P", "BEHIND", max_lag=0)
        assert ("open.csv" in behind["CAUSE"], behind["BACKLOG"] >= 1) == (True, True)
        assert json.loads(client.value(behind["FIX"]))["oldestPendingFilePath"] == "open.csv"
    becomes(client, "P", "OK", max_lag=0)

    drop_file(inbox / "bad.csv", "x\n")
    warned = becomes(client, "P", "WARNING")
    assert ("bad.csv" in warned["CAUSE"], warned["ERRORS_LAST_HOUR"]) == (True, 1)
    assert [(source, line) for source, line, _ in client.rows(warned["FIX"])] == [
        (f"file://{inbox}/bad.csv", 1)
    ]
    assert warned["LAST_SUCCESS"] > well["LAST_SUCCESS"]


def test_a_partly_loaded_file_is_a_warning_after_later_loads_too(client, inbox):
    client.run("CREATE TABLE t (n INT)", f"CREATE STAGE s URL = 'file://{inbox}/'")
    client.run("CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO t FROM @s ON_ERROR = CONTINUE")
    for name, content, loaded in [("a.csv", "1\nx\n", 1), ("b.csv", "2\n", 2)]:
        drop_file(inbox / name, content)
        eventually(lambda: row(client, "P")["ROWS_LAST_MINUTE"], loaded)
        warned = row(client, "P")
        assert (warned["HEALTH"], [line for _, line, _ in client.rows(warned["FIX"])]) == ("WARNING", [2])


def test_a_failing_graph_and_the_stream_behind_it(client):
    client.run("CREATE TABLE raw (s TEXT)", "CREATE TABLE clean (n INT)", "CREATE TABLE total (n INT)")
    client.run(
        "CREATE STREAM changes ON TABLE raw",
        "CREATE TASK parse SUSPEND_TASK_AFTER_NUM_FAILURES = 1 WHEN SYSTEM$STREAM_HAS_DATA('changes') "
        "AS INSERT INTO clean SELECT s::INT FROM changes",
        "CREATE TASK add_up AFTER parse "
        "AS BEGIN TRUNCATE total; INSERT INTO total SELECT SUM(n) FROM clean; END",
    )
    assert [row(client, name)["HEALTH"] for name in ["PARSE", "ADD_UP", "CHANGES"]] == [
        "PAUSED",
        "PAUSED",
        "OK",
    ]
    child = row(client, "ADD_UP")
    assert nodes(child, "SOURCES") == [("TASK", "PARSE"), ("TABLE", "CLEAN")]
    assert nodes(child, "TARGETS") == [("TABLE", "TOTAL")]
    client.run(child["FIX"])
    assert "PARSE" in row(client, "ADD_UP")["CAUSE"]
    client.run(row(client, "ADD_UP")["FIX"], "INSERT INTO raw VALUES ('1'), ('x')")

    failing = becomes(client, "PARSE", "FAILING")
    assert (failing["STATE"], "'x'" in failing["CAUSE"]) == ("SUSPENDED_DUE_TO_ERRORS", True)
    stream = becomes(client, "CHANGES", "BEHIND", max_lag=0)
    assert (stream["BACKLOG"], "PARSE" in stream["CAUSE"]) == (2, True)
    client.run("DELETE FROM raw WHERE s = 'x'", failing["FIX"])
    eventually(lambda: client.rows("SELECT n FROM total"), [(1,)])
    for name in ["PARSE", "ADD_UP", "CHANGES"]:
        becomes(client, name, "OK", max_lag=0)

    client.run("DROP TABLE total", "INSERT INTO raw VALUES ('2')")
    failing = becomes(client, "ADD_UP", "FAILING")
    assert "TOTAL" in failing["CAUSE"]
    client.run("CREATE OR REPLACE TABLE raw (s TEXT)")
    stale = becomes(client, "CHANGES", "FAILING")
    assert (stale["STATE"], len(client.rows(stale["FIX"]))) == ("STALE", 1)


def test_a_task_that_does_not_keep_up_is_behind(client):
    client.run("CREATE TASK slow SCHEDULE = '1 second' AS SELECT SYSTEM$WAIT(60)", "ALTER TASK slow RESUME")
    behind = becomes(client, "SLOW", "BEHIND", max_lag=0)
    assert behind["STATE"] == "EXECUTING"
    [query] = [query for _, state, _, query in client.rows(behind["FIX"]) if state == "EXECUTING"]
    client.run("ALTER TASK slow SUSPEND", f"SELECT SYSTEM$CANCEL_QUERY('{query}')")


def test_a_kafka_pipe_counts_the_records_that_wait(client, kafka):
    pipe = KafkaPipe(client, kafka)
    pipe.create()
    began = time.time()
    # The topic has been quiet for a day.
    kafka.produce(pipe.topic, records(1), timestamp=int(began - 86_400) * 1000)
    pipe.expect(1)
    client.run("ALTER PIPE p SET PIPE_EXECUTION_PAUSED = TRUE")
    eventually(lambda: "caughtUpTimestamp" in client.value("SELECT SYSTEM$PIPE_STATUS('p')"), True)
    pipe.send(2, 3)
    eventually(lambda: row(client, "P")["BACKLOG"], 2)
    eventually(lambda: row(client, "P")["LAG_SECONDS"] > 2.5, True)
    assert row(client, "P")["LAG_SECONDS"] < time.time() - began + 5
    assert nodes(row(client, "P"), "SOURCES") == [("KAFKA", pipe.topic)]
    assert 0 <= client.value("SELECT latency_ms FROM TABLE(PIPE_LOADS('p'))") < (time.time() - began) * 1000


def test_a_role_sees_only_what_it_may_monitor(client, inbox, database):
    add_pipe(client, inbox)
    role = f"{database}_WATCHER"
    client.run("CREATE TASK hidden AS SELECT 1", f"CREATE ROLE {role}", f"GRANT ROLE {role} TO USER admin")

    def seen():
        client.run(f"USE ROLE {role}", "USE SECONDARY ROLES NONE")
        listed = (
            f"SELECT name FROM TABLE(PIPELINE_STATUS()) WHERE database_name = '{database}' OR kind = 'SERVER'"
        )
        names = sorted(name for (name,) in client.rows(listed))
        client.run("USE ROLE accountadmin")
        return names

    client.run(f"GRANT MONITOR ON PIPE p TO ROLE {role}")
    assert seen() == []
    client.run(
        f"GRANT USAGE ON DATABASE {database} TO ROLE {role}", f"GRANT USAGE ON SCHEMA public TO ROLE {role}"
    )
    assert seen() == ["P"]
    client.run(f"GRANT MONITOR EXECUTION ON ACCOUNT TO ROLE {role}")
    assert seen() == ["CATALOG", "DISK", "HIDDEN", "MAINTENANCE", "P"]
    client.run(f"DROP ROLE {role}")


def test_a_stream_s_backlog_counts_no_hidden_rows(server, client, key_pair):
    member = Member(server, client, key_pair)
    client.run("CREATE TABLE t (n INT)", "CREATE STREAM changes ON TABLE t", "INSERT INTO t VALUES (1), (2)")
    member.grant("SELECT ON TABLE t", "SELECT ON STREAM changes")
    assert row(member.client, "CHANGES")["BACKLOG"] == 2
    client.run("CREATE ROW ACCESS POLICY ones AS (n INT) RETURNS BOOLEAN -> n = 1")
    client.run("ALTER TABLE t ADD ROW ACCESS POLICY ones ON (n)")
    assert row(member.client, "CHANGES")["BACKLOG"] is None


def test_the_command_says_how_to_resume_what_is_paused_once_work_waits(start_server):
    server = start_server({"MOULIN_DISK_RESERVE": "1 MB"})
    client = open_own(server)

    def fixes():
        shown = moulin(server.binary, "status", "--data", server.data_dir).stdout
        return [line.split(None, 1)[1] for line in shown.splitlines() if line.startswith("  sql ")]

    add_pipe(client, server.allow_dir)
    client.run(
        "ALTER PIPE p SET PIPE_EXECUTION_PAUSED = TRUE",
        "CREATE TABLE kept LIKE t",
        "CREATE STREAM changes ON TABLE t",
        "CREATE TASK keep WHEN SYSTEM$STREAM_HAS_DATA('changes') AS INSERT INTO kept SELECT n FROM changes",
    )
    assert fixes() == []
    drop_file(server.allow_dir / "a.csv", "1\n")
    for fix in ["ALTER PIPE D.PUBLIC.P SET PIPE_EXECUTION_PAUSED = FALSE", "ALTER TASK D.PUBLIC.KEEP RESUME"]:
        eventually(fixes, [fix])
        client.run(fix)
    eventually(lambda: client.rows("SELECT n FROM kept"), [(1,)])


def test_the_command_puts_the_worst_first_and_its_exit_status_says_how_bad(start_server):
    server = start_server({"MOULIN_DISK_RESERVE": "1 MB"})
    client = open_own(server)

    def status(*arguments, exit_status):
        return moulin(
            server.binary, "status", "--data", server.data_dir, *arguments, status=exit_status
        ).stdout

    add_pipe(client, server.allow_dir)
    assert status(exit_status=0).endswith("\n4 ok\n")
    drop_file(server.allow_dir / "bad\x1b[2J\nOK.csv", "x\n")
    becomes(client, "P", "WARNING")
    assert "\x1b" not in status(exit_status=6)
    client.run("CREATE TABLE gone (n INT)", "CREATE PIPE z AS COPY INTO gone FROM @s", "DROP TABLE gone")
    shown = status(exit_status=5)
    assert shown.startswith("FAILING  pipe D.PUBLIC.Z\n  state  STOPPED_MISSING_TABLE\n  why ")
    assert "\n  sql    UNDROP TABLE D.PUBLIC.GONE\n\nWARNING  pipe D.PUBLIC.P\n" in shown
    assert shown.endswith("\n1 failing, 1 warning, 3 ok\n")
    rows = json.loads(status("-o", "json", exit_status=5))
    assert [(row["NAME"], row["HEALTH"]) for row in rows[:2]] == [("Z", "FAILING"), ("P", "WARNING")]

    server.stop()
    assert status(exit_status=3) == ""
    server.environment["MOULIN_DISK_RESERVE"] = "1000 TB"
    server.start()
    assert status(exit_status=5).startswith("FAILING  server DISK\n")
