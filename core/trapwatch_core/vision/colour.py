"""Converts a photo's colours to sRGB, which the models were trained on, by its colour profile."""

import io
import logging
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from trapwatch_core.arrays import Pixels

log = logging.getLogger(__name__)

_TEST_COLOURS = (np.indices((5, 5, 5)).reshape(3, 1, -1).T * 60).astype(np.uint8)


def to_srgb(image: Image.Image | Pixels, profile: bytes | None) -> Pixels:
    """`image` is RGB or CMYK. Without a profile it is taken to be sRGB, as a browser does."""
    mode = image.mode if isinstance(image, Image.Image) else "RGB"
    transform = _transform(profile, mode) if profile else None
    if transform is None:
        return np.asarray(image.convert("RGB")) if isinstance(image, Image.Image) else image
    return np.asarray(transform.apply(image if isinstance(image, Image.Image) else Image.fromarray(image)))


@lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if the pixels can stay as they are."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if source.profile.xcolor_space.strip() != mode:
            return None  # such as a grey photo's
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ValueError, ImageCms.PyCMSError):
        log.warning("A photo's colour profile is damaged, so its colours are read as sRGB")
        return None
    if mode == "RGB":  # most profiles are sRGB, under one of many names
        converted = np.asarray(transform.apply(Image.fromarray(_TEST_COLOURS)), int)
        if np.abs(converted - _TEST_COLOURS).max() <= 2:
            return None
    return transform
