"""Tells frames in which the trap cannot see. Such a frame is a gap, never a count of nothing."""

import numpy as np
from PIL import Image

from trapwatch_core.finding import first_shrink
from trapwatch_core.photos import Photo

_CHECKED_SIDE = 640  # shrinking this far averages out sensor noise, and keeps a whitefly
_DARK = 40  # of 255
# The sharpest edge, as a share of the brightness. Real frames: 0.06 to 0.08 washed out by the sun,
# 0.15 for an empty white sheet, 0.29 for a yellow card with only pale insects, 0.5 and up with dark ones.
_FEATURELESS = 0.11
# A clean card is featureless too, but keeps its deep colour. Glare lifts even the weakest channel.
_PALE = 80


def why_blind(photo: Photo) -> str | None:
    image = Image.fromarray(photo.pixels(first_shrink(photo.width, photo.height)))
    small = np.asarray(image.reduce(max(1, round(max(image.size) / _CHECKED_SIDE)))).astype(np.int16)
    sample = small[::4, ::4].reshape(-1, 3)
    brightness = np.percentile(sample, 95, axis=0).max()
    if brightness < _DARK:
        return "too dark"
    sharpest = max(np.abs(np.diff(small, axis=axis)).max(initial=0) for axis in (0, 1))
    if sharpest < _FEATURELESS * brightness and np.median(sample, axis=0).min() > _PALE:
        return "washed out"
    return None
