"""Compaction, expiry, the removal of files, and a low disk."""

import concurrent.futures
import random
import shutil
import sqlite3

import pytest

from harness import eventually
from harness.files import drop_file
from harness.plain_session import PlainSession
from harness.streaming import Streamer, ndjson

pytestmark = pytest.mark.connector4

EAGER = {"MOULIN_MAINTENANCE_INTERVAL_MS": "5"}
NO_HISTORY = "DATA_RETENTION_TIME_IN_DAYS = 0"
ROWS = 1000


def session(server):
    client = server.connect()
    client.run("CREATE DATABASE IF NOT EXISTS d", "USE SCHEMA d.public")
    client.run(f"CREATE STAGE IF NOT EXISTS s URL = 'file://{server.allow_dir}/'")
    return client


def load(server, client, table, first=0):
    """Adds a partition that is a file."""
    rng = random.Random(first)
    text = "".join(f"{n},{rng.randbytes(100).hex()}\n" for n in range(first, first + ROWS))
    drop_file(server.allow_dir / f"{first}.csv", text)
    client.run(f"COPY INTO {table} FROM @s FILES = ('{first}.csv')")


def files(server):
    return sorted(path.stat().st_size for path in (server.data_dir / "tables").iterdir())


def metrics(client, table, columns):
    view = "snowflake.account_usage.table_storage_metrics"
    return client.rows(f"SELECT {columns} FROM {view} WHERE table_name = '{table}' ORDER BY id")


def held(client, table):
    return metrics(client, table, "active_bytes, time_travel_bytes, failsafe_bytes, retained_for_clone_bytes")


def storage(client):
    return {row["kind"]: row["bytes"] for row in client.dicts("SHOW STORAGE")}


def test_small_commits_are_merged_unseen_by_streams_and_time_travel(start_server):
    client = session(start_server(EAGER))
    client.run("CREATE TABLE t (n INT)", *(f"INSERT INTO t VALUES ({n})" for n in range(3)))
    past = client.value("SELECT LAST_QUERY_ID()")
    client.run("CREATE STREAM changes ON TABLE t", "INSERT INTO t VALUES (3)", "ALTER TABLE t COMPACT")
    assert metrics(client, "T", "partition_count") == [(1,)]
    assert client.rows("SELECT n, METADATA$ACTION FROM changes") == [(3, "INSERT")]

    client.run(
        *(f"INSERT INTO t VALUES ({n})" for n in range(4, 60)), "CREATE TABLE u AS SELECT n FROM changes"
    )
    eventually(lambda: metrics(client, "T", "partition_count < 12"), [(True,)])
    client.run("ALTER TABLE t COMPACT")
    assert client.value("SELECT SYSTEM$STREAM_HAS_DATA('changes')") is False
    assert client.rows("SELECT n FROM u ORDER BY n") == [(n,) for n in range(3, 60)]
    assert client.rows("SELECT n FROM t") == [(n,) for n in range(60)]
    assert client.rows(f"SELECT n FROM t AT (STATEMENT => '{past}')") == [(0,), (1,), (2,)]


def test_compaction_keeps_every_type_and_the_values_of_added_columns(client):
    client.run(
        "CREATE TABLE t (n INT, gone INT, d NUMBER(38, 3), f FLOAT, b BINARY, tz TIMESTAMP_TZ,"
        " ntz TIMESTAMP_NTZ, day DATE, hour TIME, v VARIANT, ok BOOLEAN)",
        "INSERT INTO t (n) VALUES (1)",
        "INSERT INTO t SELECT 2, 0, 1.5, 'NaN', 'ab'::BINARY, '2024-01-02 03:04:05 +05:30', '9999-12-31',"
        " '2024-02-29', '01:02:03.000000004', PARSE_JSON('{\"a\": [1, null]}'), TRUE",
        "INSERT INTO t (n, d, ntz)"
        " VALUES (3, -12345678901234567890123456789.001, '2024-01-01 00:00:00.000000001')",
        "ALTER TABLE t DROP COLUMN gone",
        "ALTER TABLE t ADD COLUMN big INT DEFAULT 100000000000000000000000, word VARCHAR DEFAULT 'old'",
        "INSERT INTO t (n, big, word) VALUES (4, NULL, NULL)",
        "ALTER SESSION SET USE_CACHED_RESULT = FALSE",
    )
    everything = "SELECT *, date_part(nanosecond, ntz), date_part(nanosecond, hour) FROM t ORDER BY n"
    before = repr(client.rows(everything))
    [(removed, added)] = client.rows("ALTER TABLE t COMPACT")
    assert (removed, added < removed, repr(client.rows(everything))) == (4, True, before)


def test_a_heavily_deleted_partition_gives_its_space_back(start_server):
    server = start_server(EAGER)
    client = session(server)
    client.run(f"CREATE TRANSIENT TABLE t (n INT, s TEXT) {NO_HISTORY}")
    load(server, client, "t")
    [whole] = files(server)
    client.run("DELETE FROM t WHERE n % 2 = 0")
    eventually(lambda: metrics(client, "T", f"active_bytes < {0.6 * whole}, expired_bytes"), [(True, 0)])
    eventually(lambda: len(files(server)), 1)
    assert client.rows("SELECT count(*), sum(n) FROM t") == [(ROWS // 2, (ROWS // 2) ** 2)]


def test_dml_and_compaction_race_without_a_failed_statement_or_a_wrong_row(start_server):
    server = start_server(EAGER)
    client = session(server)
    client.run(f"CREATE TRANSIENT TABLE t (k INT, v INT) {NO_HISTORY}")
    rounds = 25

    def run(*statements):
        plain = PlainSession(server)
        for n in range(rounds):
            for statement in statements:
                plain.rows(statement.format(t="d.public.t", n=n))

    with concurrent.futures.ThreadPoolExecutor() as pool:
        client.run("INSERT INTO t VALUES (-1, 0), (-2, 0)")
        runs = [
            pool.submit(run, "UPDATE {t} SET v = v + 1 WHERE k < 0"),
            pool.submit(run, "BEGIN", "UPDATE {t} SET v = v + 1 WHERE k = -1", "SELECT * FROM {t}", "COMMIT"),
            pool.submit(
                run, "INSERT INTO {t} VALUES ({n}, 0), ({n}, 1)", "DELETE FROM {t} WHERE k = {n} AND v = 0"
            ),
            pool.submit(run, "ALTER TABLE {t} COMPACT", "ALTER TABLE {t} COMPACT"),
        ]
        for each in runs:
            each.result()
    expected = [(-2, rounds), (-1, 2 * rounds), *((n, 1) for n in range(rounds))]
    assert client.rows("SELECT k, v FROM t ORDER BY k") == expected


def test_bytes_pass_through_time_travel_and_fail_safe_and_count_once_among_clones(start_server):
    server = start_server()
    client = session(server)
    client.run("CREATE TABLE t (n INT, s TEXT)")
    load(server, client, "t")
    [size] = files(server)
    client.run("CREATE TABLE c CLONE t")
    assert (held(client, "T"), held(client, "C")) == ([(size, 0, 0, 0)], [(0, 0, 0, 0)])
    assert metrics(client, "C", "clone_group_id") == metrics(client, "T", "id")
    for statement, expected in [
        ("TRUNCATE t", (0, size, 0, 0)),
        (f"ALTER TABLE t SET {NO_HISTORY}", (0, 0, size, 0)),
        ("ALTER TABLE t SET FAIL_SAFE_TIME_IN_DAYS = 0", (0, 0, 0, size)),
    ]:
        client.run(statement, "ALTER STORAGE RECLAIM")
        assert (held(client, "T"), files(server)) == ([expected], [size]), statement

    client.run("DROP TABLE t", "ALTER STORAGE RECLAIM")
    assert (held(client, "T"), held(client, "C")) == ([], [(size, 0, 0, 0)])
    assert client.value("SELECT count(DISTINCT s) FROM c") == ROWS

    client.run("DROP DATABASE d", "ALTER STORAGE RECLAIM")
    [(table_id, deleted)] = metrics(client, "C", "id, deleted")
    assert (deleted, storage(client)["ACTIVE"], files(server)) == (True, size, [size])
    [(released, note)] = client.rows(f"ALTER STORAGE PURGE HISTORY OF TABLE {table_id}")
    assert (released >= size, note, files(server)) == (True, None, [])
    client.run("UNDROP DATABASE d")
    assert client.rows("SHOW TABLES IN DATABASE d") == []


def test_an_unread_stream_and_an_open_transaction_hold_what_they_need(start_server):
    server = start_server(EAGER)
    client = session(server)
    client.run(f"CREATE TRANSIENT TABLE t (n INT, s TEXT) {NO_HISTORY}")
    load(server, client, "t")
    [size] = files(server)
    client.run("CREATE STREAM changes ON TABLE t", "TRUNCATE t", "ALTER STORAGE PURGE HISTORY OF TABLE t")
    assert (storage(client)["STREAMS"], client.value("SELECT count(DISTINCT s) FROM changes")) == (size, ROWS)

    other = session(server)
    other.run("BEGIN")
    load(server, other, "t", first=ROWS)
    client.run("DROP STREAM changes")
    assert "open now" in client.rows("ALTER STORAGE RECLAIM")[0][1]
    assert len(files(server)) == 2
    other.run("COMMIT")
    eventually(lambda: len(files(server)), 1)
    assert client.rows("SELECT min(n), count(DISTINCT s) FROM t") == [(ROWS, ROWS)]


def test_a_running_query_keeps_its_files(start_server):
    server = start_server(EAGER | {"MOULIN_THREADS": "1"})
    client = session(server)
    client.run(f"CREATE TRANSIENT TABLE t (n INT, s TEXT) {NO_HISTORY}")
    load(server, client, "t")
    cursor = session(server).connection.cursor()
    cursor.execute_async("SELECT count(DISTINCT s) FROM t WHERE SYSTEM$WAIT(4) IS NOT NULL")
    running = "SELECT count(*) FROM TABLE(information_schema.query_history()) WHERE query_id = %s"
    eventually(lambda: client.value(running, [cursor.sfqid]), 1)
    client.run("DROP TABLE t")
    assert "open now" in client.rows("ALTER STORAGE RECLAIM")[0][1]
    cursor.get_results_from_sfqid(cursor.sfqid)
    assert cursor.fetchall() == [(ROWS,)]
    eventually(lambda: files(server), [])


def test_dropped_objects_leave_nothing_in_the_catalog_and_it_shrinks(start_server):
    server = start_server()
    client = session(server)

    def row_counts():
        with sqlite3.connect(f"file:{server.data_dir}/catalog.db?mode=ro", uri=True) as catalog:
            names = [
                name for (name,) in catalog.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")
            ]
            # These have their own retention.
            kept = {"commits", "former_retention", "leases"}
            kept |= {"compute_usage", "load_history", "login_events", "query_log"}
            return {
                name: catalog.execute(f"SELECT count(*) FROM {name}").fetchone() for name in {*names} - kept
            }

    client.run("ALTER STORAGE RECLAIM")
    before = row_counts()
    drop_file(server.allow_dir / "a.csv", "1,a\nx,b\n")
    client.run(
        f"CREATE TRANSIENT DATABASE gone {NO_HISTORY}",
        f"CREATE STAGE s URL = 'file://{server.allow_dir}/' DIRECTORY = (ENABLE = TRUE)",
        "ALTER STAGE s REFRESH",
        "CREATE EXTERNAL TABLE e LOCATION = @s FILE_FORMAT = (TYPE = CSV)",
        "CREATE SEQUENCE q",
        "CREATE TABLE t (n INT, s TEXT)",
        "CREATE STREAM changes ON TABLE t",
        "CREATE VIEW v AS SELECT * FROM t",
        "CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO t FROM @s",
        "COPY INTO t FROM @s ON_ERROR = CONTINUE",
        *(f"INSERT INTO t VALUES (2, '{random.Random(n).randbytes(25_000).hex()}')" for n in range(7)),
        "CREATE TABLE c CLONE t",
        "UPDATE t SET n = 3",
        "ALTER STORAGE RECLAIM",
    )
    server.stop()
    size = (server.data_dir / "catalog.db").stat().st_size
    server.start()
    client = session(server)
    client.run("DROP DATABASE gone")
    eventually(lambda: client.run("ALTER STORAGE RECLAIM") or row_counts(), before)
    server.stop()
    assert (server.data_dir / "catalog.db").stat().st_size < size - 300_000


def test_old_batches_and_old_rejects_go_and_loads_of_files_stay(start_server, key_pair):
    server = start_server({"MOULIN_LOAD_HISTORY_RETENTION_MS": "1"})
    client = session(server)
    key_pair.grant(client)
    client.run("CREATE TABLE t (n INT)")
    drop_file(server.allow_dir / "a.csv", "1\nx\n")
    client.run("COPY INTO t FROM @s ON_ERROR = CONTINUE")
    streamer = Streamer(server, key_pair, "d")
    token, _ = streamer.open("t-streaming", "c")
    for value in [2, "y", 3, 4]:
        token = streamer.append("t-streaming", "c", token, ndjson([{"n": value}])).json()[
            "next_continuation_token"
        ]

    def history():
        client.run("ALTER STORAGE RECLAIM")
        since = "START_TIME => '2000-01-01'::TIMESTAMP_LTZ"
        return client.rows(
            f"SELECT row_count, error_count FROM TABLE(information_schema.copy_history('t', {since}))"
        )

    # The file, the batch with a reject, and the latest batch.
    assert history() == [(1, 1), (0, 1), (1, 0)]
    assert client.value("SELECT count(*) FROM ERROR_TABLE(t)") == 2

    server.environment["MOULIN_REJECT_RETENTION_MS"] = "1"
    server.restart()
    client = session(server)
    assert history() == [(1, 1), (1, 0)]
    assert (client.rows("SELECT * FROM ERROR_TABLE(t)"), storage(client)["REJECTS"]) == ([], 0)
    assert client.rows("ALTER TABLE t UNDO LOAD FILES = ('a.csv')") == [(1, 1)]


def test_a_low_disk_pauses_loads_while_reads_and_clean_up_go_on(start_server):
    server = start_server()
    client = session(server)
    client.run("CREATE TABLE t (n INT, s TEXT)", "CREATE TABLE big (n INT, s TEXT)", "CREATE STAGE uploads")
    load(server, client, "big")
    client.run("CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO t FROM @s/in/")
    eventually((server.data_dir / "ballast").exists, True)
    server.environment["MOULIN_DISK_RESERVE"] = str(2 * shutil.disk_usage(server.data_dir).total)
    server.restart()
    client = session(server)

    drop_file(server.allow_dir / "in/a.csv", "1,a\n")
    eventually(lambda: "less free space" in client.value("SELECT SYSTEM$PIPE_STATUS('p')"), True)
    for statement in [
        "INSERT INTO t VALUES (2, 'b')",
        "COPY INTO t FROM @s/in/",
        "COPY INTO @uploads FROM big",
    ]:
        assert "SHOW STORAGE" in client.error(statement).msg
    assert any("paused" in (row["note"] or "") for row in client.dicts("SHOW STORAGE"))

    client.run(
        "DELETE FROM big WHERE n > 0", "ALTER TABLE big COMPACT", "ALTER STORAGE PURGE HISTORY OF TABLE big"
    )
    assert (client.rows("SELECT n FROM big"), files(server)) == ([(0,)], [])

    assert not (server.data_dir / "ballast").exists()

    del server.environment["MOULIN_DISK_RESERVE"]
    server.restart()
    client = session(server)
    eventually(lambda: client.rows("SELECT * FROM t"), [(1, "a")])
    assert client.rows("SELECT * FROM ERROR_TABLE(t)") == []


def test_only_the_administrator_releases_storage(client):
    client.run("CREATE TABLE t (n INT)", "USE ROLE sysadmin", "USE SECONDARY ROLES NONE")
    assert client.error("ALTER STORAGE PURGE HISTORY OF TABLE t").errno == 3001


def test_temporary_tables_and_the_stages_of_dropped_tables_count_and_go(start_server):
    server = start_server()
    client = session(server)
    client.run("CREATE TEMPORARY TABLE t (n INT, s TEXT)", "CREATE TABLE u (n INT)")
    load(server, client, "t")
    client.run(f"PUT 'file://{server.allow_dir}/0.csv' @%u", "DROP TABLE u", "ALTER STORAGE RECLAIM")

    def staged(client):
        return next(row["bytes"] for row in client.dicts("SHOW STORAGE") if row["name"] == "stages")

    assert ([storage(client)["ACTIVE"]], staged(client) > 0) == (files(server), True)
    [(table_id,)] = metrics(client, "U", "id")
    client.run(f"ALTER STORAGE PURGE HISTORY OF TABLE {table_id}")
    client.connection.close()
    client = session(server)
    eventually(lambda: client.run("ALTER STORAGE RECLAIM") or (files(server), staged(client)), ([], 0))
