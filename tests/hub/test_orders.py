"""Models, thresholds and labels from the hub, and the real daemon that takes or refuses them."""

import json
import re
import urllib.request
from contextlib import ExitStack

import numpy as np
import pytest

from daemon.brokers import idle_until, wait_until
from daemon.stand_ins import counts, small
from hub.feeding import CROP, DAY, Hub, feed, live, lived
from trapwatch_core.model.bundle import Bundle
from trapwatch_edge.daemon import run_daemon
from trapwatch_edge.settings import load_settings
from trapwatch_hub.database import utc_now
from trapwatch_hub.models.comparison import Judged, compare
from trapwatch_hub.schema import catches

OTHER_KEY = "11qYAYKxCrfVS/7TyWQHOg7hcvPapiMlrwIaaPcHURo="


def state(hub):
    wait_until(lambda: hub.totals() and hub.get("/api/traps/t1")["state"])
    return hub.get("/api/traps/t1")["state"]


def rules(hub):
    return [(rule["label"], rule["threshold"], rule["source"]) for rule in state(hub)["rules"]]


def rule(count, label="whitefly"):
    return {"label": label, "count": count, "window": "7d"}


def upload(hub, tmp_path, name, break_it=False):
    """The starter, with 600 kB that no trap has."""
    starter, path = Bundle.open(), tmp_path / f"{name}.trapmodel"
    graph = starter.manifest.classifier.graphs["int8"]
    # A protobuf field that ONNX does not know, and so skips.
    padded = starter.files[graph] + b"\xfa\x7f\xc0\xcf\x24" + np.random.default_rng(0).bytes(600_000)
    files = starter.files | {graph: b"not a graph" if break_it else padded}
    Bundle(starter.manifest.model_copy(update={"name": name}), files).save(path)
    request = urllib.request.Request(f"{hub.url}/api/models", path.read_bytes(), {"Origin": hub.url})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.load(answer)


def test_a_threshold_reaches_a_trap_that_was_away_and_holds_with_no_hub(either_hub, trap, mosquitto):
    hub = either_hub
    trap.settings |= {"hub_key": hub.get("/api/key"), "rules": [rule(3), rule(50, "thrips")]}
    trap.run(small(5), small(5), broker=mosquitto.url)
    wait_until(lambda: hub.totals().get("t1") and rules(hub))
    hub.post("/api/traps/t1/details", {"block": "North"})
    hub.post("/api/thresholds", {"block": "North", "rule": rule(4, "Whitefly")})
    with live(trap, mosquitto.url):
        wait_until(lambda: rules(hub) == [("thrips", 50, "file"), ("whitefly", 4, "hub")])
        assert trap.alerts() == [("raised", 5)]  # the same alert goes on
        own = hub.post("/api/thresholds", {"trap": "t1", "rule": rule(8)})
        wait_until(lambda: rules(hub)[1:] == [("whitefly", 8, "hub")])
    trap.run(small(7), small(7), small(9), small(9))
    assert trap.alerts() == [("raised", 5), ("cleared", 5), ("raised", 9)]
    assert trap.queued("alert")[1]["time"][:10] == str(utc_now().date())  # when it was cleared
    hub.post(f"/api/thresholds/{own}/remove")
    hub.post("/api/traps/t1/details", {"block": "South"})
    with live(trap, mosquitto.url):
        wait_until(lambda: rules(hub) == [("whitefly", 3, "file"), ("thrips", 50, "file")])


@pytest.mark.parametrize(("key", "why"), [(None, "have no hub_key"), (OTHER_KEY, "not signed by")])
def test_without_the_hubs_key_nothing_is_taken_until_it_is_pasted(hub, trap, mosquitto, key, why):
    with live(trap, mosquitto.url, hub_key=key, rules=[rule(3)]) as show:
        show(small(2))
        wait_until(lambda: rules(hub))
        hub.post("/api/thresholds", {"trap": "t1", "rule": rule(9)})
        hub.post("/api/roll-outs", {"model": "starter", "traps": ["t1"]})
        wait_until(lambda: why in (state(hub)["orders"]["refusal"] or ""))
        wait_until(lambda: not hub.get("/api/traps/t1")["commands_waiting"])
        assert rules(hub) == [("whitefly", 3, "file")] and state(hub)["model"] == "scripted"
        assert "hub_key" in hub.get("/models").text.partition('id="trap-1"')[2][:300]
    with live(trap, mosquitto.url, hub_key=hub.get("/api/key")):
        wait_until(lambda: ("whitefly", 9, "hub") in rules(hub) and state(hub)["model"] == Bundle.open().id)


def test_an_order_that_is_old_altered_or_for_another_trap_is_refused(hub, trap, mosquitto):
    listener = mosquitto.listen()
    hub.hear(lived("t2", [1], key=(key := hub.get("/api/key"))))
    with live(trap, mosquitto.url, hub_key=key, rules=[rule(3)]) as show:
        show(small(2))
        for name, count in (("t1", 5), ("t1", 6), ("t2", 7)):
            wait_until(lambda: rules(hub))
            hub.post("/api/thresholds", {"trap": name, "rule": rule(count)})
            wait_until(lambda count=count: f'count\\": {count}' in json.dumps(listener.payloads("command")))
        old, new, other = {
            x["order"]: x for x in listener.payloads("command") if x["action"] == "order"
        }.values()
        altered = new | {"order": new["order"].replace('"serial": ', '"serial": 9')}
        for order, why in ((old, "older"), (altered, "not signed"), (other, "for the trap 't2'")):
            listener.command("order", why, order=order["order"], signature=order["signature"])
            wait_until(lambda why=why: why in (state(hub)["orders"]["refusal"] or ""))
            assert rules(hub) == [("whitefly", 6, "hub")]


def test_a_roll_out_survives_restarts_within_a_small_packet_limit_and_goes_back(trap, mosquitto, tmp_path):
    def received():
        return sum(path.stat().st_size for path in (trap.folder / "models").glob("*.part"))

    limit = {"extra": ["max_packet_size 131072"]}
    mosquitto.restart(**limit)
    with Hub(str(tmp_path / "hub.db"), mosquitto.url) as hub, ExitStack() as running:
        trap.settings |= {"hub_key": hub.get("/api/key"), "rules": [rule(3, "thrips")]}
        running.enter_context(live(trap, mosquitto.url))(small(0))
        state(hub)
        model = upload(hub, tmp_path, "orchard")
        hub.post("/api/roll-outs", {"model": model, "traps": ["t1"]})
        wait_until(lambda: received() > 100_000)
        mosquitto.stop()
    so_far = received()
    mosquitto.start(**limit)
    listener = mosquitto.listen()
    with Hub(str(tmp_path / "hub.db"), mosquitto.url) as hub:
        trap.run(broker=mosquitto.url)  # a replay stays for as long as pieces come
        wait_until(lambda: state(hub)["model"] == model)
        assert min(x["offset"] for x in listener.payloads("command") if x["action"] == "piece") == so_far
        with live(trap, mosquitto.url):
            hub.post("/api/roll-outs", {"model": upload(hub, tmp_path, "broken", True), "traps": ["t1"]})
            wait_until(lambda: "was refused: ONNX Runtime cannot load" in hub.get("/models").text)
            assert state(hub)["model"] == model and state(hub)["rules"][0]["idle"]
            hub.post("/api/roll-outs/back", {"traps": ["t1"]})
            wait_until(lambda: "Rolled out" in hub.get("/models").text and state(hub)["model"] == model)


def test_an_upload_that_is_no_bundle_is_explained(hub):
    answer = hub.ask("/api/models", "POST", "some text", Origin=hub.url)
    assert answer.status == 422 and "That file: damaged, or not a bundle" in answer.text


def test_labels_are_renamed_merged_removed_and_given_a_role_on_hub_and_trap(either_hub, trap, mosquitto):
    def agree(**totals):
        wait_until(lambda: hub.totals()["t1"] == state(hub)["totals"] == counts(trap.folder) == totals)

    hub = either_hub
    with live(trap, mosquitto.url, rules=[rule(5)]) as show:
        show(small(4), small(4), *[small(7, label="thrips")] * 2)
        wait_until(lambda: hub.totals().get("t1") == {"whitefly": 4, "thrips": 3})
        review = hub.review(hub.get("/api/traps/t1/catches")[:1], "gnat", "pest")
        hub.post("/api/labels/edit", {"label": "whitefly", "name": "Bemisia"})
        agree(Bemisia=3, thrips=3, gnat=1)
        show(small(8), small(8))
        agree(Bemisia=4, thrips=3, gnat=1)
        hub.post(f"/api/reviews/{review}/undo")
        agree(Bemisia=5, thrips=3)
        assert trap.alerts() == [("raised", 5)] and rules(hub) == [("Bemisia", 5, "file")]
        hub.post("/api/labels/edit", {"label": "thrips", "role": "beneficial"})
        wait_until(lambda: state(hub)["roles"]["thrips"] == "beneficial")
        hub.post("/api/labels/edit", {"label": "thrips", "name": "bemisia"})
        agree(Bemisia=8)
        hub.post("/api/labels/edit", {"label": "Bemisia", "name": "whitefly"})
        show(*[small(9, label="thrips")] * 2)
        agree(whitefly=9)
        hub.post("/api/labels/remove", {"label": "whitefly"})
        agree(unknown=9)
    assert sum(sum(day["counts"].values()) for day in hub.get("/api/traps/t1/days")) == 9


def test_thresholds_and_their_alerts_follow_a_label_until_it_is_removed(either_hub, trap, mosquitto):
    hub = either_hub
    trap.settings |= {"hub_key": hub.get("/api/key"), "rules": [rule(2, "thrips")]}
    with live(trap, mosquitto.url) as show:
        show(small(4), small(4), *[small(5, label="thrips")] * 2)
        wait_until(lambda: hub.totals().get("t1") == {"whitefly": 4, "thrips": 1})
        hub.post("/api/thresholds", {"trap": "t1", "rule": rule(3)})
        wait_until(lambda: trap.alerts() == [("raised", 4)])
        hub.post("/api/labels/edit", {"label": "whitefly", "name": "Bemisia"})
        wait_until(lambda: ("Bemisia", 3, "hub") in rules(hub))
        assert trap.alerts() == [("raised", 4)]
        assert hub.ask("/exports/by-trap.csv?label=whitefy").status == 404
        assert ",Bemisia," in hub.get("/exports/by-trap.csv?label=Whitefly").text
        hub.post("/api/thresholds", {"trap": "t1", "rule": rule(9, "Bemisia")})
        wait_until(lambda: rules(hub) == [("thrips", 2, "file"), ("Bemisia", 9, "hub")])
        for label in ("Bemisia", "thrips"):
            hub.post("/api/labels/remove", {"label": label})
        wait_until(lambda: state(hub)["totals"] == {"unknown": 5} and rules(hub) == [("thrips", 2, "file")])
    assert trap.alerts() == [("raised", 4), ("cleared", 4)]


def test_an_alert_that_is_raised_again_is_listed_above_the_one_that_was_cleared(hub, trap, mosquitto):
    trap.settings |= {"hub_key": hub.get("/api/key"), "rules": [rule(3)]}
    with live(trap, mosquitto.url) as show:
        show(small(4), small(4))
        for count, alerts in ((3, 1), (9, 2), (2, 3)):
            wait_until(lambda: hub.totals().get("t1") and rules(hub))
            hub.post("/api/thresholds", {"trap": "t1", "rule": rule(count)})
            wait_until(lambda alerts=alerts: len(hub.get("/api/traps/t1/alerts")) == alerts)
    assert re.findall(r"the threshold of (\d)", hub.get("/traps/t1").text) == ["2", "9", "3"]


def test_a_trap_from_before_label_edits_is_counted_under_the_new_name(hub):
    hub.hear(trap := lived("a", [2]))
    hub.post("/api/labels/edit", {"label": "whitefly", "name": "Bemisia"})
    trap.catch(utc_now(), crop=CROP)
    hub.hear(trap)
    found = hub.get("/api/traps/a")
    assert found["totals"] == found["last_7_days"] == {"Bemisia": 3} and not found["commands_waiting"]


def test_the_settings_may_give_a_role_to_a_label_that_a_person_gave(hub, trap, mosquitto):
    with live(trap, mosquitto.url) as show:
        show(small(2), small(2))
        wait_until(lambda: hub.totals().get("t1"))
        hub.review(hub.get("/api/traps/t1/catches"), "Orius", "pest")
        wait_until(lambda: "Orius" in state(hub)["totals"])
    trap.run(broker=mosquitto.url, roles={"orius": "Beneficial"})
    wait_until(lambda: hub.get("/api/traps/t1")["roles"]["Orius"] == "beneficial")


def test_a_replay_takes_its_corrections_at_once_after_the_broker_has_forgotten_it(hub, trap, mosquitto):
    trap.run(small(3), small(3), broker=mosquitto.url)
    wait_until(lambda: hub.totals().get("t1"))
    listener = mosquitto.listen()
    hub.review(hub.get("/api/traps/t1/catches"), "debris")
    wait_until(lambda: [one["action"] for one in listener.payloads("command")].count("correct") == 3)
    mosquitto.stop()
    wait_until(lambda: hub.get("/api/health")["problem"])
    mosquitto.start()
    wait_until(lambda: not hub.get("/api/health")["problem"])
    trap.run(broker=mosquitto.url)
    assert trap.total == 0


def test_a_trap_reads_its_rules_again_and_keeps_them_through_a_bad_edit(trap, tmp_path):
    def write(count):
        file.write_text(f'state_dir = "state"\n[[rules]]\nlabel = "whitefly"\ncount = {count}\nwindow = "7d"')

    def frames():
        yield from (trap.frame(small(5)) for _ in range(2))
        write(4)
        yield from idle_until(trap.alerts)
        write("many")
        yield from idle_until(lambda: problems)
        write(60)
        yield from idle_until(lambda: len(trap.alerts()) == 2)

    file, problems = tmp_path / "trap.toml", []
    write(9)
    run_daemon(load_settings(file, {}), frames(), trap.recogniser, problems.append, file)
    assert trap.alerts() == [("raised", 5), ("cleared", 5)] and "not valid TOML" in str(problems)


def test_a_worse_model_is_called_so_with_the_alerts_that_it_would_change(hub):
    hub.hear(lived("a", [12], threshold=10), other := lived("b", [0], threshold=3))
    feed(hub.database, *(other.catch(utc_now() - DAY, "other insect") for _ in range(4)))
    roles = {"whitefly": "pest", "other insect": "other"}
    with hub.database.reading() as db:
        rows = db.execute(catches.select().order_by(catches.c.number)).all()
        after = ["whitefly"] * 8 + ["other insect"] * 4 + ["whitefly"] * 4
        worse = compare(
            db, "old", [Judged(x, x.label, y) for x, y in zip(rows, after, strict=True)], roles, roles, []
        )
        same = compare(db, "old", [Judged(x, x.label, x.label) for x in rows], roles, roles, [])
    assert [(one.trap, one.is_due, one.after) for one in worse.alerts] == [
        ("a", True, False),
        ("b", False, True),
    ]
    assert "8 of 12, down from 12" in worse.warnings[0] and "4, up from 0" in worse.warnings[1]
    assert not same.warnings and not same.alerts
