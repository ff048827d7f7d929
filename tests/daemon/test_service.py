"""Service alerts, and the commands that act on the ledger."""

import shutil
from datetime import timedelta
from types import SimpleNamespace

import pytest

from daemon.stand_ins import SMALL, Shot, scatter, small
from trapwatch_core.protocol.messages import Correct, LinerChanged, LureChanged, TakeSnapshot

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
DARK = small(0, colour=(9, 9, 2))


def order(trap, kind, command_id, ago=timedelta(0), **fields):
    return kind(trap="t1", time=trap.wall - ago, id=command_id, **fields)


def burst(trap, live, shot, after=HOUR):
    live.look_at(trap.capture(shot, after))
    live.look_at(trap.capture(shot))


def test_a_night_raises_no_blind_alert_but_a_day_does_once(trap):
    with trap.switched_on() as live:
        for shot in (small(1), DARK, DARK, DARK, small(1), DARK, DARK, DARK):
            live.look_at(trap.capture(shot, 7 * HOUR))
        assert trap.service_alerts() == []
        trap.wait(11 * HOUR)
        live.tick()
        assert live.state(0).health.service == ["blind"]
    with trap.switched_on() as live:
        live.tick()
        live.look_at(trap.capture(DARK))
        live.look_at(trap.capture(small(1)))
    assert trap.service_alerts() == [("blind", "raised"), ("blind", "cleared")]


def test_no_frames_at_all_is_blind_but_a_planned_wait_is_not(trap):
    with trap.switched_on() as live:
        live.look_at(trap.capture(small(1), expect_next=2 * DAY))
        for expected in ([], [], ["blind"]):
            trap.wait(25 * HOUR)
            live.tick()
            assert live.state(0).health.service == expected


def test_a_full_liner_until_it_is_changed(trap):
    with trap.switched_on(service={"liner_full": 2}) as live:
        burst(trap, live, small(10))
        assert trap.service_alerts() == []
        burst(trap, live, small(60))
        burst(trap, live, Shot(scatter(2, seed=7) * 0.3, size=SMALL))
    assert trap.service_alerts() == [("liner-full", "raised"), ("liner-full", "cleared")]


@pytest.mark.parametrize(("part", "command"), [("liner", LinerChanged), ("lure", LureChanged)])
def test_a_part_that_is_due_until_it_is_changed(trap, part, command):
    with trap.switched_on(service={f"{part}_every": "2w", "blind_after": "52w"}) as live:
        burst(trap, live, small(3))
        seen = []
        for days, is_changed in ((13, False), (2, False), (1, True), (13, False), (2, False)):
            trap.wait(days * DAY)
            if is_changed:
                live.obey(order(trap, command, "changed"))
            live.tick()
            seen.append(live.state(0).health.service == [f"{part}-due"])
    assert seen == [False, True, False, False, True] and len(trap.service_alerts()) == 3


def test_free_space_that_wavers_at_the_limit_is_one_alert(trap, monkeypatch):
    with trap.switched_on() as live:
        for megabytes in (900, 199, 201, 198, 220, 900):
            monkeypatch.setattr(
                shutil, "disk_usage", lambda _, mb=megabytes: SimpleNamespace(free=mb * 10**6)
            )
            live.tick()
    assert trap.service_alerts() == [("disk-low", "raised"), ("disk-low", "cleared")]


def test_corrections_change_totals_and_alerts_and_keep_the_models_answer(trap):
    trap.run(small(3), rules=[{"role": "pest", "count": 3, "window": "7d"}])
    catch = trap.queued("catch")[0]["id"]
    steps = [
        ("debris", "debris", 1, {"whitefly": 2}),
        ("MACROLOPHUS", "pest", 3, {"whitefly": 2, "Macrolophus": 1}),
        ("thrips", "pest", 2, {"whitefly": 2, "Macrolophus": 1}),  # overtaken
        ("aphid", "pest", 4, {"whitefly": 2, "aphid": 1}),
    ]
    for label, role, version, totals in steps:
        with trap.switched_on(rules=[{"role": "pest", "count": 3, "window": "7d"}]) as live:
            live.obey(order(trap, Correct, label, catch=catch, label=label, role=role, version=version))
            state = live.state(0)
            assert state.totals == state.on_liner == state.last_7_days == totals
    revisions = [(revision["label"], revision["role"]) for revision in trap.queued("revision")]
    assert revisions == [("debris", "debris"), ("Macrolophus", "beneficial"), ("aphid", "pest")]
    assert trap.alerts() == [("raised", 3), ("cleared", 2), ("raised", 3)]
    assert trap.queued("catch")[0]["label"] == "whitefly"


@pytest.mark.parametrize("catch", ["another-epoch-2", "", "{epoch}-1", "{epoch}-02", "{epoch}-" + "9" * 30])
def test_a_correction_of_no_catch_is_answered_and_changes_nothing(trap, catch):
    trap.run(small(1))
    catch = catch.format(epoch=trap.queued("catch")[0]["epoch"])
    with trap.switched_on() as live:
        live.obey(order(trap, Correct, "c", catch=catch, label="thrips", role="pest", version=1))
        assert (live.state(0).totals, live.state(0).commands_done) == ({"whitefly": 1}, ["c"])


def test_a_commanded_change_counts_what_was_unconfirmed_and_acts_once(trap):
    with trap.switched_on() as live:
        live.look_at(trap.capture(small(2)))
        trap.wait(HOUR)
        live.obey(order(trap, LinerChanged, "c"))
        assert (live.state(0).totals, live.state(0).on_liner) == ({"whitefly": 2}, {})
        burst(trap, live, small(1, first=30))
    with trap.switched_on() as live:
        live.obey(order(trap, LinerChanged, "c"))
        live.obey(order(trap, TakeSnapshot, "s"))
        assert (live.state(0).on_liner, live.state(0).commands_done) == ({"whitefly": 1}, ["c", "s"])
    assert trap.liners() == [(1, "first"), (2, "commanded")]


@pytest.mark.parametrize("insects", [1, 10])
def test_a_change_that_is_commanded_too_early_counts_nothing_twice(trap, insects):
    with trap.switched_on() as live:
        burst(trap, live, small(insects))
        live.obey(order(trap, LinerChanged, "c"))
        burst(trap, live, small(insects))
    assert (trap.total, trap.liners()[-1]) == (insects, (1, "returned"))


@pytest.mark.parametrize(("frames", "reason"), [(1, "commanded"), (2, "changed")])
def test_a_change_that_the_frames_showed_first_is_one_change(trap, frames, reason):
    with trap.switched_on() as live:
        burst(trap, live, small(10))
        for _ in range(frames):
            live.look_at(trap.capture(small(4, first=30)))
        trap.wait(HOUR / 2)
        live.obey(order(trap, LinerChanged, "c"))
        burst(trap, live, small(4, first=30))
    assert (trap.total, trap.liners()) == (14, [(1, "first"), (2, reason)])
