"""What must hold for any history of catches, faults and commands."""

import sqlite3
import tempfile
from collections import Counter
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from daemon.stand_ins import START, ScriptedTrap, caught, query, small
from trapwatch_edge.capture.clock import Jump
from trapwatch_edge.storage import Ledger, open_ledger

HOUR = timedelta(hours=1)
LABELS = st.sampled_from(["whitefly", "thrips", "Macrolophus"])
# Whole hours, so that catches often fall exactly on the edge of a window or a day.
TIMES = st.integers(-100, 100).map(lambda hours: START + hours * HOUR)
GAPS = st.sampled_from([1, 5, 12, 24, 30, 48, 100]).map(lambda hours: hours * HOUR)


def examples(count):
    """A failure is not shrunk, which would take minutes."""
    return settings(
        max_examples=count, deadline=None, derandomize=True, database=None, phases=[Phase.generate]
    )


@examples(60)
@given(
    catches=st.lists(st.tuples(TIMES, LABELS, st.integers(1, 3)), min_size=1, max_size=30),
    corrections=st.lists(st.tuples(st.integers(0, 29), LABELS | st.just("debris"), st.integers(1, 3))),
    jump=st.builds(Jump, TIMES, TIMES, GAPS),
    quota=st.integers(0, 100),
    windows=st.lists(st.tuples(TIMES, GAPS), min_size=3, max_size=5),
)
def test_the_ledgers_sums_are_those_of_its_catches(catches, corrections, jump, quota, windows):
    with tempfile.TemporaryDirectory() as folder, open_ledger(Path(folder), "t1") as ledger:
        for number, catch in enumerate(catches):
            ledger.catches.add(caught(number, *catch))
        latest = {index: (0, label) for index, (_, label, _) in enumerate(catches)}
        for index, label, version in corrections:
            index %= len(catches)
            role = "debris" if label == "debris" else "pest"
            ledger.catches.correct(str(index), label, role, version, START)
            latest[index] = max(latest[index], (version, label), key=lambda named: named[0])
        ledger.redate(jump)
        ledger.catches.prune_pictures(quota)

        truth = [
            (time + jump.by if jump.start <= time <= jump.end else time, latest[index][1], liner)
            for index, (time, _, liner) in enumerate(catches)
            if latest[index][1] != "debris"
        ]
        assert ledger.catches.totals() == Counter(label for _, label, _ in truth)
        assert ledger.catches.on_liner(2) == Counter(label for _, label, liner in truth if liner == 2)
        for start, length in windows:
            within = Counter(label for time, label, _ in truth if start < time <= start + length)
            assert ledger.catches.between(start, start + length) == within
        assert ledger.catches.picture_bytes() == 4 * min(len(catches), quota // 4)


@examples(25)
@given(cards=st.lists(st.tuples(GAPS, st.integers(0, 3), LABELS), max_size=10), threshold=st.integers(1, 5))
def test_a_rule_is_raised_exactly_while_its_window_holds_enough(cards, threshold):
    with tempfile.TemporaryDirectory() as folder:
        trap, pests = ScriptedTrap(Path(folder)), []
        with trap.switched_on(
            mode="cards", rules=[{"role": "pest", "count": threshold, "window": "2d"}]
        ) as live:
            for gap, insects, label in cards:
                live.look_at(trap.capture(small(insects, renamed=label), gap))
                pests += [trap.wall] * insects * (label != "Macrolophus")
                # A card from the window's first twelfth shows what was caught before it.
                count = sum(trap.wall - time < 44 * HOUR for time in pests)
                (rule,) = live.state(0).rules
                assert (rule.count, rule.raised) == (count, count >= threshold)
        states = [state for state, _ in trap.alerts()]
        assert states == (["raised", "cleared"] * len(states))[: len(states)]


@contextmanager
def failing_commit(ledger, transaction=Ledger.transaction):
    with transaction(ledger):
        yield
        raise sqlite3.OperationalError("database or disk is full")


def live_through(steps, with_faults):
    """The messages of a sticky trap, but for what differs from one ledger to the next."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as power:
        trap, insects, arrived = ScriptedTrap(Path(folder)), 0, 0
        trap.settings["rules"] = [{"label": "whitefly", "count": 3, "window": "2d"}]
        live = power.enter_context(trap.switched_on())
        for gap, arrivals, is_dark, fault in steps:
            insects += arrivals
            arrived = arrived if is_dark else insects
            frame = trap.capture(
                small(insects, colour=(9, 9, 2), ink=(0, 0, 0)) if is_dark else small(insects), gap
            )
            if with_faults and fault == "full disk":
                with (
                    patch.object(Ledger, "transaction", failing_commit),
                    pytest.raises(sqlite3.OperationalError),
                ):
                    live.look_at(frame)
            if with_faults and fault == "power cut":
                power.close()
                live = power.enter_context(trap.switched_on())
            live.look_at(frame)
        live.finish()

        assert trap.total == arrived
        seqs = [seq for (seq,) in query(trap.folder, "SELECT seq FROM outbox")]
        assert seqs == list(range(1, len(seqs) + 1))
        times = [span[end] for span in trap.queued("observation") for end in ("start", "end")]
        assert all(a <= b for a, b in pairwise(datetime.fromisoformat(time[:-1]) for time in times))
        messages = (
            message for kind in ("catch", "alert", "observation", "liner") for message in trap.queued(kind)
        )
        varying = {"id", "epoch", "seq", "crop"}
        return Counter(
            str([item for item in message.items() if item[0] not in varying]) for message in messages
        )


@examples(20)
@given(
    st.lists(
        st.tuples(
            GAPS,
            st.integers(0, 3),
            st.sampled_from([0, 0, 0, 1]),
            st.sampled_from(["full disk", "power cut", ""]),
        ),
        min_size=3,
        max_size=8,
    )
)
def test_each_insect_is_counted_once_and_faults_change_no_message(steps):
    assert live_through(steps, with_faults=True) == live_through(steps, with_faults=False)
