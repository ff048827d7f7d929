"""With the real trap, model and training."""

import io
import os
import signal
from random import Random
from zipfile import ZipFile

from daemon.brokers import wait_until
from hub.servers import Started
from support import json_lines, trapwatch
from trapwatch_edge.tools.demo.drawing import draw_card, draw_fly, draw_whitefly
from trapwatch_hub.overview import STATUSES

SETTINGS = 'mode = "cards"\n[[rules]]\nlabel = "whitefly"\ncount = 11\nwindow = "7d"\n'


def save_card(path, seed):
    """Six whiteflies above six flies."""
    random = Random(seed)
    card = draw_card(2048, 1536, random)
    for column in range(6):
        for draw, y in ((draw_whitefly, 400), (draw_fly, 1100)):
            card.paste(sprite := draw(random), (200 + 300 * column, y), sprite)
    path.parent.mkdir(exist_ok=True)
    card.save(path, quality=92)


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


def test_the_demo_serves_a_farm_that_answers_and_leaves_nothing_behind(tmp_path):
    with Started("demo", "--serve", env=os.environ | {"TMPDIR": str(tmp_path), "HOME": str(tmp_path)}) as hub:
        wait_until(lambda: {trap["status"] for trap in hub.get("/api/traps")} == set(STATUSES), 60)
        assert len(hub.get("/api/traps/Cucumbers/days")) >= 42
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
