"""Takes from frames what their boxes leave out: debris, unnamed insects and bare card."""

from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from trapwatch_core.arrays import Array, Boxes, Pixels
from trapwatch_core.data.examples import Example
from trapwatch_core.data.frames import Frame
from trapwatch_core.vision.boxes import areas, intersection, iou
from trapwatch_core.vision.crops import cut_crops
from trapwatch_core.vision.photos import Photo
from trapwatch_train.augment import is_dark
from trapwatch_train.finder.model import Finder

_SAME_INSECT = 0.15  # IoU
_PIXELS_PER_RANDOM_BOX = 50_000


@dataclass
class Mined:
    debris: list[Pixels] = field(default_factory=list)
    # Strong finds with no box. Many are insects that nobody boxed, so all we know is what they are not.
    unnamed: list[Pixels] = field(default_factory=list)
    unnamed_on_partly_boxed: list[Pixels] = field(default_factory=list)
    # Dark, sure finds on partly boxed frames: the only bycatch from the boxed species' own camera.
    bycatch: list[Pixels] = field(default_factory=list)
    cards: list[Pixels] = field(default_factory=list)


def mine(frames: list[Frame], finder: Finder, seed: int) -> Mined:
    random, mined = np.random.default_rng(seed), Mined()
    sure_score = finder.min_score
    for frame in frames:
        photo = Photo.open(frame.path)
        found = finder.find(photo)
        found = found[_clear_of(found.boxes, frame.boxes)]
        count = int(np.clip(frame.width * frame.height / _PIXELS_PER_RANDOM_BOX, 10, 240))
        sides = random.uniform(24, 110, (count, 1))
        corners = random.random((len(sides), 2)) * np.maximum((frame.width, frame.height) - sides, 0)
        anywhere = np.hstack([corners, corners + sides])
        bare = anywhere[_clear_of(anywhere, np.vstack([frame.boxes, found.boxes[found.scores > 0.1]]))]

        def cut(boxes: Boxes, photo: Photo = photo) -> list[Pixels]:
            return [crop.copy() for crop in cut_crops(photo, boxes, full_detail=True)]

        cards = cut(bare)
        mined.cards += cards
        mined.debris += cards[::2]
        if frame.partly_boxed:
            for crop, score in zip(cut(found.boxes), found.scores, strict=True):
                is_bycatch = is_dark(crop) and score >= sure_score
                (mined.bycatch if is_bycatch else mined.unnamed_on_partly_boxed).append(crop)
        else:
            # Only the faintest are taught as debris: an insect named debris is a lost count.
            mined.debris += cut(found.boxes[found.scores < 0.1 * sure_score])
            mined.unnamed += cut(found.boxes[found.scores >= 0.1 * sure_score])
    return mined


def as_found(examples: list[Example], finder: Finder, keep_missed: bool) -> list[Example]:
    """The same insects in the boxes that the trap would draw, which are tighter than many people's."""

    @cache
    def finds(path: Path) -> Boxes:
        found = finder.find(Photo.open(path))
        return found.boxes[found.scores >= finder.min_score]

    kept = []
    for example in examples:
        overlaps = iou(np.array(example.box), finds(example.path)) if example.box else np.zeros(0)
        # With a second find in a loose box, there is no telling which of them has the label.
        if (overlaps >= _SAME_INSECT).sum() == 1:
            kept.append(replace(example, box=tuple(finds(example.path)[overlaps.argmax()].tolist())))
        elif keep_missed:
            kept.append(example)
    return kept


def _clear_of(boxes: Boxes, others: Boxes) -> Array:
    smaller = np.minimum(areas(boxes)[:, None], areas(others))
    return np.asarray((intersection(boxes[:, None], others) < 0.1 * smaller).all(axis=1))
