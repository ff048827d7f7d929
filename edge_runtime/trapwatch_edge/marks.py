"""What is known to be on a liner, and which of a frame's detections are new to it."""

from dataclasses import dataclass

import numpy as np

from trapwatch_core.arrays import Array, Boxes, Floats
from trapwatch_core.boxes import Found, areas, intersection, sizes
from trapwatch_edge.motion import Motion
from trapwatch_edge.pairing import pair_up

# Something that scores near the threshold crosses it sooner or later by noise alone, and the count would
# creep up. So a faint mark must beat the threshold by _SLACK until its surplus adds up to _ENOUGH.
_SLACK = 0.05
_ENOUGH = 0.15
_FORGET_FAINT_AFTER = 30  # frames without it
_FOLLOW = 0.3  # how far a mark goes toward its detection, so that one odd box does not drag it away


@dataclass(frozen=True)
class Marks:
    """Parallel arrays, with boxes where they were in the liner's last frame."""

    boxes: Boxes
    named: Array  # True: counted, or dismissed as debris. False: so far too faint to be either
    surplus: Floats
    missed: Array  # frames since it was last found

    @classmethod
    def fresh(cls, boxes: Boxes, named: Array) -> "Marks":
        return cls(boxes.astype(float), named, np.zeros(len(boxes)), np.zeros(len(boxes), int))

    @classmethod
    def none(cls) -> "Marks":
        return cls.fresh(np.zeros((0, 4)), np.zeros(0, bool))

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: Array) -> "Marks":
        return Marks(self.boxes[index], self.named[index], self.surplus[index], self.missed[index])

    def __add__(self, other: "Marks") -> "Marks":
        return Marks(
            np.concatenate([self.boxes, other.boxes]),
            np.concatenate([self.named, other.named]),
            np.concatenate([self.surplus, other.surplus]),
            np.concatenate([self.missed, other.missed]),
        )

    def moved(self, motion: Motion) -> "Marks":
        return Marks(motion.move_boxes(self.boxes), self.named, self.surplus, self.missed)


def update(marks: Marks, found: Found, min_score: float) -> tuple[Marks, Boxes]:
    """The marks after this frame, and the boxes to name. `marks` must be registered to the frame."""
    strong = found.scores >= min_score
    pairing = _Pairing(marks.boxes, found.boxes)
    # Named marks choose first: one left without a partner is an insect about to be counted again.
    pairing.pair(marks.named, strong, reach=0.6, size_ratio=2.5)
    pairing.pair(marks.named, ~strong, reach=0.6, size_ratio=2.5)
    pairing.absorb_regrouped(marks.named)
    pairing.pair(~marks.named, strong, reach=0.6, size_ratio=2.5)
    pairing.pair(~marks.named, ~strong, reach=0.6, size_ratio=2.5)
    # One gone and its like right beside the spot: it has struggled or slid in the glue.
    slid = pairing.pair(marks.named & (marks.missed <= 2), strong, reach=2.0, size_ratio=1.5)

    paired = pairing.partner >= 0
    partners = found[pairing.partner[paired]]
    boxes, surplus = marks.boxes.copy(), np.zeros(len(marks))
    boxes[paired] += _FOLLOW * (partners.boxes - boxes[paired])
    boxes[slid] = found.boxes[pairing.partner[slid]]
    surplus[paired] = np.maximum(0, marks.surplus[paired] + partners.scores - min_score - _SLACK)
    proven = ~marks.named & (surplus >= _ENOUGH)
    boxes[proven] = found.boxes[pairing.partner[proven]]
    named = marks.named | proven
    known = Marks(boxes, named, np.where(named, 0, surplus), np.where(paired, 0, marks.missed + 1))

    # A box inside a counted insect's box may be only its wing, so it has to prove itself as faint ones do.
    unpaired = found.boxes[pairing.free]
    counted = marks.boxes[marks.named]
    is_part = np.array([_share_inside(box, counted).max(initial=0) > 0.7 for box in unpaired], bool)
    arrived = strong[pairing.free] & ~is_part

    remembered = known[known.named | (known.missed <= _FORGET_FAINT_AFTER)]
    return remembered + Marks.fresh(unpaired, arrived), np.concatenate([boxes[proven], unpaired[arrived]])


def _share_inside(box: Boxes, others: Boxes) -> Floats:
    return intersection(box, others) / max(float(areas(box)), 1.0)


class _Pairing:
    """Gives detections to marks, in rounds."""

    def __init__(self, marks: Boxes, detections: Boxes) -> None:
        self._marks = marks
        self._detections = detections
        self.partner = np.full(len(marks), -1)  # of each mark
        self.free = np.ones(len(detections), bool)  # of each detection

    def pair(self, marks: Array, detections: Array, reach: float, size_ratio: float) -> Array:
        """Pair what is left of these, up to `reach` body sizes apart. Returns the marks that were paired."""
        left, right = np.flatnonzero(marks & (self.partner < 0)), np.flatnonzero(detections & self.free)
        boxes = self._marks[left]
        i, j = pair_up(boxes, self._detections[right], reach * sizes(boxes), size_ratio)
        self.partner[left[i]] = right[j]
        self.free[right[j]] = False
        paired: Array = left[i]
        return paired

    def absorb_regrouped(self, marks: Array) -> None:
        """Drop boxes that lie where missing marks were: neighbours boxed as one, or one boxed in part."""
        missing = self._marks[marks & (self.partner < 0)]
        for index in np.flatnonzero(self.free):
            if _share_inside(self._detections[index], missing).sum() > 0.4:
                self.free[index] = False
