"""Finds a known card in a frame from the pattern of its insects, or decides that it is another card.

The insects are used instead of the pixels because they are what tells two cards of one make apart,
and because they stay put when the light changes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from trapwatch_core.arrays import Array, Boxes, Floats
from trapwatch_core.vision.boxes import sizes
from trapwatch_edge.counting.pairing import pair_up
from trapwatch_edge.counting.pattern_search import NEIGHBOURS, SIZE_RATIO, find_pattern
from trapwatch_edge.seeing.motion import Motion, points_of

_MIN_SHARE = 0.3  # of the insects that could pair up, beyond those that chance would pair
_GOOD_SHARE = 0.8  # with this many paired, the search stops
_BUMP = 0.15  # of the frame's size
_ARRIVALS_AT_A_BUMP = 2


@dataclass(frozen=True)
class Pattern:
    """Boxes on a card. The others help to place it, but only `solid` ones can say which card it is."""

    boxes: Boxes
    solid: Array
    frame_size: float  # the side of a square with the frame's area

    @property
    def landmarks(self) -> Boxes:
        return self.boxes[self.solid] if self.solid.any() else self.boxes


@dataclass(frozen=True)
class Fit:
    motion: Motion
    share: float
    proof: float  # chance gives a fit as good about once in 10 ** proof tries


def register(known: Pattern, seen: Pattern, min_proof: float) -> Fit | None:
    """The motion that takes the known card onto the seen one, if they are the same card."""
    if not len(known.boxes) or not len(seen.boxes):
        return None
    best: Fit | None = None
    for guess, around in _guesses(known, seen):
        fit = _judge(_grow(guess, around, known, seen), known, seen)
        if fit.share >= _MIN_SHARE and fit.proof > (best.proof if best else min_proof):
            best = fit
            if fit.share >= _GOOD_SHARE:
                break
    return best


def register_few(known: Pattern, seen: Pattern) -> Motion | None:
    """One or two insects are gone, and their likes are near by. That is no proof, but stuck ones stay."""
    before, candidates = standing_still(known, seen).move_boxes(known.landmarks), seen.boxes[seen.solid]
    if len(candidates) > len(before) + _ARRIVALS_AT_A_BUMP:
        return None
    start, fits = points_of(before), []
    for chosen in permutations(range(len(candidates)), len(before)):
        after = candidates[list(chosen)]
        end = points_of(after)
        turn = complex((end[-1] - end[0]) / (start[-1] - start[0])) if len(before) > 1 else 1
        travel = float(np.abs(end - start).max()) / seen.frame_size
        is_rigid = abs(abs(turn) - 1) < 0.05 and abs(turn - 1) < 0.25
        if is_rigid and travel < _BUMP and np.abs(np.log(sizes(after) / sizes(before))).max() < math.log(1.3):
            fits.append((travel, Motion.similarity(turn, complex(end[0] - turn * start[0]))))
    return standing_still(known, seen).then(min(fits, key=lambda fit: fit[0])[1]) if fits else None


def standing_still(known: Pattern, seen: Pattern) -> Motion:
    """No motion, except that the camera's resolution may have been changed."""
    return Motion.similarity(seen.frame_size / known.frame_size)


def _tolerance(boxes: Boxes, frame_size: float) -> Floats:
    """How far a box's centre strays from frame to frame."""
    return (0.3 * sizes(boxes)).clip(0.003 * frame_size, 0.015 * frame_size)


def _pairs(moved: Boxes, seen: Pattern) -> tuple[Array, Array]:
    return pair_up(moved, seen.boxes, _tolerance(moved, seen.frame_size), SIZE_RATIO)


def _guesses(known: Pattern, seen: Pattern) -> Iterator[tuple[Motion, complex | None]]:
    """Rough motions, likeliest first, each with the place in the frame around which it holds."""
    still = standing_still(known, seen)
    yield still, None
    before, after = still.move_boxes(known.landmarks), seen.landmarks
    # Insects arrive and get missed, so only the smaller pattern can be expected inside the other.
    if len(before) <= len(after):
        for turn, start, end in find_pattern(before, after, seen.frame_size):
            yield still.then(Motion.similarity(turn, end - turn * start)), end
    else:
        for turn, start, end in find_pattern(after, before, seen.frame_size):
            yield still.then(Motion.similarity(1 / turn, start - end / turn)), start


def _grow(motion: Motion, around: complex | None, known: Pattern, seen: Pattern) -> Motion:
    """Refine a guess on ever more of the card, starting where it is known to hold."""
    before, after = points_of(known.boxes), points_of(seen.boxes)
    order = np.arange(len(before))
    stages = [len(before)] * 3
    if around is not None:
        order = np.argsort(np.abs(motion.move(before) - around))
        doubling = (NEIGHBOURS * 2**step for step in range(12))
        stages = [count for count in doubling if count < len(before)] + stages
    for count in stages:
        chosen = order[:count]
        i, j = _pairs(motion.move_boxes(known.boxes[chosen]), seen)
        if len(i):
            motion = motion.refined(before[chosen[i]], after[j], seen.frame_size)
    return motion


def _judge(motion: Motion, known: Pattern, seen: Pattern) -> Fit:
    moved = motion.move_boxes(known.boxes)
    tolerance = _tolerance(moved, seen.frame_size)
    i, j = _pairs(moved, seen)

    # On a crowded card many boxes pair up by chance. Sliding the pattern off its place shows how many.
    slide = 6 * float(np.median(tolerance))
    decoys = [
        _pairs(moved + slide * np.array([x, y, x, y]), seen) for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1))
    ]
    if_spread_evenly = math.pi * float((tolerance**2).sum()) * len(seen.boxes) / seen.frame_size**2
    by_chance = max(sum(len(pairs[0]) for pairs in decoys) / len(decoys), if_spread_evenly)

    shares = []
    for side, (pattern, paired) in enumerate(((known, i), (seen, j))):
        lucky = sum(int(pattern.solid[pairs[side]].sum()) for pairs in decoys) / len(decoys)
        possible = int(pattern.solid.sum()) - lucky
        shares.append((int(pattern.solid[paired].sum()) - lucky) / possible if possible > 0 else 1.0)

    # The larger the motion, the more motions there are like it, and the sooner one of them fits by luck.
    before = points_of(known.boxes)
    travel = motion.move(before) - standing_still(known, seen).move(before)
    step = float(np.median(tolerance)) / 2
    motions = ((1 + abs(travel.mean()) / step) * (1 + float(travel.std()) / step)) ** 2
    return Fit(motion, max(shares), _surprise(len(i), by_chance) - math.log10(motions))


def _surprise(count: int, expected: float) -> float:
    """About -log10 of the probability that a Poisson count gets this high."""
    if count <= expected:
        return 0.0
    return (expected - count * math.log(expected) + math.lgamma(count + 1)) / math.log(10)
