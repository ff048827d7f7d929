"""The parts of the fault run: a cheap trap whose true count is known, and a receiver that keeps score.

The daemon, its ledger and the broker are real. The frames are tiny, and a few lines stand in for the model.
"""

import json
import logging
import multiprocessing
import secrets
import sys
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta, timezone
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from paho.mqtt.client import CallbackAPIVersion, Client

from trapwatch_core.vision.boxes import Found
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.capture.clock import system_clock
from trapwatch_edge.capture.sources import Frame
from trapwatch_edge.daemon import run_daemon
from trapwatch_edge.inference.naming import Naming
from trapwatch_edge.settings import Settings
from trapwatch_edge.storage import open_ledger

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from daemon.brokers import Mosquitto, find_mosquitto, wait_until
from daemon.stand_ins import counts_of

WIDTH, HEIGHT, SIDE = 256, 192, 8
AT_FIRST, AT_LAST = 8, 32  # insects on a liner
START, STEP = datetime(2024, 6, 1, tzinfo=timezone.utc), timedelta(minutes=10)
SHADES = {"whitefly": 10, "thrips": 50}
ENDLESS = 10**9
# Forking from a process that has done the imports makes a start of the daemon cheap.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["trapwatch_edge.daemon", "numpy.random", "psutil"])


class Scene:
    """Dark squares arrive on a yellow liner, which is changed after so many frames."""

    def __init__(self, seed, frames_per_liner):
        self.seed, self.frames_per_liner = seed, frames_per_liner

    def insects(self, number):
        liner, age = divmod(number, self.frames_per_liner)
        there = AT_FIRST + (AT_LAST - AT_FIRST) * min(age, self.frames_per_liner - 2) // (
            self.frames_per_liner - 2
        )
        return _liner(self.seed, liner)[:there]

    def truth(self, frames):
        """By label, in the first so many frames."""
        last_of_each = {*range(self.frames_per_liner - 1, frames, self.frames_per_liner), frames - 1}
        return Counter(label for number in last_of_each for *_, label in self.insects(number))

    def photo(self, number):
        rgb = np.random.default_rng([self.seed, number]).integers(0, 4, (HEIGHT, WIDTH, 1), np.uint8)
        rgb = rgb + np.array([230, 205, 10], np.uint8)
        for x, y, label in self.insects(number):
            rgb[y : y + SIDE, x : x + SIDE] = SHADES[label]
        return Photo.from_array(rgb)


@lru_cache(2)
def _liner(seed, number):
    random, insects = np.random.default_rng([seed, number, 1]), []
    while len(insects) < AT_LAST:
        x, y = random.integers(SIDE, (WIDTH - 2 * SIDE, HEIGHT - 2 * SIDE)).tolist()
        if all(max(abs(x - x1), abs(y - y1)) > 2 * SIDE for x1, y1, _ in insects):
            insects.append((x, y, list(SHADES)[random.integers(2)]))
    return insects


class SquareFinder:
    model_id, backend_name, min_score = "squares", "numpy", 0.4
    roles = dict.fromkeys(SHADES, "pest") | {"unknown": "other"}

    def find(self, photo, *_, **__):
        dark = np.pad(photo.pixels()[..., 0] < 100, ((1, 0), (1, 0)))
        rows, columns = np.nonzero(dark[1:, 1:] & ~dark[:-1, 1:] & ~dark[1:, :-1])
        boxes = np.stack([columns, rows, columns + SIDE, rows + SIDE], axis=1).astype(np.float32)
        return Found(boxes, np.full(len(boxes), 0.9, np.float32))

    def is_unsure(self, found):
        return False

    def class_scores(self, photo, boxes):
        return [[float(photo.pixels()[int(y) + 1, int(x) + 1, 0])] for x, y, *_ in boxes]

    def decide(self, scores, insect_score):
        return Naming("whitefly" if scores[0] < 30 else "thrips", 0.9, {})


class Daemon:
    """The daemon, in a process that can be killed. It shows frames up to `limit`, and ends when told to."""

    def __init__(self, scene, folder, broker, pause=0.0, is_camera=False, **settings):
        rules = [{"label": "whitefly", "count": 6, "window": "1h"}]
        fixed = {"trap_id": "t1", "source": "watch:scene", "state_dir": str(folder), "broker": broker.url}
        self.settings = Settings.model_validate(fixed | {"rules": rules} | settings)
        self.scene, self.pause, self.is_camera = scene, pause, is_camera
        # Without locks, which a kill could leave taken.
        self.shown, self.limit, self.must_end = (PROCESSES.RawValue("q", value) for value in (0, ENDLESS, 0))

    def start(self):
        process = PROCESSES.Process(target=self._run, daemon=True)
        process.start()
        return process

    def _run(self):
        logging.disable(logging.WARNING)
        run_daemon(self.settings, self._frames(), SquareFinder(), report=lambda problem: None)

    def _frames(self):
        number = max(self.shown.value - 10, 0)  # a restart is offered some frames again
        while not self.must_end.value:
            if number < self.limit.value:
                self.shown.value = max(self.shown.value, number + 1)
                when, uptime = system_clock() if self.is_camera else (START + number * STEP, None)
                yield Frame(f"frame {number}", when, str(number), partial(self.scene.photo, number), uptime)
                number += 1
                time.sleep(self.pause)
            else:
                yield None
                time.sleep(0.02)


class Receiver:
    """Keeps each message by its id and asks for those it lacks, as the hub does."""

    def __init__(self, port):
        self.events, self.order, self.state = {}, [], None
        self.repeats = self.contradictions = 0
        self.on_catch = lambda: None
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.client.reconnect_delay_set(0.05, 0.05)
        self.client.on_connect = lambda client, *_: client.subscribe("trapwatch/t1/+", qos=1)
        self.client.on_message = self._on_message
        self.client.connect_async("127.0.0.1", port)
        self.client.loop_start()

    def _on_message(self, _client, _data, message):
        kind = message.topic.rpartition("/")[2]
        if kind == "state":
            self.state = json.loads(message.payload)
        elif kind not in ("availability", "snapshot", "photo", "command"):
            event = json.loads(message.payload) | {"kind": kind}
            event["has_picture"] = bool(event.pop("crop", ""))
            if earlier := self.events.get(event["id"]):
                self.repeats += 1
                self.contradictions += earlier != event | {"has_picture": earlier["has_picture"]}
            else:
                self.events[event["id"]] = event
                self.order.append(kind)
            if kind == "catch":
                self.on_catch()

    def missing(self):
        return set(range(1, self.state["last_seq"] + 1)) - {
            event["seq"] for event in list(self.events.values())
        }

    def ask_for_the_missing(self):
        """Returns how many there were."""
        missing = self.missing()
        starts, ends = (sorted(seq for seq in missing if seq + step not in missing) for step in (-1, 1))
        for start, end in zip(starts, ends, strict=True):
            command = {
                "trap": "t1",
                "time": START.isoformat(),
                "id": secrets.token_hex(8),
                "action": "resend",
            }
            command |= {"epoch": self.state["epoch"], "from_seq": start, "to_seq": end}
            self.client.publish("trapwatch/t1/command", json.dumps(command), qos=1)
        return len(missing)

    def score(self, truth):
        events = sorted(self.events.values(), key=lambda event: event["seq"])
        caught = counts_of(
            *([one for one in events if one["kind"] == kind] for kind in ("catch", "revision"))
        )
        alerts = defaultdict(list)
        for event in events:
            if event["kind"] == "alert":
                alerts[event["rule"]].append(event["state"])
        out_of_turn = sum(
            state != ("raised", "cleared")[turn % 2]
            for states in alerts.values()
            for turn, state in enumerate(states)
        )
        return {
            "insects": truth.total(),
            "lost": (truth - caught).total(),
            "counted twice": (caught - truth).total(),
            "alerts": sum(map(len, alerts.values())),
            "other faults": out_of_turn
            + self.contradictions
            + len(self.missing())
            + (self.state["totals"] != truth),
            "repeats dropped by id": self.repeats,
        }


@contextmanager
def rig(folder):
    """A broker that has not been started, and a receiver that keeps trying to reach it."""
    broker = Mosquitto(find_mosquitto(), folder)
    receiver = Receiver(broker.port)
    try:
        yield broker, receiver
    finally:
        receiver.client.disconnect()
        receiver.client.loop_stop()
        broker.close()


def start_and_meet(broker, receiver):
    broker.start()
    wait_until(receiver.client.is_connected)
    time.sleep(0.2)  # for its subscription


def settle(daemon, process, receiver):
    """Ends the run, lets the receiver ask for what the broker lost, and returns the score."""
    frames = daemon.limit.value = min(daemon.limit.value, daemon.shown.value + 20)
    wait_until(lambda: daemon.shown.value == frames, seconds=3600)
    time.sleep(0.2)
    daemon.must_end.value, asked = 1, None
    for _ in range(2):
        process.join(600)
        assert process.exitcode == 0, "the daemon crashed"
        sent = last_seq_in(daemon.settings.state_folder)
        wait_until(lambda sent=sent: receiver.state and receiver.state["last_seq"] == sent, seconds=120)
        if asked is None and (asked := receiver.ask_for_the_missing()):
            time.sleep(0.5)
            process = daemon.start()
    with suppress(AssertionError):  # the score tells
        wait_until(lambda: not receiver.missing())
    return receiver.score(daemon.scene.truth(frames)) | {"frames": frames, "resent on request": asked}


def last_seq_in(folder):
    with open_ledger(folder, None) as ledger:
        return ledger.outbox.last_seq()
