"""Discovery, with its templates rendered on what a trap really published."""

import json
import re
from datetime import datetime, timezone

import pytest
from jinja2 import StrictUndefined
from jinja2.sandbox import ImmutableSandboxedEnvironment

from daemon.brokers import idle_until
from daemon.stand_ins import Shot, scatter

JINJA = ImmutableSandboxedEnvironment(undefined=StrictUndefined)  # as Home Assistant's, but less forgiving
JINJA.globals["utcnow"] = lambda: datetime.now(timezone.utc)
ODD = '"moth\'s" }} {{ 7*7 }} {% x \\ 蛾 \N{BUG}'


def readings(listener):
    config, state = listener.payloads("config")[-1], listener.state()
    return {
        entity["name"]: JINJA.from_string(entity["value_template"]).render(value_json=state)
        for entity in config["components"].values()
        if entity.get("state_topic") == f"trapwatch/{state['trap']}/state"
    }


@pytest.mark.parametrize("label", ["whitefly", "items", ODD])
def test_the_sensors_show_the_counts(trap, mosquitto, label):
    trap.recogniser.roles |= {label: "pest", "蝿": "other", "蜂": "other"}
    listener, card = mosquitto.listen(), scatter(3)
    rules = [{"label": name, "count": 1, "window": "7d"} for name in (label, "thrips")]
    shots = [Shot(card[:count], label=label, day=day) for count, day in ((2, 0), (2, 0.1), (3, 9))]
    trap.run(*shots, broker=mosquitto.url, home_assistant=True, rules=rules)
    listener.until()

    shown, (raised, quiet) = readings(listener), (rule["rule"] for rule in listener.state()["rules"])
    assert (shown[f"{label} total"], shown[f"{label} in 7 days"], shown["thrips total"]) == ("3", "1", "0")
    assert (shown[raised], shown[quiet], shown["Blind"]) == ("ON", "OFF", "OFF")
    assert shown["Last seen"] == "2024-06-10T00:00:00Z"
    assert {"蝿 total", "蜂 total"} <= shown.keys() and "debris total" not in shown


def test_a_blind_trap_says_so(trap, mosquitto):
    listener = mosquitto.listen()
    trap.run(Shot([], colour=(0, 0, 0)), broker=mosquitto.url, home_assistant=True)
    listener.until()
    shown = readings(listener)
    assert (shown["Blind"], shown["Last seen"]) == ("ON", "None")  # which Home Assistant shows as unknown


def test_the_message_is_well_formed_and_its_buttons_work(trap, mosquitto):
    listener, name = mosquitto.listen(), 'Kas "3" {{é}}'

    def frames():
        yield trap.frame(scatter(3))
        yield from idle_until(lambda: listener.payloads("config"))
        for entity in listener.payloads("config")[0]["components"].values():
            if entity["platform"] == "button":
                press = JINJA.from_string(entity["command_template"]).render()
                listener.client.publish(entity["command_topic"], press, qos=1)
        listener.client.publish("homeassistant/status", "online")
        yield from idle_until(
            lambda: len(listener.state()["commands_done"]) == 2 == len(listener.payloads("config"))
        )

    trap.run(frames=frames(), broker=mosquitto.url, home_assistant=True, trap_id=name)
    (message,) = (one for one in mosquitto.listen().so_far() if one.topic.startswith("homeassistant"))
    config = json.loads(message.payload)
    assert re.fullmatch(r"homeassistant/device/[a-zA-Z0-9_-]+/config", message.topic)
    assert config["device"]["identifiers"] and config["device"]["name"] == name and config["origin"]["name"]
    assert config["availability_topic"] == f"trapwatch/{name}/availability"
    assert len({entity["unique_id"] for entity in config["components"].values()}) == len(config["components"])
