"""Frames in which only some kinds of insect have boxes."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from trapwatch_core.arrays import Array, Boxes
from trapwatch_core.data.frames import Frame
from trapwatch_core.model.labels import label_key
from trapwatch_core.vision.boxes import Found, areas, intersection
from trapwatch_core.vision.crops import cut_crops
from trapwatch_core.vision.photos import Photo
from trapwatch_train.augment import is_dark
from trapwatch_train.finder.model import Finder

_ANY_INSECT = {"insect", "insects", "other", "otherinsect", "unknown"}
_SURE = 0.1  # above the finder's threshold


def is_partly_boxed(frames: list[Frame], finder: Finder) -> bool:
    """People who box species leave the bycatch out, unless they have a label for it."""
    sample = frames[:: max(len(frames) // 10, 1)]
    sure = [found[found.scores >= finder.min_score + _SURE] for found in finder.find_all(sample)]
    unboxed = [_is_unboxed(found.boxes, frame) for found, frame in zip(sure, sample, strict=True)]
    has_bycatch_label = any(label_key(label) in _ANY_INSECT for frame in frames for label in frame.labels)
    return bool(sum(map(np.sum, unboxed)) > (0.35 if has_bycatch_label else 0.1) * sum(map(len, unboxed)))


def completed(frames: list[Frame], finds: dict[Path, Found], min_score: float) -> list[Frame]:
    """With a model-labelled box for each find that has none.

    Someone who boxed pale insects left the other pale spots out on purpose: those are glints in the glue.
    """
    sample = frames[:: max(len(frames) // 20, 1)]
    are_dark = [dark for frame in sample for dark in _are_dark(frame, frame.boxes)]
    pale_are_boxed = sum(are_dark) < 0.7 * len(are_dark)
    whole = []
    for frame in frames:
        found = finds[frame.path]
        added = found.boxes[(found.scores >= min_score) & _is_unboxed(found.boxes, frame)]
        if pale_are_boxed:
            added = added[_are_dark(frame, added)]
        labels = frame.labels + ("insect",) * len(added)
        whole.append(replace(frame, boxes=np.vstack([frame.boxes, added]), labels=labels, partly_boxed=True))
    return whole


def _are_dark(frame: Frame, boxes: Boxes) -> Array:
    return np.array([is_dark(crop) for crop in cut_crops(Photo.open(frame.path), boxes, True)], bool)


def _is_unboxed(boxes: Boxes, frame: Frame) -> Array:
    smaller = np.minimum(areas(boxes)[:, None], areas(frame.boxes))
    return np.asarray((intersection(boxes[:, None], frame.boxes) < 0.4 * smaller).all(axis=1))
