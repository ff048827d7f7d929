"""The part of a photo that the trap counts in. Nothing outside it leaves the trap."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from trapwatch_core.arrays import Pixels
from trapwatch_core.vision.photos import Photo

_LARGE_FRAME = 6_000_000  # pixels; a larger one is kept at half its size


@dataclass(frozen=True)
class Region:
    pixels: Pixels
    shrink: int
    edges: tuple[int, int, int, int]  # x0, y0, x1, y1 in the frame
    frame_size: tuple[int, int]

    @classmethod
    def of(cls, photo: Photo, shares: Sequence[float] = (0, 0, 1, 1)) -> "Region":
        """`shares` are left, top, right and bottom."""
        size = width, height = photo.width, photo.height
        shrink = 1 if width * height <= _LARGE_FRAME else 2
        x0, y0, x1, y1 = (round(share * side) for share, side in zip(shares, size * 2, strict=True))
        x0, y0 = min(x0, max(width - 8, 0)), min(y0, max(height - 8, 0))
        x1, y1 = min(max(x1, x0 + 8), width), min(max(y1, y0 + 8), height)
        pixels = photo.pixels(shrink)[y0 // shrink : y1 // shrink, x0 // shrink : x1 // shrink]
        return cls(np.ascontiguousarray(pixels), shrink, (x0, y0, x1, y1), size)

    @property
    def area(self) -> int:
        x0, y0, x1, y1 = self.edges
        return (x1 - x0) * (y1 - y0)

    def in_black_frame(self) -> Pixels:
        """The whole frame, black outside the region."""
        width, height = (side // self.shrink for side in self.frame_size)
        x0, y0 = (edge // self.shrink for edge in self.edges[:2])
        rows, columns = self.pixels.shape[:2]
        return np.pad(self.pixels, ((y0, height - y0 - rows), (x0, width - x0 - columns), (0, 0)))

    def repeats(self, other: "Region") -> bool:
        """A working sensor never gives the same noise twice. A few rows nearly always show that."""
        return all(np.array_equal(self.pixels[::step], other.pixels[::step]) for step in (256, 1))


def small_jpeg(pixels: Pixels, longest_side: int) -> str:
    """In base64."""
    image = Image.fromarray(pixels)
    image.thumbnail((longest_side, longest_side))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=85, optimize=True)
    return base64.b64encode(jpeg.getvalue()).decode()
