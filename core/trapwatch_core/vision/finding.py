"""Finds insects of any size: the network sees the photo at every scale, and the scales vote.

Each scale is half the last. An insect is judged by the two or three scales at which it appears neither
tiny nor huge. Their mean is steadier than any one of them, and a moth's leg, which only the finest scale
takes for an insect, is outvoted.

The photo's size sets the scales, from 6 MP or less down to a thumbnail. What is found can only add finer
ones, where the typical insect is small: they find more of such insects, but magnify dirt too.
"""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from trapwatch_core.arrays import Array, Boxes, Floats, Pixels
from trapwatch_core.vision.boxes import Found, drop_duplicates, iou, sizes, touching_pairs
from trapwatch_core.vision.photos import Photo
from trapwatch_core.vision.tiles import MAX_IOU, Network, Tiling, find_in_tiles

SMALL_PICTURE = 1_500_000  # pixels; below this, shrinking saves little and loses detail
DISTILLED_SHRINK = 2  # a distilled network learnt from pictures this much smaller than its teacher's
_LARGE_PICTURE = 6_000_000
_MOST_SEARCHED = 64_000_000  # pixels at one scale
_LAST_SIDE = 200  # at this length, an insect of a third of the frame fits the network
_SIZES, _VOTES = np.log([10, 22, 40, 110]), [0, 1, 1, 0]  # a scale's vote, by the insect's size there
_SIZES_TO_ENLARGE = np.log([16, 36])  # the vote of an enlarged photo fades between these
_TINY_DISCOUNT = 0.8  # a find that is tiny even at the finest scale is often dirt
_WEAKEST = 0.05  # a lower score at one scale counts as 0


def first_shrink(width: int, height: int) -> int:
    """For work that half size is enough for."""
    return 1 if width * height <= SMALL_PICTURE else 2


def find_insects(
    network: Network, photo: Photo, min_score: float, fast: bool = False, distilled: bool = False
) -> Found:
    """Boxes in the upright photo's pixels, best first. `min_score` only lengthens or shortens the list.

    A `fast` search halves any photo of over 1.5 MP and never looks closer, so it misses small insects.
    A `distilled` network has learnt to see at half of its teacher's scales, and never looks closer either.
    """
    fast, gain = fast or distilled, DISTILLED_SHRINK if distilled else 1

    def search(shrink: float, pixels: Pixels) -> Found:
        return find_in_tiles(network, pixels, shrink, photo, _WEAKEST, Tiling())

    pyramid = _pyramid(photo, main_shrink(photo, fast, distilled), _LAST_SIDE // gain)
    scales = {shrink: search(shrink, pixels) for shrink, pixels in pyramid}
    need = 1.0  # of the finest scale
    while not fast and need == 1 and (closer := _need_to_look_closer(photo, scales)):
        shrink, need = min(scales) / 2, closer
        scales = {
            shrink: search(shrink, photo.pixels(int(shrink)) if shrink >= 1 else _enlarged(photo))
        } | scales
    found = _vote(scales, need, gain)
    return found[found.scores >= min_score]


def main_shrink(photo: Photo, fast: bool = False, distilled: bool = False) -> int:
    shrink = first_shrink(photo.width, photo.height) if fast else 1
    largest = _LARGE_PICTURE / (DISTILLED_SHRINK**2 if distilled else 1)
    while photo.width * photo.height > largest * shrink**2:
        shrink *= 2
    return shrink


def _pyramid(photo: Photo, shrink: int, last_side: int) -> Iterator[tuple[float, Pixels]]:
    yield shrink, photo.pixels(shrink)
    image = Image.fromarray(photo.pixels(shrink))
    while max(image.size) >= last_side:
        image, shrink = image.reduce(2), 2 * shrink
        yield shrink, np.asarray(image)


def _enlarged(photo: Photo) -> Pixels:
    size = (2 * photo.width, 2 * photo.height)
    return np.asarray(Image.fromarray(photo.pixels()).resize(size, Image.Resampling.BICUBIC))


def _need_to_look_closer(photo: Photo, scales: dict[float, Found]) -> float:
    """By the typical insect at the finest scale so far. From 0 to 1, so that counts do not jump."""
    shrink = min(scales)
    closer_pixels = photo.width * photo.height * (2 / shrink) ** 2
    if shrink < 1 or closer_pixels > (_MOST_SEARCHED if shrink > 1 else _LARGE_PICTURE):
        return 0
    # Sizes in pixels. Where little is found, the expected one decides: only a small photo is looked into.
    expected, limits = (16, [22, 26]) if shrink == 1 else (32, [19, 23])
    found = scales[shrink]
    log_sizes, weights = np.log([*sizes(found.boxes) / shrink, expected]), [*(found.scores - 0.3).clip(0), 1]
    return float(np.interp(np.average(log_sizes, weights=weights), np.log(limits), [1, 0]))


def _vote(scales: dict[float, Found], need: float, gain: int) -> Found:
    """The weighted mean, over the scales, of each insect's score and box. `need` weighs the finest scale."""
    shrinks = np.array(list(scales))
    finds = Found.join(list(scales.values()))
    scale = np.repeat(np.arange(len(scales)), [len(found) for found in scales.values()])

    def weighted(finds: Found, boxes: Boxes, scale: Array) -> Floats:
        weights = need * _weights(gain * sizes(boxes), shrinks)
        if need < 1:
            weights[:, 1:] += (1 - need) * _weights(gain * sizes(boxes), shrinks[1:])
        return np.asarray(finds.scores * weights[np.arange(len(finds)), scale])

    own_votes = weighted(finds, finds.boxes, scale)
    order = np.argsort(-own_votes, kind="stable")
    finds, scale = finds[order], scale[order]

    leader = _leaders(finds)
    votes = weighted(finds, finds.boxes[leader], scale)
    # A scale votes once for an insect, with its best find.
    counted = np.unique(leader * len(scales) + scale, return_index=True)[1]
    scores = np.bincount(leader[counted], votes[counted], len(finds))
    boxes = np.zeros((len(finds), 4))
    np.add.at(boxes, leader[counted], votes[counted, None] * finds.boxes[counted])
    kept = scores > 0
    mean = Found((boxes[kept] / scores[kept, None]).astype(np.float32), scores[kept].astype(np.float32))
    return drop_duplicates(mean, MAX_IOU)


def _weights(insect_sizes: Floats, shrinks: Floats) -> Floats:
    """(insects, scales), summing to 1 unless it is tiny. The first and last scales take all beyond them."""
    seen = np.log(insect_sizes[:, None] / shrinks)
    total = np.interp(seen[:, :1], _SIZES[:2], [_TINY_DISCOUNT, 1])
    seen[:, 0] = seen[:, 0].clip(min=_SIZES[1])
    seen[:, -1] = seen[:, -1].clip(max=_SIZES[2])
    weights = np.interp(seen, _SIZES, _VOTES)
    if shrinks[0] < 1:  # enlarging shows nothing new, so it speaks only for insects too small at full size
        weights[:, 0] = np.interp(seen[:, 1], _SIZES_TO_ENLARGE, [1, 0])
    return np.asarray(total * weights / weights.sum(axis=1, keepdims=True))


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
