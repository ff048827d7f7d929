import sqlite3

import pytest

from daemon.stand_ins import query, scatter
from trapwatch_core.errors import TrapwatchError
from trapwatch_edge.alarm import Alarm
from trapwatch_edge.ledger import open_ledger


def test_a_frame_is_recorded_whole_or_not_at_all(trap, monkeypatch):
    card = scatter(9)
    trap.run(card[:4], rules=[{"label": "whitefly", "count": 6, "window": "1d"}])
    second = trap.frame(card)
    check = Alarm.check

    def fail_once_there_is_an_alert(alarm, now):
        check(alarm, now)
        if now == second.time:
            raise sqlite3.OperationalError("database or disk is full")

    trap.settings["rules"] = [{"label": "whitefly", "count": 6, "window": "1d"}]
    with monkeypatch.context() as patch, pytest.raises(TrapwatchError, match="disk is full"):
        patch.setattr(Alarm, "check", fail_once_there_is_an_alert)
        trap.run(frames=[second])
    assert (trap.total, trap.alerts()) == (4, [])

    trap.run(frames=[second])
    assert (trap.total, trap.alerts()) == (9, [("raised", 9)])
    assert query(trap.folder, "SELECT seq FROM outbox") == [(seq,) for seq in range(1, 13)]


def test_a_frame_seen_before_is_skipped_even_in_mode_cards(trap):
    frame = trap.frame(scatter(3))
    trap.run(frames=[frame, frame], mode="cards")
    outcome = trap.run(frames=[frame], mode="cards")
    assert (trap.total, outcome.seen_before) == (3, 1)


def test_two_daemons_cannot_share_a_state(trap):
    with open_ledger(trap.folder, "t1"), pytest.raises(TrapwatchError, match="already running"):
        trap.run(scatter(1))


def test_a_newer_ledger_is_refused(trap):
    trap.run(scatter(1))
    query(trap.folder, "PRAGMA user_version = 99")
    with pytest.raises(TrapwatchError, match="newer trapwatch"):
        trap.run()


def test_a_damaged_ledger_is_reported_and_left_alone(trap):
    trap.folder.mkdir()
    (trap.folder / "ledger.sqlite").write_text("not a database " * 100)
    with pytest.raises(TrapwatchError, match=r"ledger\.sqlite: file is not a database"):
        trap.run(scatter(1))
    assert (trap.folder / "ledger.sqlite").read_text().startswith("not a database")


def test_a_state_belongs_to_one_trap(trap):
    trap.run(scatter(1))
    with pytest.raises(TrapwatchError, match="holds the counts of trap 't1'"):
        trap.run(trap_id="t2")


def test_made_up_ids_and_epochs_last_and_differ(tmp_path):
    def identity(folder):
        with open_ledger(tmp_path / folder, None) as ledger:
            return {ledger.outbox.trap, ledger.outbox.epoch}

    assert identity("a") == identity("a")
    assert not identity("a") & identity("b")
