"""Metrics, probes and the JSON log."""

import json
import os
import re
import shutil
import socket
import subprocess

import pytest

from harness import ADMIN_PASSWORD, drop_file, eventually
from harness.command import clean_environment, moulin
from harness.crash.disk import Disk
from harness.pipes import open_own
from harness.server import HOST, REPOSITORY, Server
from harness.services.prometheus import Prometheus
from harness.visitor import Visitor, session_header

pytestmark = pytest.mark.connector4

RULES = REPOSITORY / "examples/prometheus-alerts.yml"
MANUAL = (REPOSITORY / "docs/operations.md").read_text()
# From the OpenMetrics grammar.
LABEL = r'(\w+)="((?:[^"\\\n]|\\[\\"n])*)"'
SAMPLE = re.compile(rf"(?P<name>\w+)(?P<labels>\{{(?:{LABEL}(?:,|(?=\}})))*\}})? (?P<value>\S+)")


class Page:
    def __init__(self, server, token):
        status, body = Visitor(server).send("/metrics", None, f"Bearer {token}")
        assert (status, body[-6:]) == (200, b"# EOF\n"), body
        self.samples = []
        for line in body.decode().removesuffix("\n").split("\n"):
            if not line.startswith("#"):
                assert (sample := SAMPLE.fullmatch(line)), line
                labels = {
                    key: json.loads(f'"{text}"') for key, text in re.findall(LABEL, sample["labels"] or "")
                }
                self.samples.append((sample["name"], labels, float(sample["value"])))

    def value(self, name, **labels):
        [found] = [
            n for key, has, n in self.samples if key == f"moulin_{name}" and labels.items() <= has.items()
        ]
        return found


def scraper(client):
    """The token that the manual's statements give."""
    statements = re.search(r"```sql\n(CREATE ROLE monitoring.*?);\n```", MANUAL, re.DOTALL)[1].split(";\n")
    return [client.dicts(statement) for statement in statements][-1][0]["token_secret"]


def test_metrics_count_what_happened_and_are_those_of_the_rules_and_the_manual(start_server):
    server = start_server()
    client, inbox = open_own(server), server.allow_dir
    token, odd = scraper(client), 'a"b\\\n} 1'
    client.run(
        "CREATE TABLE t (n INT)",
        "CREATE TABLE copied LIKE t",
        "CREATE STREAM changes ON TABLE t",
        f"CREATE STAGE s URL = 'file://{inbox}/'",
        "CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO t FROM @s",
        "CREATE TASK good SCHEDULE = '600 minutes' AS SELECT 1",
        "ALTER TASK good RESUME",
        "CREATE TASK bad AS SELECT 1 / 0",
        "CREATE DYNAMIC TABLE waiting TARGET_LAG = DOWNSTREAM WAREHOUSE = compute_wh AS SELECT n FROM t",
        "CREATE MATERIALIZED VIEW negative AS SELECT n FROM t WHERE n < 0",
        'CREATE TASK "{}" AS SELECT 1'.format(odd.replace('"', '""')),
    )
    page = Page(server, token)
    assert (page.value("pipe_errors_total", pipe="P"), page.value("task_paused", task=odd)) == (0, 1)

    drop_file(inbox / "a.csv", "1\n2\n3\n")
    drop_file(inbox / "b.csv", "x\n")
    client.run("EXECUTE TASK good", "EXECUTE TASK bad", "COPY INTO copied FROM @s/a.csv")

    def counts():
        page = Page(server, token)
        loads = [page.value(f"pipe_{name}_total") for name in ["rows_loaded", "errors", "loads_failed"]]
        runs = [("GOOD", "succeeded"), ("GOOD", "failed"), ("BAD", "failed")]
        return loads, [page.value("task_runs_total", task=task, state=state) for task, state in runs]

    eventually(counts, ([3, 1, 1], [1, 0, 1]))
    client.run("BEGIN", "COPY INTO copied FROM @s/a.csv FORCE = TRUE", "ROLLBACK")
    client.run("ALTER PIPE p SET PIPE_EXECUTION_PAUSED = TRUE")
    drop_file(inbox / "c.csv", "4\n")
    eventually(lambda: Page(server, token).value("pipe_backlog", database="D", schema="PUBLIC"), 1)
    page = Page(server, token)
    expected = {"pipe_bytes_loaded_total": 6, "pipe_files_loaded_total": 1, "pipe_paused": 1, "table_rows": 6}
    expected |= {"copy_rows_loaded_total": 3, "copy_bytes_loaded_total": 6, "stream_backlog": 3}
    assert {name: page.value(name) for name in expected} == expected
    assert page.value("commit_seconds_bucket", le="+Inf") == page.value("commit_seconds_count") > 10
    assert page.value("dynamic_table_lag_seconds", dynamic_table="WAITING") > 0
    assert page.value("stream_lag_seconds") > page.value("pipe_lag_seconds") >= 0

    names = {name for name, _, _ in page.samples}
    assert set(re.findall(r"moulin_\w+", RULES.read_text())) <= names
    table = MANUAL.split("| Metrics | Meaning |")[1].split("##")[0]
    documented = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", table, re.MULTILINE)))
    assert {re.sub(r"^moulin_|_(bucket|sum|count)$", "", name) for name in names} == set(documented)

    client.run("DROP PIPE p", "DROP TABLE copied")
    assert [name for name, labels, _ in Page(server, token).samples if {"pipe", "table"} & set(labels)] == []
    client.run("REVOKE MONITOR EXECUTION ON ACCOUNT FROM ROLE monitoring")
    assert [Visitor(server).send("/metrics", None, given)[0] for given in [None, f"Bearer {token}"]] == [
        401,
        403,
    ]


PROMTOOL = shutil.which("promtool") or Prometheus.home() / "usr/bin/promtool"
INSTALL = "run scripts/install-services prometheus"

# Each series keeps its value for seven hours, or grows by the step after the plus each minute.
INCIDENTS = {
    "MoulinDown": {"up": 0},
    "MoulinCannotCommit": {"moulin_catalog_writable": 0},
    "MoulinDiskLow": {"moulin_disk_free_bytes": 1.5e9},
    "MoulinPipeFailing": {"moulin_pipe_failing": 1, "moulin_pipe_lag_seconds": "0+60"},
    "MoulinPipeBehind": {"moulin_pipe_lag_seconds": "0+60", "moulin_pipe_backlog": 5},
    "MoulinPipeLeftPaused": {
        "moulin_pipe_paused": 1,
        "moulin_pipe_lag_seconds": "0+60",
        "moulin_pipe_backlog": 5,
    },
    "MoulinPipeRejecting": {"moulin_pipe_errors_total": "0+1", "moulin_pipe_loads_failed_total": "0+1"},
    "MoulinRefreshFailing": {"moulin_dynamic_table_failing": 1},
    "MoulinTaskFailing": {"moulin_task_failing": 1, "moulin_task_lag_seconds": "0+60"},
    "MoulinTaskBehind": {"moulin_task_lag_seconds": "0+60"},
    "MoulinTaskLeftSuspended": {"moulin_task_paused": 1, "moulin_task_lag_seconds": "0+60"},
    "MoulinStreamStale": {"moulin_stream_failing": 1},
    "MoulinCommitsSlow": {'moulin_commit_seconds_bucket{le="0.5"}': "0+5"},
    "MoulinMaintenanceFailing": {"moulin_maintenance_failing": 1},
}


@pytest.mark.skipif(not os.path.exists(PROMTOOL), reason=INSTALL)
def test_each_incident_fires_its_own_alert_and_no_other(tmp_path):
    assert set(INCIDENTS) == set(re.findall(r"alert: (\w+)", RULES.read_text()))
    calm = dict.fromkeys(re.findall(r"moulin_\w+", RULES.read_text()), 0)
    calm |= {"up": 1, "moulin_catalog_writable": 1}
    calm |= {"moulin_disk_free_bytes": 9e9, "moulin_disk_reserve_bytes": 1e9}
    calm |= {f'moulin_commit_seconds_bucket{{le="{bound}"}}': "0+10" for bound in ["0.5", "4", "+Inf"]}
    del calm["moulin_commit_seconds_bucket"]

    def series(name, value):
        name, _, labels = name.removesuffix("}").partition("{")
        steps = value if isinstance(value, str) else f"{value:.0f}+0"
        return {"series": f'{name}{{job="moulin",{labels}}}', "values": f"{steps}x420"}

    def scenario(changes, alerts):
        firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
        samples = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts]
        return {
            "interval": "1m",
            "input_series": [series(*pair) for pair in (calm | changes).items()],
            "promql_expr_test": [{"expr": firing, "eval_time": "7h", "exp_samples": samples}],
        }

    tests = [scenario({}, []), *(scenario(changes, [alert]) for alert, changes in INCIDENTS.items())]
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    subprocess.run([PROMTOOL, "test", "rules", tmp_path / "tests.yml"], check=True)


@pytest.mark.skipif(not Prometheus.is_installed(), reason=INSTALL)
def test_prometheus_scrapes_with_the_manuals_settings_and_alerts(start_server, tmp_path):
    server = start_server({"MOULIN_DISK_RESERVE": "1 MB"})
    client, odd = open_own(server), 'a"b\\\n} 1'
    client.run("CREATE TABLE t (n INT)", "CREATE STAGE s")
    client.run('CREATE PIPE "{}" AS COPY INTO t FROM @s'.format(odd.replace('"', '""')), "DROP TABLE t")
    (tmp_path / "moulin-token").write_text(scraper(client))
    settings = re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1]
    settings = settings.replace("/etc/prometheus/", "").replace("8642", str(server.port))
    quick = "global: {scrape_interval: 1s, evaluation_interval: 1s}\n"
    (tmp_path / "prometheus.yml").write_text(quick + settings)
    shutil.copy(RULES, tmp_path)
    with Prometheus(tmp_path) as prometheus:
        eventually(
            lambda: [(alert["alertname"], alert.get("pipe")) for alert in prometheus.labels("ALERTS")],
            [("MoulinPipeFailing", odd)],
        )


def test_a_server_is_live_but_not_ready_while_it_starts_and_drains(binary, tmp_path):
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    # The start waits for whoever writes this.
    os.mkfifo(tmp_path / "init.sql")
    server = Server(binary, tmp_path / "data", tmp_path, tmp_path / "log")
    server.port, visitor = port, Visitor(server)

    def probes():
        try:
            return visitor.send("/livez")[0], *visitor.send("/readyz")
        except ConnectionRefusedError:
            return None

    command = [binary, "serve", "--listen", f"{HOST}:{port}", "--init", "init.sql"]
    with subprocess.Popen(command, cwd=tmp_path, env=clean_environment(server.environment)) as process:
        try:
            eventually(probes, (200, 503, b"starting\n"))
            (tmp_path / "init.sql").write_text("SELECT 1")
            eventually(probes, (200, 200, b"ok\n"))
            login = visitor.log_in("ADMIN", ADMIN_PASSWORD)
            assert visitor.query(login, "SELECT SYSTEM$WAIT(60)", asyncExec=True)["success"]
            process.terminate()
            eventually(probes, (200, 503, b"draining\n"))
            assert visitor.send("/session/heartbeat", {}, session_header(login))[0] == 503
        finally:
            process.kill()


def test_a_server_that_cannot_commit_is_not_ready_until_it_can(start_server, shim, tmp_path):
    disk = Disk(shim, tmp_path)
    server = start_server(disk.environment(), data_dir=disk.root / "data")
    client, visitor = open_own(server), Visitor(server)
    with disk.full():
        client.error("CREATE TABLE t (n INT)")
        assert visitor.send("/readyz") == (503, b"cannot commit\n")
    assert visitor.send("/readyz") == (200, b"ok\n")


def test_each_line_of_a_json_log_is_an_object_without_secrets(start_server, tmp_path):
    server = start_server({"MOULIN_LOG": "debug"}, ["--log-format", "json"])
    body = r"""snowflake.log("warn", "two\nlines with password = 'hunter2' and token=")"""
    open_own(server).run(f"CREATE PROCEDURE p() RETURNS TEXT LANGUAGE JAVASCRIPT AS $${body}$$", "CALL p()")
    second = moulin(
        server.binary,
        "serve",
        "--data",
        server.data_dir,
        "--listen",
        f"{HOST}:0",
        "--log-format",
        "json",
        status=1,
    )
    assert json.loads(second.stderr)["level"] == "ERROR"
    server.stop()
    events = [json.loads(line) for line in server.log().splitlines()]
    assert all({"timestamp", "level", "target", "message"} <= event.keys() for event in events)
    [logged] = [event for event in events if "lines with" in event["message"]]
    assert (logged["level"], logged["severity"]) == ("INFO", "warn")
    assert "hunter2" not in server.log()
