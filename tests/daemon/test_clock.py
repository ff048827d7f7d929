"""A clock that is wrong at boot, and then jumps."""

from dataclasses import replace
from datetime import datetime, timedelta, timezone

import pytest

from daemon.stand_ins import START, query, small

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
UNSET = datetime(1970, 1, 1, tzinfo=timezone.utc)


@pytest.fixture
def trap(trap):
    trap.settings |= {
        "rules": [{"label": "whitefly", "count": 3, "window": "7d"}],
        "service": {"liner_every": "2w"},
    }
    return trap


def burst(trap, live, insects):
    for after in (HOUR, timedelta(minutes=2)):
        live.look_at(trap.capture(small(insects), after, expect_next=HOUR))


def days(trap, kind):
    return [message["time"][:10] for message in trap.queued(kind)]


@pytest.mark.parametrize(
    "wrong", [UNSET, START - 400 * DAY, START + 9000 * DAY], ids=["1970", "stale", "ahead"]
)
@pytest.mark.parametrize("before", [2, 3])
def test_catches_on_both_sides_of_a_jump_make_one_alert(trap, wrong, before):
    trap.wall = wrong
    with trap.switched_on() as live:
        burst(trap, live, before)
        trap.wall = START + 2 * HOUR
        live.tick()
        burst(trap, live, 4)
        assert live.state(0).last_7_days == {"whitefly": 4}
    assert ([state for state, _ in trap.alerts()], trap.service_alerts()) == (["raised"], [])
    assert set(days(trap, "catch") + days(trap, "alert") + days(trap, "liner")) == {"2024-06-01"}


@pytest.mark.parametrize("wrong", [UNSET, START - 400 * DAY], ids=["1970", "stale"])
def test_a_reboot_with_a_wrong_clock_neither_clears_nor_repeats_an_alert(trap, wrong):
    with trap.switched_on() as live:
        burst(trap, live, 3)
    trap.wall, trap.uptime = wrong, 20
    with trap.switched_on() as live:
        burst(trap, live, 4)
        assert days(trap, "catch") == ["2024-06-01"] * 4
        trap.wall = START + 3 * DAY + 3 * HOUR
        burst(trap, live, 5)
        live.finish()
    assert trap.alerts() == [("raised", 3)]
    assert days(trap, "catch") == ["2024-06-01"] * 3 + ["2024-06-04"] * 2
    # The three days without power were not observed.
    assert all(span["start"][:10] == span["end"][:10] for span in trap.queued("observation"))


def test_after_weeks_without_power_the_jump_lets_old_catches_expire_but_not_new_ones(trap):
    with trap.switched_on() as live:
        burst(trap, live, 1)
    trap.wall, trap.uptime = UNSET, 20
    with trap.switched_on() as live:
        burst(trap, live, 2)
    with trap.switched_on() as live:  # and a restart before the clock is set
        trap.wall = START + 30 * DAY
        burst(trap, live, 3)
        assert live.state(0).last_7_days == {"whitefly": 2}


def test_a_message_that_has_been_delivered_is_not_rewritten(trap):
    trap.wall = UNSET
    with trap.switched_on() as live:
        burst(trap, live, 1)
        query(trap.folder, "UPDATE outbox SET delivered = 1")
        trap.wall = START
        live.tick()
        assert (days(trap, "catch"), live.state(0).last_7_days) == (["1970-01-01"], {"whitefly": 1})


def test_a_ledger_that_is_ahead_of_a_good_clock_gives_way_after_a_day(trap):
    trap.wall = START + 900 * DAY
    with trap.switched_on() as live:
        burst(trap, live, 3)
    trap.wall = START
    with trap.switched_on() as live:
        burst(trap, live, 3)
        trap.wait(DAY)
        burst(trap, live, 4)
        assert (live.state(0).time, live.state(0).last_7_days) == (trap.wall, {"whitefly": 4})
    assert trap.alerts() == [("raised", 3)]


@pytest.mark.parametrize("before", [2, 3])
def test_photos_dated_1970_count_with_those_that_follow(trap, before):
    unset = [replace(trap.frame(small(before)), time=UNSET + hours * HOUR) for hours in (1, 2)]
    trap.run(frames=unset)
    trap.run(small(4), small(4))
    assert (trap.total, [state for state, _ in trap.alerts()]) == (4, ["raised"])
