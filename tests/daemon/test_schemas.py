import json
import re
import subprocess
import sys
from contextlib import contextmanager

import jsonschema

from daemon.brokers import wait_until
from daemon.stand_ins import scatter
from support import REPOSITORY
from trapwatch_edge.schemas import schemas

DOCS = REPOSITORY / "docs"
COMMITTED = {path.stem: json.loads(path.read_text()) for path in (DOCS / "schemas").glob("*.json")}


def test_the_committed_schemas_are_current():
    assert schemas() == COMMITTED, "run: python -m trapwatch_edge.schemas docs/schemas"


def test_every_topic_is_published_and_fits_its_schema(trap, mosquitto):
    listener, card = mosquitto.listen(), scatter(3)
    trap.run(card, card, card, broker=mosquitto.url)
    listener.command(
        "correct", "a", catch=trap.queued("catch")[0]["id"], label="thrips", role="pest", version=1
    )
    trap.run(broker=mosquitto.url)
    listener.so_far()
    for kind, schema in COMMITTED.items():
        assert listener.payloads(kind), kind
        validator = jsonschema.Draft202012Validator(schema)
        for payload in listener.payloads(kind):
            validator.validate(payload)
            assert not validator.is_valid(payload | {"trap": 7})


ALERTS, COUNTS = re.findall(r"```python\n(.*?)```", (DOCS / "mqtt.md").read_text(), re.DOTALL)


@contextmanager
def running(code, mosquitto, printed):
    command = [sys.executable, "-uc", code.replace('"localhost"', f'"127.0.0.1", port={mosquitto.port}')]
    with printed.open("a") as output, subprocess.Popen(command, stdout=output) as subscriber:
        try:
            yield
        finally:
            subscriber.kill()


def test_the_subscriber_in_the_manual_gets_each_alert_once_also_from_while_it_was_away(
    trap, mosquitto, tmp_path
):
    assert len([line for line in ALERTS.splitlines() if line]) <= 10
    trap.run(scatter(2))
    (alert,) = (alert for alert in trap.queued("alert") if alert["label"] == "whitefly")
    client, printed = mosquitto.listen().client, tmp_path / "printed"
    client.publish("trapwatch/t1/alert", json.dumps(alert), qos=1, retain=True)
    with running(ALERTS, mosquitto, printed):
        wait_until(printed.read_text)
        for payload in (alert, alert | {"id": "next", "message": "the end"}):
            client.publish("trapwatch/t1/alert", json.dumps(payload), qos=1)
        wait_until(lambda: "the end" in printed.read_text())
    assert printed.read_text().count(alert["message"]) == 1
    missed = alert | {"id": "later", "message": "while away"}
    client.publish("trapwatch/t1/alert", json.dumps(missed), qos=1).wait_for_publish()
    with running(ALERTS, mosquitto, printed):
        wait_until(lambda: "while away" in printed.read_text())


def test_the_counter_in_the_manual_follows_revisions_in_any_order(mosquitto, tmp_path):
    def send(kind, retain=False, **fields):
        client.publish(
            f"trapwatch/t1/{kind}", json.dumps({"trap": "t1", "role": "pest", **fields}), 1, retain
        )

    client, printed = mosquitto.listen().client, tmp_path / "printed"
    send("catch", retain=True, id="a", label="whitefly")
    with running(COUNTS, mosquitto, printed):
        wait_until(printed.read_text)
        send("revision", id="r1", catch="b", label="thrips", version=1)
        send("catch", id="b", label="whitefly")
        send("revision", id="r3", catch="a", label="debris", role="debris", version=2)
        send("revision", id="r2", catch="a", label="moth", version=1)
        wait_until(lambda: printed.read_text().count("\n") == 5)
    assert printed.read_text().splitlines()[-1] == "{'thrips': 1}"
