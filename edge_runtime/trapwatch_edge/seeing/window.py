"""Parts of a frame, which the recogniser sees in one go and at the scale of the whole frame."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from trapwatch_core.arrays import Array, Boxes, Pixels
from trapwatch_core.vision.boxes import Found, centres, intersection
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.inference.recogniser import Recogniser

Edges = tuple[int, int, int, int]  # x0, y0, x1, y1 in the frame
_LARGE_FRAME = 6_000_000  # pixels
_GRID = 64  # parts start on the finder's coarsest cells


def decoded_shrink(photo: Photo) -> int:
    """A second decode costs as much as the first, so all parts are cut from this one size."""
    return 1 if photo.width * photo.height <= _LARGE_FRAME else 2


def edges_of(photo: Photo, region: Sequence[float]) -> Edges:
    """`region` is left, top, right and bottom, as shares of the frame."""
    width, height = photo.width, photo.height
    x0, y0, x1, y1 = (round(share * side) for share, side in zip(region, (width, height) * 2, strict=True))
    x0, y0 = min(x0, max(width - 8, 0)) // 8 * 8, min(y0, max(height - 8, 0)) // 8 * 8
    return x0, y0, min(max(x1, x0 + 8), width), min(max(y1, y0 + 8), height)


class Strip(Photo):
    """Parts side by side. It keeps the frame's width and height, since those decide the scale."""

    def __init__(self, whole: Photo, parts: Sequence[Edges]) -> None:
        super().__init__(whole.name, whole.width, whole.height)
        self.whole = whole
        self.parts = parts
        self.lefts = [0]  # where each part starts in the strip
        for x0, _, x1, _ in parts[:-1]:
            self.lefts.append(self.lefts[-1] - (x0 - x1) // _GRID * _GRID)
        self._laid: dict[int, Pixels] = {}

    def pixels(self, shrink: int = 1) -> Pixels:
        if shrink not in self._laid:
            if shrink > decoded_shrink(self.whole):
                self._laid[shrink] = np.asarray(Image.fromarray(self.pixels(shrink // 2)).reduce(2))
            else:
                self._laid[shrink] = self._lay(shrink)
        return self._laid[shrink]

    def _lay(self, shrink: int) -> Pixels:
        pixels = self.whole.pixels(shrink)
        cuts = [
            pixels[y0 // shrink : y1 // shrink, x0 // shrink : x1 // shrink] for x0, y0, x1, y1 in self.parts
        ]
        strip = np.zeros((max(map(len, cuts)), self.lefts[-1] // shrink + cuts[-1].shape[1], 3), np.uint8)
        for left, cut in zip(self.lefts, cuts, strict=True):
            strip[: len(cut), left // shrink :][:, : cut.shape[1]] = cut
        return strip


class Window:
    """Boxes go in and come out in the frame's pixels."""

    def __init__(self, whole: Photo, parts: Sequence[Edges]) -> None:
        strip = Strip(whole, parts)
        self.photo = whole if list(parts) == [(0, 0, whole.width, whole.height)] else strip
        self.parts: Boxes = np.array(parts, np.float32)
        self._lefts = strip.lefts
        self._shifts = np.array(
            [(x0 - left, y0) * 2 for (x0, y0, _, _), left in zip(parts, strip.lefts, strict=True)], np.float32
        )

    def find(self, recogniser: Recogniser, min_score: float) -> Found:
        found = recogniser.find(self.photo, min_score)
        homes = np.searchsorted(self._lefts[1:], centres(found.boxes)[:, 0], side="right")
        return Found(found.boxes + self._shifts[homes], found.scores)

    def part_of(self, boxes: Boxes) -> Boxes:
        """For each box, the edges of the part that it lies in."""
        return np.asarray(self.parts[self._homes(boxes)])

    def local(self, boxes: Boxes) -> Boxes:
        """The same boxes in the pixels of `photo`."""
        return np.asarray(boxes - self._shifts[self._homes(boxes)])

    def _homes(self, boxes: Boxes) -> Array:
        return np.asarray(intersection(self.parts[:, None], boxes).argmax(axis=0))
