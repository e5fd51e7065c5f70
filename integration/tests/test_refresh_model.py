"""Generated dynamic tables under random changes and crashes, each against its query run afresh.

MOULIN_REFRESH_SEEDS=50 runs more of them.
"""

import contextlib
import json
import os
import signal
from collections import Counter

import pytest

from harness.crash.disk import FailPoint
from harness.crash.trial import Crash, Trial
from harness.plain_session import PlainSession, ServerGone, StatementFailed
from harness.refresh_generator import Query, RefreshGenerator
from harness.server import ADMIN_PASSWORD

pytestmark = pytest.mark.connector4

DYNAMIC_TABLES = 8
ROUNDS = 4
CRASHES = 3
HISTORY = """SELECT name, refresh_action, statistics
    FROM TABLE(information_schema.dynamic_table_refresh_history(RESULT_LIMIT => 10000))
    WHERE state = 'SUCCEEDED' AND refresh_trigger <> 'CREATION' ORDER BY refresh_end_time"""


class History:
    def __init__(self, trial: Trial, seed: int) -> None:
        self.trial, self.make = trial, RefreshGenerator(seed)
        self.queries = dict[str, Query]()
        # What each table held when it was last looked at, and what the refresh under way is to make of it.
        self.held, self.due = dict[str, Counter](), dict[str, Counter]()
        self.log = list[str]()
        trial.settings = {"MOULIN_ADMIN_PASSWORD": ADMIN_PASSWORD, "MOULIN_MAINTENANCE_INTERVAL_MS": "200"}

    def start(self, fail_point: FailPoint | None = None) -> None:
        if not self.trial.start(fail_point):
            raise ServerGone
        self.session = PlainSession(self.trial.server)
        self.session.run("CREATE DATABASE IF NOT EXISTS d", "USE SCHEMA d.public")

    def run(self, sql: str) -> None:
        self.log.append(f"{sql};")
        self.session.run(sql)

    def rows(self, query: str) -> Counter:
        return Counter(map(tuple, self.session.rows(query)))

    def create(self) -> None:
        for statement in self.make.tables():
            self.run(statement)
        view = self.make.query()
        self.run(f"CREATE VIEW w AS {view.text}")
        self.make.offer("w", view)
        for name in (f"D{number}" for number in range(DYNAMIC_TABLES)):
            self.queries[name] = query = self.make.query()
            self.run(
                f"CREATE DYNAMIC TABLE {name} TARGET_LAG = DOWNSTREAM WAREHOUSE = compute_wh "
                f"REFRESH_MODE = INCREMENTAL AS {query.text}"
            )
            self.make.offer(name, query)
            self.held[name] = self.rows(f"SELECT * FROM {name}")
            assert self.held[name] == self.rows(query.afresh), f"{name} at its creation"

    def play_round(self) -> None:
        for _ in range(self.make.random.randint(1, 5)):
            self.run(self.make.change())
        self.due = {name: self.rows(query.afresh) for name, query in self.queries.items()}
        self.run(f"ALTER DYNAMIC TABLE {', '.join(self.queries)} REFRESH")
        written = {name: json.loads(statistics) for name, _, statistics in self.session.rows(HISTORY)}
        for name, expected in self.due.items():
            found = self.rows(f"SELECT * FROM {name}")
            assert found == expected, f"{name} has {found - expected} and lacks {expected - found}"
            counts = written[name]["numInsertedRows"], written[name]["numDeletedRows"]
            least = (found - self.held[name]).total(), (self.held[name] - found).total()
            assert counts == least, f"{name} wrote rows that had not changed"
            self.held[name] = found

    def check_after_crash(self) -> None:
        for name, before in self.held.items():
            found = self.rows(f"SELECT * FROM {name}")
            assert found in (before, self.due[name]), f"{name} has part of a refresh"
            self.held[name] = found

    def play(self) -> None:
        chance = self.make.random
        self.start()
        self.create()
        for _ in range(ROUNDS):
            self.play_round()
        for _ in range(CRASHES):
            self.trial.crash(chance.choice(list(Crash)))
            with contextlib.suppress(ServerGone):
                self.start(FailPoint("^sync ", chance.randint(10, 40), after=chance.random() < 0.5))
                self.check_after_crash()
                while True:
                    self.play_round()
            assert self.trial.server.wait() == -signal.SIGKILL
        self.trial.crash(Crash.POWER_CUT)
        self.start()
        self.check_after_crash()
        self.play_round()
        actions = {(name, action) for name, action, _ in self.session.rows(HISTORY) if action != "NO_DATA"}
        assert actions <= {(name, "INCREMENTAL") for name in self.queries}
        # A table's sources may happen to stay as they were.
        assert len(actions) > len(self.queries) / 2


@pytest.mark.parametrize("seed", range(int(os.environ.get("MOULIN_REFRESH_SEEDS", "3"))))
def test_incremental_refreshes_equal_their_queries(new_trial, seed):
    history = History(new_trial(seed), seed)
    try:
        history.play()
    except (AssertionError, StatementFailed) as failure:
        failure.add_note("\n".join(history.log))
        raise
