"""Frames in which only some kinds of insect have boxes."""

from dataclasses import replace

import numpy as np

from trapwatch_core.arrays import Array, Boxes
from trapwatch_core.data.frames import Frame
from trapwatch_core.model.labels import label_key
from trapwatch_core.vision.boxes import areas, intersection
from trapwatch_core.vision.photos import Photo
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


def completed(frame: Frame, finder: Finder) -> Frame:
    """With a model-labelled box for each find that has none."""
    found = finder.find(Photo.open(frame.path))
    added = found.boxes[(found.scores >= finder.min_score) & _is_unboxed(found.boxes, frame)]
    labels = frame.labels + ("insect",) * len(added)
    return replace(frame, boxes=np.vstack([frame.boxes, added]), labels=labels, partly_boxed=True)


def _is_unboxed(boxes: Boxes, frame: Frame) -> Array:
    smaller = np.minimum(areas(boxes)[:, None], areas(frame.boxes))
    return np.asarray((intersection(boxes[:, None], frame.boxes) < 0.4 * smaller).all(axis=1))
