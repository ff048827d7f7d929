"""The small picture that travels with a catch, for a person to check the label by."""

import base64
import io

import numpy as np
from PIL import Image

from trapwatch_core.arrays import Boxes, Pixels
from trapwatch_core.crops import cut_crops
from trapwatch_core.photos import Photo

_LONGEST_SIDE = 96
_LARGE_FRAME = 8_000_000  # pixels; above this, full detail is not worth its memory


def thumbnail(photo: Photo, box: Boxes) -> str:
    """A JPEG in base64, cut as the classifier's crops are, so that it can be trained on."""
    (crop,) = cut_crops(photo, box[np.newaxis], full_detail=photo.width * photo.height <= _LARGE_FRAME)
    return small_jpeg(crop, _LONGEST_SIDE)


def small_jpeg(pixels: Pixels, longest_side: int) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((longest_side, longest_side))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=85, optimize=True)
    return base64.b64encode(jpeg.getvalue()).decode()
