"""The search that the finder in a bundle of format 1 was trained for.

It starts at half size, and halves again for as long as the insects found are large. A second network,
the verifier, then sees each small candidate in more detail, and adjusts its score and its box.
"""

from collections.abc import Callable

import numpy as np

from trapwatch_core.arrays import Boxes, Floats, Pixels
from trapwatch_core.vision.boxes import Found, areas, drop_duplicates, intersection, sizes
from trapwatch_core.vision.finding import SMALL_PICTURE, first_shrink
from trapwatch_core.vision.photos import Photo
from trapwatch_core.vision.tiles import MAX_IOU, MAX_TILE, Network, Tiling, find_in_tiles, tidy

# (n, SIDE, SIDE, 3) -> (n, 5): a logit, and how far to move each edge, in units of _EDGE_UNIT.
Verifier = Callable[[Pixels], Floats]

SIDE = 32
BATCH = 256
_TILING = Tiling(MAX_TILE, margin=96)
_EDGE_UNIT = 0.2  # of the box's side
_WORTH_A_LOOK = 0.2  # the least first score
_WEIGHT = 0.45  # of the second look in the final score
_STEPS = ((np.arange(SIDE, dtype=np.float32) + 0.5) / SIDE - 0.5) * 1.3 + 0.5  # across the box and its margin
_LARGE_INSECTS = 16.0  # halve when three in four insects are at least this size
_LOST_WHEN_HALVED = 12.0
_SEEN_IN_PIECES = 80.0  # a larger insect is looked at again from further away


def _should_halve(width: int, height: int, shrink: int, boxes: Boxes) -> bool:
    """Whether insects with these full-size boxes are better seen at twice this shrink."""
    if not len(boxes) or (shrink > 1 and width * height / shrink**2 <= SMALL_PICTURE):
        return False
    return bool(np.quantile(sizes(boxes), 0.25) / shrink >= _LARGE_INSECTS)


def find_and_verify(
    network: Network,
    photo: Photo,
    sure_score: float,
    min_score: float | None = None,
    verifier: Verifier | None = None,
) -> Found:
    """Boxes in the upright photo's pixels, best first.

    Only finds of at least `sure_score` decide the scale, so `min_score` just lengthens or shortens the list.
    """
    min_score = sure_score if min_score is None else min_score
    floor = min(min_score, sure_score / 2, _WORTH_A_LOOK)
    shrink = first_shrink(photo.width, photo.height)
    if photo.width * photo.height > 4 * SMALL_PICTURE:
        photo.decode_ahead(2 * shrink)  # the insects in so large a photo are mostly large too
    elif verifier:
        photo.decode_ahead(1)
    found = find_in_tiles(network, photo.pixels(shrink), shrink, photo, floor, _TILING)
    while _should_halve(photo.width, photo.height, shrink, found.boxes[found.scores >= sure_score]):
        tiny = found[sizes(found.boxes) < _LOST_WHEN_HALVED * shrink]
        shrink *= 2
        found = find_in_tiles(network, photo.pixels(shrink), shrink, photo, floor, _TILING)
        found = _add_missed(found, tiny, sure_score)
    detail = max(shrink // 2, 1)
    while (sizes(found.boxes[found.scores >= sure_score / 2]) > _SEEN_IN_PIECES * shrink).any():
        shrink *= 2
        whole = find_in_tiles(network, photo.pixels(shrink), shrink, photo, sure_score, _TILING)
        found = _replace_pieces(found, whole[sizes(whole.boxes) > _SEEN_IN_PIECES * shrink / 2])
    if verifier:
        found = tidy(_look_again(verifier, lambda: photo.pixels(detail), detail, found), photo)
    return found[found.scores >= min_score]


def _add_missed(found: Found, tiny: Found, sure_score: float) -> Found:
    """Keep the few tiny insects among large ones, unless they are part of one that was found."""
    sure = found.boxes[found.scores >= sure_score]
    covered = [(intersection(box, sure) > 0.5 * areas(box)).any() for box in tiny.boxes]
    return drop_duplicates(Found.join([found, tiny[~np.array(covered, bool)]]), MAX_IOU)


def _replace_pieces(found: Found, whole: Found) -> Found:
    """Large insects take the place of their heads and wings, but not of small insects between their legs."""
    inside = intersection(found.boxes[:, None], whole.boxes) > 0.6 * areas(found.boxes)[:, None]
    is_piece = (inside & (sizes(found.boxes)[:, None] > sizes(whole.boxes) / 5)).any(axis=1)
    return drop_duplicates(Found.join([found[~is_piece], whole]), MAX_IOU)


def _close_ups(pixels: Pixels, boxes: Boxes) -> Pixels:
    """The nearest pixels on a grid over each box. One gather: resizing crops one by one takes longer."""
    height, width = pixels.shape[:2]
    x = (boxes[:, :1] + (boxes[:, 2:3] - boxes[:, :1]) * _STEPS).astype(np.intp).clip(0, width - 1)
    y = (boxes[:, 1:2] + (boxes[:, 3:] - boxes[:, 1:2]) * _STEPS).astype(np.intp).clip(0, height - 1)
    return np.asarray(pixels.reshape(-1, 3).take((y * width)[:, :, None] + x[:, None, :], axis=0))


def _look_again(verifier: Verifier, pixels: Callable[[], Pixels], shrink: int, found: Found) -> Found:
    """`pixels` gives the photo at `shrink`. It is not called if nothing is worth a look."""
    # A close-up of a large insect would show less than the first look saw, so its score stands.
    is_small = sizes(found.boxes) <= 4 * SIDE * shrink
    boxes, scores = found.boxes.copy(), np.where(is_small, (1 - _WEIGHT) * found.scores, found.scores)
    candidates = np.flatnonzero(is_small & (found.scores >= _WORTH_A_LOOK))
    for start in range(0, len(candidates), BATCH):
        chosen = candidates[start : start + BATCH]
        answers = verifier(_close_ups(pixels(), boxes[chosen] / shrink))
        belief = 1 / (1 + np.exp(-answers[:, 0].clip(-30, 30)))
        sides = np.tile(boxes[chosen, 2:] - boxes[chosen, :2], 2)
        scores[chosen] += _WEIGHT * belief
        # Part of the way, since the first box was made with more of the surroundings in view.
        boxes[chosen] += 0.7 * answers[:, 1:].clip(-2, 2) * _EDGE_UNIT * sides
    return Found(boxes, scores)
