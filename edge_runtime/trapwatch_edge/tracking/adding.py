"""Takes over an insect that a person has added, so that the trap does not count it again."""

from dataclasses import replace

import numpy as np

from trapwatch_core.arrays import Boxes
from trapwatch_core.protocol.messages import Addition
from trapwatch_core.vision.boxes import centres, sizes
from trapwatch_edge.tracking.geometry import move_tracks, pair, points_of
from trapwatch_edge.tracking.parameters import Parameters
from trapwatch_edge.tracking.state import TRACK, Label, Liner, Name, State, Tracks


def take_over(
    state: State, added: Addition, catch: str, label: Label, parameters: Parameters
) -> tuple[State, str | None]:
    """Also returns the trap's own catch of that insect, if it has counted it since the photo."""
    liner = next((one for one in state.liners if one.number == added.liner), None)
    if liner is None:  # it will never be in view again
        return state, None
    track, tracks, twin = _as_it_lies_now(added, liner), liner.tracks, None
    # Whoever added it could see the catches in the photo, so it is none of those.
    free = np.flatnonzero([not (name and name.catch in added.neighbours) for name in tracks["name"]])
    for index in free[pair(track["box"], tracks["box"][free], 1.5 * parameters.reach, 4)[1]]:
        track, tracks = tracks[[index]], np.delete(tracks, index)
        twin = name.catch if (name := track["name"][0]) and name.published else None
    track["name"] = Name(label=label, catch=catch, published=label.label)
    track["counted"] = track["decided"] = True
    track["mean"], track["weight"], track["seen_seconds"] = (
        1.5,
        parameters.trial_looks,
        parameters.settled_seconds,
    )
    now = replace(liner, tracks=np.concatenate([tracks, track]))
    return replace(state, liners=tuple(now if one is liner else one for one in state.liners)), twin


def _as_it_lies_now(added: Addition, liner: Liner) -> Tracks:
    """By the card's motion since the photo. That drifts over many frames, so its neighbours correct it."""
    now = {
        name.catch: box for name, box in zip(liner.tracks["name"], liner.tracks["box"], strict=True) if name
    }
    known = [catch for catch in added.neighbours if catch in now]
    motion = np.reshape(liner.pose, (3, 3)) @ np.linalg.pinv(np.reshape(added.pose, (3, 3)))
    moved = move_tracks(motion, _tracks_of(np.array([added.box, *(added.neighbours[one] for one in known)])))
    drift = np.zeros(2)
    if known:
        drift = np.median(centres(np.array([now[one] for one in known])) - centres(moved["box"][1:]), axis=0)
    track = _tracks_of(moved["box"][:1] + np.tile(drift, 2))
    track["colour"], track["absent_at"] = liner.colour, added.time.timestamp()
    return track


def _tracks_of(boxes: Boxes) -> Tracks:
    """Their contrast of 0 says that their appearance is not known."""
    tracks = np.zeros(len(boxes), TRACK)
    tracks["box"], tracks["point"], tracks["radius"] = (
        boxes,
        points_of(boxes),
        0.7 * np.maximum(sizes(boxes), 1),
    )
    return tracks
