"""Runs the finder on the parts of a frame that have changed, and on all of it when it must."""

import math
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from trapwatch_core.arrays import Array, Boxes, Pixels
from trapwatch_core.vision.boxes import Found, intersection
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.seeing import changes
from trapwatch_edge.seeing.alignment import Aligner, undo
from trapwatch_edge.seeing.motion import STILL, Motion
from trapwatch_edge.seeing.shot import Shot
from trapwatch_edge.seeing.window import Edges, Window

_SLACK = 0.25  # of the contrast at a place
_EDGE = 2
_CELL = 4  # changes are gathered in squares of this many of the sketch's pixels
_FEW_CELLS = 24  # with more, the cause may be shake
_MAX_CELLS = 1500
_MAX_SPOTS = 24
_MAX_SHARE = 0.3  # of the frame; beyond it, one look at everything is cheaper
_CONTEXT = 8  # around what is looked at, in the sketch's pixels
_GRID = 16  # windows start on the finder's coarsest cells, so that it sees what it would in the whole frame
_RETRIES = 3  # a change in which nothing is found is looked at again this often
_SMALLEST_SKETCH = 64


@dataclass(frozen=True)
class Look:
    found: Found
    window: Window
    spots: Boxes | None = None  # what was looked at, without its context; None for everything
    motion: Motion = STILL  # since the last look; not known for a look at everything

    def covers(self, boxes: Boxes) -> Array:
        return np.ones(len(boxes), bool) if self.spots is None else _touching(boxes, self.spots)

    def reaches(self, boxes: Boxes) -> Array:
        return _touching(boxes, self.window.parts)


class NoLook(Enum):
    NOTHING_CHANGED = auto()
    TOO_MUCH_CHANGED = auto()


@dataclass(frozen=True)
class _Comparison:
    motion: Motion  # from the reference's pixels to the sketch's
    planes: Pixels  # the sketch, brought to the reference's place and light
    cells: Array  # (n, 2): the x and y of each cell that has changed


class Lookout:
    """Remembers how the card looked when the finder last saw each part of it."""

    def __init__(self, recogniser: Recogniser, min_score: float, full_look_every: int) -> None:
        self._recogniser = recogniser
        self._min_score = min_score
        self._full_look_every = full_look_every
        self._reference: _Reference | None = None

    def forget(self) -> None:
        """The last frame is no guide to the next."""
        self._reference = None

    def look_at_all(self, shot: Shot) -> Look:
        self._reference = _Reference(shot)
        return Look(shot.view.find(self._recogniser, self._min_score), shot.view)

    def look_at_changes(self, shot: Shot, known: Boxes, wanted: Array) -> Look | NoLook:
        """`known` are the boxes as of the last look, and those that are `wanted` get another."""
        reference = self._reference
        if not reference or not reference.fits(shot) or reference.frames >= self._full_look_every:
            return NoLook.TOO_MUCH_CHANGED
        if wanted.sum() > _MAX_SPOTS:
            return NoLook.TOO_MUCH_CHANGED
        reference.frames += 1
        comparison = reference.compare(changes.smoothed(shot.sketch.planes))
        if not len(comparison.cells) and not wanted.any():
            return NoLook.NOTHING_CHANGED
        if len(comparison.cells) > _MAX_CELLS:
            return NoLook.TOO_MUCH_CHANGED

        to_frame, motion = comparison.motion.then(shot.sketch.to_frame), STILL
        if comparison.motion is not reference.at_last_look:
            motion = reference.at_last_look.then(shot.sketch.to_frame).reversed().then(to_frame)
        known, blobs = motion.move_boxes(known), _blobs(comparison.cells)
        changed = to_frame.move_boxes(blobs)
        spots = np.vstack([changed, known[wanted]])
        # A known insect that has changed in part is seen whole, or the part might pass for another.
        window = len(spots) <= _MAX_SPOTS and _window(
            np.vstack([spots, known[_touching(known, changed)]]), shot
        )
        if not window:
            return NoLook.TOO_MUCH_CHANGED
        found = window.find(self._recogniser, self._min_score)
        # A pale moth of which only a part stood out may run out of its window.
        is_cut = _at_inner_edge(found.boxes, window, shot)
        if is_cut.any() and _touching(found.boxes[is_cut], spots).any():
            return NoLook.TOO_MUCH_CHANGED
        reference.take_over(comparison, blobs, explained=_touching(changed, found.boxes))
        return Look(found[~is_cut], window, spots, motion)


class _Reference:
    """The sketch of the last full look, with the parts that were looked at since."""

    def __init__(self, shot: Shot) -> None:
        self.frames = 1
        self.at_last_look = STILL
        self._edges = shot.edges
        self._planes = changes.smoothed(shot.sketch.planes)
        self._aligner = Aligner(self._planes)
        self._noticed = int(changes.NOTICED * shot.sketch.brightness)
        self._retries = np.zeros(self._planes.shape[1:], np.uint8)
        self._motion = STILL
        self._is_shaking = False

    def fits(self, shot: Shot) -> bool:
        planes = shot.sketch.planes
        is_alike = (shot.edges, planes.shape) == (self._edges, self._planes.shape)
        return is_alike and min(planes.shape[1:]) >= _SMALLEST_SKETCH

    def compare(self, planes: Pixels) -> _Comparison:
        """Shake is measured only if the last frame had some, or if much has changed without it."""
        comparison = None if self._is_shaking else self._compare(planes, self._motion)
        if comparison is None or len(comparison.cells) > _FEW_CELLS:
            motion = self._aligner.motion_to(planes) or STILL
            self._is_shaking = _apart(motion, self._motion, planes) > 0.5
            if self._is_shaking:
                self._motion = motion if _apart(motion, STILL, planes) > 0.5 else STILL
            if self._is_shaking or comparison is None:
                comparison = self._compare(planes, self._motion)
        return comparison

    def take_over(self, comparison: _Comparison, blobs: Boxes, explained: Array) -> None:
        self.at_last_look = comparison.motion
        for (x0, y0, x1, y1), is_explained in zip(blobs.astype(int).tolist(), explained, strict=True):
            place = np.s_[..., max(y0 - 2, 0) : y1 + 2, max(x0 - 2, 0) : x1 + 2]
            self._retries[place] += 1
            if is_explained or self._retries[place].max() > _RETRIES:
                self._planes[place], self._retries[place] = comparison.planes[place], 0

    def _compare(self, planes: Pixels, motion: Motion) -> _Comparison:
        if motion is not STILL:
            planes = undo(motion, planes, self._planes)
        planes = changes.lit_like(planes, self._planes)
        places = changes.differing(planes, self._planes, self._noticed, _SLACK)
        # Near the edge, what was just out of the picture would pass for a change.
        places = places[((places >= _EDGE) & (places < np.subtract(planes.shape[:0:-1], _EDGE))).all(axis=1)]
        cells = divmod(np.unique(places // _CELL @ (planes.shape[1], 1)), planes.shape[1])
        return _Comparison(motion, planes, np.column_stack(cells))


def _apart(one: Motion, other: Motion, planes: Pixels) -> float:
    """The most by which two motions differ, in pixels."""
    height, width = planes.shape[1:]
    corners = np.array([0, width, 1j * height, width + 1j * height])
    return float(np.abs(one.move(corners) - other.move(corners)).max())


def _touching(boxes: Boxes, others: Boxes) -> Array:
    return np.asarray((intersection(others.reshape(-1, 1, 4), boxes) > 0).any(axis=0))


def _blobs(cells: Array) -> Boxes:
    """A box around each group of cells, in the sketch's pixels."""
    groups = _merged([(x, y, x + 1, y + 1) for x, y in cells.tolist()], gap=2)
    return _CELL * np.array(groups, np.float32).reshape(-1, 4)


def _merged(boxes: list[Edges], gap: int) -> list[Edges]:
    """Boxes that are less than `gap` apart become the one around them."""
    apart: list[Edges] = []
    while boxes:
        x0, y0, x1, y1 = box = boxes.pop()
        near = [
            b for b in apart if x0 - gap < b[2] and b[0] < x1 + gap and y0 - gap < b[3] and b[1] < y1 + gap
        ]
        if near:
            apart = [other for other in apart if other not in near]
            lefts, tops, rights, bottoms = zip(box, *near, strict=True)
            boxes.append((min(lefts), min(tops), max(rights), max(bottoms)))
        else:
            apart.append(box)
    return apart


def _window(boxes: Boxes, shot: Shot) -> Window | None:
    context, grid, (left, top, right, bottom) = (
        _CONTEXT * shot.sketch.step,
        _GRID * shot.sketch.step,
        shot.edges,
    )
    parts = [
        (
            max(left + int((x0 - context - left) // grid) * grid, left),
            max(top + int((y0 - context - top) // grid) * grid, top),
            min(left + math.ceil((x1 + context - left) / grid) * grid, right),
            min(top + math.ceil((y1 + context - top) / grid) * grid, bottom),
        )
        for x0, y0, x1, y1 in boxes.tolist()
    ]
    apart = _merged([part for part in parts if part[0] + 8 < part[2] and part[1] + 8 < part[3]], gap=0)
    if not apart:
        return None
    strip_area = sum(x1 - x0 for x0, _, x1, _ in apart) * max(y1 - y0 for _, y0, _, y1 in apart)
    return Window(shot.photo, apart) if strip_area <= _MAX_SHARE * shot.area else None


def _at_inner_edge(boxes: Boxes, window: Window, shot: Shot) -> Array:
    edges = window.part_of(boxes)
    return np.asarray(
        (((boxes - edges) * (1, 1, -1, -1) < shot.sketch.step) & (edges != shot.edges)).any(axis=1)
    )
