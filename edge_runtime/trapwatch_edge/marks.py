"""What is known to be on a liner, and which of a frame's detections are new to it."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from trapwatch_core.arrays import Array, Boxes, Floats
from trapwatch_core.boxes import Found, areas, intersection, sizes
from trapwatch_edge.motion import Motion
from trapwatch_edge.pairing import pair_up

# Something that scores near the threshold crosses it sooner or later by noise alone, and the count would
# creep up. So a faint mark is counted only when it beats the threshold by _SLACK until its surplus adds up
# to _ENOUGH, or when the whole frame is clearer than before.
_SLACK = 0.1
_ENOUGH = 0.15
_CLEARER, _MURKIER = 0.03, -0.08  # the typical change in score, beyond noise
_SCORE_NOISE = 0.1
_FORGET_FAINT_AFTER = 30  # frames without it
_FOLLOW = 0.3  # how far a mark goes toward its detection, so that one odd box does not drag it away

MARK_COLUMNS = ("x0", "y0", "x1", "y1", "named", "score", "surplus", "missed")


@dataclass(frozen=True)
class Marks:
    """Parallel arrays, with boxes where they were in the liner's last frame."""

    boxes: Boxes
    named: Array  # True: counted, or dismissed as debris. False: so far too faint to be either
    scores: Floats  # when first found, or in the last frame that was clearer than those before
    surplus: Floats
    missed: Array  # frames since it was last found

    @classmethod
    def from_table(cls, rows: ArrayLike) -> "Marks":
        """From one row of MARK_COLUMNS for each mark."""
        table = np.array(rows, float).reshape(-1, len(MARK_COLUMNS))
        named, scores, surplus, missed = table[:, 4:].T
        return cls(table[:, :4], named > 0, scores, surplus, missed)

    @classmethod
    def none(cls) -> "Marks":
        return cls.from_table([])

    def table(self) -> Floats:
        return np.column_stack([self.boxes, self.named, self.scores, self.surplus, self.missed])

    def __getitem__(self, index: Array) -> "Marks":
        return Marks.from_table(self.table()[index])

    def __add__(self, other: "Marks") -> "Marks":
        return Marks.from_table(np.vstack([self.table(), other.table()]))

    def moved(self, motion: Motion) -> "Marks":
        return replace(self, boxes=motion.move_boxes(self.boxes))


def update(marks: Marks, found: Found, min_score: float) -> tuple[Marks, Found]:
    """The marks after this frame, and what to name. `marks` must be registered to the frame."""
    pairing, slid = _pair(marks, found, found.scores >= min_score)
    paired = pairing.partner >= 0
    boxes, scores = marks.boxes.copy(), np.zeros(len(paired))  # as each mark is found in this frame
    boxes[paired] = found.boxes[pairing.partner[paired]]
    scores[paired] = found.scores[pairing.partner[paired]]

    clarity = _typical((scores - marks.scores)[paired])
    is_clearer = clarity > _CLEARER
    surplus = np.where(marks.named, 0, np.maximum(0, marks.surplus + scores - min_score - _SLACK))
    proven = ~marks.named & (scores >= min_score) & ((surplus >= _ENOUGH) | is_clearer)
    follow = np.where(proven | slid, 1, _FOLLOW)[:, None]
    known = Marks(
        boxes=marks.boxes + follow * (boxes - marks.boxes),
        named=marks.named | proven,
        scores=np.maximum(marks.scores, scores) if is_clearer else marks.scores,
        surplus=surplus,
        missed=np.where(paired, 0, marks.missed + 1),
    )

    # Second boxes on counted insects start as faint marks, however well they score.
    fresh = found[pairing.free]
    counted = marks.boxes[marks.named]
    is_repeat = np.array([_may_repeat(box, counted) for box in fresh.boxes], bool)
    likely = (fresh.scores >= min_score) & ~is_repeat
    # In a murky frame the finder makes things up, so even a likely one must show again in the next.
    arrived = likely & (clarity > _MURKIER)
    head_start = np.where(likely, _ENOUGH + _SLACK, 0)
    added = Marks(fresh.boxes, arrived, fresh.scores, head_start, np.zeros(len(fresh)))

    remembered = known[known.named | (known.missed <= _FORGET_FAINT_AFTER)]
    return remembered + added, Found.join([Found(boxes, scores)[proven], fresh[arrived]])


def _pair(marks: Marks, found: Found, strong: Array) -> tuple["_Pairing", Array]:
    """Also returns which marks have slid."""
    pairing = _Pairing(marks.boxes, found.boxes)
    # Named marks choose first: one left without a partner is an insect about to be counted again.
    pairing.pair(marks.named, strong)
    pairing.pair(marks.named, ~strong)
    pairing.absorb_regrouped(marks.named)
    pairing.pair(~marks.named, strong)
    pairing.pair(~marks.named, ~strong)
    # One gone and its like right beside the spot: it has struggled or slid in the glue.
    missing = pairing.partner < 0
    pairing.pair(marks.named & (marks.missed <= 2), strong, reach=2.0, size_ratio=1.5)
    return pairing, missing & (pairing.partner >= 0)


def _typical(changes: Floats) -> float:
    """The median, less what noise can do to so few."""
    if not len(changes):
        return 0.0
    median, noise = float(np.median(changes)), _SCORE_NOISE / math.sqrt(len(changes))
    return math.copysign(max(abs(median) - noise, 0), median)


def _may_repeat(box: Boxes, counted: Boxes) -> bool:
    """Whether this may be just the wing of a counted insect, or a looser box around one."""
    share = _share_inside(box, counted)
    encloses = intersection(box, counted) > 0.9 * areas(counted)
    return bool(((share > 0.7) | (encloses & (share > 0.25))).any())


def _share_inside(box: Boxes, others: Boxes) -> Floats:
    return intersection(box, others) / max(float(areas(box)), 1.0)


class _Pairing:
    """Gives detections to marks, in rounds."""

    def __init__(self, marks: Boxes, detections: Boxes) -> None:
        self._marks = marks
        self._detections = detections
        self.partner = np.full(len(marks), -1)  # of each mark
        self.free = np.ones(len(detections), bool)  # of each detection

    def pair(self, marks: Array, detections: Array, reach: float = 0.6, size_ratio: float = 2.5) -> None:
        """Pair what is left of these, up to `reach` body sizes apart."""
        left, right = np.flatnonzero(marks & (self.partner < 0)), np.flatnonzero(detections & self.free)
        boxes = self._marks[left]
        i, j = pair_up(boxes, self._detections[right], reach * sizes(boxes), size_ratio)
        self.partner[left[i]] = right[j]
        self.free[right[j]] = False

    def absorb_regrouped(self, marks: Array) -> None:
        """Drop boxes that lie where missing marks were: neighbours boxed as one, or one boxed in part."""
        missing = self._marks[marks & (self.partner < 0)]
        for index in np.flatnonzero(self.free):
            if _share_inside(self._detections[index], missing).sum() > 0.4:
                self.free[index] = False
