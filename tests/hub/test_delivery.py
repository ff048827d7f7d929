"""The hub at a real broker."""

import sqlite3
import time
from contextlib import closing
from datetime import timedelta

from daemon.brokers import wait_until
from hub.feeding import answering, delivery_of, lived, publish
from hub.servers import Started
from trapwatch_core.protocol.messages import Resend
from trapwatch_core.protocol.mqtt import Publication
from trapwatch_hub import commands
from trapwatch_hub.intake import set_aside


def wait_for_totals(hub, **totals):
    wanted = {name: {"whitefly": count} for name, count in totals.items()}
    wait_until(lambda: time.sleep(0.1) or hub.totals() == wanted, seconds=90)


def test_nothing_is_lost_while_the_hub_is_down_for_5000_catches(start_hub, mosquitto):
    start_hub().close()
    trap = lived("a", [500] * 10)
    publish(mosquitto.url, [*trap.events, trap.state()])
    hub = start_hub()
    wait_until(lambda: any(one["messages_missing"] and one["totals"] for one in hub.get("/api/traps")), 60)
    assert "Counts may be low" in hub.get("/").text  # the broker did drop some
    with answering(mosquitto.url, trap) as heard:
        wait_for_totals(hub, a=5000)
        wait_until(lambda: not hub.get("/api/traps/a")["messages_missing"])
    assert heard and all(isinstance(ask, Resend) and ask.from_seq > 1000 for ask in heard)


def test_a_message_is_acknowledged_only_once_it_is_stored(start_hub, mosquitto, tmp_path):
    """The hub has the messages but cannot write, and is killed. No trap is there to send them again."""
    command = "hub", "--broker", mosquitto.url, "--db", tmp_path / "hub.db"
    with closing(sqlite3.connect(tmp_path / "hub.db")) as blocker, Started(*command) as hub:
        blocker.execute("BEGIN IMMEDIATE")
        publish(mosquitto.url, lived("a", [30]).events)
        time.sleep(1)  # long enough for a hub that acknowledges early to do so
        assert hub.totals() == {}
    wait_for_totals(start_hub(), a=30)


def test_two_hubs_share_one_postgresql(start_hub, mosquitto, empty_postgres):
    url = empty_postgres()
    one = start_hub(url, share="one")
    a, b = lived("a", [100] * 3), lived("b", [50] * 4)
    with Started("hub", "--broker", mosquitto.url, "--db", url, "--share", "two") as two:
        publish(mosquitto.url, [*a.events, *b.events, *a.events[:50], a.state(), b.state()])
        wait_for_totals(one, a=300, b=200)
        assert two.totals() == one.totals()

        # What is dealt to a hub that has died is missed by the other, which asks for it.
        two.process.kill()
        known = len(b.events)
        for _ in range(2):
            b.catch(b.events[-1].time)
        with answering(mosquitto.url, b) as heard:
            publish(mosquitto.url, [*b.events[known:], b.state()])
            wait_for_totals(one, a=300, b=202)
        assert heard and all(ask.from_seq > known for ask in heard)


def test_a_lost_broker_is_shown_and_found_again(hub, mosquitto):
    mosquitto.stop()
    wait_until(lambda: "Counts may be out of date" in hub.get("/").text)
    mosquitto.start()
    wait_until(lambda: not hub.get("/api/health")["problem"])
    publish(mosquitto.url, [Publication("trapwatch/a/catch", "{"), *lived("a", [2]).events])
    wait_for_totals(hub, a=2)
    assert "1 message could not be read" in hub.get("/").text
    assert "Invalid JSON" in hub.get("/set-aside").text
    hub.post("/api/set-aside/clear")
    assert hub.get("/api/health") == {"problem": None, "set_aside": 0}


def test_what_was_set_aside_is_tried_again_though_the_broker_starts_after_the_hub(start_hub, mosquitto):
    with start_hub() as hub, hub.database.writing() as db:
        set_aside.add(db, [(delivery_of(event), "too new") for event in lived("a", [2]).events])
    mosquitto.stop()
    hub = start_hub()
    mosquitto.start()
    wait_until(lambda: not hub.get("/api/health")["problem"])
    assert hub.totals() == {"a": {"whitefly": 2}}


def test_a_command_is_repeated_until_the_trap_answers_and_acts_once(hub, mosquitto, monkeypatch):
    monkeypatch.setattr(commands, "pause_after", lambda tries: timedelta(seconds=0.2))
    hub.hear(trap := lived("a", [1]))
    for _ in range(2):  # an impatient thumb
        hub.post("/api/traps/a/commands/liner-changed")
    assert "Waiting for the trap" in hub.get("/traps/a").text
    with answering(mosquitto.url, trap, deaf_to=2) as heard:
        wait_until(lambda: not hub.get("/api/traps/a")["commands_waiting"])
    assert len(heard) >= 3 and len({command.id for command in heard}) == 1
    assert trap.liner == 2 and "Liner 2 was put in" in hub.get("/traps/a").text


def test_a_broker_that_refuses_commands_is_shown(start_hub, mosquitto):
    mosquitto.restart(acl="topic read #\n")
    hub = start_hub()
    hub.hear(lived("a", [1]))
    hub.post("/api/traps/a/commands/snapshot")
    wait_until(lambda: "Commands do not reach the traps" in hub.get("/").text)
    assert hub.get("/api/traps/a")["commands_waiting"] == {"snapshot": 1}
