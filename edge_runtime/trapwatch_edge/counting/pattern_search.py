"""Looks for a few boxes among many, however they were shifted, turned or zoomed. Its finds are only leads."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trapwatch_core.arrays import Array, Boxes, Floats
from trapwatch_core.vision.boxes import sizes
from trapwatch_edge.seeing.motion import Points, points_of

NEIGHBOURS = 12  # a lead is judged on this many points
SIZE_RATIO = 2.0  # between two boxes of one insect, at most
_MAX_ZOOM = 1.6
_ANCHORS = 24
_MAX_SEGMENTS = 30_000
_SHIFT_LEADS, _TURN_LEADS = 3, 8


class Lead(NamedTuple):
    turn_and_zoom: complex
    start: complex  # this place among the few ...
    end: complex  # ... lies here among the many


def find_pattern(few: Boxes, many: Boxes, frame_size: float) -> Iterator[Lead]:
    """Plain shifts come first, since that is what shake does."""
    source, target = points_of(few), points_of(many)
    # Cells are wide enough for a box's jitter, yet few enough are occupied for a hit to mean something.
    occupied = _Occupancy(target, cell=min(0.006, 0.15 / math.sqrt(len(target))) * frame_size)
    yield from _shifts(source, target, occupied, frame_size)
    if len(few) >= 3:
        yield from _turns(few, many, occupied)


def _spread(count: int, most: int) -> Array:
    return np.linspace(0, count - 1, min(most, count)).astype(int)


def _shifts(source: Points, target: Points, occupied: "_Occupancy", frame_size: float) -> Iterator[Lead]:
    """Lays each of a sample on every target, and sees whether the rest of the sample follows."""
    sample = source[_spread(len(source), NEIGHBOURS)]
    shifts = target - sample[:, None]
    merit = occupied.at(shifts[..., None] + sample).sum(axis=-1) - 10 * np.abs(shifts) / frame_size
    for best in np.argsort(-merit, axis=None)[:_SHIFT_LEADS]:
        i, j = divmod(int(best), len(target))
        yield Lead(1, complex(sample[i]), complex(target[j]))


def _turns(few: Boxes, many: Boxes, occupied: "_Occupancy") -> list[Lead]:
    """Lays the segment from an anchor to a neighbour on every short segment among the many.

    The right one also brings the anchor's other neighbours down on insects.
    """
    source, target = points_of(few), points_of(many)
    starts, ends = _short_segments(target)
    segments, start_sizes = target[ends] - target[starts], sizes(many)[starts]
    leads = []
    for anchor in _spread(len(source), _ANCHORS):
        offsets = source - source[anchor]
        offsets = offsets[np.argsort(np.abs(offsets))[1 : NEIGHBOURS + 1]]
        # The very nearest neighbours give too short a segment to take an angle from.
        turns = segments / (offsets[min(len(offsets) - 1, 2 + anchor % 4)] or 1)
        zooms = np.abs(turns)
        size_ratios = start_sizes / np.maximum(zooms * sizes(few[anchor]), 1)
        likely = _is_near_one(zooms, _MAX_ZOOM) & _is_near_one(size_ratios, SIZE_RATIO)
        if likely.any():
            turns, places = turns[likely], target[starts[likely]]
            hits = occupied.at(places[:, None] + turns[:, None] * offsets).sum(axis=1)
            merit = hits - np.abs(turns - 1) / 3  # of equals, the smallest motion
            best = merit.argmax()
            lead = Lead(complex(turns[best]), complex(source[anchor]), complex(places[best]))
            leads.append((merit[best], lead))
    leads.sort(key=lambda scored: -scored[0])
    return [lead for _, lead in leads[:_TURN_LEADS]]


def _is_near_one(ratios: Floats, factor: float) -> Array:
    return (ratios > 1 / factor) & (ratios < factor)


def _short_segments(points: Points) -> tuple[Array, Array]:
    """Indices of each point with each of its nearest neighbours."""
    count = min(len(points) - 1, max(NEIGHBOURS, _MAX_SEGMENTS // len(points)))
    ends = [np.argpartition(np.abs(points - point), count)[: count + 1].copy() for point in points]
    return np.repeat(np.arange(len(points)), count + 1), np.concatenate(ends)


class _Occupancy:
    """A coarse map that says at once whether there is a point near a place."""

    def __init__(self, points: Points, cell: float) -> None:
        self._cell = cell
        self._corner = complex(points.real.min(), points.imag.min()) - 3 * cell * (1 + 1j)
        spots = (points - self._corner) / cell
        self._grid = np.zeros((int(spots.imag.max()) + 4, int(spots.real.max()) + 4), bool)
        for step in (-0.5 - 0.5j, -0.5 + 0.5j, 0.5 - 0.5j, 0.5 + 0.5j):
            self._grid[self._cells(points + step * cell)] = True

    def _cells(self, places: Points) -> tuple[Array, Array]:
        spots = (places - self._corner) / self._cell
        rows, columns = self._grid.shape
        return spots.imag.clip(0, rows - 1).astype(int), spots.real.clip(0, columns - 1).astype(int)

    def at(self, places: Points) -> Array:
        return self._grid[self._cells(places)]
