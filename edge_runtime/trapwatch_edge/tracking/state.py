"""The values that the tracker takes and gives."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple, Protocol

import numpy as np
from pydantic import BaseModel, ConfigDict

from trapwatch_core.arrays import Array, Boxes
from trapwatch_core.vision.boxes import Found
from trapwatch_edge.tracking.appearance import APPEARANCE, Picture

# The ledger stores these by name, so a change needs a migration.
TRACK = np.dtype(
    [
        *APPEARANCE,
        ("box", "f4", 4),  # in the liner's latest frame, like its appearance
        ("score", "f4"),  # at the latest look; 0 if the finder missed it
        ("steady", "?"),  # it scored near the threshold at the last two looks
        ("mean", "f4"),  # of its scores, weighted by how clear each look was
        ("weight", "f4"),  # of that mean
        ("gone", "f4"),  # the weight of the looks at which its place was bare
        ("looks", "f4"),
        ("misses", "i4"),  # frames since it was last there
        ("seen_seconds", "f8"),
        ("missed_seconds", "f8"),
        ("absent_at", "f8"),  # the Unix time of the last frame without it; NaN if there was none
        ("decided", "?"),  # its trial is over
        ("counted", "?"),
        ("name", "O"),  # a Name, once it has scored well
    ]
)
Tracks = Array  # of TRACK
STILL = (1, 0, 0, 0, 1, 0, 0, 0, 1)


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Label(Record):
    label: str
    role: str
    confidence: float
    model: str


class Sighting(Record):
    """An insect as it was first seen."""

    id: str  # of its catch
    time: datetime
    arrived_after: datetime | None
    box: tuple[int, int, int, int]
    crop: str
    crop_box: tuple[int, int, int, int] | None = None


class Name(Record):
    """What the classifier has made of a track so far, and what has been published about it."""

    label: Label
    scores: list[float] = []  # the classifier's, as a weighted mean
    weight: float = 0
    looks: float = 0
    clearest: float = 0
    proposed: str | None = None  # another label, which waits for a second look
    sighting: Sighting | None = None  # until it is published
    catch: str | None = None  # its id
    published: str | None = None  # the label that the catch counts under


@dataclass(frozen=True)
class Liner:
    """All that is remembered of one liner, or of a light trap's sheet."""

    number: int  # 0 for a surface that has yet to prove a liner
    first_seen: datetime
    absent_at: datetime | None = None  # the last frame before that
    last_seen: datetime | None = None
    frames: int = 0
    size: tuple[float, float] = (1, 1)  # of its latest frame
    colour: tuple[float, ...] = (1, 1, 1)
    pose: tuple[float, ...] = STILL  # the motion from its first frame to its latest, row by row
    tracks: Tracks = field(default_factory=lambda: np.zeros(0, TRACK))
    landmarks: Tracks = field(default_factory=lambda: np.zeros(0, TRACK))  # corners, print and dirt


@dataclass(frozen=True)
class State:
    liners: tuple[Liner, ...] = ()  # the one in the trap, then those before it
    candidate: Liner | None = None  # another surface, which is in view now
    last_number: int = 0

    @property
    def in_view(self) -> Liner | None:
        return self.candidate or next(iter(self.liners), None)


class Classifier(Protocol):
    """Names boxes of one frame. It is asked only about tracks that are new or unsettled."""

    @property
    def model(self) -> str: ...
    def class_scores(self, boxes: Boxes) -> list[list[float]]: ...
    def decide(self, scores: list[float], insect_score: float) -> Label: ...
    def sighting(self, box: Boxes, arrived_after: datetime | None) -> Sighting: ...


@dataclass(frozen=True)
class Detections:
    time: datetime
    previous: datetime | None  # the last time before it that the trap could see
    found: Found  # with scores in units of the threshold
    picture: Picture
    classifier: Classifier


class Caught(NamedTuple):
    sighting: Sighting
    label: Label
    liner: int


class Revised(NamedTuple):
    catch: str
    label: Label | None  # None: it no longer counts
    reason: Literal["relabelled", "gone", "back", "duplicate"]


class LinerPutIn(NamedTuple):
    number: int
    time: datetime
    reason: Literal["first", "changed", "returned", "commanded"]


class LinersMerged(NamedTuple):
    mistaken: int
    real: int


class Blind(NamedTuple):
    reason: str


Event = Caught | Revised | LinerPutIn | LinersMerged | Blind
