"""Runs the real daemon on scripted detections, so that a test decides exactly what the finder reports."""

import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

import numpy as np

from trapwatch_core.boxes import Found
from trapwatch_core.photos import Photo
from trapwatch_edge.daemon import run_daemon
from trapwatch_edge.recogniser import Naming
from trapwatch_edge.settings import Settings
from trapwatch_edge.sources import Frame

START = datetime(2024, 6, 1, tzinfo=timezone.utc)
WIDTH, HEIGHT = 2048, 1536


def scatter(count, seed=0, sizes=(14, 50)):
    """Boxes of insects that may touch, but do not lie on top of each other."""
    random = np.random.default_rng(seed)
    middles, halves = np.zeros((0, 2)), np.zeros((0, 2))
    while len(middles) < count:
        middle = random.uniform((100, 100), (WIDTH - 100, HEIGHT - 100))
        half = random.uniform(*sizes) * random.uniform(0.8, 1.2, 2) / 2
        if (np.abs(middles - middle) > 0.8 * (halves + half)).any(axis=1).all():
            middles, halves = np.vstack([middles, middle]), np.vstack([halves, half])
    return np.hstack([middles - halves, middles + halves])


def moved(boxes, shift=0j, degrees=0, zoom=1, tilt=0):
    middle = complex(WIDTH, HEIGHT) / 2
    points = (boxes[:, 0] + boxes[:, 2] + 1j * (boxes[:, 1] + boxes[:, 3])) / 2 - middle
    points = points / (1 + tilt * points.real / WIDTH) * zoom * np.exp(1j * np.radians(degrees))
    points += middle + shift
    middles, halves = np.stack([points.real, points.imag], 1), zoom * (boxes[:, 2:] - boxes[:, :2]) / 2
    return np.hstack([middles - halves, middles + halves])


def jittered(boxes, random):
    sides = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    return boxes + random.normal(0, 0.05, boxes.shape) * sides + random.normal(0, 0.7, boxes.shape)


@dataclass
class Shot:
    """What the finder and the classifier say about one frame."""

    boxes: object
    scores: object = 0.8
    label: str = "whitefly"  # of whatever is new in it
    day: float | None = None  # default: an hour after the last shot
    colour: tuple = (235, 210, 10)
    size: tuple = (WIDTH, HEIGHT)


class ScriptedRecogniser:
    model_id, backend_name, min_score = "scripted", "script", 0.4

    def __init__(self):
        self.roles = {"whitefly": "pest", "thrips": "pest", "Macrolophus": "beneficial", "debris": "debris"}
        self.boxes_named = 0

    def find(self, photo, min_score):
        boxes = np.array(photo.shot.boxes, np.float32).reshape(-1, 4)
        found = Found(boxes, np.broadcast_to(np.float32(photo.shot.scores), len(boxes)))
        return found[found.scores >= min_score]

    def name(self, photo, found):
        boxes = found.boxes
        self.boxes_named += len(boxes)
        return [Naming(photo.shot.label, 0.9, {})] * len(boxes)


class _PlainPhoto(Photo):
    def __init__(self, shot):
        super().__init__("shot", *shot.size)
        self.shot = shot

    def pixels(self, shrink=1):
        return np.full((16, 16, 3), self.shot.colour, np.uint8)


class ScriptedTrap:
    """Each `run` is a new start of the daemon on the same state."""

    def __init__(self, folder):
        self.folder = folder
        self.recogniser = ScriptedRecogniser()
        self.settings = {"trap_id": "t1", "source": "script"}
        self.problems = []
        self._time = START
        self._count = 0

    def frame(self, shot):
        shot = shot if isinstance(shot, Shot) else Shot(shot)
        self._time = self._time + timedelta(hours=1) if shot.day is None else START + timedelta(shot.day)
        self._count += 1
        return Frame(f"shot {self._count}", self._time, str(self._count), lambda: _PlainPhoto(shot))

    def run(self, *shots, frames=None, **settings):
        settings = Settings.model_validate({"state_dir": str(self.folder)} | self.settings | settings)
        frames = frames or map(self.frame, shots)
        return run_daemon(
            settings, frames, self.recogniser, lambda problem: self.problems.append(str(problem))
        )

    def queued(self, kind):
        return queued(self.folder, kind)

    @property
    def total(self):
        return len(self.queued("catch"))

    def alerts(self):
        return [(alert["state"], alert["count"]) for alert in self.queued("alert")]


def query(state, sql, *values):
    with closing(sqlite3.connect(state / "ledger.sqlite")) as database, database:
        return database.execute(sql, values).fetchall()


def queued(state, kind):
    rows = query(state, "SELECT payload FROM outbox WHERE kind = ? ORDER BY seq", kind)
    return [json.loads(payload) for (payload,) in rows]
