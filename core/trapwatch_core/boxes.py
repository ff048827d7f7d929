"""Geometry of boxes given as x0, y0, x1, y1."""

from dataclasses import dataclass

import numpy as np

from trapwatch_core.arrays import Array, Boxes, Floats


@dataclass(frozen=True)
class Found:
    """What a finder found, as parallel arrays."""

    boxes: Boxes
    scores: Floats

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Array) -> "Found":
        return Found(self.boxes[index], self.scores[index])

    @staticmethod
    def join(parts: "list[Found]") -> "Found":
        return Found(np.concatenate([p.boxes for p in parts]), np.concatenate([p.scores for p in parts]))


def centres(boxes: Boxes) -> Floats:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def areas(boxes: Boxes) -> Floats:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def sizes(boxes: Boxes) -> Floats:
    """The side of a square with each box's area."""
    return np.sqrt(areas(boxes))


def intersection(a: Boxes, b: Boxes) -> Floats:
    """Shared area, broadcast: `intersection(a[:, None], b)` compares all pairs."""
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    shared: Floats = np.maximum(width, 0) * np.maximum(height, 0)
    return shared


def iou(a: Boxes, b: Boxes) -> Floats:
    """Intersection over union, broadcast like `intersection`."""
    shared = intersection(a, b)
    return shared / np.maximum(areas(a) + areas(b) - shared, 1e-9)
