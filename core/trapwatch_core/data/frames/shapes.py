"""The upright box around each kind of shape that people draw."""

import numpy as np
from numpy.typing import ArrayLike

from trapwatch_core.arrays import Boxes


def around_points(points: ArrayLike) -> Boxes:
    xy = np.array(points, float).reshape(-1, 2)
    return np.hstack([xy.min(axis=0), xy.max(axis=0)])


def around_turned(box: ArrayLike, degrees: float, is_ellipse: bool = False) -> Boxes:
    """For a box, or the ellipse in it, that is turned around its middle."""
    first, last = np.array(box, float).reshape(2, 2)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    reach = np.array([[cos, sin], [sin, cos]]) * (last - first) / 2
    half = np.linalg.norm(reach, 2 if is_ellipse else 1, axis=1)
    return np.hstack([(first + last) / 2 - half, (first + last) / 2 + half])
