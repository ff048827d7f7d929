"""The modes of counting. Each looks at a frame and says which liner it shows and what is new on it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from trapwatch_core.boxes import Found
from trapwatch_core.photos import Photo
from trapwatch_edge.marks import Marks, update
from trapwatch_edge.registration import Pattern, register, standing_still

# Candidates down to this share of the threshold are followed, but not counted.
FAINT_SHARE = 0.4
# How sure a registration must be; see Fit.proof.
_PROOF_OF_SAME_LINER = 2.0
_PROOF_OF_SHAKE = 1.3  # on a nearly empty liner, which is kept either way
_PROOF_OF_EARLIER_LINER = 5.0  # more, since liners seldom come back
# One or two insects can be missed together, so their absence does not show that the liner was changed.
_ENOUGH_TO_MISS = 3


@dataclass(frozen=True)
class KnownLiner:
    number: int
    frame_size: float
    marks: Marks

    @property
    def pattern(self) -> Pattern:
        return Pattern(self.marks.boxes, self.marks.named, self.frame_size)


@dataclass(frozen=True)
class Sighting:
    liner: int | None  # None: one that has not been seen before
    marks: Marks
    new: Found


def frame_size(photo: Photo) -> float:
    return math.sqrt(photo.width * photo.height)


def see_another_card(found: Found) -> Sighting:
    """Mode `cards`: everything in the frame is new, and nothing needs remembering."""
    return Sighting(None, Marks.none(), found)


def see_sticky_liner(
    found: Found, min_score: float, size: float, liners: Iterable[KnownLiner]
) -> Sighting | None:
    """Mode `sticky`. `liners` starts with the current one. None means that the frame tells nothing."""
    seen = Pattern(found.boxes, found.scores >= min_score, size)
    earlier = iter(liners)
    current = next(earlier, None)
    number, marks = None, Marks.none()
    if current:
        is_nearly_empty = current.marks.named.sum() < _ENOUGH_TO_MISS
        fit = register(current.pattern, seen, _PROOF_OF_SHAKE if is_nearly_empty else _PROOF_OF_SAME_LINER)
        if fit or is_nearly_empty:
            motion = fit.motion if fit else standing_still(current.pattern, seen)
            number, marks = current.number, current.marks.moved(motion)
        elif not seen.solid.any():  # fog, a leaf on the lens, or a clean liner: the next insect will tell
            return None
    sighting = Sighting(number, *update(marks, found, min_score))

    # Before counting most of a frame, make sure that it is not a liner that was hidden or out for a while.
    if 2 * len(sighting.new) > seen.solid.sum():
        for liner in earlier:
            if fit := register(liner.pattern, seen, _PROOF_OF_EARLIER_LINER):
                both = liner.marks.moved(fit.motion) + marks
                return Sighting(liner.number, *update(both, found, min_score))
    return sighting
