"""The crops to learn from, as the trap will see them, and their embeddings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageOps

from trapwatch_core.arrays import Array, Pixels
from trapwatch_core.data.examples import Example, Labelled, read_pictures
from trapwatch_core.data.holding_back import families
from trapwatch_core.model.backend import Runner
from trapwatch_core.model.embedder import BYCATCH, SIDES
from trapwatch_core.model.fitting import BOXED, UNBOXED, Rows
from trapwatch_core.vision.boxes import areas, intersection
from trapwatch_core.vision.crops import cut_crops, to_squares
from trapwatch_core.vision.photos import Photo
from trapwatch_core.vision.scoring import matches
from trapwatch_edge.inference.naming import batch_size
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.tools.evaluation.comparison import MIN_IOU

_MOST_UNBOXED = 1500
_MOST_VIEWS = 5000  # of all examples together, unless there are more examples than that


@dataclass(frozen=True)
class Lesson:
    photos: Labelled
    origins: Array
    is_found: Array  # False for a boxed insect that the finder misses, and which no trap would count
    cards: Array

    def sides(self) -> list[int]:
        """Those worth trying: a small crop has nothing more to show at a larger size."""
        boxed = [
            one for one, origin in zip(self.photos.pictures, self.origins, strict=True) if origin == BOXED
        ]
        return list(SIDES[: 1 if np.median([max(one.shape[:2]) for one in boxed]) < SIDES[0] / 2 else None])


def gather(examples: list[Example], finder: Recogniser) -> Lesson:
    """On frames, insects are cut in the finder's own boxes, and finds with no box are the bycatch."""
    crops = [one for one in examples if not one.box]
    taken = [
        (one, picture, BOXED, True)
        for one, picture in zip(crops, read_pictures(crops, max(SIDES)), strict=True)
    ]
    by_frame, unboxed = defaultdict(list), []
    for one in examples:
        if one.box:
            by_frame[one.path].append(one)
    for path, own in by_frame.items():
        photo, truth = Photo.open(path), np.array([one.box for one in own])
        found = finder.find(photo).boxes
        partners, boxes = matches(found, truth, MIN_IOU), truth.copy()
        boxes[partners[partners >= 0]] = found[partners >= 0]
        for index, crop in enumerate(cut_crops(photo, boxes, full_detail=True)):
            taken.append((own[index], crop.copy(), BOXED, index in partners))
        smaller = np.minimum(areas(found)[:, None], areas(truth))
        found = found[(partners < 0) & (intersection(found[:, None], truth) < 0.3 * smaller).all(axis=1)]
        bycatch = replace(own[0], label=BYCATCH)
        unboxed += [
            (bycatch, crop.copy(), UNBOXED, True) for crop in cut_crops(photo, found, full_detail=True)
        ]
    taken += unboxed[:: -(-len(unboxed) // _MOST_UNBOXED) or 1]
    chosen, pictures, origins, is_found = map(list, zip(*taken, strict=True))
    return Lesson(
        Labelled(chosen, pictures), np.array(origins), np.array(is_found), families(chosen, pictures)
    )


def embed(lesson: Lesson, labels: Sequence[str], embedder: Runner, side: int) -> Rows:
    """Small classes get the most views."""
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    counts = np.clip(np.minimum(_MOST_VIEWS / len(sizes), 600) // sizes, 1, 6).astype(int)[classes]
    views = [
        view
        for picture, count in zip(lesson.photos.pictures, counts, strict=True)
        for _, view in zip(range(count), _views(picture), strict=False)
    ]
    step, example = batch_size(side), np.repeat(np.arange(len(counts)), counts)
    batches = (to_squares(views[start : start + step], side) for start in range(0, len(views), step))
    embeddings = np.concatenate([embedder({"pixels": batch}) for batch in batches])
    is_plain = np.diff(example, prepend=-1) > 0
    return Rows(
        embeddings, np.array(labels)[example], lesson.cards[example], is_plain, lesson.origins[example]
    )


def _views(crop: Pixels) -> Iterator[Pixels]:
    """An insect lands any side up, and a finder's box is tighter or looser than a person's."""
    rows, columns = (side // 8 for side in crop.shape[:2])
    yield crop
    yield np.rot90(_with_margin(crop, 0.15))
    yield crop[rows : len(crop) - rows, columns : crop.shape[1] - columns][::-1]
    yield np.rot90(crop, 3)
    yield np.rot90(crop)[::-1]
    yield _with_margin(crop, 0.3)[::-1, ::-1]


def _with_margin(crop: Pixels, share: float) -> Pixels:
    """In the colour of the card around it."""
    rim = np.concatenate([crop[0], crop[-1], crop[:, 0], crop[:, -1]])
    colour = tuple(np.median(rim, axis=0).astype(int).tolist())
    margins = round(share * crop.shape[1]), round(share * len(crop))
    return np.asarray(ImageOps.expand(Image.fromarray(crop), margins, colour))
