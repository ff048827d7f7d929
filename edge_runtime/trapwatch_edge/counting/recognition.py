"""Decides whether a frame shows a known liner, and how that has moved."""

import numpy as np

from trapwatch_core.vision.boxes import sizes
from trapwatch_edge.counting.mode import CannotSeeError
from trapwatch_edge.counting.pairing import pair_up
from trapwatch_edge.counting.registration import Fit, Pattern, register, register_few, standing_still
from trapwatch_edge.counting.surface import Surface
from trapwatch_edge.seeing.motion import Motion
from trapwatch_edge.seeing.shot import Shot

ENOUGH_TO_MISS = 3  # fewer insects than this can all be missed together
# How sure a registration must be; see Fit.proof.
_PROOF_OF_SAME_LINER = 2.0
_PROOF_OF_SHAKE = 1.3  # on a nearly empty liner
_PROOF_OF_EARLIER_LINER = 5.0  # more, since liners seldom come back
_PROOF_WITH_MOST_GONE = 7.0
_SHAKE = 0.03  # of the frame's size, at most
_SPOTS_CHECKED = 20


def find_again(surface: Surface, seen: Pattern, shot: Shot) -> Motion | None:
    """For the liner that was in view last. Raises CannotSeeError if it is there, but too dim to count."""
    known = surface.pattern()
    if known.solid.sum() < ENOUGH_TO_MISS:
        return _find_nearly_empty(surface, seen, shot)
    fit = register(known, seen, _PROOF_OF_SAME_LINER)
    motion = fit.motion if fit else standing_still(known, seen)
    if fit:
        share_found = _share_found(surface, motion, seen)
        if share_found < 1 / 3 and not surface.has_colour(shot.sketch.colour):
            raise CannotSeeError("most of the liner is hidden or washed out")
        if _is_convincing(fit, share_found) or (share_found and _spots_remain(surface, motion, shot)):
            return motion
    if _is_earlier_view(surface, seen, shot):
        return standing_still(known, seen)
    # Clear insects that do not fit are another card, even one so dirty that it has a spot at every place.
    if seen.solid.sum() < ENOUGH_TO_MISS and _spots_remain(surface, motion, shot):
        raise CannotSeeError("the insects on the liner cannot be made out")
    return None


def _is_earlier_view(surface: Surface, seen: Pattern, shot: Shot) -> bool:
    """A photo that comes after later ones may have too few insects to register, but each is in its place."""
    if shot.previous or not surface.has_colour(shot.sketch.colour):
        return False
    known = surface.pattern()
    insects, places = seen.boxes[seen.solid], standing_still(known, seen).move_boxes(known.landmarks)
    found, _ = pair_up(insects, places, 0.6 * sizes(insects), size_ratio=1.5)
    return len(found) == len(insects)


def _find_nearly_empty(surface: Surface, seen: Pattern, shot: Shot) -> Motion | None:
    known = surface.pattern()
    fit, still = register(known, seen, _PROOF_OF_SHAKE), standing_still(known, seen)
    if not known.solid.any():
        return fit.motion if fit else still
    if _spots_remain(surface, still, shot):
        # One or two insects can be laid on any others, so a fit that moves them far is mistaken.
        before = still.move_boxes(known.landmarks)
        if fit and np.abs(fit.motion.move_boxes(known.landmarks) - before).max() < _SHAKE * shot.frame_size:
            return fit.motion
        return still
    if motion := fit.motion if fit else register_few(known, seen):
        return motion
    # So little is no proof of a change in other light, nor when it may have been passing by.
    was_passing = surface.facts.age == 1 and not seen.solid.any()
    return still if was_passing or not surface.has_colour(shot.sketch.colour) else None


def find_newcomer(surface: Surface, seen: Pattern, shot: Shot) -> Motion | None:
    known = surface.pattern()
    proof = _PROOF_OF_SAME_LINER if known.solid.sum() >= ENOUGH_TO_MISS else _PROOF_OF_SHAKE
    if fit := register(known, seen, proof):
        return fit.motion
    is_still_clean = not known.solid.any() and surface.has_colour(shot.sketch.colour)
    return standing_still(known, seen) if is_still_clean else None


def find_earlier(surface: Surface, seen: Pattern, is_likely: bool) -> Motion | None:
    fit = register(surface.pattern(), seen, _PROOF_OF_SAME_LINER if is_likely else _PROOF_OF_EARLIER_LINER)
    if fit and surface.solid().any() and _is_convincing(fit, _share_found(surface, fit.motion, seen)):
        return fit.motion
    return None


def _is_convincing(fit: Fit, share_found: float) -> bool:
    """A few of many insects can fit by chance. With none it is the print, which all cards of a make have."""
    return share_found >= 0.5 or (share_found > 0 and fit.proof >= _PROOF_WITH_MOST_GONE)


def _share_found(surface: Surface, motion: Motion, seen: Pattern) -> float:
    """Of the insects that the last look found."""
    expected = motion.move_boxes(surface.marks["box"][surface.solid() & (surface.marks["missed"] == 0)])
    found, _ = pair_up(expected, seen.boxes, sizes(expected), size_ratio=2.5)
    return len(found) / len(expected) if len(expected) >= ENOUGH_TO_MISS else 1


def _spots_remain(surface: Surface, motion: Motion, shot: Shot) -> bool:
    """Whether the pixels still show something at the insects' places, whatever the finder says."""
    marks = surface.marks[surface.solid()]
    marks = marks[np.argsort(marks["missed"], kind="stable")[:_SPOTS_CHECKED]]
    contrasts = np.array([shot.sketch.contrast_in(box) for box in motion.move_boxes(marks["box"])])
    return bool(
        np.mean(contrasts > 0.4 * marks["contrast"]) >= (0.7 if len(marks) >= ENOUGH_TO_MISS else 0.5)
    )
