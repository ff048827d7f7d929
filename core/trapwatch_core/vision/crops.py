"""The one way a classifier's input is cut and sized, in training and on the trap."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from trapwatch_core.arrays import Boxes, Pixels
from trapwatch_core.vision.finding import first_shrink
from trapwatch_core.vision.photos import Photo


def cut_crops(photo: Photo, boxes: Boxes, full_detail: bool) -> list[Pixels]:
    """The pixels in each box, with no margin, so that a box and a saved crop of it look the same.

    Without `full_detail` a large photo gives them at half size.
    """
    shrink = 1 if full_detail else first_shrink(photo.width, photo.height)
    pixels = photo.pixels(shrink)
    corners = np.rint(np.reshape(boxes, (-1, 4)) / shrink).astype(int)
    corners[:, :2] = corners[:, :2].clip(0, (pixels.shape[1] - 1, pixels.shape[0] - 1))
    corners[:, 2:] = np.maximum(corners[:, 2:], corners[:, :2] + 1)
    return [pixels[y0:y1, x0:x1] for x0, y0, x1, y1 in corners.tolist()]


def whole_photo(photo: Photo, side: int) -> Pixels:
    """The photo as one crop, decoded no larger than a classifier of this input side can use."""
    shrink = 1
    while min(photo.width, photo.height) >= 4 * shrink * side:
        shrink *= 2
    return photo.pixels(shrink)


def to_squares(crops: Sequence[Pixels], side: int) -> Pixels:
    """A batch of squares. Crops are stretched: padding would be a cue that a network could learn."""
    squares = bytearray()
    for crop in crops:
        image = Image.frombytes("RGB", (crop.shape[1], crop.shape[0]), crop.tobytes())
        squares += image.resize((side, side), Image.Resampling.BILINEAR).tobytes()
    return np.frombuffer(squares, np.uint8).reshape(len(crops), side, side, 3)
