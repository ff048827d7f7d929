"""Moves tracks with the card, and pairs boxes. Points are complex numbers, and a motion is a homography."""

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import cKDTree

from trapwatch_core.arrays import Array, Boxes
from trapwatch_core.vision.boxes import centres, sizes
from trapwatch_edge.tracking.state import Tracks

Motion = Array  # 3 x 3


def points_of(boxes: Boxes) -> Array:
    return np.asarray(centres(boxes) @ np.array([1, 1j]))


def xy(points: Array) -> Array:
    return np.column_stack([points.real, points.imag])


def turn_and_shift(turn: complex, shift: complex = 0) -> Motion:
    """The size of `turn` is the zoom."""
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag], [0, 0, 1]])


def move(motion: Motion, points: Array) -> tuple[Array, Array]:
    """Where the points go, and the turn and zoom at each."""
    (a, b, _), (c, d, _), (g, h, _) = motion
    x, y, w = motion @ np.array([points.real, points.imag, np.ones(len(points))])
    w = np.where(np.abs(w) > 1e-6, w, 1e-6)
    moved = (x + 1j * y) / w
    return moved, (a + d + 1j * (c - b) - moved * (g - 1j * h)) / (2 * w)


def move_tracks(motion: Motion, tracks: Tracks) -> Tracks:
    tracks = tracks.copy()
    middles, _ = move(motion, points_of(tracks["box"]))
    tracks["point"], turn = move(motion, tracks["point"])
    # A box turns as the ellipse inside it does, since turning its corners would make it grow.
    width, height = (tracks["box"][:, 2:] - tracks["box"][:, :2]).T / 2
    halves = np.hypot(xy(width * turn), xy(1j * height * turn))
    tracks["box"] = np.hstack([xy(middles) - halves, xy(middles) + halves])
    tracks["radius"] *= abs(turn)
    tracks["turned"] += np.angle(turn)
    return tracks


def neighbours(points: Array, among: Array) -> Array:
    """From each point, the ways to its three nearest others. The point itself is `among` them."""
    _, nearest = cKDTree(xy(among)).query(xy(points), [2, 3, 4])
    return np.asarray(among[nearest] - points[:, None] + 1e-3)


def pair(known: Boxes, seen: Boxes, reach: float, size_ratio: float) -> tuple[Array, Array]:
    """The indices of the pairs that fit best overall. `reach` is in sizes of the known box."""
    if not len(known) or not len(seen):
        return np.zeros(0, int), np.zeros(0, int)
    own = np.maximum(sizes(known), 1)[:, None]
    distance, j = cKDTree(centres(seen)).query(centres(known), list(range(1, min(len(seen), 6) + 1)))
    size_gap = np.abs(np.log(np.maximum(sizes(seen), 1)[j] / own))
    i, k = np.nonzero((distance <= reach * own) & (size_gap <= np.log(size_ratio)))
    rows = np.arange(len(known))  # each may stay unpaired, in a column of its own
    costs = np.r_[1 + (distance / own + size_gap / 2)[i, k], np.full(len(rows), 3 + reach)]
    places = np.r_[i, rows].astype(np.int32), np.r_[j[i, k], len(seen) + rows].astype(np.int32)
    left, right = min_weight_full_bipartite_matching(csr_matrix((costs, places)))
    return left[right < len(seen)], right[right < len(seen)]
