import json
import re
import subprocess
import sys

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


def test_the_subscriber_in_the_manual(trap, mosquitto, tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS / "mqtt.md").read_text(), re.DOTALL)
    assert len([line for line in code.splitlines() if line]) <= 10
    trap.run(scatter(2))
    (alert,) = (alert for alert in trap.queued("alert") if alert["label"] == "whitefly")
    client, printed = mosquitto.listen().client, tmp_path / "printed"
    client.publish("trapwatch/t1/alert", json.dumps(alert), qos=1, retain=True)
    command = [sys.executable, "-uc", code.replace('"localhost"', f'"127.0.0.1", port={mosquitto.port}')]
    with printed.open("w") as output, subprocess.Popen(command, stdout=output) as subscriber:
        try:
            wait_until(printed.read_text)
            for payload in (alert, alert | {"id": "next", "message": "the end"}):
                client.publish("trapwatch/t1/alert", json.dumps(payload), qos=1)
            wait_until(lambda: "the end" in printed.read_text())
        finally:
            subscriber.kill()
    assert printed.read_text().count(alert["message"]) == 1
