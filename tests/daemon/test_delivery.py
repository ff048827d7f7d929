import base64
import io
import socket

from PIL import Image
from trapwatch_edge.demo.embedded_broker import embedded_broker

from daemon.brokers import free_port, payloads
from daemon.stand_ins import Shot, query, scatter
from trapwatch_core import mqtt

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
        *("label", "role", "confidence", "box", "liner", "model", "crop", "arrived_after")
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
    events = catches + alerts + liners
    assert sorted(event["seq"] for event in events) == list(range(1, 8))
    assert len({event["id"] for event in events}) == 7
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
    assert (state["epoch"], state["last_seq"], state["backend"]) == (catches[0]["epoch"], 7, "script")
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
    assert f"cannot reach the broker at {nowhere}" in problem and "1502 messages are kept" in problem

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
        yield trap.frame(card[:3])
        mosquitto.stop()
        yield trap.frame(card[:6])
        assert undelivered(trap) == ["catch"] * 3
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
