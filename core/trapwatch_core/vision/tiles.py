"""Runs the finder's network over a picture of any size, tile by tile."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from trapwatch_core.arrays import Floats, Pixels
from trapwatch_core.vision.boxes import Found, areas, centres, drop_duplicates
from trapwatch_core.vision.heatmap import SIDE_MULTIPLE, read_peaks
from trapwatch_core.vision.photos import Photo

Network = Callable[[Pixels], Floats]  # (1, height, width, 3) -> (1, height / 4, width / 4, 5)

MAX_TILE = 1408  # bounds the shapes that a GPU engine must serve
MAX_IOU = 0.4  # two boxes that overlap more are one insect


@dataclass(frozen=True)
class Tiling:
    longest: int = 896  # pixels; bounds memory
    margin: int = 64  # context on each side of a seam


def find_in_tiles(
    network: Network, pixels: Pixels, shrink: float, photo: Photo, min_score: float, tiling: Tiling
) -> Found:
    """`pixels` is the photo with each side divided by `shrink`. The boxes are in the photo's own pixels."""
    parts = []
    for top, bottom, own_top, own_bottom in _spans(pixels.shape[0], tiling):
        for left, right, own_left, own_right in _spans(pixels.shape[1], tiling):
            peaks = read_peaks(network(_padded(pixels[top:bottom, left:right])[None])[0], min_score)
            peaks = Found(peaks.boxes + np.array([left, top, left, top], np.float32), peaks.scores)
            middles = centres(peaks.boxes)
            parts.append(
                peaks[((middles >= (own_left, own_top)) & (middles < (own_right, own_bottom))).all(1)]
            )
    found = Found.join(parts)
    return tidy(Found(found.boxes * shrink, found.scores), photo)


def tidy(found: Found, photo: Photo) -> Found:
    found = Found(found.boxes.clip(0, np.array([photo.width, photo.height] * 2, np.float32)), found.scores)
    return drop_duplicates(found[areas(found.boxes) > 0], MAX_IOU)


def _spans(length: int, tiling: Tiling) -> Iterator[tuple[int, int, int, int]]:
    """Each tile's start and end along one side, and the part of it whose insects it reports."""
    count = 1 if length <= tiling.longest else -(-length // (tiling.longest - 2 * tiling.margin))
    step = -(-length // (count * SIDE_MULTIPLE)) * SIDE_MULTIPLE
    for start in range(0, length, step):
        end = min(start + step, length)
        # Both tiles report an insect on the seam, lest neither does; the duplicate is dropped later.
        yield max(start - tiling.margin, 0), min(end + tiling.margin, length), start - 8, min(end + 8, length)


def _padded(tile: Pixels) -> Pixels:
    rows, columns = (-side % SIDE_MULTIPLE for side in tile.shape[:2])
    if rows or columns:
        return np.pad(tile, ((0, rows), (0, columns), (0, 0)), constant_values=0)
    return np.ascontiguousarray(tile)
