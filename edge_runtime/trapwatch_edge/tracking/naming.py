"""Names tracks by the mean of the classifier's scores over their looks."""

import math
from datetime import datetime, timezone
from typing import cast

import numpy as np

from trapwatch_core.arrays import Array
from trapwatch_core.model.bundle import UNKNOWN
from trapwatch_core.protocol.messages import PERSON
from trapwatch_edge.tracking.parameters import Parameters
from trapwatch_edge.tracking.state import Classifier, Name, Tracks

_CLEARER = 1.3  # than any look before


def name_tracks(
    tracks: Tracks, classifier: Classifier, clarity: float, elapsed: float, parameters: Parameters
) -> Tracks:
    tracks = tracks.copy()
    clearness = clarity * tracks["score"]
    is_clear = tracks["score"] >= 1 - parameters.margin * tracks["counted"]
    chosen = [
        index
        for index, name in enumerate(tracks["name"])
        if (is_clear[index] and _is_unsettled(name, clearness[index], parameters))
        or (
            name
            and name.label.model not in (classifier.model, PERSON)
            and not tracks["missed_seconds"][index]
        )
    ]
    for index, scores in zip(chosen, classifier.class_scores(tracks["box"][chosen]), strict=True):
        tracks["name"][index] = _named(
            tracks[index], scores, clearness[index], classifier, elapsed, parameters
        )
    for track in tracks[:]:
        name = track["name"]
        if name and not name.catch and not name.sighting and track["score"] >= 1:
            seconds = track["absent_at"]
            absent_at = None if math.isnan(seconds) else datetime.fromtimestamp(seconds, timezone.utc)
            track["name"] = name.model_copy(update={"sighting": classifier.sighting(track["box"], absent_at)})
    return tracks


def are_named(tracks: Tracks) -> Array:
    return np.array([name and name.label.label != UNKNOWN for name in tracks["name"]], bool)


def _is_unsettled(name: Name | None, clearness: float, parameters: Parameters) -> bool:
    if name and name.label.model == PERSON:
        return False
    if name is None or name.proposed or name.label.label == UNKNOWN:
        return True
    return name.looks < parameters.trial_looks or clearness > _CLEARER * name.clearest


def _named(
    track: Array,
    scores: list[float],
    clearness: float,
    classifier: Classifier,
    elapsed: float,
    parameters: Parameters,
) -> Name:
    before = cast(Name | None, track["name"])
    look = min(elapsed / parameters.look_seconds, 1) if before else 1
    weight = max(clearness, 0.1) ** 2 * max(look, 0.1)
    if before and before.scores and before.label.model == classifier.model:
        scores = np.average([before.scores, scores], axis=0, weights=[before.weight, weight]).tolist()
        weight += before.weight
    label = classifier.decide(scores, float(track["mean"]))
    name, proposed = before or Name(label=label), None
    # A published label changes only on a second look that agrees, a clearer one, or the last for hours.
    is_sure = label.label == name.proposed or clearness > _CLEARER * name.clearest
    is_sure |= label.model != name.label.model
    if name.published not in (None, label.label) and not is_sure and elapsed < parameters.long_gap_seconds:
        label, proposed = name.label, label.label
    looks = {
        "weight": float(weight),
        "looks": name.looks + look,
        "clearest": max(name.clearest, float(clearness)),
    }
    return name.model_copy(update={"label": label, "proposed": proposed, "scores": scores, **looks})
