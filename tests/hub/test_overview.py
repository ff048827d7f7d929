import pytest
from sqlalchemy import update

from hub.feeding import DAY, HOUR, delivery_of, feed, lived, summary_of
from trapwatch_core.protocol.messages import OFFLINE, Alert
from trapwatch_hub import schema
from trapwatch_hub.database import utc_now

STEADY = [1] * 14


def test_the_list_is_worst_first(either_hub):
    hub = either_hub
    due, gone = lived("b due", STEADY), lived("c gone", STEADY)
    due.service = ["liner-due"]
    hub.hear(
        *(lived("a fine", STEADY), due, gone, lived("d blind", [*STEADY, None])),
        *(lived("e rising", [0] * 7 + [1] * 7), lived("f over", [3] * 14), lived("g far over", [9] * 14)),
    )
    feed(hub.database, gone.availability(OFFLINE))
    listed = hub.get("/api/traps")
    assert [(trap["trap"], trap["status"]) for trap in listed] == [
        *(("g far over", "over threshold"), ("f over", "over threshold"), ("e rising", "rising")),
        *(("d blind", "blind"), ("c gone", "offline"), ("b due", "service due"), ("a fine", "fine")),
    ]
    assert listed[0]["totals"] == {"whitefly": 126} and listed[0]["last_7_days"]["whitefly"] in (
        63,
        72,
    )  # by the hour
    page = hub.get("/").text
    places = [page.index(f"<b>{trap['trap']}") for trap in listed]
    assert places == sorted(places)
    assert "a fine" not in hub.get("/?status=rising").text + hub.get("/?find=OVER").text


@pytest.mark.parametrize(
    ("days", "status"),
    [
        ([1] * 7 + [2] * 7, "rising"),
        ([2] * 13 + [4], "fine"),  # not half as many again
        ([0] * 13 + [2], "fine"),  # too few to tell
        ([None] * 7 + [2] * 7, "fine"),  # blind is not zero
        ([None] * 6 + [2] * 8, "fine"),
        ([2] * 8 + [None] * 6 + [2] * 7, "fine"),
        ([2] * 8 + [None] * 6 + [14] + [2] * 6, "fine"),  # the liner went on catching
        ([2] * 7 + [6, 6] + [None] * 5, "rising"),
    ],
)
def test_rising_compares_only_what_was_observed(hub, days, status):
    hub.hear(lived("a", days, threshold=99))
    assert summary_of(hub.database, "a").status == status


def test_a_week_unobserved_is_not_shown_as_no_pests(hub):
    hub.hear(lived("a", [1] + [None] * 8))
    assert "not observed" in hub.get("/").text
    assert [day["counts"] for day in hub.get("/api/traps/a/days")] == [{"whitefly": 1}]


def test_an_alert_counts_before_the_state_that_follows_it(hub):
    trap = lived("a", [1], threshold=2)
    hub.hear(trap)
    trap.catch(utc_now())
    trap.watch(utc_now(), utc_now())
    service = {"type": "service", "rule": "lure-due", "label": None, "role": None, "window": ""}
    trap.add(Alert, utc_now(), count=0, threshold=0, state="raised", message="", **service)
    feed(hub.database, *trap.events)
    assert hub.get("/api/traps/a")["findings"] == [
        "whitefly: 2 in 7d, threshold 2",
        "The lure is due for a change",
    ]


@pytest.mark.parametrize(
    ("kind", "words"),
    [("first", "caught this season"), ("ratio", "too few beneficials"), ("unknown-surge", "more than")],
)
def test_other_kinds_of_rule_are_over_threshold_too(hub, kind, words):
    trap = lived("a", [2], threshold=2)
    rule = trap.state().rules[0].model_dump() | {"type": kind, "window": "season"}
    feed(hub.database, *trap.events, delivery_of(trap.state(), rules=[rule]))
    assert words in hub.get("/traps/a").text and summary_of(hub.database, "a").status == "over threshold"
    assert "Behind an alert" in hub.get("/review").text


def test_a_trap_with_messages_missing_is_not_fine(hub):
    trap = lived("a", STEADY)
    feed(hub.database, *trap.events[:-3], trap.state())
    assert hub.get("/api/traps/a")["findings"] == ["Counts may be low: waiting for 3 messages"]


def test_a_silent_trap_is_offline_whatever_the_broker_retained(hub):
    trap = lived("a", STEADY)
    hub.hear(trap)
    with hub.database.writing() as db:
        db.execute(update(schema.traps).values(last_heard=utc_now() - HOUR))
    retained = [
        delivery_of(one)._replace(retained=True) for one in (trap.availability("online"), trap.state())
    ]
    feed(hub.database, *retained)
    assert summary_of(hub.database, "a").status == "offline"

    hub.post("/api/traps/a/retire")
    assert "/traps/a" not in hub.get("/").text and hub.totals() == {"a": {"whitefly": 14}}
    hub.hear(trap)
    assert "/traps/a" in hub.get("/").text and summary_of(hub.database, "a").status == "fine"


def test_photos_of_last_season_are_shown_where_they_are(hub):
    trap = lived("a", [0])
    trap.events.clear()
    then = utc_now() - 400 * DAY
    trap.catch(then)
    hub.hear(trap)
    assert f"to {then.day} {then:%b %Y}" in hub.get("/traps/a").text
