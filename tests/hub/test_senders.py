"""Two traps with one id, and a trap whose state folder was restored from a backup."""

from copy import deepcopy

from hub.feeding import DAY, delivery_of, feed, lived, summary_of
from trapwatch_hub.database import utc_now


def report(database, trap, host):
    feed(database, *trap.events, delivery_of(trap.state(), host=host))


def test_a_quiet_trap_cannot_hide_the_alert_of_its_namesake_and_both_are_named(database):
    busy, quiet = lived("a", [4], threshold=3), lived("a", [0], threshold=3)
    for _ in range(2):
        for trap, host in ((busy, "north"), (quiet, "south")):
            report(database, trap, host)
            assert summary_of(database, "a").status == "over threshold"
    assert any(
        "used by north" in one.text and "south" in one.text for one in summary_of(database, "a").findings
    )


def test_a_trap_that_replaces_another_is_no_namesake(database, monkeypatch):
    old, new = lived("a", [4], threshold=3), lived("a", [0], threshold=3)
    with monkeypatch.context() as yesterday:
        yesterday.setattr("trapwatch_hub.intake.storing.utc_now", lambda: utc_now() - DAY)
        report(database, old, "drowned")
    for _ in range(2):
        report(database, new, "spare")
    assert summary_of(database, "a").findings == []


def test_after_a_restore_gaps_show_again_and_no_old_message_clears_a_new_alert(database):
    trap = lived("a", [3], threshold=3)
    backup, now = deepcopy(trap), utc_now()
    for day in range(1, 9):
        trap.watch(now + day * DAY, now + (day + 1) * DAY)
    report(database, trap, "host")
    assert summary_of(database, "a").raised == []

    report(database, backup, "host")
    assert summary_of(database, "a").status == "over threshold"
    catch = backup.catch(now, id="after the restore")
    feed(database, backup.state())
    assert summary_of(database, "a").missing == 1
    feed(database, catch)
    assert (summary_of(database, "a").totals, summary_of(database, "a").missing) == ({"whitefly": 4}, 0)
