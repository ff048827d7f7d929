"""Commands to a trap, through a real mosquitto."""

from daemon.brokers import idle_until
from daemon.stand_ins import scatter


def test_a_replay_takes_the_commands_that_wait_at_the_broker(trap, mosquitto):
    trap.run(scatter(4), broker=mosquitto.url)
    catches, listener = trap.queued("catch"), mosquitto.listen()
    span = {"from_seq": catches[1]["seq"], "to_seq": catches[2]["seq"]}
    for _ in range(2):
        listener.command("resend", "a", epoch=catches[0]["epoch"], **span)
        listener.command("correct", "b", catch=catches[0]["id"], label="thrips", role="pest", version=1)
    listener.command("resend", "c", epoch="of another ledger", from_seq=1)
    listener.command("lure-changed", "d")
    for number in range(40):
        listener.command("snapshot", f"e{number}")

    assert trap.run(broker=mosquitto.url).exit_code == 0
    listener.so_far()
    assert listener.payloads("catch") == catches[1:3]
    (revision,) = listener.payloads("revision")
    assert (revision["catch"], revision["label"]) == (catches[0]["id"], "thrips")
    state = listener.state()
    assert state["totals"] == {"whitefly": 3, "thrips": 1}
    assert state["commands_done"] == [*"abcd", *(f"e{number}" for number in range(40))]


def test_a_retained_command_acts_once(trap, mosquitto):
    trap.run(scatter(2))
    listener = mosquitto.listen()
    trap.run(broker=mosquitto.url)
    listener.command("resend", "a", retain=True, epoch=trap.queued("catch")[0]["epoch"], from_seq=1)
    for _ in range(2):
        trap.run(broker=mosquitto.url)
    listener.so_far()
    assert listener.payloads("catch") == 2 * trap.queued("catch")


def test_commands_while_it_runs_and_bad_ones_between_them(trap, mosquitto, caplog):
    listener, card = mosquitto.listen(), scatter(5)

    def frames():
        yield from (trap.frame(card), trap.frame(card))
        yield from idle_until(lambda: listener.payloads("state"))
        assert not listener.payloads("snapshot")
        good = '{"trap": "t1", "time": "2024-06-01T00:00:00Z", "id": "x", "action": "snapshot"}'
        changes = [
            ("t1", "t2"),
            ("snapshot", "reboot"),
            ("2024-06-01T00:00:00Z", "0001-01-01T00:00:00+10:00"),
        ]
        for payload in (b"{", b"\xff", b"[" * 10_000, *(good.replace(*change) for change in changes)):
            listener.client.publish("trapwatch/t1/command", payload, qos=1)
        listener.command("snapshot", "a")
        yield from idle_until(lambda: listener.payloads("snapshot"))
        listener.command("liner-changed", "b", time=trap.frame(card).time.isoformat())
        yield from idle_until(lambda: listener.state()["commands_done"] == ["a", "b"])
        yield from (trap.frame(scatter(3, seed=9)) for _ in range(2))

    assert trap.run(frames=frames(), broker=mosquitto.url, snapshot_every="never").exit_code == 0
    assert len(listener.payloads("snapshot")[0]["boxes"]) == 5
    assert [liner["reason"] for liner in trap.queued("liner")] == ["first", "commanded"]
    assert caplog.text.count("ignored a") == 6
