"""Tells frames in which the trap cannot see. Such a frame is a gap, never a count of nothing."""

import numpy as np

from trapwatch_core.arrays import Array, Pixels
from trapwatch_edge.capture.region import Region

_SMALL_FRAME = 1_500_000  # pixels
_CHECKED_SIDE = 640
_DARK = 40  # of 255
# The sharpest edge, as a share of the brightness. Real frames: 0.08 washed out by the sun, 0.25 for an
# empty white sheet, 0.5 and up with insects.
_FEATURELESS = 0.11
# A clean card is featureless too, but keeps its deep colour. Glare lifts even the weakest channel.
_PALE = 80
# The share of an edge's rise that it makes in one pixel of four. A smooth slope has 0.25, and real
# cards have 0.7 and up. At 0.39, the finder has lost about a quarter of a card's insects.
_BLURRED = 0.39
_CLEAR_EDGE = 0.1  # as a share of the brightness
_EDGES_JUDGED = 8


def why_blind(region: Region) -> str | None:
    whole = _shrunk(region)
    brightness = np.quantile(whole[:, ::8, ::8].max(axis=0), 0.95)
    if brightness < _DARK:
        return "too dark"
    stride = max(1, round(max(whole.shape) / _CHECKED_SIDE))
    planes = whole[:, ::stride, ::stride]
    grey = (planes[1] >> 1) + (planes[2] >> 1)  # a white insect differs from a yellow card in blue alone
    (fine_down, coarse_down), (fine_across, coarse_across) = (_edges(grey, axis) for axis in (0, 1))
    for fine, coarse in ((fine_down, coarse_down), (fine_across, coarse_across)):  # shake blurs one way only
        if coarse > _CLEAR_EDGE * brightness and fine < _BLURRED * coarse:
            return "blurred"
    is_pale = np.median(whole[:, ::16, ::16], axis=(1, 2)).min() > _PALE
    if is_pale and max(fine_down, fine_across) < _FEATURELESS * brightness:
        sharpest = max(_rises(plane, axis, 1).max(initial=0) for plane in planes for axis in (0, 1))
        if sharpest < _FEATURELESS * brightness:
            return "washed out"
    return None


def _shrunk(region: Region) -> Pixels:
    """Its three planes, at a size where a whitefly is still three pixels wide.

    Each value is the mean of four pixels of its square: a true mean takes as long as decoding the JPEG.
    """
    width, height = region.frame_size
    factor = (2 if width * height <= _SMALL_FRAME else 4) // region.shrink
    if min(region.pixels.shape[:2]) < 64:
        return region.pixels.transpose(2, 0, 1)
    rows, columns = (side // factor for side in region.pixels.shape[:2])
    lines = region.pixels.reshape(len(region.pixels), -1)
    first, second = factor // 4, factor // 4 + factor // 2
    pairs = (lines[first::factor][:rows] >> 2) + (lines[second::factor][:rows] >> 2)
    sums = pairs[:, 3 * first : pairs.shape[1] - 3 * (second - first)] + pairs[:, 3 * second :]
    return np.stack([sums[:, channel :: 3 * factor][:, :columns] + 2 for channel in range(3)])


def _edges(plane: Pixels, axis: int) -> tuple[float, float]:
    """How much the sharpest edges rise in one pixel, and in four."""
    fine = _rises(plane, axis, 1)
    sharpest = np.argsort(fine, kind="stable")[-_EDGES_JUDGED:]
    coarse = _rises(plane.take(sharpest, 1 - axis), axis, 4)
    return float(fine[sharpest].mean()), float(coarse.mean())


def _rises(plane: Pixels, axis: int, distance: int) -> Array:
    """For each line along the axis, the largest difference between pixels this far apart."""
    lines = plane.T if axis else plane
    a, b = lines[distance:], lines[:-distance]
    return np.asarray((np.maximum(a, b) - np.minimum(a, b)).max(axis=0, initial=0))
