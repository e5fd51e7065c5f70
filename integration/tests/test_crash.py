"""Never a lost or doubled row: whenever the server dies, and even if the disk drops unsynced writes."""

import itertools
import re
import signal

import pytest

from harness import ServerExited
from harness.crash.disk import FailPoint
from harness.crash.senders import Route
from harness.crash.trial import BrokenPromise, Crash

pytestmark = [pytest.mark.connector4, pytest.mark.timeout(600)]

# Every sync that the server makes is of exactly one of these kinds.
START_SYNCS = {
    "data folder's name": r"^sync $",
    "data folder": r"^sync data/$",
    "key file": r"^sync data/secret-key",
    "password file": r"^sync data/admin-password",
}
LOAD_SYNCS = {
    "catalog log": r"^sync data/catalog\.db-(wal|journal)$",
    "catalog": r"^sync data/catalog\.db$",
    "partition file": r"^sync data/tables/[^/]+$",
    "partition folder": r"^sync data/tables/$",
    "uploaded file": r"^sync data/stages/.*[^/]$",
    "folder of stages": r"^sync data/stages/$",
    "stage folder": r"^sync data/stages/[^/]+/$",
    "folder within a stage": r"^sync data/stages/[^/]+/.+/$",
}
SYNCS = START_SYNCS | LOAD_SYNCS
CHECKPOINT = "sync data/catalog.db"


def ready_trial(new_trial, seed, **settings):
    trial = new_trial(seed)
    trial.settings |= settings
    trial.settings["MOULIN_MAINTENANCE_INTERVAL_MS"] = "5"
    trial.start()
    trial.set_up()
    trial.crash(Crash.POWER_CUT)
    return trial


def finish(trial):
    """Sends what is still owed and checks. A power cut must then not take back what was seen."""
    trial.start()
    trial.send()
    parcels = trial.check()
    trial.crash(Crash.POWER_CUT)
    trial.start()
    assert trial.check(pipe_seconds=0) == parcels
    return parcels


@pytest.mark.parametrize(
    ("seed", "crashes"), [(1, [Crash.KILL]), (2, list(Crash))], ids=["kills", "power cuts"]
)
def test_crashes_at_random_moments_while_thousands_of_files_arrive(new_trial, seed, crashes):
    trial = ready_trial(new_trial, seed)
    for _ in range(15):
        trial.plan(deliveries_per_route=4, files_max=20, large_share=0.1)
        trial.start()
        trial.send(kill_at=trial.random.uniform(0.2, 0.95))
        trial.crash(trial.random.choice(crashes))
    assert finish(trial) > 2000


def test_crashes_with_encryption_at_rest(new_trial):
    trial = ready_trial(new_trial, seed=3, MOULIN_ENCRYPT_DATA="true")
    for crash in Crash:
        trial.plan(deliveries_per_route=4, files_max=6, large_share=0.3)
        trial.start()
        trial.send(kill_at=trial.random.uniform(0.2, 0.95))
        trial.crash(crash)
    finish(trial)
    assert {path.suffix for path in (trial.server.data_dir / "tables").iterdir()} == {".enc"}


@pytest.mark.parametrize("kind", LOAD_SYNCS)
def test_crashes_before_and_after_each_kind_of_sync(new_trial, kind):
    trial = ready_trial(new_trial, seed=list(LOAD_SYNCS).index(kind))
    for after, crash in itertools.product([False, True], Crash):
        trial.plan(deliveries_per_route=4, files_max=4, large_share=0.3)
        if trial.start(FailPoint(LOAD_SYNCS[kind], 1, after)):
            trial.send()
            trial.server.process.terminate()
        assert trial.server.wait() == -signal.SIGKILL, "the fail point was not reached"
        trial.crash(crash)
    finish(trial)


@pytest.mark.parametrize("crash", Crash)
def test_a_crash_at_any_step_of_the_first_start(new_trial, crash):
    for count in itertools.count(1):
        trial = new_trial(count)
        if trial.start(FailPoint(".", count, after=False)):
            break
        trial.crash(crash)
        # The next start may find unsynced work of the first, and must not rest on it.
        trial.start()
        trial.set_up()
        trial.crash(Crash.POWER_CUT)
        trial.start()
        trial.check()
        trial.server.kill()
    assert count > len(START_SYNCS)


def load_then_cut_power(trial):
    trial.start()
    trial.set_up()
    trial.plan(deliveries_per_route=6, files_max=2, large_share=0.5)
    trial.send()
    trial.check()
    # Every 2,048 pages SQLite moves its log into the catalog, which makes earlier commits safe without it.
    while not ends_with_a_commit_that_only_the_log_has(trial):
        trial.start()
    trial.crash(Crash.POWER_CUT)


def ends_with_a_commit_that_only_the_log_has(trial):
    checkpoints = trial.disk.steps().count(CHECKPOINT)
    trial.plan(deliveries_per_route=1, files_max=1, large_share=0, routes=[Route.INSERTED])
    trial.send()
    trial.server.kill()
    return trial.disk.steps().count(CHECKPOINT) == checkpoints


def test_every_sync_is_of_a_known_kind(new_trial):
    trial = new_trial(0)
    load_then_cut_power(trial)
    trial.start()
    trial.check(pipe_seconds=0)
    trial.server.stop()

    syncs = {step for step in trial.disk.steps() if step.startswith("sync ")}
    kinds = {step: [kind for kind, pattern in SYNCS.items() if re.search(pattern, step)] for step in syncs}
    assert {step: found for step, found in kinds.items() if len(found) != 1} == {}
    assert {kind for [kind] in kinds.values()} == SYNCS.keys()


@pytest.mark.parametrize("kind", SYNCS)
def test_leaving_out_a_kind_of_sync_breaks_a_promise(new_trial, kind):
    """The same trial as above, which passes with every sync in place."""
    trial = new_trial(0)
    trial.skipped_syncs = SYNCS[kind]
    load_then_cut_power(trial)
    with pytest.raises(BrokenPromise):
        trial.start() and trial.check(pipe_seconds=0)


def test_a_second_server_on_the_folder_is_refused(start_server):
    first = start_server()
    with first.connect() as client:
        client.run(
            "CREATE DATABASE d", "CREATE TABLE d.public.t (n INT)", "INSERT INTO d.public.t VALUES (1)"
        )
        with pytest.raises(ServerExited, match="in use by another Moulin server"):
            start_server(data_dir=first.data_dir)
        client.run("INSERT INTO d.public.t VALUES (2)")

    first.kill()
    with start_server(data_dir=first.data_dir).connect() as client:
        assert client.rows("SELECT n FROM d.public.t ORDER BY n") == [(1,), (2,)]
