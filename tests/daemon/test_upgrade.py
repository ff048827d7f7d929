"""A ledger that the first release wrote, in the middle of a liner. See released/make_ledger_1.py."""

import sqlite3
from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pytest

from daemon.stand_ins import START, counts, query, queued
from support import unpack_released
from trapwatch_core.errors import TrapwatchError
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.pipeline import Pipeline
from trapwatch_edge.storage import migrations, open_ledger
from trapwatch_edge.tools.demo.simulated_camera import SimulatedCamera
from trapwatch_edge.trap_settings import TrapSettings

SETTINGS = TrapSettings.model_validate({"rules": [{"label": "whitefly", "count": 5, "window": "7d"}]})


@pytest.fixture
def state(tmp_path):
    unpack_released("ledger-1.sqlite", tmp_path / "ledger.sqlite")
    return tmp_path


def test_an_upgrade_loses_nothing_recounts_nothing_and_keeps_the_alert_and_the_outbox(state):
    outbox = query(state, "SELECT * FROM outbox")
    frames = list(SimulatedCamera(seconds_per_frame=0).frames())
    with open_ledger(state, "old") as ledger, Recogniser() as starter:
        trap = Pipeline(SETTINGS, starter, ledger)
        trap.start()
        assert query(state, "SELECT * FROM outbox") == outbox and ledger.outbox.count_waiting() == 2
        assert trap.state(0).on_liner == {"whitefly": 8, "other insect": 4, "fungus gnat": 1}
        changes = [
            trap.look_at(replace(frames[number], time=START + timedelta(minutes=10 * number)))
            for number in (7, 8, 9)
        ]
        assert changes == [Counter(whitefly=4), Counter(), Counter({"whitefly": 3, "other insect": 1})]
        assert not trap.finish()
        now = trap.state(0)
    assert (
        now.totals
        == now.last_7_days
        == counts(state)
        == {"whitefly": 15, "other insect": 5, "fungus gnat": 1}
    )
    assert [rule.raised for rule in now.rules] == [True]
    assert [len(queued(state, kind)) for kind in ("alert", "liner", "revision")] == [1, 1, 1]


def test_a_migrated_ledger_has_the_tables_of_a_new_one(state):
    def layout(folder):
        with open_ledger(folder, "old"):
            names = query(folder, "SELECT type, name FROM sqlite_master")
        columns = "SELECT name, type, pk FROM pragma_table_info(?) "
        columns += "UNION SELECT name, seqno, 0 FROM pragma_index_info(?)"
        return {name: query(folder, columns, name[1], name[1]) for name in names}

    assert layout(state) == layout(state / "new")


def test_a_migration_that_is_cut_off_changes_nothing(state, monkeypatch):
    def fail_at_the_end(database, migrate=migrations.MIGRATIONS[1]):
        migrate(database)
        raise sqlite3.OperationalError("database or disk is full")

    before = query(state, "SELECT * FROM sqlite_master"), query(state, "SELECT * FROM catches")
    monkeypatch.setitem(migrations.MIGRATIONS, 1, fail_at_the_end)
    with pytest.raises(TrapwatchError, match="full"), open_ledger(state, "old"):
        pass
    assert (query(state, "SELECT * FROM sqlite_master"), query(state, "SELECT * FROM catches")) == before
