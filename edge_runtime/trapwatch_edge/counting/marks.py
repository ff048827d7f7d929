"""A mark is what the trap remembers of one thing on a liner. This gives a frame's detections to marks."""

import secrets

import numpy as np

from trapwatch_core.arrays import Array, Boxes, Floats
from trapwatch_core.vision.boxes import Found, areas, intersection, sizes
from trapwatch_edge.counting.pairing import likely_pairs

FAINT, SUSPECT, COUNTED = range(3)  # too faint to count, or debris; waiting for a second frame; a catch

MARK = np.dtype(
    [
        ("id", "<i8"),
        ("box", "<f4", 4),  # where it was at the last look
        ("state", "<i4"),
        ("best", "<f4"),  # of its scores
        ("usual", "<f4"),  # their running mean
        ("born", "<i8"),  # the age of the surface when it was first found, or became a suspect
        ("streak", "<i4"),  # looks in a row in which it did well enough
        ("debris", "<i4"),  # times that it was named so
        ("missed", "<i4"),  # looks since it was last found
        ("lost_at", "<f8"),  # the time in seconds when it was last found, once it has been missed
        ("contrast", "<f4"),
        ("shade", "<f4"),
    ]
)
Marks = Array  # of MARK


def new_marks(found: Found, age: int) -> Marks:
    marks = np.zeros(len(found), MARK)
    marks["id"] = [secrets.randbits(62) for _ in marks]
    marks["box"], marks["born"] = found.boxes, age
    return marks


def may_repeat(box: Boxes, known: Boxes) -> bool:
    """Whether this may be just the wing of a known insect, or a looser box around one."""
    share = _share_inside(box, known)
    encloses = intersection(box, known) > 0.9 * areas(known)
    return bool(((share > 0.7) | (encloses & (share > 0.25))).any())


def _share_inside(box: Boxes, others: Boxes) -> Floats:
    return intersection(box, others) / max(float(areas(box)), 1.0)


class Pairing:
    """Gives detections to marks, in rounds."""

    def __init__(self, marks: Boxes, detections: Boxes) -> None:
        self._marks = marks
        self._detections = detections
        self.partner = np.full(len(marks), -1)  # of each mark
        self.moved = np.zeros(len(marks), bool)  # paired at a distance
        self.free = np.ones(len(detections), bool)  # of each detection

    def pair_in_place(self, named: Array, faint: Array, strong: Array) -> None:
        i, j = self._candidates(named | faint, self.free, reach=0.6, size_ratio=2.5)
        first = np.argsort(~strong[j], kind="stable")
        i, j = i[first], j[first]
        # Named marks choose first: one left without a partner is an insect about to be counted again.
        self._take(i[named[i]], j[named[i]])
        self._absorb_regrouped(named)
        self._take(i[faint[i]], j[faint[i]])

    def pair_moved(self, marks: Array, detections: Array, reach: float) -> None:
        """One gone, and its like up to `reach` body sizes away."""
        was_missing = self.partner < 0
        self._take(*self._candidates(marks & was_missing, detections & self.free, reach, size_ratio=1.5))
        self.moved |= was_missing & (self.partner >= 0)

    def _candidates(
        self, marks: Array, detections: Array, reach: float, size_ratio: float
    ) -> tuple[Array, Array]:
        left, right = np.flatnonzero(marks), np.flatnonzero(detections)
        if not len(left) or not len(right):
            return left[:0], right[:0]
        boxes = self._marks[left]
        i, j = likely_pairs(boxes, self._detections[right], reach * sizes(boxes), size_ratio)
        return left[i], right[j]

    def _take(self, marks: Array, detections: Array) -> None:
        for mark, detection in zip(marks.tolist(), detections.tolist(), strict=True):
            if self.partner[mark] < 0 and self.free[detection]:
                self.partner[mark], self.free[detection] = detection, False

    def _absorb_regrouped(self, marks: Array) -> None:
        """Drop boxes that lie where missing marks were: neighbours boxed as one, or one boxed in part."""
        missing = self._marks[marks & (self.partner < 0)]
        for index in np.flatnonzero(self.free) if len(missing) else ():
            if _share_inside(self._detections[index], missing).sum() > 0.4:
                self.free[index] = False
