"""The message by which Home Assistant finds a trap: one device, whose entities read the `state` topic."""

import hashlib
import json
import re
from functools import partial
from typing import Any

from trapwatch_core.protocol.messages import AVAILABILITY, Command, State, topic_for
from trapwatch_core.protocol.mqtt import Publication

_Entity = dict[str, Any]


def discovery(state: State, prefix: str, discovery_prefix: str) -> Publication:
    topic = partial(topic_for, prefix, state.trap)
    device = f"trapwatch_{_identifier(topic(''))}"
    components = {}
    for key, entity in _entities(state).items():
        where = (
            {"command_topic": topic(Command.kind)}
            if "command_template" in entity
            else {"state_topic": topic(State.kind)}
        )
        components[key] = entity | where | {"unique_id": f"{device}_{key}", "qos": 1}
    config = {
        "device": {"identifiers": [device], "name": state.trap, "model": "trapwatch"},
        "origin": {"name": "trapwatch"},
        "availability_topic": topic(AVAILABILITY),
        "components": components,
    }
    return Publication(f"{discovery_prefix}/device/{device}/config", json.dumps(config), retain=True)


def _entities(state: State) -> dict[str, _Entity]:
    entities = {
        "blind": _problem("Blind", "value_json.health.blind"),
        "service": _problem("Needs service", "value_json.health.service"),
        "last_seen": _sensor("Last seen", "value_json.health.last_seen", device_class="timestamp"),
        "liner_changed": _button("Liner changed", "liner-changed", state.trap),
        "lure_changed": _button("Lure changed", "lure-changed", state.trap),
    }
    for label in sorted(
        {label for label, role in state.roles.items() if role != "debris"} | set(state.totals)
    ):
        # Not total_increasing: a correction lowers a total, which that class takes for a meter's reset.
        for counts, words, kind in (
            ("totals", "total", "total"),
            ("last_7_days", "in 7 days", "measurement"),
        ):
            entities[f"{counts}_{_identifier(label)}"] = _sensor(
                f"{label} {words}",
                f"value_json.{counts}.get({_literal(label)}, 0)",
                state_class=kind,
                unit_of_measurement="insects",
            )
    for rule in state.rules:
        raised = f"{_literal(rule.rule)} in value_json.rules | selectattr('raised') | map(attribute='rule')"
        entities[f"rule_{_identifier(rule.rule)}"] = _problem(rule.rule, raised)
    return entities


def _sensor(name: str, expression: str, **options: str) -> _Entity:
    return {"platform": "sensor", "name": name, "value_template": "{{ " + expression + " }}", **options}


def _problem(name: str, condition: str) -> _Entity:
    return _sensor(name, f"'ON' if {condition} else 'OFF'", platform="binary_sensor", device_class="problem")


def _button(name: str, action: str, trap: str) -> _Entity:
    stamp = "time=utcnow().isoformat(), id='ha-' ~ utcnow().timestamp()"
    fields = f"action='{action}', trap={_literal(trap)}, {stamp}"
    return {"platform": "button", "name": name, "command_template": "{{ dict(" + fields + ") | tojson }}"}


def _literal(text: str) -> str:
    """A Jinja string, in which a label's quotes and braces stay text."""
    return json.dumps(text, ensure_ascii=False)


def _identifier(text: str) -> str:
    """Only letters, digits and _ are allowed. The hash keeps names apart that differ in anything else."""
    readable = re.sub(r"[^a-z0-9]+", "_", text.lower())[:40].strip("_")
    return f"{readable}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"
