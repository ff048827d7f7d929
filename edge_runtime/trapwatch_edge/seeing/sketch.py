"""A small copy of a frame in which a whitefly is still three pixels wide. Frames are compared by it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trapwatch_core.arrays import Boxes, Floats, Pixels
from trapwatch_core.vision.finding import first_shrink
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.seeing.motion import Motion
from trapwatch_edge.seeing.window import Edges, decoded_shrink

_TOO_SMALL_TO_SHRINK = 64


@dataclass(frozen=True)
class Sketch:
    planes: Pixels  # (3, height, width), since numpy is slow across a short last axis
    to_frame: Motion
    step: int  # the frame's pixels for each of these

    @classmethod
    def of(cls, photo: Photo, edges: Edges) -> "Sketch":
        shrink = decoded_shrink(photo)
        x0, y0, x1, y1 = (edge // shrink for edge in edges)
        pixels = photo.pixels(shrink)[y0:y1, x0:x1]
        factor = 2 * first_shrink(photo.width, photo.height) // shrink
        if min(pixels.shape[:2]) < _TOO_SMALL_TO_SHRINK:
            factor = 1
        step = factor * shrink
        return cls(_shrunk(pixels, factor), Motion.similarity(step, complex(*edges[:2])), step)

    def place_of(self, box: Boxes, margin: int) -> tuple[slice, slice]:
        """The rows and columns of a box of the frame."""
        left, top = self.to_frame.matrix[:2, 2]
        x0, y0, x1, y1 = (round(edge) for edge in ((box - (left, top, left, top)) / self.step).tolist())
        height, width = self.planes.shape[1:]
        x0, y0 = min(max(x0 - margin, 0), width - 1), min(max(y0 - margin, 0), height - 1)
        return slice(y0, min(max(y1 + margin, y0 + 1), height)), slice(
            x0, min(max(x1 + margin, x0 + 1), width)
        )

    def patch(self, box: Boxes, margin: int) -> Pixels:
        rows, columns = self.place_of(box, margin)
        return self.planes[:, rows, columns]

    def contrast_in(self, box: Boxes) -> float:
        return contrast(self.patch(box, 1)) / self.brightness

    def shade_of(self, box: Boxes) -> float:
        return float(self.patch(box, 0).mean()) / self.brightness

    @cached_property
    def colour(self) -> Floats:
        """That of the background."""
        sample = np.sort(self.planes[:, ::16, ::16].reshape(3, -1))
        return sample[:, sample.shape[1] // 2].astype(float)

    @cached_property
    def brightness(self) -> int:
        """Of the brightest twentieth, in the brightest channel."""
        sample = np.sort(self.planes[:, ::8, ::8].max(axis=0), axis=None, kind="stable")
        return int(sample[len(sample) * 19 // 20])


def contrast(planes: Pixels) -> int:
    """From darkest to lightest, in the channel where that is most."""
    return int((planes.max(axis=(1, 2)) - planes.min(axis=(1, 2))).max())


def _shrunk(pixels: Pixels, factor: int) -> Pixels:
    """The mean of four pixels in each square: a true mean takes as long as decoding the JPEG."""
    height, width = (side // factor for side in pixels.shape[:2])
    lines = pixels.reshape(len(pixels), -1)
    first, second = factor // 4, factor // 4 + factor // 2
    rows = lines[first::factor][:height] >> 2
    rows += lines[second::factor][:height] >> 2
    sums = rows[:, 3 * first : rows.shape[1] - 3 * (second - first)] + rows[:, 3 * second :]
    planes: Pixels = np.stack([sums[:, channel :: 3 * factor][:, :width] for channel in range(3)])
    planes += 2  # what the divisions dropped
    return planes
