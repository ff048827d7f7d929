"""Decides whether a frame shows a known liner, and how that has moved."""

import numpy as np

from trapwatch_core.boxes import sizes
from trapwatch_edge.counting.mode import CannotSeeError
from trapwatch_edge.counting.pairing import pair_up
from trapwatch_edge.counting.registration import Pattern, register, register_few, standing_still
from trapwatch_edge.counting.surface import Surface
from trapwatch_edge.seeing.motion import Motion
from trapwatch_edge.seeing.shot import Shot

ENOUGH_TO_MISS = 3  # fewer insects than this can all be missed together
# How sure a registration must be; see Fit.proof.
_PROOF_OF_SAME_LINER = 2.0
_PROOF_OF_SHAKE = 1.3  # on a nearly empty liner
_PROOF_OF_EARLIER_LINER = 5.0  # more, since liners seldom come back
_SHAKE = 0.03  # of the frame's size, at most
_SPOTS_CHECKED = 20


def find_again(surface: Surface, seen: Pattern, shot: Shot) -> Motion | None:
    """For the liner that was in view last. Raises CannotSeeError if it is there, but too dim to count."""
    known = surface.pattern()
    count, still = int(known.solid.sum()), standing_still(known, seen)
    has_its_colour = surface.has_colour(shot.sketch.colour)
    fit = register(known, seen, _proof_needed(known))
    # One or two insects can be laid on any others, so if they are still in place the liner has not jumped.
    if (
        fit
        and 0 < count < ENOUGH_TO_MISS
        and _has_jumped(known, fit.motion, still, shot)
        and _spots_remain(surface, still, shot)
    ):
        return still
    if fit:
        if not has_its_colour and _is_mostly_missing(surface, fit.motion, seen):
            raise CannotSeeError("most of the liner is hidden or washed out")
        return fit.motion
    if count >= ENOUGH_TO_MISS:
        if 2 * seen.solid.sum() < count and _spots_remain(surface, still, shot):
            raise CannotSeeError("the insects on the liner cannot be made out")
        return None
    if not count or _spots_remain(surface, still, shot):
        return still
    if motion := register_few(known, seen):
        return motion
    # So little is no proof of a change in other light, nor when it may have been passing by.
    was_passing = surface.facts.age == 1 and not seen.solid.any()
    return still if was_passing or not has_its_colour else None


def find_newcomer(surface: Surface, seen: Pattern, shot: Shot) -> Motion | None:
    known = surface.pattern()
    if fit := register(known, seen, _proof_needed(known)):
        return fit.motion
    is_still_clean = not known.solid.any() and surface.has_colour(shot.sketch.colour)
    return standing_still(known, seen) if is_still_clean else None


def find_earlier(surface: Surface, seen: Pattern, is_likely: bool) -> Motion | None:
    fit = register(surface.pattern(), seen, _PROOF_OF_SAME_LINER if is_likely else _PROOF_OF_EARLIER_LINER)
    return fit.motion if fit and surface.solid().any() else None


def _proof_needed(known: Pattern) -> float:
    return _PROOF_OF_SAME_LINER if known.solid.sum() >= ENOUGH_TO_MISS else _PROOF_OF_SHAKE


def _has_jumped(known: Pattern, motion: Motion, still: Motion, shot: Shot) -> bool:
    before, after = still.move_boxes(known.landmarks), motion.move_boxes(known.landmarks)
    return bool(np.abs(after - before).max() > _SHAKE * shot.frame_size)


def _is_mostly_missing(surface: Surface, motion: Motion, seen: Pattern) -> bool:
    expected = motion.move_boxes(surface.marks["box"][surface.solid() & (surface.marks["missed"] == 0)])
    found, _ = pair_up(expected, seen.boxes[seen.solid], sizes(expected), size_ratio=2.5)
    return len(expected) >= ENOUGH_TO_MISS and 3 * len(found) < len(expected)


def _spots_remain(surface: Surface, motion: Motion, shot: Shot) -> bool:
    """Whether the pixels still show something at the insects' places, whatever the finder says."""
    marks = surface.marks[surface.solid()]
    marks = marks[np.argsort(marks["missed"], kind="stable")[:_SPOTS_CHECKED]]
    contrasts = np.array([shot.sketch.contrast_in(box) for box in motion.move_boxes(marks["box"])])
    return bool(
        np.mean(contrasts > 0.4 * marks["contrast"]) >= (0.7 if len(marks) >= ENOUGH_TO_MISS else 0.5)
    )
