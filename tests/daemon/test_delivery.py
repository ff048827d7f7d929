import base64
import io
import socket
import time
from contextlib import closing
from itertools import count
from types import SimpleNamespace

import pytest
from PIL import Image

from daemon.brokers import free_port, idle_until, payloads
from daemon.stand_ins import Shot, query, scatter
from trapwatch_core.protocol import mqtt
from trapwatch_core.protocol.broker import BrokerAddress
from trapwatch_core.protocol.embedded_broker import embedded_broker
from trapwatch_edge.mqtt import backoff, publisher

ENVELOPE = {"schema", "trap", "time", "id", "epoch", "seq"}


def undelivered(trap):
    return [kind for (kind,) in query(trap.folder, "SELECT kind FROM outbox WHERE NOT delivered")]


def test_topics_and_payloads(trap, mosquitto):
    listener, card = mosquitto.listen(), scatter(3)
    outcome = trap.run(Shot(card[:2], day=0), Shot(card, day=8), broker=mosquitto.url, trap_id="007")
    messages = listener.until()

    assert outcome.exit_code == 0
    assert (messages[0].topic, messages[0].payload) == ("trapwatch/007/availability", b"online")
    assert {message.qos for message in messages} == {1}
    catches, alerts, liners = (payloads(messages, kind) for kind in ("catch", "alert", "liner"))
    assert set(catches[0]) == ENVELOPE | {
        *("label", "role", "confidence", "box", "liner", "model", "crop", "crop_box", "arrived_after")
    }
    assert set(alerts[0]) == ENVELOPE | {
        "type",
        "rule",
        "label",
        "role",
        "count",
        "threshold",
        "window",
        "state",
        "message",
    }
    assert catches[2]["box"] == card[2].round().tolist()
    assert Image.open(io.BytesIO(base64.b64decode(catches[0]["crop"]))).format == "JPEG"
    events = catches + alerts + liners + payloads(messages, "observation")
    assert sorted(event["seq"] for event in events) == list(range(1, len(events) + 1))
    assert len({event["id"] for event in events}) == len(events)
    assert {event["trap"] for event in events} == {"007"}

    retained = mosquitto.listen().so_far()
    assert sorted(message.topic for message in retained) == [
        "trapwatch/007/availability",
        "trapwatch/007/snapshot",
        "trapwatch/007/state",
    ]
    assert b"offline" in [message.payload for message in retained]
    (state,) = payloads(retained, "state")
    assert (state["totals"], state["on_liner"], state["last_7_days"]) == tuple(
        {"whitefly": n} for n in (3, 3, 1)
    )
    assert (state["epoch"], state["last_seq"], state["backend"]) == (
        catches[0]["epoch"],
        len(events),
        "script",
    )
    assert [(rule["label"], rule["raised"]) for rule in state["rules"]] == [
        ("whitefly", True),
        ("thrips", False),
    ]


def test_the_prefix_is_a_setting(trap, mosquitto):
    listener = mosquitto.listen()
    trap.run(scatter(1), broker=mosquitto.url, topic_prefix="farm/traps", trap_id="Kas 3 é")
    assert {message.topic.rpartition("/")[0] for message in listener.until()} == {"farm/traps/Kas 3 é"}


def test_what_an_absent_broker_missed_is_delivered_by_the_next_run_and_only_by_that(trap, mosquitto):
    nowhere = f"mqtt://127.0.0.1:{free_port()}"
    assert trap.run(scatter(1500, sizes=(14, 24)), broker=nowhere).exit_code == 1
    (problem,) = trap.problems
    assert f"cannot reach the broker at {nowhere}" in problem and "1503 messages are kept" in problem

    listener = mosquitto.listen()
    assert trap.run(broker=mosquitto.url).exit_code == 0
    assert payloads(listener.until(), "catch") == trap.queued("catch")
    trap.run(broker=mosquitto.url)
    assert payloads(listener.until(), "catch") == []
    assert (trap.total, undelivered(trap)) == (1500, [])


def test_a_message_that_the_acl_refuses_is_kept_and_blocks_nothing(trap, mosquitto):
    mosquitto.restart(acl="topic readwrite #\ntopic deny trapwatch/t1/catch\n")
    assert trap.run(scatter(3), broker=mosquitto.url).exit_code == 1
    assert "refused trapwatch/t1/catch: Not authorized" in trap.problems[0]
    assert undelivered(trap) == ["catch"] * 3

    mosquitto.restart()
    listener = mosquitto.listen()
    trap.run(broker=mosquitto.url)
    assert len(payloads(listener.until(), "catch")) == 3


def test_a_broker_that_wants_a_password_is_named_as_the_cause(trap, mosquitto):
    mosquitto.restart(anonymous=False)
    assert trap.run(scatter(1), broker=mosquitto.url).exit_code == 1
    assert "refused the connection: Not authorized" in trap.problems[0]


def test_a_broker_that_dies_and_returns_during_a_run_gets_everything(trap, mosquitto):
    card, listeners = scatter(9), []

    def frames():
        yield from (trap.frame(card[:3]), trap.frame(card[:3]))
        yield from idle_until(lambda: not undelivered(trap))
        mosquitto.stop()
        yield from (trap.frame(card[:6]), trap.frame(card[:6]))
        assert undelivered(trap).count("catch") == 3
        mosquitto.start()
        listeners.append(mosquitto.listen())
        yield trap.frame(card)

    assert trap.run(frames=frames(), broker=mosquitto.url).exit_code == 0
    assert payloads(listeners[0].until(), "catch") == trap.queued("catch")[3:]


def test_a_port_that_never_answers_is_given_up_on(trap, monkeypatch):
    monkeypatch.setattr(mqtt, "_ANSWER_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        outcome = trap.run(scatter(2), broker=f"mqtt://127.0.0.1:{silent.getsockname()[1]}")
    assert outcome.exit_code == 1 and "did not answer" in trap.problems[0]
    assert undelivered(trap).count("catch") == 2


def test_a_broker_with_only_mqtt_3_1_1(trap, caplog):
    caplog.set_level("INFO", "trapwatch_edge")
    with embedded_broker() as address:
        assert trap.run(scatter(30), broker=str(address)).exit_code == 0
    assert "MQTT 3.1.1" in caplog.text and undelivered(trap) == []


def test_alerts_go_ahead_of_a_backlog_and_the_state_after_it(trap, mosquitto, monkeypatch):
    monkeypatch.setattr(publisher, "_BATCH", 1)
    monkeypatch.setattr(publisher, "_TURN_SECONDS", 0.01)
    trap.run(scatter(300, sizes=(14, 24)))
    listener = mosquitto.listen()
    trap.run(broker=mosquitto.url)
    kinds = [message.topic.rpartition("/")[2] for message in listener.until()]
    assert kinds[:2] == ["availability", "alert"] and kinds.count("catch") == 300
    assert "catch" not in kinds[kinds.index("state") :]


def test_a_refusal_shows_in_the_state_and_is_tried_again_later(trap, mosquitto, monkeypatch):
    mosquitto.restart(acl="topic readwrite #\ntopic deny trapwatch/t1/catch\n")
    listener, card = mosquitto.listen(), scatter(3)

    def frames():
        yield from (trap.frame(card), trap.frame(card))
        yield from idle_until(lambda: listener.state()["health"].get("delivery"))
        assert listener.state()["health"]["delivery"] == ["trapwatch/t1/catch: Not authorized"]
        mosquitto.allow_all()
        monkeypatch.setattr(backoff, "time", SimpleNamespace(monotonic=count(time.monotonic(), 20).__next__))
        yield from idle_until(lambda: not undelivered(trap))

    assert trap.run(frames=frames(), broker=mosquitto.url).exit_code == 0
    listener.until()
    assert listener.payloads("catch") == trap.queued("catch") and not listener.state()["health"]["delivery"]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
@pytest.mark.parametrize("limit", ["max_packet_size", "message_size_limit"])
def test_an_oversize_message_blocks_nothing(trap, mosquitto, monkeypatch, protocol, limit):
    if protocol != "5":
        monkeypatch.setattr(mqtt, "_speaks_mqtt5", lambda *_: False)
    trap.run(scatter(30))
    seqs = [catch["seq"] for catch in trap.queued("catch")]
    for key, seq in (("crop", seqs[3]), ("label", seqs[7])):
        query(
            trap.folder,
            "UPDATE outbox SET payload = json_set(payload, ?, ?) WHERE seq = ?",
            f"$.{key}",
            "A" * 90_000,
            seq,
        )
    mosquitto.restart(extra=[f"{limit} 80000"])
    listener = mosquitto.listen()
    trap.run(broker=mosquitto.url)
    listener.so_far()

    crops = {catch["seq"]: catch["crop"] for catch in listener.payloads("catch")}
    assert all(crops[seq] for seq in seqs if seq not in (seqs[3], seqs[7])) and listener.payloads("state")
    if (protocol, limit) != (
        "3.1.1",
        "message_size_limit",
    ):  # there the broker drops it, and says all is well
        assert crops[seqs[3]] == "" and undelivered(trap) == ["catch"]
        assert "refused trapwatch/t1/catch" in trap.problems[0]


def test_a_broker_that_hangs_up_once_is_not_taken_for_an_old_one(mosquitto, monkeypatch):
    welcome, hang_ups = mqtt.Connection._await_welcome, [mqtt.HungUpError("restarting")]

    def hang_up_once(connection, login):
        if hang_ups:
            raise hang_ups.pop()
        welcome(connection, login)

    monkeypatch.setattr(mqtt.Connection, "_await_welcome", hang_up_once)
    with closing(mqtt.connect(BrokerAddress.parse(mosquitto.url), "t")) as connection:
        assert connection.is_mqtt5 and not hang_ups


def test_counting_does_not_wait_for_a_silent_broker(trap, monkeypatch):
    monkeypatch.setattr(mqtt, "_ANSWER_SECONDS", 600)
    card = scatter(3)
    with socket.create_server(("127.0.0.1", 0)) as silent:

        def frames():
            yield from (trap.frame(card), trap.frame(card))
            assert trap.total == 3
            silent.close()

        assert trap.run(frames=frames(), broker=f"mqtt://127.0.0.1:{silent.getsockname()[1]}").exit_code == 1
