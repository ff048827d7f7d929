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

    def __getitem__(self, index: Array | np.bool_) -> "Found":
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


def touching_pairs(boxes: Boxes) -> tuple[Array, Array]:
    """Indices (i, j), i < j, of boxes that overlap. A sweep along x, so a crowded card stays cheap."""
    order = np.argsort(boxes[:, 0], kind="stable")
    places = np.arange(len(boxes))
    followers = np.maximum(np.searchsorted(boxes[order, 0], boxes[order, 2]) - places - 1, 0)
    left = np.repeat(places, followers)
    right = left + 1 + np.arange(len(left)) - np.repeat(np.cumsum(followers) - followers, followers)
    a, b = order[left], order[right]
    touch = (boxes[a, 1] < boxes[b, 3]) & (boxes[b, 1] < boxes[a, 3])
    return np.minimum(a, b)[touch], np.maximum(a, b)[touch]


def drop_duplicates(found: Found, max_iou: float) -> Found:
    """Best first, without the boxes that overlap a better one that was kept."""
    found = found[np.argsort(-found.scores, kind="stable")]
    better, worse = touching_pairs(found.boxes)
    same = iou(found.boxes[better], found.boxes[worse]) > max_iou
    keep = np.ones(len(found), bool)
    for first, second in sorted(zip(better[same].tolist(), worse[same].tolist(), strict=True)):
        if keep[first]:
            keep[second] = False
    return found[keep]
