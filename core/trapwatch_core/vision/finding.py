"""Finds insects in a photo of any size: picks the scale, and runs the network tile by tile.

The scale follows the insects, not the frame. The search starts at half size, where an insect of
12 px can still be seen, and halves again for as long as the insects found are large. So a card
photographed at twice the resolution ends up as the same picture, and a large frame of small
insects keeps its detail.
"""

from collections.abc import Callable, Iterator

import numpy as np

from trapwatch_core.arrays import Boxes, Floats, Pixels
from trapwatch_core.vision.boxes import Found, areas, centres, drop_duplicates, intersection, sizes
from trapwatch_core.vision.heatmap import SIDE_MULTIPLE, read_peaks
from trapwatch_core.vision.photos import Photo
from trapwatch_core.vision.second_look import WORTH_A_LOOK, Verifier, look_again

Network = Callable[[Pixels], Floats]  # (1, height, width, 3) -> (1, height / 4, width / 4, 5)

MAX_TILE = 1408  # bounds memory, and the shapes that a GPU engine must serve
_TILE_MARGIN = 96  # context on each side of a seam
_SMALL_PICTURE = 1_500_000  # pixels; below this, shrinking saves little and loses detail
_LARGE_INSECTS = 16.0  # halve when three in four insects are at least this size; see docs/training.md
_LOST_WHEN_HALVED = 12.0
_SEEN_IN_PIECES = 80.0  # a larger insect is looked at again from further away
_MAX_IOU = 0.4


def first_shrink(width: int, height: int) -> int:
    return 1 if width * height <= _SMALL_PICTURE else 2


def should_halve(width: int, height: int, shrink: int, boxes: Boxes) -> bool:
    """Whether insects with these full-size boxes are better seen at twice this shrink."""
    if not len(boxes) or (shrink > 1 and width * height / shrink**2 <= _SMALL_PICTURE):
        return False
    return bool(np.quantile(sizes(boxes), 0.25) / shrink >= _LARGE_INSECTS)


def find_insects(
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
    floor = min(min_score, sure_score / 2, WORTH_A_LOOK)
    shrink = first_shrink(photo.width, photo.height)
    if photo.width * photo.height > 4 * _SMALL_PICTURE:
        photo.decode_ahead(2 * shrink)  # the insects in so large a photo are mostly large too
    elif verifier:
        photo.decode_ahead(1)
    found = _find_at(network, photo, shrink, floor)
    while should_halve(photo.width, photo.height, shrink, found.boxes[found.scores >= sure_score]):
        tiny = found[sizes(found.boxes) < _LOST_WHEN_HALVED * shrink]
        shrink *= 2
        found = _find_at(network, photo, shrink, floor)
        found = _add_missed(found, tiny, sure_score)
    detail = max(shrink // 2, 1)
    while (sizes(found.boxes[found.scores >= sure_score / 2]) > _SEEN_IN_PIECES * shrink).any():
        shrink *= 2
        whole = _find_at(network, photo, shrink, sure_score)
        found = _replace_pieces(found, whole[sizes(whole.boxes) > _SEEN_IN_PIECES * shrink / 2])
    if verifier:
        found = _tidy(look_again(verifier, lambda: photo.pixels(detail), detail, found), photo)
    return found[found.scores >= min_score]


def _add_missed(found: Found, tiny: Found, sure_score: float) -> Found:
    """Keep the few tiny insects among large ones, unless they are part of one that was found."""
    sure = found.boxes[found.scores >= sure_score]
    covered = [(intersection(box, sure) > 0.5 * areas(box)).any() for box in tiny.boxes]
    return drop_duplicates(Found.join([found, tiny[~np.array(covered, bool)]]), _MAX_IOU)


def _replace_pieces(found: Found, whole: Found) -> Found:
    """Large insects take the place of their heads and wings, but not of small insects between their legs."""
    inside = intersection(found.boxes[:, None], whole.boxes) > 0.6 * areas(found.boxes)[:, None]
    is_piece = (inside & (sizes(found.boxes)[:, None] > sizes(whole.boxes) / 5)).any(axis=1)
    return drop_duplicates(Found.join([found[~is_piece], whole]), _MAX_IOU)


def _find_at(network: Network, photo: Photo, shrink: int, min_score: float) -> Found:
    pixels = photo.pixels(shrink)
    parts = []
    for top, bottom, own_top, own_bottom in _spans(pixels.shape[0]):
        for left, right, own_left, own_right in _spans(pixels.shape[1]):
            peaks = read_peaks(network(_padded(pixels[top:bottom, left:right])[None])[0], min_score)
            peaks = Found(peaks.boxes + np.array([left, top, left, top], np.float32), peaks.scores)
            middles = centres(peaks.boxes)
            parts.append(
                peaks[((middles >= (own_left, own_top)) & (middles < (own_right, own_bottom))).all(1)]
            )
    found = Found.join(parts)
    return _tidy(Found(found.boxes * shrink, found.scores), photo)


def _tidy(found: Found, photo: Photo) -> Found:
    found = Found(found.boxes.clip(0, np.array([photo.width, photo.height] * 2, np.float32)), found.scores)
    return drop_duplicates(found[areas(found.boxes) > 0], _MAX_IOU)


def _spans(length: int) -> Iterator[tuple[int, int, int, int]]:
    """Each tile's start and end along one side, and the part of it whose insects it reports."""
    count = 1 if length <= MAX_TILE else -(-length // (MAX_TILE - 2 * _TILE_MARGIN))
    step = -(-length // (count * SIDE_MULTIPLE)) * SIDE_MULTIPLE
    for start in range(0, length, step):
        end = min(start + step, length)
        # Both tiles report an insect on the seam, lest neither does; the duplicate is dropped later.
        yield max(start - _TILE_MARGIN, 0), min(end + _TILE_MARGIN, length), start - 8, min(end + 8, length)


def _padded(tile: Pixels) -> Pixels:
    rows, columns = (-side % SIDE_MULTIPLE for side in tile.shape[:2])
    if rows or columns:
        return np.pad(tile, ((0, rows), (0, columns), (0, 0)), constant_values=0)
    return np.ascontiguousarray(tile)
