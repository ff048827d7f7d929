"""Decides whether a frame shows the same liner, an earlier one or a new one."""

from dataclasses import dataclass

import numpy as np

from trapwatch_core.arrays import Array
from trapwatch_core.protocol.messages import PERSON
from trapwatch_edge.tracking.appearance import Picture, same_colour
from trapwatch_edge.tracking.geometry import Motion, move
from trapwatch_edge.tracking.naming import are_named
from trapwatch_edge.tracking.parameters import HOUR, Parameters
from trapwatch_edge.tracking.registration import Fit, register, standing_still
from trapwatch_edge.tracking.state import Liner, State, Tracks

FEW = 3  # fewer insects than this may all be missed together, or be spots on a leaf


@dataclass(frozen=True)
class Match:
    liner: Liner
    motion: Motion
    also: "Match | None" = None  # the liner in the trap, if it proves to be a part of this earlier one


def identify(state: State, seen: Tracks, picture: Picture, parameters: Parameters) -> Match | None:
    """None for a surface that the trap has not seen."""
    current, *earlier = state.liners
    if parameters.visit_gap_seconds is not None:
        return Match(current, standing_still(current.size, picture.size))

    def fit_of(liner: Liner) -> Fit:
        return register(liner, identifying(liner), seen, picture, parameters)

    def may_be_mistaken(liner: Liner) -> bool:
        """A liner that was started in error is found out soon, or when the rest of the card shows again."""
        return bool(
            liner.frames <= parameters.trial_looks or strong > 1.25 * (liner.tracks["score"] >= 1).sum()
        )

    strong = int((seen["score"] >= 1).sum())
    other = fit_of(state.candidate) if state.candidate else None
    if (
        state.candidate
        and other
        and other.evidence >= parameters.earlier_liner
        and not may_be_mistaken(state.candidate)
    ):
        return Match(state.candidate, other.motion)
    fit = fit_of(current)
    same = _match(current, fit, strong, picture, parameters)
    if strong and (not same or may_be_mistaken(current)):
        for liner in earlier[:1] if same and fit.found else earlier:
            old = fit_of(liner)
            # After a change that was commanded too early, the same liner is the likeliest thing to see.
            is_likely = liner is earlier[0] and not current.frames
            least = parameters.earlier_liner / (2 if is_likely else 1)
            if old.evidence >= least and 2 * old.found >= old.expected:
                return Match(liner, old.motion, same)
    if not state.candidate or not other or fit.evidence >= parameters.earlier_liner:
        return same
    # Weak evidence gets no second try against a surface that the last frame took for another.
    if same and other.evidence <= max(fit.evidence, parameters.same_liner):
        return same
    return _match(state.candidate, other, strong, picture, parameters)


def _match(liner: Liner, fit: Fit, strong: int, picture: Picture, parameters: Parameters) -> Match | None:
    insects = liner.tracks[identifying(liner)]
    still = standing_still(liner.size, picture.size)
    points, _ = move(still, insects["point"])
    is_bare = same_colour(picture.colour_at(points), insects["colour"], parameters.same_colour)
    # With all their places hidden, a newcomer that resembles one of them is no proof that the card has moved.
    are_hidden = not (is_bare & picture.shows(points)).any() and shows_card(liner, picture, parameters)
    are_hidden &= not fit.is_unlike
    if not len(insects) or fit.evidence >= (
        parameters.earlier_liner if are_hidden else parameters.same_liner
    ):
        return Match(liner, fit.motion)
    if are_hidden:
        return Match(liner, fit.motion if fit.is_same_make and not fit.expected else still)
    is_unknown = ~are_named(insects)
    is_fleeting = insects["seen_seconds"] < np.where(is_unknown, parameters.settled_seconds, HOUR)
    was_passing = (is_fleeting & ~np.isnan(insects["absent_at"])).all() and (
        is_unknown.all() or len(insects) == 1
    )
    return Match(liner, fit.motion) if was_passing and fit.is_same_make and not strong else None


def identifying(liner: Liner) -> Array:
    """The catches. Others may be passing by, so they stand for a liner only if it came with them."""
    tracks = liner.tracks
    came_with_it = (
        (tracks["mean"] >= 1) & (tracks["misses"] == 0) & (tracks["looks"] >= tracks["looks"].max(initial=0))
    )
    # The finder does not see what a person had to add, so its absence says nothing.
    is_added = np.array([bool(name and name.label.model == PERSON) for name in tracks["name"]], bool)
    return np.asarray(
        (tracks["counted"] & ~(is_added & (tracks["score"] < 1)))
        | (came_with_it & ~tracks["decided"] & (liner.frames == 1 or tracks["steady"]))
    )


def shows_card(liner: Liner, picture: Picture, parameters: Parameters) -> bool:
    """Whether some of the picture has this liner's colour."""
    colours = picture.coarse / picture.brightness
    return bool(same_colour(colours, np.array(liner.colour), parameters.same_colour).mean() > 0.1)
