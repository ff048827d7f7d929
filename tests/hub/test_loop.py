"""With the real trap, model and training."""

import io
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Keys

from daemon.brokers import wait_until
from hub.cards import save_card
from hub.servers import Started
from support import json_lines, trapwatch
from trapwatch_core.vision.boxes import iou
from trapwatch_edge.tools.demo.simulated_camera import SimulatedCamera
from trapwatch_hub.summary import STATUSES

SETTINGS = 'mode = "cards"\n[[rules]]\nlabel = "whitefly"\ncount = 11\nwindow = "7d"\n'


def test_corrections_reach_the_trap_and_teach_the_next_model(start_hub, mosquitto, tmp_path):
    def run_trap():
        flags = "--source", tmp_path / "cards", "--state-dir", tmp_path / "state", "--broker", mosquitto.url
        result = trapwatch("run", "--config", tmp_path / "trap.toml", "--trap-id", "a", *flags)
        assert result.returncode == 0, result.stderr

    def wait_for_commands(action):
        wait_until(lambda: action in [command["action"] for command in listener.payloads("command")])

    (tmp_path / "trap.toml").write_text(SETTINGS)
    for seed in (1, 2):
        save_card(tmp_path / "cards" / f"{seed}.jpg", seed)
    listener = mosquitto.listen()
    run_trap()
    hub = start_hub()  # too late for all but the retained state, so it has to ask
    wait_for_commands("resend")
    run_trap()
    wait_until(lambda: not hub.get("/api/traps/a")["messages_missing"])
    trap = hub.get("/api/traps/a")
    assert trap["totals"] == trap["state"]["totals"] and trap["totals"]["whitefly"] == 12
    assert trap["status"] == "over threshold"

    catches = hub.get("/api/traps/a/catches")
    whiteflies = [catch for catch in catches if catch["box"][1] < 700]
    flies = [catch for catch in catches if catch["box"][1] > 700]
    hub.review(whiteflies[:2], "unknown")
    hub.review(whiteflies[2:5], "whitefly")
    hub.review(flies, "fungus gnat", "pest")
    wait_until(lambda: sum(one["action"] == "correct" for one in listener.payloads("command")) >= 17)
    run_trap()
    wait_until(lambda: not hub.get("/api/traps/a")["commands_waiting"])
    totals = {"whitefly": 10, "unknown": 2, "fungus gnat": 12}
    wait_until(lambda: hub.get("/api/traps/a")["state"]["totals"] == totals)
    trap = hub.get("/api/traps/a")
    assert trap["totals"] == totals
    assert trap["status"] != "over threshold"
    assert [alert["state"] for alert in hub.get("/api/traps/a/alerts")] == ["raised", "cleared"]

    ZipFile(io.BytesIO(hub.get("/exports/reviewed-crops.zip").body)).extractall(tmp_path / "crops")
    model = tmp_path / "next.trapmodel"
    taught = trapwatch("teach", tmp_path / "crops", "--base", "starter", "--out", model, timeout=600)
    assert taught.returncode == 0, taught.stderr
    save_card(unseen := tmp_path / "unseen.jpg", 3)
    (frame,) = json_lines(trapwatch("detect", unseen, "--model", model, "--json"))
    assert frame["counts"]["whitefly"] == 6 and frame["counts"]["fungus gnat"] >= 5


def test_a_new_pest_is_found_labelled_taught_and_rolled_out_and_back_in_the_browser(
    tab, hub, mosquitto, tmp_path
):
    def alerts():
        return [alert["state"] for alert in hub.get("/api/traps/a/alerts") if alert["type"] == "count"]

    def is_beetle(number):
        red, green, _ = np.asarray(
            Image.open(io.BytesIO(hub.get(f"/api/catches/{number}/crop.jpg").body)), int
        ).T
        return (red > 2 * green + 20).mean() > 0.02

    (tmp_path / "frames").mkdir()
    for frame in list(SimulatedCamera(0, with_beetles=True).frames())[-2:]:
        Image.fromarray(frame.load().pixels()).save(
            tmp_path / "frames" / f"{frame.time:%Y%m%d_%H%M%S}.jpg", quality=92
        )
    tab.open("/models")
    (tmp_path / "trap.toml").write_text(
        tab.text("#key code") + '\n[[rules]]\nlabel = "whitefly"\ncount = 99\nwindow = "7d"'
    )
    flags = [
        "--source",
        f"watch:{tmp_path / 'frames'}",
        "--state-dir",
        tmp_path / "state",
        "--broker",
        mosquitto.url,
    ]
    command = [
        sys.executable,
        "-m",
        "trapwatch",
        "run",
        "--config",
        tmp_path / "trap.toml",
        "--trap-id",
        "a",
        *flags,
    ]
    listener = mosquitto.listen()
    with ExitStack() as stack:
        stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
        wait_until(lambda: sum(hub.totals().get("a", {}).values()) >= 60, 90)
        wait_until(lambda: "compared in a moment" not in hub.get("/review/groups").text)
        catches = [one["number"] for one in hub.get("/api/traps/a/catches")]
        beetles, before = list(filter(is_beetle, catches)), hub.totals()["a"]
        assert len(beetles) >= 28

        tab.open("/review?order=large")
        tab.all(f"[data-catch='{next(x for x in tab.crops() if x in beetles)}']")[0].click()
        tab.click(tab.button("Show similar"))
        assert set(tab.crops()[:20]) <= set(beetles)
        ActionChains(tab.browser).key_down(Keys.SHIFT).send_keys(Keys.RIGHT * 11).key_up(Keys.SHIFT).perform()
        tab.press("l")
        tab.press("leaf beetle", Keys.ENTER)
        tab.shows("12 marked as leaf beetle", "#toast")
        flies = [
            x
            for x in hub.get("/api/traps/a/catches")
            if x["label"] == "other insect" and x["number"] not in beetles
        ]
        hub.review(flies[:10], "other insect")

        tab.open("/traps/a")
        tab.fill("#threshold", **{"rule": "leaf beetle", "rule.count": "25"})
        tab.click(tab.button("Set threshold"))
        tab.shows("Idle: this model cannot name it", "#rules")

        tab.open("/models")
        tab.click(tab.button("Teach"))
        tab.shows("leaf beetle named", seconds=120)
        (model,) = [one for one in hub.get("/api/models") if one["comparison"]]
        named = model["comparison"]["named"]["leaf beetle"]
        assert (
            (named["total"], named["before"]) == (12, 0)
            and named["after"] >= 11
            and "Worse" not in tab.text()
        )
        tab.all("[name=traps]")[0].click()
        tab.click(tab.button("Roll out"))
        tab.shows("Rolled out", "#roll-out", 60)
        wait_until(lambda: alerts() == ["raised"])
        assert hub.totals()["a"]["leaf beetle"] == pytest.approx(len(beetles), abs=2)
        pieces = [one for one in listener.payloads("command") if one["action"] == "piece"]
        assert (
            0
            < sum(len(one["data"]) for one in {(x["file"], x["offset"]): x for x in pieces}.values())
            < 100_000
        )

        tab.click(tab.button("Back to its own"))
        wait_until(lambda: alerts() == ["raised", "cleared"], 60)
        tab.shows("idle: leaf beetle", "#roll-out")
        wait_until(lambda: hub.totals()["a"]["leaf beetle"] == 12)
        assert hub.totals()["a"]["whitefly"] == before["whitefly"]
        # Nothing was counted again. A beetle that the starter took for debris is counted for the first time.
        now = {one["number"]: one["box"] for one in hub.get("/api/traps/a/catches")}
        boxes = np.array(list(now.values()), float)
        assert now.keys() >= set(catches) and all(map(is_beetle, now.keys() - set(catches)))
        assert [int((iou(box, boxes) > 0.3).sum()) for box in boxes] == [1] * len(boxes)


def test_the_demo_serves_a_farm_that_answers_and_leaves_nothing_behind(tmp_path):
    with Started("demo", "--serve", env=os.environ | {"TMPDIR": str(tmp_path), "HOME": str(tmp_path)}) as hub:
        wait_until(lambda: {trap["status"] for trap in hub.get("/api/traps")} == set(STATUSES), 60)
        assert len(hub.get("/api/traps/Cucumbers/days")) >= 42
        wait_until(lambda: hub.get("/api/traps/Cucumbers/photos") and hub.get("/api/traps/demo/photos"))
        wait_until(lambda: "From the hub" in hub.get("/traps/Tomatoes%20east").text)
        for name in ("demo", "Cucumbers"):  # the real trap, and a simulated one
            path = f"/api/traps/{name}"
            before = hub.get(path)["totals"]
            hub.review(hub.get(f"{path}/catches")[:3], "debris")
            wait_until(lambda path=path: not hub.get(path)["commands_waiting"], 60)
            after = hub.get(path)
            # A revision answers its correction, and the trap's new state follows it.
            wait_until(lambda path=path, after=after: hub.get(path)["state"]["totals"] == after["totals"], 60)
            assert sum(after["totals"].values()) == sum(before.values()) - 3
        hub.process.send_signal(signal.SIGINT)
        assert hub.process.wait(60) == 0
    assert not list(tmp_path.rglob("*trapwatch*"))
