"""Counts each insect once, and changes its mind when later frames say so. Every function here is pure."""

from dataclasses import replace
from datetime import datetime

import numpy as np

from trapwatch_core.arrays import Array
from trapwatch_core.vision.boxes import Found, intersection
from trapwatch_edge.tracking.appearance import Picture, find_landmarks, same_colour
from trapwatch_edge.tracking.geometry import move_tracks, pair
from trapwatch_edge.tracking.liners import FEW, Match, identify, shows_card
from trapwatch_edge.tracking.naming import are_named, name_tracks
from trapwatch_edge.tracking.parameters import Parameters
from trapwatch_edge.tracking.state import (
    Blind,
    Caught,
    Classifier,
    Detections,
    Event,
    Liner,
    LinerPutIn,
    LinersMerged,
    Revised,
    State,
    Tracks,
)
from trapwatch_edge.tracking.tracks import follow, new_tracks

Result = tuple[State, list[Event]]

_LINERS_REMEMBERED = 6
_LANDMARKS = 30  # a card with twice as many finds needs none


def step(state: State, detections: Detections, parameters: Parameters) -> Result:
    """Take in one frame. A blind one leaves the state as it was."""
    before, picture = state, detections.picture
    state, events = (state, []) if state.liners else put_in(state, detections.time, "first", parameters)
    finds = new_tracks(detections.found, picture)
    landmarks = _landmarks(finds, picture, parameters)

    match = identify(state, np.concatenate([finds, landmarks]), picture, parameters)
    if match is None:
        if not (finds["score"] >= 1).any() and not shows_card(state.liners[0], picture, parameters):
            return before, [Blind("the liner is hidden")]
        if state.candidate:  # it will not be seen again
            state, events = conclude(state, parameters)
        match = Match(Liner(0, detections.time, detections.previous), np.eye(3))
    pose = match.motion @ np.reshape(match.liner.pose, (3, 3))
    pose = tuple((pose / np.abs(pose).max()).ravel().tolist())
    liner = replace(match.liner, tracks=move_tracks(match.motion, match.liner.tracks), pose=pose)
    if liner.number not in (0, state.liners[0].number):
        state, liner, returned = _put_back(state, liner, match.also, detections.time, parameters)
        events += returned

    elapsed = max((detections.time - (liner.last_seen or detections.time)).total_seconds(), 1e-3)
    absent_at = _absent_at(liner, finds, move_tracks(match.motion, liner.landmarks), detections)
    tracks, clarity = follow(liner.tracks, finds, picture, elapsed, absent_at, parameters)
    if _cannot_make_out(liner.tracks, tracks):
        return before, [Blind("the insects on the liner cannot be made out")]
    liner = replace(
        liner,
        last_seen=detections.time,
        frames=liner.frames + 1,
        size=picture.size,
        colour=tuple(_card_colour(tracks, picture).tolist()),
        tracks=name_tracks(tracks, detections.classifier, clarity, elapsed, parameters),
        landmarks=landmarks,
    )
    if liner.number:
        state = replace(state, liners=(liner, *state.liners[1:]), candidate=None)
    else:
        state = replace(state, candidate=liner)
    state, counted = _count(state, False, parameters)
    return state, events + counted


def conclude(state: State, parameters: Parameters) -> Result:
    """No frame will follow soon, so count on the evidence so far."""
    return _count(state, True, parameters)


def rename(state: State, classifier: Classifier, parameters: Parameters) -> Result:
    """Another model has come. `classifier` is that model on the last frame of the liner in the trap."""
    liner = state.liners[0]
    liner = replace(liner, tracks=name_tracks(liner.tracks, classifier, 1, 0, parameters))
    return _count(replace(state, liners=(liner, *state.liners[1:])), False, parameters)


def put_in(
    state: State, time: datetime, reason: str, parameters: Parameters, liner: Liner | None = None
) -> Result:
    """Start a new liner. The one before it is concluded."""
    events: list[Event] = []
    liners, number = list(state.liners), state.last_number + 1
    if liners:
        liners[0], events = _judge(liners[0], True, parameters)
    liners.insert(0, replace(liner or Liner(0, time), number=number))
    events.append(LinerPutIn(number, time, reason if state.last_number else "first"))  # type: ignore[arg-type]
    return State(tuple(liners[:_LINERS_REMEMBERED]), None, number), events


def _count(state: State, is_final: bool, parameters: Parameters) -> Result:
    events: list[Event] = []
    if state.candidate and _is_a_liner(state.candidate, state.liners[0], is_final, parameters):
        state, events = put_in(state, state.candidate.first_seen, "changed", parameters, state.candidate)
    if not state.liners:
        return state, events
    liner, judged = _judge(state.liners[0], is_final, parameters)
    return replace(state, liners=(liner, *state.liners[1:])), events + judged


def _is_a_liner(candidate: Liner, current: Liner, is_final: bool, parameters: Parameters) -> bool:
    """And not a cover or a leaf. It takes a catch, or a few if its colour is new; or a long time in view."""
    _, catches = _judge(candidate, is_final, parameters)
    is_same_colour = same_colour(np.array(candidate.colour), np.array(current.colour), parameters.same_colour)
    in_view = ((candidate.last_seen or candidate.first_seen) - candidate.first_seen).total_seconds()
    return len(catches) >= (1 if is_same_colour else FEW) or in_view >= parameters.cover_seconds


def _judge(liner: Liner, is_final: bool, parameters: Parameters) -> tuple[Liner, list[Event]]:
    """Count the tracks whose evidence is enough, and take back those whose evidence no longer is."""
    tracks = liner.tracks.copy()
    evidence = tracks["mean"] * tracks["weight"] / np.maximum(tracks["weight"] + tracks["gone"], 1e-6)
    # The threshold itself is applied once. Noise would cross it sooner or later, and the count would creep.
    is_due = ~tracks["decided"] & ((tracks["looks"] >= parameters.trial_looks) | is_final)
    margin = np.where(is_due, 0, parameters.margin)
    # What the classifier cannot name may be a drop, so it gets the whole trial.
    is_named = are_named(tracks)
    least_looks = np.where(is_named, parameters.least_looks, parameters.trial_looks)
    is_ready = is_due | (tracks["steady"] & (tracks["looks"] >= least_looks))
    is_ready |= is_final & (tracks["score"] >= 1)
    is_settled = tracks["seen_seconds"] >= parameters.settled_seconds
    stays = is_settled | (evidence >= 1 - margin)
    is_insect = np.where(
        tracks["counted"], stays, is_ready & (tracks["misses"] == 0) & (evidence >= 1 + margin)
    )
    tracks["decided"] |= is_due

    events: list[Event] = []
    for track, counts in zip(tracks, is_insect, strict=True):
        if (name := track["name"]) is None:
            continue
        counts = track["counted"] = (
            counts and name.label.role != "debris" and bool(name.catch or name.sighting)
        )
        label, changes = name.label.label if counts else None, {}
        if counts and not name.catch:
            events.append(Caught(name.sighting, name.label, liner.number))
            changes = {"catch": name.sighting.id, "sighting": None}
        elif label != name.published:
            reason = "gone" if not counts else "relabelled" if name.published else "back"
            events.append(Revised(name.catch, name.label if counts else None, reason))  # type: ignore[arg-type]
            track["decided"] = True
        elif name.sighting and track["decided"] and max(track["score"], track["mean"]) < 1:
            changes = {"sighting": None}
        if changes or label != name.published:
            track["name"] = name.model_copy(update={**changes, "published": label})
    return replace(liner, tracks=tracks), events


def _put_back(
    state: State, liner: Liner, also: Match | None, time: datetime, parameters: Parameters
) -> tuple[State, Liner, list[Event]]:
    """An earlier liner is in view. If the current one was only a part of it, the two become one."""
    current, *others = (one for one in state.liners if one.number != liner.number)
    if also is None:
        current, events = _judge(current, True, parameters)
        others.insert(0, current)
    else:
        newer = move_tracks(also.motion, current.tracks)
        newer = newer[[name is not None for name in newer["name"]]] if len(newer) else newer
        counted, rest = (liner.tracks[liner.tracks["counted"] == is_counted] for is_counted in (True, False))
        _, twice = pair(counted["box"], newer["box"], 2 * parameters.reach, 2.5)
        rest = np.delete(rest, pair(rest["box"], newer["box"], parameters.reach, 2.5)[0])
        events = [Revised(name.catch, None, "duplicate") for name in newer["name"][twice] if name.published]
        events.append(LinersMerged(current.number, liner.number))
        liner = replace(liner, tracks=np.concatenate([counted, rest, np.delete(newer, twice)]))
    return (
        replace(state, liners=(liner, *others)),
        liner,
        [*events, LinerPutIn(liner.number, time, "returned")],
    )


def _card_colour(tracks: Tracks, picture: Picture) -> Array:
    around = tracks["colour"][(tracks["score"] >= 1) | tracks["counted"]]
    return np.asarray(np.median(around, axis=0)) if len(around) else picture.colour


def _landmarks(finds: Tracks, picture: Picture, parameters: Parameters) -> Tracks:
    if len(finds) >= 2 * _LANDMARKS or parameters.visit_gap_seconds is not None:
        return finds[:0]
    boxes = find_landmarks(
        picture, _card_colour(finds, picture), parameters.same_colour, _LANDMARKS + len(finds)
    )
    boxes = boxes[~intersection(boxes[:, None], finds["box"]).any(axis=1)][:_LANDMARKS]
    return new_tracks(Found(boxes, np.zeros(len(boxes), np.float32)), picture)


def _absent_at(liner: Liner, finds: Tracks, landmarks: Tracks, detections: Detections) -> Array:
    """For each find, the last time without it. One that was a landmark before is as old as the liner."""
    recent, early = (
        time.timestamp() if time else np.nan
        for time in (liner.last_seen or detections.previous, liner.absent_at)
    )
    distance = abs(finds["point"][:, None] - landmarks["point"]) / finds["radius"][:, None]
    is_as_large = np.abs(np.log(landmarks["radius"] / finds["radius"][:, None])) < 0.4
    return np.where(((distance < 0.3) & is_as_large).any(axis=1), early, recent)


def _cannot_make_out(before: Tracks, after: Tracks) -> bool:
    """The pixels still show the insects, but the finder has suddenly lost them all."""
    is_unfound = after["counted"] & (after["misses"] == 0) & (after["score"] == 0)
    was_clear = before["counted"] & (before["score"] >= 1)
    return bool(min(is_unfound.sum(), was_clear.sum()) >= FEW and not (after["score"] >= 1).any())
