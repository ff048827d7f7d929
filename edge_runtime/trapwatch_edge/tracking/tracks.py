"""Brings a liner's tracks up to a frame: which find is which track, and what this look adds to each."""

import numpy as np

from trapwatch_core.arrays import Array, Boxes, Floats
from trapwatch_core.vision.boxes import Found, areas, intersection
from trapwatch_edge.tracking.appearance import Picture, describe, look_again, same_colour, similarity
from trapwatch_edge.tracking.geometry import pair
from trapwatch_edge.tracking.naming import are_named
from trapwatch_edge.tracking.parameters import HOUR, Parameters
from trapwatch_edge.tracking.state import TRACK, Tracks

_LOOKS = ["point", "radius", "turned", "pattern", "contrast", "colour"]
_STEADY, _CLEAR = 0.75, 1.3  # of the threshold
_SCORES = 0.3, 1.6  # the limits within which they go into a mean, so that no one look decides


def new_tracks(found: Found, picture: Picture) -> Tracks:
    tracks = np.zeros(len(found), TRACK)
    tracks[_LOOKS] = describe(picture, found.boxes)
    tracks["box"], tracks["score"], tracks["name"] = found.boxes, found.scores, None
    return tracks


def associate(
    tracks: Tracks, seen: Tracks, picture: Picture, elapsed: float, parameters: Parameters
) -> tuple[Array, Array]:
    """Each track's find, or -1; and which finds are new."""
    partner, is_free = np.full(len(tracks), -1), np.ones(len(seen), bool)

    def pair_up(
        which: Array, among: Array, reach: float, size_ratio: float, alike: float | None = None
    ) -> None:
        i, j = np.flatnonzero(which & (partner < 0)), np.flatnonzero(among & is_free)
        left, right = pair(tracks["box"][i], seen["box"][j], reach, size_ratio)
        i, j = i[left], j[right]
        if alike is not None and len(i):
            is_alike = similarity(tracks[i], seen[j]).max(axis=1) >= alike
            i, j = i[is_alike], j[is_alike]
        partner[i], is_free[j] = j, False

    # Likely insects choose first: one that is left without a partner is about to be counted again.
    likely, is_strong = _is_likely(tracks), seen["score"] >= 1
    pair_up(likely, is_free, parameters.reach, 2.5)
    # Neighbours that are now boxed as one, or an insect that is boxed in part, are not new.
    is_free[is_free] = _share_inside(seen["box"][is_free], tracks["box"][likely & (partner < 0)]).sum(1) < 0.4
    pair_up(~likely, is_free, parameters.reach, 2)
    was_there = (likely | (tracks["score"] >= 1)) & (tracks["misses"] <= 2)
    if (gap := parameters.visit_gap_seconds) is None:
        # One that has left its place, while one of its size has turned up near by, has slid there.
        is_there, is_hidden, _ = _check_places(tracks, (partner >= 0) | ~was_there, seen, picture, parameters)
        pair_up(~is_there & ~is_hidden, is_strong, parameters.slide, 1.5)
    elif elapsed < HOUR:
        was_there |= tracks["counted"] & (tracks["missed_seconds"] <= gap)
        pair_up(was_there, is_strong, 1.2 * parameters.slide, 1.5)
        pair_up(was_there & tracks["counted"], is_strong, 1e4, 1.5, parameters.alike - 0.1)
    return partner, is_free


def _is_likely(tracks: Tracks) -> Array:
    return np.asarray(tracks["counted"] | ((tracks["mean"] >= 1) & (tracks["misses"] == 0)))


def _share_inside(boxes: Boxes, others: Boxes) -> Floats:
    return intersection(boxes[:, None], others) / np.maximum(areas(boxes), 1)[:, None]


def follow(
    tracks: Tracks, seen: Tracks, picture: Picture, elapsed: float, absent_at: Floats, parameters: Parameters
) -> tuple[Tracks, float]:
    """The tracks after this look, and how clear the look was. `absent_at` is for each find, if it is new."""
    partner, is_new = associate(tracks, seen, picture, elapsed, parameters)
    # A weak find that looks unlike a clear catch shows it half hidden, and must not replace it.
    weak = np.flatnonzero((partner >= 0) & tracks["counted"] & (tracks["mean"] > _CLEAR))
    weak = weak[seen["score"][partner[weak]] < 1]
    partner[weak[similarity(tracks[weak], seen[partner[weak]]).max(axis=1) < parameters.alike]] = -1
    tracks, is_found = tracks.copy(), partner >= 0
    scores = np.append(seen["score"], 0)[partner]
    is_there, is_hidden, is_gone = _check_places(tracks, is_found, seen, picture, parameters)

    # Known insects that all score less than usual show fog, and more than usual a clearer view.
    witnesses = is_found & (tracks["mean"] >= 0.9)
    gain = np.median(np.r_[scores.clip(*_SCORES)[witnesses] / tracks["mean"][witnesses], 1, 1])
    clarity = picture.clarity * float(np.clip(gain, 0.3, 1.5)) ** 4
    look = min(elapsed / parameters.look_seconds, 1)

    # What has landed on a speck starts afresh, and what comes back was only hidden.
    rose = np.flatnonzero(is_found & ~tracks["counted"] & (scores > np.maximum(tracks["mean"] + 0.4, 1)))
    landed = rose[similarity(tracks[rose], seen[partner[rose]])[:, 0] < 0.8]
    landed = (
        landed[[name is None or name.catch is None for name in tracks["name"][landed]]]
        if len(landed)
        else landed
    )
    is_new[partner[landed]] = True
    tracks["gone"][(scores >= 1) & tracks["decided"] & (tracks["mean"] >= 1)] = 0

    # A catch that was always clear keeps its mean through a miss, and so counts again as soon as it is back.
    is_spared = ~is_found & tracks["counted"] & (tracks["mean"] > _CLEAR)
    is_scored = ~is_hidden & ~is_gone & ~is_spared
    absence = np.where(is_gone, parameters.gone_weight, is_spared & ~is_there & ~is_hidden)
    weight = (
        np.minimum(tracks["weight"], parameters.memory_looks * max(clarity, 1)) + look * clarity * is_scored
    )
    change = scores.clip(*_SCORES) - tracks["mean"]
    tracks["mean"] += change * look * clarity * is_scored / np.maximum(weight, 1e-6)
    tracks["weight"] = weight
    tracks["gone"] += look * clarity * absence
    tracks["looks"] += look * ~is_hidden
    tracks["steady"] = (scores >= _STEADY) & (tracks["score"] >= _STEADY)
    tracks["score"] = scores
    tracks["misses"] = np.where(is_there, 0, tracks["misses"] + ~is_hidden)
    tracks["missed_seconds"] = np.where(is_there, 0, tracks["missed_seconds"] + elapsed)
    # After weeks without a look, a bare place does not show that the insect was never caught.
    tracks["seen_seconds"] += elapsed * (is_there | (elapsed > 10 * 24 * HOUR))
    for field in (*_LOOKS, "box"):
        tracks[field][is_found] = seen[field][partner[is_found]]

    born = seen[is_new]
    born["absent_at"], born["mean"], born["weight"], born["looks"] = (
        absent_at[is_new],
        born["score"].clip(*_SCORES),
        clarity,
        1,
    )
    # A box inside or around a catch is most likely a part of it, so it starts with one miss.
    catches = tracks["box"][_is_likely(tracks) & is_found]
    inside, around = _share_inside(born["box"], catches), _share_inside(catches, born["box"]).T
    is_part = ((inside > 0.7) | ((around > 0.9) & (inside > 0.25))).any(axis=1)
    born["mean"][is_part] /= 2
    born["weight"][is_part] *= 2

    is_kept = ~_is_forgotten(tracks, parameters)
    is_kept[landed] = False
    return np.concatenate([tracks[is_kept], born]), clarity


def _check_places(
    tracks: Tracks, is_found: Array, seen: Tracks, picture: Picture, parameters: Parameters
) -> tuple[Array, Array, Array]:
    """Which tracks are there, hidden, or gone. Where the finder missed one, the pixels are asked."""
    missed = tracks[~is_found]
    now, likeness = look_again(missed, picture)
    there, in_view = likeness >= parameters.alike, picture.shows(missed["point"])
    is_card = in_view & same_colour(now["colour"], missed["colour"], parameters.same_colour)
    is_under_a_catch = _share_inside(missed["box"], seen["box"][seen["score"] >= 1]).sum(axis=1) > 0.5
    hidden = (~there & ~is_card) | (is_under_a_catch & _is_likely(missed))
    # Passers-by and drops come after the first catches. If those vanish too, it is a cover.
    is_named = are_named(missed)
    lost, births = ~there & missed["counted"] & is_named, np.nan_to_num(tracks["absent_at"])
    if lost.sum() >= 2 and births[~is_found][lost].min() == births[tracks["counted"]].min():
        hidden |= lost
    is_there, is_hidden, is_gone = is_found.copy(), np.zeros_like(is_found), np.zeros_like(is_found)
    is_there[~is_found], is_hidden[~is_found] = there, hidden & (parameters.visit_gap_seconds is None)
    is_gone[~is_found] = ~there & ~hidden & (now["contrast"] < 0.4 * missed["contrast"])
    return is_there, is_hidden, is_gone


def _is_forgotten(tracks: Tracks, parameters: Parameters) -> Array:
    if parameters.visit_gap_seconds is not None:
        is_over = ~tracks["counted"] | (tracks["missed_seconds"] > parameters.visit_gap_seconds)
        return np.asarray(is_over & (tracks["misses"] >= 3))
    is_faint = (tracks["mean"] < parameters.least_score) & (tracks["looks"] > parameters.memory_looks)
    was_caught = np.array([name is not None and name.catch is not None for name in tracks["name"]], bool)
    is_long_gone = tracks["missed_seconds"] > np.where(was_caught, 30 * 24 * HOUR, 24 * HOUR)
    return np.asarray(
        ~tracks["counted"] & (is_long_gone | (~was_caught & (is_faint | (tracks["misses"] > 6))))
    )
