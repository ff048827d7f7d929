import json
import queue
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

from daemon.brokers import free_port
from daemon.stand_ins import scatter
from support import trapwatch


@contextmanager
def watching(broker, *flags):
    """Gives a function that returns the lines printed, on either stream, up to one with some words."""
    command = [sys.executable, "-m", "trapwatch", "watch", "--broker", broker.url, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        printed = queue.Queue()
        reader = threading.Thread(target=lambda: [printed.put(line) for line in process.stdout])
        reader.start()

        def lines_until(words):
            lines = [printed.get(timeout=20)]
            while words not in lines[-1]:
                lines.append(printed.get(timeout=20))
            return lines

        try:
            lines_until("watching")
            yield lines_until
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
        finally:
            process.kill()
            reader.join()
        assert "Traceback" not in "".join(printed.queue)


def test_watch_is_readable_and_survives_bad_payloads_and_a_broker_restart(trap, mosquitto):
    with watching(mosquitto) as lines_until:
        trap.run(scatter(2), broker=mosquitto.url)
        text = "".join(lines_until("offline"))
        assert text.count("t1  catch: whitefly (pest, 90% sure)") == 2
        assert "ALERT: whitefly: 2 caught in 7d" in text and text.count("totals: 2 whitefly") == 1

        mosquitto.restart()
        lines_until("watching")
        catch = trap.queued("catch")[0]
        bad = [b"{", b"\xff\xfe", b"[1]", b"[" * 100_000, json.dumps(catch | {"confidence": "high"})]
        bad.append(json.dumps(catch | {"id": "old", "time": "0001-01-01T00:00:00+10:00"}))
        hostile = json.dumps(catch | {"id": "new", "label": "\x1b[2J\x9b\nthe end"})
        client = mosquitto.listen().client
        for payload in [*bad, json.dumps(catch), hostile]:
            client.publish("trapwatch/t1/catch", payload, qos=1)
        *warnings, last = lines_until("the end")
        assert ["unreadable payload" in line for line in warnings] == [True] * len(bad)
        assert "catch: ?[2J??the end" in last


def test_watch_json(trap, mosquitto):
    with watching(mosquitto, "--json") as lines_until:
        trap.run(scatter(2), broker=mosquitto.url)
        messages = [json.loads(line) for line in lines_until("offline")]
    added = {"topic": "trapwatch/t1/catch", "kind": "catch"}
    assert [m for m in messages if m["kind"] == "catch"] == [catch | added for catch in trap.queued("catch")]
    assert messages[-1]["availability"] == "offline"


def test_watch_without_a_broker():
    result = trapwatch("watch", "--broker", f"mqtt://127.0.0.1:{free_port()}")
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "cannot reach the broker" in line
