"""All that is remembered of one liner, or of a light trap's sheet."""

from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from trapwatch_core.arrays import Array, Boxes
from trapwatch_edge.counting.marks import COUNTED, MARK, SUSPECT, Marks
from trapwatch_edge.counting.past import Past, Place
from trapwatch_edge.counting.registration import Pattern
from trapwatch_edge.seeing.motion import STILL, Motion
from trapwatch_edge.seeing.shot import Shot

_SAME_COLOUR = 0.1  # the largest change in a channel's share of the three


class Facts(BaseModel):
    first_seen: datetime | None = None
    absent_at: datetime | None = None  # the last frame before that; None when the trap was first set up
    frame_size: float = 1
    colour: list[float] = [1, 1, 1]
    model: str = ""  # that gave the marks their scores
    age: int = 0  # in frames, not counting murky ones
    retrial_until: int = 0  # the age up to which faint marks have a new chance
    places: list[Place] = []  # only in the ledger


@dataclass
class Surface:
    facts: Facts = field(default_factory=Facts)
    marks: Marks = field(default_factory=lambda: np.zeros(0, MARK))
    pasts: list[Past] = field(default_factory=list)  # at most two, the older first

    def move(self, motion: Motion) -> None:
        if motion is not STILL:
            self.marks["box"] = motion.move_boxes(self.marks["box"])
            for past in self.pasts:
                past.from_frame = motion.reversed().then(past.from_frame)

    def suspects_in_view(self) -> Array:
        return np.asarray((self.marks["state"] == SUSPECT) & (self.marks["missed"] == 0))

    def solid(self) -> Array:
        """Suspects may be passing by, so they stand for the liner only until it has been seen twice."""
        return np.asarray(self.marks["state"] >= (SUSPECT if self.facts.age == 1 else COUNTED))

    def pattern(self) -> Pattern:
        return Pattern(self.marks["box"].astype(float), self.solid(), self.facts.frame_size)

    def has_colour(self, colour: ArrayLike) -> bool:
        was, now = np.array(self.facts.colour), np.array(colour)
        return bool(np.abs(was / was.sum() - now / now.sum()).max() < _SAME_COLOUR)

    def has_shown(self, shot: Shot, box: Boxes, frames: int) -> bool:
        """Whether what is in the box has been there for at least so many frames."""
        old = [past for past in self.pasts if self.facts.age - past.age >= frames]
        return bool(old) and old[-1].shows(shot.sketch, box)

    def last_without(self, shot: Shot, box: Boxes, is_sudden: bool) -> datetime | None:
        """The last time at which what is in the box was not there, as far as is known."""
        for past in reversed(self.pasts):
            if not past.shows(shot.sketch, box):
                return shot.previous if is_sudden and past is self.pasts[-1] else past.time
        return self.facts.absent_at
