"""Pairs boxes that show the same thing, without comparing every box with every other."""

import numpy as np

from trapwatch_core.arrays import Array, Boxes, Floats
from trapwatch_core.vision.boxes import sizes
from trapwatch_edge.seeing.motion import Points, points_of


def pairs_within(a: Points, b: Points, radius: Floats) -> tuple[Array, Array]:
    """All (i, j) for which b[j] is within radius[i] of a[i]."""
    by_x = np.argsort(b.real)
    first = np.searchsorted(b.real[by_x], a.real - radius)
    counts = np.searchsorted(b.real[by_x], a.real + radius, side="right") - first
    i = np.repeat(np.arange(len(a)), counts)
    j = by_x[np.arange(len(i)) - np.repeat(np.cumsum(counts) - counts - first, counts)]
    near = np.abs(a[i] - b[j]) <= radius[i]
    return i[near], j[near]


def likely_pairs(a: Boxes, b: Boxes, reach: Floats, size_ratio: float) -> tuple[Array, Array]:
    """Indices of boxes that may show the same thing, the most alike first.

    Centres may be `reach` apart, in pixels for each box of `a`, and sizes may differ by `size_ratio`.
    """
    points_a, points_b = points_of(a), points_of(b)
    i, j = pairs_within(points_a, points_b, reach)
    size_a, size_b = np.maximum(sizes(a), 1)[i], np.maximum(sizes(b), 1)[j]
    size_gap = np.abs(np.log(size_a / size_b))
    order = np.argsort(np.abs(points_a[i] - points_b[j]) / size_a + size_gap / 2)
    order = order[size_gap[order] <= np.log(size_ratio)]
    return i[order], j[order]


def pair_up(a: Boxes, b: Boxes, reach: Floats, size_ratio: float) -> tuple[Array, Array]:
    """Of the likely pairs, the best that use each box once."""
    i, j = likely_pairs(a, b, reach, size_ratio)
    partner: dict[int, int] = {}
    taken: set[int] = set()
    for from_a, from_b in zip(i.tolist(), j.tolist(), strict=True):
        if from_a not in partner and from_b not in taken:
            partner[from_a] = from_b
            taken.add(from_b)
    return np.array(list(partner), int), np.array(list(partner.values()), int)
