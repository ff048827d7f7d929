"""Finds insects of any size: the network sees the photo at every scale, and the scales vote.

Each scale is half the last, and which ones are used depends on the photo's size alone: a small photo starts
at twice its size, a large one at half. An insect is judged by the two or three scales at which it appears
neither tiny nor huge. Their mean is steadier than any one of them, and a moth's leg, which only the finest
scale takes for an insect, is outvoted.
"""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from trapwatch_core.arrays import Array, Floats, Pixels
from trapwatch_core.vision.boxes import Found, drop_duplicates, iou, sizes, touching_pairs
from trapwatch_core.vision.photos import Photo
from trapwatch_core.vision.tiles import MAX_IOU, Network, find_in_tiles

SMALL_PICTURE = 1_500_000  # pixels; below this, shrinking saves little and loses detail
SEARCH_PIXELS = 6_000_000  # the most at the first scale, unless the photo has more at half size
_LAST_SIDE = 200  # at this length, an insect of a third of the frame fits the network
_SIZES, _VOTES = np.log([11, 26, 64, 128]), [0, 1, 1, 0]  # a scale's vote, by the insect's size there
_SIZES_TO_ENLARGE = np.log([16, 36])  # the vote of an enlarged photo fades between these
_WEAKEST = 0.05  # a lower score at one scale counts as 0


def first_shrink(width: int, height: int, most_pixels: int = SMALL_PICTURE) -> int:
    return 1 if width * height <= most_pixels else 2


def find_insects(
    network: Network, photo: Photo, min_score: float, search_pixels: int = SEARCH_PIXELS
) -> Found:
    """Boxes in the upright photo's pixels, best first. `min_score` only lengthens or shortens the list."""
    scales = {
        shrink: find_in_tiles(network, pixels, shrink, photo, _WEAKEST)
        for shrink, pixels in _pyramid(photo, search_pixels)
    }
    found = _vote(scales)
    return found[found.scores >= min_score]


def _pyramid(photo: Photo, search_pixels: int) -> Iterator[tuple[float, Pixels]]:
    if 4 * photo.width * photo.height <= search_pixels:
        size = (2 * photo.width, 2 * photo.height)
        yield 0.5, np.asarray(Image.fromarray(photo.pixels()).resize(size, Image.Resampling.BICUBIC))
    shrink = first_shrink(photo.width, photo.height, search_pixels)
    yield shrink, photo.pixels(shrink)
    image = Image.fromarray(photo.pixels(shrink))
    while max(image.size) >= _LAST_SIDE:
        image, shrink = image.reduce(2), 2 * shrink
        yield shrink, np.asarray(image)


def _vote(scales: dict[float, Found]) -> Found:
    """The weighted mean, over the scales, of each insect's score and box."""
    shrinks = np.array(list(scales))
    finds = Found.join(list(scales.values()))
    scale = np.repeat(np.arange(len(scales)), [len(found) for found in scales.values()])
    own_votes = finds.scores * _weights(sizes(finds.boxes), shrinks)[np.arange(len(finds)), scale]
    order = np.argsort(-own_votes, kind="stable")
    finds, scale = finds[order], scale[order]

    leader = _leaders(finds)
    votes = finds.scores * _weights(sizes(finds.boxes[leader]), shrinks)[np.arange(len(finds)), scale]
    # A scale votes once for an insect, with its best find.
    counted = np.unique(leader * len(scales) + scale, return_index=True)[1]
    scores = np.bincount(leader[counted], votes[counted], len(finds))
    boxes = np.zeros((len(finds), 4))
    np.add.at(boxes, leader[counted], votes[counted, None] * finds.boxes[counted])
    kept = scores > 0
    mean = Found((boxes[kept] / scores[kept, None]).astype(np.float32), scores[kept].astype(np.float32))
    return drop_duplicates(mean, MAX_IOU)


def _weights(insect_sizes: Floats, shrinks: Floats) -> Floats:
    """(insects, scales), summing to 1 for each insect. The first and last scales take all beyond them."""
    seen = np.log(insect_sizes[:, None] / shrinks)
    seen[:, 0] = seen[:, 0].clip(min=_SIZES[1])
    seen[:, -1] = seen[:, -1].clip(max=_SIZES[2])
    weights = np.interp(seen, _SIZES, _VOTES)
    if shrinks[0] < 1:  # enlarging shows nothing new, so it speaks only for insects too small at full size
        weights[:, 0] = np.interp(seen[:, 1], _SIZES_TO_ENLARGE, [1, 0])
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _leaders(finds: Found) -> Array:
    """For finds in order of merit: the index of the best find of the same insect, which may be itself."""
    better, worse = touching_pairs(finds.boxes)
    overlaps = iou(finds.boxes[better], finds.boxes[worse])
    same = overlaps > MAX_IOU
    leader = list(range(len(finds)))
    pairs = zip(worse[same].tolist(), (-overlaps[same]).tolist(), better[same].tolist(), strict=True)
    for second, _, first in sorted(pairs):
        if leader[second] == second and leader[first] == first:
            leader[second] = first
    return np.array(leader, np.intp)
