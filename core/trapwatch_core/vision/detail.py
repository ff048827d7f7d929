"""Pictures at full detail for a person to look at, in little memory.

A JPEG keeps its colour at half size. So a large one's full-size brightness, with the colour of the half-size
copy that was searched, is the same picture in a third of the memory.
"""

import io

import numpy as np
import simplejpeg
from PIL import Image

from trapwatch_core.arrays import Boxes, Pixels
from trapwatch_core.vision.photos import Photo

Edges = tuple[int, int, int, int]  # x0, y0, x1, y1
_SMALLEST_CROP, _LARGEST_CROP = 64, 384  # pixels, with the margin
_QUALITY = 88


def with_margin(photo: Photo, box: Boxes, within: Edges | None = None) -> tuple[bytes, Edges]:
    """A JPEG of an insect and the card around it, and the insect's box in that."""
    low, high = np.reshape(within or (0, 0, photo.width, photo.height), (2, 2))
    start = np.rint(box[:2]).astype(int).clip(low, high - 1)
    end = np.rint(box[2:]).astype(int).clip(start + 1, high)
    margins = (max(2 * (end - start).max(), _SMALLEST_CROP) - (end - start)) // 2
    corner = np.maximum(start - margins, low)
    image = _window(photo, *corner.tolist(), *np.minimum(end + margins, high).tolist())
    full_width = image.width
    image.thumbnail((_LARGEST_CROP, _LARGEST_CROP))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=90, optimize=True)
    inner = np.r_[start - corner, end - corner] * image.width / full_width
    left, top, right, bottom = np.rint(inner).astype(int).tolist()
    return jpeg.getvalue(), (left, top, right, bottom)


def full_jpeg(photo: Photo, within: Edges) -> bytes:
    """The whole frame, black outside those edges."""
    if (
        photo.width % 2 or photo.height % 2 or (brightness := photo.brightness()) is None
    ):  # planes must be even
        return bytes(
            simplejpeg.encode_jpeg(_masked(photo.pixels(), within, 0), _QUALITY, colorsubsampling="420")
        )
    half = photo.pixels(2)
    colour = np.empty((2, *half.shape[:2]), np.uint8)
    for top in range(0, len(half), 256):
        strip = np.asarray(Image.fromarray(half[top : top + 256]).convert("YCbCr"))
        colour[:, top : top + 256] = np.moveaxis(strip[..., 1:], 2, 0)
    x0, y0, x1, y1 = (-(-edge // 2) for edge in within)
    planes = _masked(brightness, within, 0), *(_masked(one, (x0, y0, x1, y1), 128) for one in colour)
    return bytes(simplejpeg.encode_jpeg_yuv_planes(*planes, _QUALITY))


def _window(photo: Photo, x0: int, y0: int, x1: int, y1: int) -> Image.Image:
    if (brightness := photo.brightness()) is None:
        return Image.fromarray(photo.pixels()[y0:y1, x0:x1])
    half = Image.fromarray(photo.pixels(2)[y0 // 2 : -(-y1 // 2), x0 // 2 : -(-x1 // 2)]).convert("YCbCr")
    shown = x0 % 2 / 2, y0 % 2 / 2, x1 / 2 - x0 // 2, y1 / 2 - y0 // 2
    _, blue, red = half.resize((x1 - x0, y1 - y0), Image.Resampling.BILINEAR, shown).split()
    return Image.merge("YCbCr", (Image.fromarray(brightness[y0:y1, x0:x1]), blue, red)).convert("RGB")


def _masked(pixels: Pixels, within: Edges, outside: int) -> Pixels:
    x0, y0, x1, y1 = within
    if (x0, y0, y1, x1) == (0, 0, *pixels.shape[:2]):
        return np.ascontiguousarray(pixels)
    masked = np.full(pixels.shape, outside, np.uint8)
    masked[y0:y1, x0:x1] = pixels[y0:y1, x0:x1]
    return masked
