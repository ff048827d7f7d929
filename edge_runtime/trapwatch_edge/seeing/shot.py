"""A frame as the counting sees it."""

import math
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np

from trapwatch_core.arrays import Pixels
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.seeing.sketch import Sketch
from trapwatch_edge.seeing.window import Edges, Window, decoded_shrink, edges_of


@dataclass(frozen=True)
class Shot:
    photo: Photo
    edges: Edges  # of the region of interest
    sketch: Sketch  # of that region
    time: datetime
    previous: datetime | None  # the last time before it that the trap could see

    @classmethod
    def of(cls, photo: Photo, region: list[float], time: datetime, previous: datetime | None) -> "Shot":
        edges = edges_of(photo, region)
        return cls(photo, edges, Sketch.of(photo, edges), time, previous)

    @cached_property
    def view(self) -> Window:
        return Window(self.photo, [self.edges])

    @property
    def area(self) -> int:
        x0, y0, x1, y1 = self.edges
        return (x1 - x0) * (y1 - y0)

    @property
    def frame_size(self) -> float:
        """The side of a square with the frame's area."""
        return math.sqrt(self.photo.width * self.photo.height)

    def glimpse(self) -> "Glimpse":
        photo = self.photo
        return Glimpse(self.time, photo.width, photo.height, photo.pixels(decoded_shrink(photo)))


@dataclass(frozen=True)
class Glimpse:
    """What is kept of the last frame: a photo holds every size that was decoded."""

    time: datetime
    width: int
    height: int
    pixels: Pixels

    def repeats(self, other: "Glimpse") -> bool:
        """A working sensor never gives the same noise twice. A few rows nearly always show that."""
        return all(np.array_equal(self.pixels[::step], other.pixels[::step]) for step in (256, 1))
