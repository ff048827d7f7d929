"""What arrives is stored once, in whatever order, or set aside."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date, datetime, timedelta, timezone
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select
from sqlalchemy.event import listen
from sqlalchemy.exc import DBAPIError

from hub.feeding import CROP, DAY, HOUR, JPEG, delivery_of, feed, lived, summary_of
from trapwatch_core.protocol import messages
from trapwatch_core.protocol.messages import MAX_PAYLOAD_BYTES, Correct, Revision
from trapwatch_edge.tools.demo.simulated_trap import SimulatedTrap
from trapwatch_hub import commands, history, schema, traps
from trapwatch_hub.database import Database, utc_now
from trapwatch_hub.intake import events, sequences, set_aside
from trapwatch_hub.intake.reading import Delivery
from trapwatch_hub.intake.storing import retry_set_aside

NOW = utc_now()


def eventful(name, random):
    """A trap with corrections and alerts, and every message that it sent."""
    trap = lived(name, [random.choice([None, 0, 2, 5]) for _ in range(9)] + [6], threshold=6)
    trap.zone = "America/St_Johns"
    states = [trap.state()]
    for version in range(1, 25):
        label = random.choice(["debris", "Macrolophus", "whitefly"])
        role = "debris" if label == "debris" else "other"
        catch = random.choice(list(trap.catches))
        trap.obey(commands.new(Correct, name, catch=catch, label=label, role=role, version=version))
        states.append(trap.state())
    return trap, [*trap.events, *states]


def days_of(database, name):
    with database.reading() as db:
        return history.observed_days(db, traps.find(db, name), date.min, date.max)


def assert_agrees(database, trap):
    summary, state = summary_of(database, trap.name), trap.state()
    assert (summary.totals, summary.missing) == (state.totals, 0)
    assert summary.raised == [rule for rule in state.rules if rule.raised]
    days = days_of(database, trap.name)
    by_day = Counter((catch.time.astimezone(summary.zone).date(), catch.label) for catch in trap.counted())
    assert {(day, label): n for day in days for label, n in days[day].caught.items()} == by_day
    spans = [event for event in trap.events if event.kind == "observation" and not event.blind]
    hours = sum((span.end - span.start) / HOUR for span in spans)
    assert sum(day.hours for day in days.values()) == pytest.approx(hours)


def test_any_order_and_any_repeats_give_the_traps_own_counts(database):
    for seed in range(6):
        random = Random(seed)
        trap, sent = eventful(f"trap {seed}", random)
        sent += random.choices(sent, k=40)
        random.shuffle(sent)
        while sent:
            size = random.choice([1, 5, 40])
            feed(database, *sent[:size])
            del sent[:size]
        assert_agrees(database, trap)


def test_writers_at_once_neither_lose_nor_double(database):
    fleet = [eventful(f"trap {seed}", Random(seed)) for seed in range(3)]
    everything = [message for _, sent in fleet for message in sent]

    def write(seed):
        mine = Random(seed).sample(everything, len(everything))
        for start in range(0, len(mine), 25):
            feed(database, *mine[start : start + 25])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(3)))
    for trap, _ in fleet:
        assert_agrees(database, trap)
    with database.reading() as db:
        assert set_aside.count(db) == 0


@given(st.lists(st.tuples(st.sets(st.integers(1, 30)), st.integers(0, 40))))
def test_the_gaps_are_exactly_what_has_not_arrived(batches):
    epoch, arrived, last = sequences.Epoch("a", "e", 1, NOW), set(), 0
    for seqs, claimed in batches:
        arrived, last = arrived | seqs, max([last, claimed, *seqs])
        epoch.note(seqs, max([claimed, *seqs]), NOW)
        missing = [seq for first, final in epoch.missing for seq in range(first, final + 1)]
        assert missing == sorted(set(range(1, last + 1)) - arrived)
        assert (epoch.ask_at is None) == (not missing)


def test_gaps_a_missing_tail_and_a_new_epoch_are_asked_for(database):
    def asked():
        with database.reading() as db:
            due = sequences.due(db, utc_now() + HOUR)
        return {(ask.epoch, ask.from_seq, ask.to_seq) for row in due for ask in sequences.requests_for(row)}

    old, new = lived("a", [8]), lived("a", [3])
    feed(database, *old.events[:2], *old.events[4:7], old.state())
    assert asked() == {(old.epoch, 3, 4), (old.epoch, 8, 10)}
    feed(database, *old.events[2:9], new.state())
    assert asked() == {(old.epoch, 10, 10), (new.epoch, 1, 5)}
    feed(database, *new.events)
    summary = summary_of(database, "a")
    assert (summary.totals, summary.missing, summary.lost) == ({"whitefly": 11}, 0, 1)


def test_many_gaps_take_few_requests_that_cover_them_all(database):
    trap = lived("a", [200])
    feed(database, *trap.events[::2], trap.state())
    with database.reading() as db:
        asks = sequences.requests_for(*sequences.due(db, utc_now() + HOUR))
    feed(database, *(event for ask in asks for event in trap.obey(ask)))
    assert len(asks) <= 10 and summary_of(database, "a").totals == {"whitefly": 200}


def test_a_picture_is_kept_from_whichever_copy_has_one(database):
    trap = SimulatedTrap("a")
    first, second, third = (trap.catch(NOW, crop=CROP) for _ in range(3))
    feed(database, first, delivery_of(second, crop=""), delivery_of(third, crop="PHN2Zz4="))
    feed(database, delivery_of(first, crop=""), second)
    with database.reading() as db:
        kept = db.execute(select(schema.catches.c.id, schema.crops.c.jpeg).join(schema.crops)).all()
    assert dict(kept) == {first.id: JPEG, second.id: JPEG}
    assert summary_of(database, "a").totals == {"whitefly": 3}


def test_one_trap_cannot_touch_anothers_catches(database):
    ours, theirs = SimulatedTrap("ours"), SimulatedTrap("theirs")
    theirs.epoch = ours.epoch
    first, second = ours.catch(NOW), ours.catch(NOW)
    assert theirs.catch(NOW).id == first.id
    theirs.add(Revision, NOW, catch=second.id, label="debris", role="debris", version=9)
    feed(database, *theirs.events, *ours.events)
    assert summary_of(database, "ours").totals == {"whitefly": 2}
    assert summary_of(database, "theirs").totals == {"whitefly": 1}


def test_days_are_the_traps_own_even_when_its_zone_is_heard_last(database):
    trap = SimulatedTrap("a", zone="Europe/Amsterdam")
    saturday_night = datetime(2026, 3, 28, 23, tzinfo=timezone.utc)  # the clocks go forward on Sunday
    trap.catch(saturday_night + timedelta(minutes=30))
    trap.watch(saturday_night, saturday_night + 25 * HOUR)
    feed(database, *trap.events)
    feed(database, trap.state())
    days = {day.day: (period.hours, period.caught) for day, period in days_of(database, "a").items()}
    assert days == {29: (23, {"whitefly": 1}), 30: (2, {})}


def test_a_state_is_taken_when_the_traps_clock_was_set_back(database):
    trap = lived("a", [1], threshold=3)
    feed(database, delivery_of(trap.state(), time=(NOW + 900 * DAY).isoformat()))
    reflashed = lived("a", [3], threshold=3)
    feed(database, *reflashed.events, delivery_of(reflashed.state(), time="1970-01-01T00:01:00Z"))
    assert summary_of(database, "a").status == "over threshold"


def test_bad_messages_are_set_aside_with_a_reason_and_stop_nothing(database):
    trap = lived("a", [3])
    catch, span = trap.events[1], trap.events[-1]
    bad = {
        "Invalid JSON": Delivery("trapwatch/a/catch", b"\xff\0{"),
        "object": Delivery("trapwatch/a/state", b"[]"),
        "schema 2": delivery_of(catch, schema=2, id="newer"),
        "speaks for the trap 'b'": delivery_of(catch, trap="b"),
        "larger than the limit": delivery_of(catch, id="large", crop="A" * MAX_PAYLOAD_BYTES),
        "label: holds a NUL": delivery_of(catch, id="nul", label="a\0b"),
        "id: holds a NUL, or is longer": delivery_of(catch, id="x" * 5000),
        "seq: the number is out of range": delivery_of(catch, id="far", seq=2**70),
        "seq: starts at 1": delivery_of(catch, id="early", seq=0),
        "out of range": delivery_of(catch, id="old", time="0001-01-01T00:00:00+10:00"),
        "confidence": delivery_of(catch, id="nan", confidence=float("nan")),
        "ends before it starts": delivery_of(span, id="back", end="2001-01-01T00:00:00Z"),
        "another message has this id": delivery_of(catch, time="2026-01-01T00:00:00Z"),
        "cannot go in a topic": Delivery("trapwatch/../availability", b"online"),
        "expected 'online'": Delivery("trapwatch/c/availability", b"maybe"),
    }
    feed(database, catch, *bad.values(), *trap.events, *bad.values(), Delivery("trapwatch/gone/state", b""))
    with database.reading() as db:
        reasons = [row.reason for row in set_aside.latest(db, 100)]
        assert db.scalars(select(schema.traps.c.name)).all() == ["a"]
    assert len(reasons) == len(bad)
    assert [wanted for wanted in bad if not any(wanted in reason for reason in reasons)] == []
    summary = summary_of(database, "a")
    assert (summary.totals, summary.missing) == ({"whitefly": 3}, 0)


def test_an_updated_hub_reads_what_was_set_aside(database, monkeypatch):
    trap = lived("a", [2])
    feed(database, *(delivery_of(event, schema=2) for event in trap.events), trap.state())
    retry_set_aside(database)
    assert summary_of(database, "a").missing == 4
    monkeypatch.setattr(messages, "SCHEMA_VERSION", 2)
    retry_set_aside(database)
    summary = summary_of(database, "a")
    assert (summary.totals, summary.missing) == ({"whitefly": 2}, 0)
    with database.reading() as db:
        assert set_aside.count(db) == 0


def test_only_the_latest_are_kept_aside(database):
    feed(database, *(Delivery("trapwatch/a/catch", b"%d" % n) for n in range(set_aside.MOST_KEPT + 5)))
    with database.reading() as db:
        assert set_aside.count(db) == set_aside.MOST_KEPT


def test_a_message_that_breaks_the_store_does_not_hold_up_the_rest(database, monkeypatch):
    monkeypatch.setattr(events, "jpeg_of", lambda crop: 1 / 0 if crop == "poison" else None)
    trap = lived("a", [6])
    trap.events[3] = delivery_of(trap.events[3], crop="poison")
    feed(database, *trap.events)
    summary = summary_of(database, "a")
    assert (summary.totals, summary.missing) == ({"whitefly": 5}, 1)
    with database.reading() as db:
        assert "could not be stored" in set_aside.latest(db, 1)[0].reason


def test_a_passing_fault_of_the_database_sets_no_message_aside(database):
    faults = [OSError("the connection was lost")]

    def fail_once(*_):
        if faults:
            raise faults.pop()

    listen(database.engine, "before_execute", fail_once)
    feed(database, SimulatedTrap("a").catch(NOW))
    assert not faults and summary_of(database, "a").totals == {"whitefly": 1}


def test_a_larger_batch_takes_postgresql_no_more_statements_or_parameters(empty_postgres):
    def sent_for(traps):
        sent, fleet = [], [lived(f"trap {number}", [2, 1]) for number in range(traps)]
        with closing(Database(empty_postgres())) as database:
            listen(database.engine, "before_cursor_execute", lambda *call: sent.append(len(call[3])))
            feed(database, *(one for trap in fleet for one in (*trap.events, trap.state())))
        return sent

    assert sent_for(1) == sent_for(20)


def test_names_and_times_come_back_as_they_were_sent(database):
    names = ["null", 'a,"b"', "{c}", "d\\", " e ", "één", "'; --", "%s", "10"]
    times = [datetime(1969, 12, 31, 23, 59, 59, part, timezone.utc) for part in (0, 1, 120_000, 999_999)]
    fleet = [SimulatedTrap(name) for name in names]
    for trap in fleet:
        trap.epoch = trap.name
    sent = [trap.catch(time) for trap in fleet for time in times]
    for _ in range(2):  # a repeat is known by its id and its time
        feed(database, *sent)
    assert [days_of(database, name)[date(1969, 12, 31)].caught["whitefly"] for name in names] == [4] * 9
    with database.reading() as db:
        assert set_aside.count(db) == 0


def test_a_database_that_cannot_be_written_fails_the_batch(database):
    read_only = {"sqlite": "PRAGMA query_only = ON", "postgresql": "SET TRANSACTION READ ONLY"}
    listen(database.engine, "begin", lambda db: db.exec_driver_sql(read_only[db.dialect.name]))
    with pytest.raises(DBAPIError, match=r"read-?only"):
        feed(database, *lived("a", [3]).events)
