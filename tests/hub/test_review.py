import re
from datetime import timedelta
from unittest.mock import ANY

from daemon.brokers import wait_until
from hub.feeding import CROP, DAY, answering, feed, lived, summary_of
from trapwatch_core.protocol.messages import COMMANDS, OFFLINE, Correct, Revision
from trapwatch_hub import commands
from trapwatch_hub.database import utc_now
from trapwatch_hub.review import verdicts


def settled(hub):
    wait_until(lambda: not hub.get("/api/traps/a")["commands_waiting"])
    return hub.get("/api/traps/a")


def test_corrections_and_their_undoing_reach_the_trap_and_its_alert(either_hub, mosquitto):
    hub, trap = either_hub, lived("a", [70], threshold=60)
    hub.hear(trap)
    catches = hub.get("/api/traps/a/catches")
    debris = hub.review(catches[:55], "debris")  # more than a trap's state can answer at once
    hub.review(catches[55:57], " macrolophus")
    assert hub.totals()["a"] == {"whitefly": 13, "Macrolophus": 2}  # while the trap is away
    with answering(mosquitto.url, trap):
        after = settled(hub)
        assert after["totals"] == trap.state().totals == {"whitefly": 13, "Macrolophus": 2}
        assert after["status"] == "fine"
        assert len(hub.post(f"/api/reviews/{debris}/undo")) == 55
        after = settled(hub)
    assert after["totals"] == trap.state().totals == {"whitefly": 68, "Macrolophus": 2}
    assert after["status"] == "over threshold"
    assert [alert["state"] for alert in hub.get("/api/traps/a/alerts")] == ["raised", "cleared", "raised"]
    kept = hub.get("/api/traps/a/catches")[55]
    assert (kept["label"], kept["role"], kept["model_label"]) == ("Macrolophus", "beneficial", "whitefly")


def test_a_trap_that_connects_only_briefly_takes_every_correction(database):
    """As `trapwatch run` on a folder does: it obeys what the broker kept for it, and is gone."""
    trap = lived("a", [70])
    feed(database, *trap.events, trap.state(), trap.availability(OFFLINE))
    with database.writing() as db:
        verdicts.review(db, [verdicts.Verdict(catch=number, label="debris") for number in range(1, 71)])
        kept = [COMMANDS.validate_json(row.payload) for row in commands.due(db, utc_now())]
    feed(database, *(event for command in kept for event in trap.obey(command)), trap.state())
    assert trap.state().totals == {} and summary_of(database, "a").raised == []
    with database.reading() as db:
        assert commands.waiting(db, "a") == {}


def test_corrections_that_the_trap_ignores_are_all_answered_in_the_end(hub, mosquitto, monkeypatch):
    monkeypatch.setattr(commands, "pause_after", lambda tries: timedelta(seconds=0.2))
    hub.hear(lived("a", [70]), reflashed := lived("a", [0]))
    with answering(mosquitto.url, reflashed):
        hub.review(hub.get("/api/traps/a/catches"), "debris")
        assert settled(hub)["totals"] == {}


def test_undo_goes_back_a_step_at_a_time_and_spares_later_work(hub):
    hub.hear(lived("a", [2]))
    both = hub.get("/api/traps/a/catches")
    first, second = hub.review(both, "thrips", "pest"), hub.review(both[:1], "debris")
    assert hub.post(f"/api/reviews/{first}/undo") == [both[1]["number"]]
    assert hub.totals()["a"] == {"whitefly": 1}
    hub.post(f"/api/reviews/{second}/undo")
    assert hub.totals()["a"] == {"whitefly": 1, "thrips": 1}
    assert hub.post(f"/api/reviews/{second}/undo") == []
    hub.post(f"/api/reviews/{first}/undo")
    assert hub.get("/api/traps/a/catches") == [one | {"version": ANY} for one in both]


def test_a_person_wins_when_the_trap_has_used_the_same_version(hub, mosquitto):
    hub.hear(trap := lived("a", [1]))
    (catch,) = hub.get("/api/traps/a/catches")
    unheard = trap.obey(
        commands.new(Correct, "a", catch=catch["id"], label="unknown", role="other", version=1)
    )
    hub.review([catch], "Macrolophus")
    feed(hub.database, *unheard)
    with answering(mosquitto.url, trap):
        assert settled(hub)["totals"] == trap.state().totals == {"Macrolophus": 1}


def test_a_later_revision_holds_and_is_not_taken_for_a_persons(hub):
    hub.hear(trap := lived("a", [1]))
    (catch,) = hub.get("/api/traps/a/catches")
    hub.review([catch], "whitefly")
    feed(
        hub.database,
        trap.add(Revision, utc_now(), catch=catch["id"], label="unknown", role="other", version=2),
    )
    (catch,) = hub.get("/api/traps/a/catches")
    assert (catch["label"], catch["review"]) == ("unknown", None)


def test_a_traps_own_revisions_count_in_any_order_but_never_against_a_person(either_hub):
    hub, trap = either_hub, lived("a", [2])
    hub.hear(trap)
    reviewed, other = hub.get("/api/traps/a/catches")
    hub.review([reviewed], "Macrolophus")
    steps = [("debris", "debris", "gone"), ("unknown", "other", "back")]
    own = [
        trap.add(
            Revision, utc_now(), catch=catch["id"], label=label, role=role, version=version, reason=reason
        )
        for catch in (reviewed, other)
        for version, (label, role, reason) in enumerate(steps, start=1)
    ]
    for revision in reversed(own):
        feed(hub.database, revision)
    assert hub.totals()["a"] == {"Macrolophus": 1, "unknown": 1}
    assert hub.get("/api/traps/a")["commands_waiting"]
    answer = {"catch": reviewed["id"], "label": "Macrolophus", "role": "beneficial", "correction": 1}
    feed(hub.database, trap.add(Revision, utc_now(), version=3, **answer))
    assert not hub.get("/api/traps/a")["commands_waiting"] and hub.get("/api/traps/a/catches")[0]["review"]


def test_a_bad_review_changes_nothing(either_hub):
    hub = either_hub
    hub.hear(lived("a", [2]))
    before = hub.get("/api/traps/a/catches")
    good = {"catch": before[0]["number"], "label": "debris"}
    other = {"catch": before[1]["number"]}
    for bad, status, why in [
        ({"catch": 999, "label": "debris"}, 404, "999"),
        (other | {"label": "thrips"}, 422, "needs a role"),
        (other | {"label": "  ", "role": "pest"}, 422, "printable"),
        (other | {"label": "a\0", "role": "pest"}, 422, "printable"),
    ]:
        answer = hub.ask("/api/reviews", "POST", {"verdicts": [good, bad]}, Origin=hub.url)
        assert answer.status == status and why in answer.text and "Value error" not in answer.text
    assert hub.get("/api/traps/a/catches") == before
    assert not hub.get("/api/traps/a")["commands_waiting"]


def test_the_queue_puts_an_alerts_catches_and_then_the_unknowns_first(either_hub):
    hub = either_hub
    over, quiet = lived("over", [1, *[0] * 8, 3], threshold=3), lived("quiet", [70], threshold=99)
    unknown = quiet.catch(utc_now() - 30 * DAY, "unknown", crop=CROP)
    hub.hear(over, quiet)
    numbers = {
        one["id"]: one["number"] for name in hub.totals() for one in hub.get(f"/api/traps/{name}/catches")
    }

    def shown(query=""):
        return [int(number) for number in re.findall(r'data-catch="(\d+)"', hub.get(f"/review{query}").text)]

    behind = {numbers[id] for id in list(over.catches)[1:]}
    assert set(shown()[:3]) == behind and shown()[3] == numbers[unknown.id]
    assert sorted(number for number, _ in hub.get("/api/queue")) == sorted(numbers.values())
    assert shown("?label=unknown") == [numbers[unknown.id]] and len(shown("?trap=over")) == 4
    hub.review([{"number": number} for number in behind], "whitefly")
    assert shown()[0] == numbers[unknown.id] and set(shown("?reviewed=true")) == behind
