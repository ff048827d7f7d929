"""A real mosquitto, and a subscriber that shares no code with ours."""

import getpass
import json
import os
import queue
import shutil
import signal
import socket
import subprocess
import threading
import time
from datetime import datetime, timezone

from paho.mqtt.client import CallbackAPIVersion, Client


def find_mosquitto():
    return shutil.which("mosquitto", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def idle_until(condition, seconds=30):
    """As a live source does while it waits."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        yield None
        time.sleep(0.02)


class Mosquitto:
    def __init__(self, program, folder):
        self._program, self._folder = program, folder
        self._listeners, self._process = [], None
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"

    def start(self, acl=None, anonymous=True, extra=()):
        """`extra` are more lines for its configuration."""
        lines = [f"listener {self.port} 127.0.0.1", f"allow_anonymous {str(anonymous).lower()}"]
        lines += [f"user {getpass.getuser()}", "max_queued_messages 0", "set_tcp_nodelay true"]
        if acl:
            (self._folder / "acl").write_text(acl)
            lines.append(f"acl_file {self._folder / 'acl'}")
        config = self._folder / "mosquitto.conf"
        config.write_text("\n".join([*lines, *extra]) + "\n")
        self._process = subprocess.Popen(
            [self._program, "-c", config], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        wait_until(self._is_listening)

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def restart(self, **options):
        self.stop()
        self.start(**options)

    def allow_all(self):
        (self._folder / "acl").write_text("topic readwrite #\n")
        self._process.send_signal(signal.SIGHUP)

    def listen(self):
        self._listeners.append(Listener(self.port))
        return self._listeners[-1]

    def close(self):
        for listener in self._listeners:
            listener.client.disconnect()
            listener.client.loop_stop()
        self.stop()


class Listener:
    def __init__(self, port):
        self._inbox = queue.Queue()
        self.received = []
        subscribed = threading.Event()
        self.client = Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
        self.client.on_message = self._on_message
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.connect("127.0.0.1", port)
        self.client.subscribe("#", qos=1)
        self.client.loop_start()
        assert subscribed.wait(10)

    def _on_message(self, _client, _data, message):
        self.received.append(message)
        self._inbox.put(message)

    def payloads(self, kind):
        return payloads(list(self.received), kind)

    def state(self):
        """The latest, or an empty one."""
        return (self.payloads("state") or [{"health": {}, "commands_done": []}])[-1]

    def command(self, action, id, trap="t1", retain=False, **fields):
        command = {"trap": trap, "time": datetime.now(timezone.utc).isoformat(), "id": id, "action": action}
        sent = self.client.publish(f"trapwatch/{trap}/command", json.dumps(command | fields), 1, retain)
        sent.wait_for_publish(20)

    def until(self, payload=b"offline"):
        """The messages up to and including the next one with this payload."""
        messages = [self._inbox.get(timeout=20)]
        while messages[-1].payload != payload:
            messages.append(self._inbox.get(timeout=20))
        return messages

    def so_far(self):
        self.client.publish("end", b"end", qos=1)
        return self.until(b"end")[:-1]


def payloads(messages, kind):
    return [json.loads(message.payload) for message in messages if message.topic.endswith(f"/{kind}")]
