"""Runs the real daemon on scripted detections, so that a test decides exactly what the finder reports."""

import json
import sqlite3
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from functools import partial

import numpy as np

from trapwatch_core.vision.boxes import Found, areas
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.capture.sources import Frame
from trapwatch_edge.daemon import run_daemon
from trapwatch_edge.inference.naming import Naming
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.pipeline import Pipeline
from trapwatch_edge.settings import Settings
from trapwatch_edge.storage import open_ledger
from trapwatch_edge.tracking.state import Caught, Label, Sighting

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
    """A shot in which the finder's boxes are a little off."""
    sides = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    errors = random.normal(0, 0.05, boxes.shape) * sides + random.normal(0, 0.7, boxes.shape)
    return Shot(boxes + errors, drawn=boxes)


@dataclass
class Shot:
    """What the finder and the classifier say about one frame. Its boxes are drawn in it."""

    boxes: object
    scores: object = 0.8
    label: str = "whitefly"  # of whatever is new in it
    renamed: str | None = None  # what the classifier takes all of them for, in this shot alone
    day: float | None = None  # default: an hour after the last shot
    colour: tuple = (235, 210, 10)
    size: tuple = (WIDTH, HEIGHT)
    ink: tuple = (50, 40, 10)
    drawn: object = None  # if not the same as the boxes
    missed: object = ()  # boxes that are drawn, but that the finder does not report


class ScriptedRecogniser:
    backend_name, min_score = "script", 0.4
    is_unsure = Recogniser.is_unsure

    def __init__(self, model_id="scripted", roles=None):
        self.model_id = model_id
        self.roles = roles or {
            "whitefly": "pest",
            "thrips": "pest",
            "Macrolophus": "beneficial",
            "debris": "debris",
            "unknown": "other",
        }
        self.boxes_named, self._labels = 0, {}

    def find(self, photo, min_score):
        boxes = np.array(photo.shot.boxes, np.float32).reshape(-1, 4)
        found = Found(boxes, np.broadcast_to(np.float32(photo.shot.scores), len(boxes)))
        return found[(found.scores >= min_score) & (areas(found.boxes) > 0)]

    def class_scores(self, photo, boxes):
        self.boxes_named += len(boxes)
        labels = [self._labels.setdefault(tuple(box), photo.shot.label) for box in boxes.tolist()]
        return [[0.9 * (one == (photo.shot.renamed or label)) for one in self.roles] for label in labels]

    def decide(self, scores, insect_score):
        return Naming(list(self.roles)[np.argmax(scores)], max(scores), {})

    def close(self):
        pass

    def classify(self, photo):
        return Naming(_DrawnPhoto.latest.label, 0.9, {})


class _DrawnPhoto(Photo):
    def __init__(self, shot, grain):
        super().__init__("shot", *shot.size)
        self.shot, self._grain, self._drawn = shot, grain, {}

    def pixels(self, shrink=1):
        if shrink not in self._drawn:
            shot = _DrawnPhoto.latest = self.shot
            width, height = (side // shrink for side in shot.size)
            pixels = np.tile(np.uint8(shot.colour), (1, width, 1)).repeat(height, axis=0)
            drawn = shot.boxes if shot.drawn is None else shot.drawn
            boxes = np.vstack([np.reshape(drawn, (-1, 4)), np.reshape(shot.missed, (-1, 4))])
            for x0, y0, x1, y1 in (boxes / shrink).round().astype(int).clip(0).tolist():
                pixels[y0:y1, x0:x1] = shot.ink
            pixels[0, 0, 0] = self._grain  # like sensor noise, so that no two frames are the same
            self._drawn[shrink] = pixels
        return self._drawn[shrink]


class ScriptedTrap:
    """Each `run` is a new start of the daemon on the same state."""

    def __init__(self, folder):
        self.folder = folder
        self.recogniser = ScriptedRecogniser()
        self.settings = {"trap_id": "t1", "source": "script"}
        self.problems = []
        self.wall, self.uptime = START, 100.0  # the clock of a trap that is `switched_on`
        self._time = START
        self._count = 0

    def frame(self, shot):
        shot = shot if isinstance(shot, Shot) else Shot(shot)
        self._time = self._time + timedelta(hours=1) if shot.day is None else START + timedelta(shot.day)
        self._count += 1
        load = partial(_DrawnPhoto, shot, self._count % 256)
        return Frame(f"shot {self._count}", self._time, str(self._count), load)

    def capture(self, shot, after=timedelta(minutes=10), expect_next=None):
        """A frame of a live camera."""
        self.wait(after)
        return replace(self.frame(shot), time=self.wall, uptime=self.uptime, expect_next=expect_next)

    def wait(self, span):
        self.wall, self.uptime = self.wall + span, self.uptime + span.total_seconds()

    def run(self, *shots, frames=None, **settings):
        frames = frames or map(self.frame, shots)
        return run_daemon(
            self._settings(settings),
            frames,
            self.recogniser,
            lambda problem: self.problems.append(str(problem)),
        )

    @contextmanager
    def switched_on(self, **settings):
        """The pipeline itself, with no daemon. Leaving the block is like a power cut: nothing is finished."""
        settings = self._settings(settings)
        with open_ledger(self.folder, settings.trap_id) as ledger:
            trap = Pipeline(settings, self.recogniser, ledger, clock=lambda: (self.wall, self.uptime))
            trap.start()
            yield trap

    def _settings(self, changes):
        return Settings.model_validate({"state_dir": str(self.folder)} | self.settings | changes)

    def queued(self, kind):
        return queued(self.folder, kind)

    @property
    def total(self):
        return counts(self.folder).total()

    def revisions(self):
        return [(revision["reason"], revision["label"]) for revision in self.queued("revision")]

    def liners(self):
        return [(message["liner"], message["reason"]) for message in self.queued("liner")]

    def alerts(self):
        """Those of the rules."""
        return [(alert["state"], alert["count"]) for alert in self.queued("alert") if alert["role"]]

    def service_alerts(self):
        return [(alert["rule"], alert["state"]) for alert in self.queued("alert") if not alert["role"]]


def query(state, sql, *values):
    with closing(sqlite3.connect(state / "ledger.sqlite")) as database, database:
        return database.execute(sql, values).fetchall()


def queued(state, kind):
    rows = query(state, "SELECT payload FROM outbox WHERE kind = ? ORDER BY seq", kind)
    return [json.loads(payload) for (payload,) in rows]


def counts(state):
    """As a receiver would work them out."""
    return counts_of(queued(state, "catch"), queued(state, "revision"))


def counts_of(catches, revisions):
    latest = {catch["id"]: catch for catch in catches}
    latest |= {one["catch"]: one for one in sorted(revisions, key=lambda one: one["version"])}
    return Counter(one["label"] for one in latest.values() if one["role"] != "debris")


def caught(number, time, label, liner=1, crop="jpeg"):
    sighting = Sighting(id=str(number), time=time, arrived_after=None, box=(0, 0, 9, 9), crop=crop)
    return Caught(sighting, Label(label=label, role="pest", confidence=1, model="m"), liner)


SMALL = (640, 480)
_SMALL_CARD = scatter(60, sizes=(30, 50)) * SMALL[0] / WIDTH


def small(insects, first=0, **options):
    """A frame that is quick to draw, with so many of the insects of one card."""
    return Shot(_SMALL_CARD[first : first + insects], size=SMALL, **options)
