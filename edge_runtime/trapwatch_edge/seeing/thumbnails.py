"""The small pictures that travel with a catch and a snapshot, for a person to check by."""

import base64
import io

import numpy as np
from PIL import Image

from trapwatch_core.arrays import Boxes, Pixels
from trapwatch_core.vision.crops import cut_crops
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.seeing.window import decoded_shrink

CROP_SIDE = 96


def thumbnail(photo: Photo, box: Boxes) -> str:
    """Cut as the classifier's crops are, so that it can be trained on."""
    (crop,) = cut_crops(photo, box[np.newaxis], full_detail=decoded_shrink(photo) == 1)
    return small_jpeg(crop, CROP_SIDE)


def small_jpeg(pixels: Pixels, longest_side: int) -> str:
    """In base64."""
    image = Image.fromarray(pixels)
    image.thumbnail((longest_side, longest_side))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=85, optimize=True)
    return base64.b64encode(jpeg.getvalue()).decode()
