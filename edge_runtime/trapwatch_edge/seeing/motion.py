"""How a card moved between two frames. Points are complex numbers, x + iy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trapwatch_core.arrays import Boxes
from trapwatch_core.vision.boxes import centres

Points = NDArray[np.complexfloating[Any, Any]]

# How readily a fit uses each freedom: shift (2), zoom, turn, stretch (2), tilt (2). With few insects to
# go by, this keeps it to the simplest motion that explains them.
_FREEDOM = np.array([10, 10, 0.05, 0.05, 0.005, 0.005, 0.01, 0.01])
_POSITION_NOISE = 0.001  # like the above, in units of the frame's size


def points_of(boxes: Boxes) -> Points:
    x, y = centres(boxes).T
    points: Points = x + 1j * y
    return points


@dataclass(frozen=True, eq=False)
class Motion:
    """A homography: all that a flat card can do in front of a camera."""

    matrix: NDArray[np.float64]

    @classmethod
    def similarity(cls, turn_and_zoom: complex = 1, shift: complex = 0) -> "Motion":
        a, b = turn_and_zoom.real, turn_and_zoom.imag
        return cls(np.array([[a, -b, shift.real], [b, a, shift.imag], [0, 0, 1]], np.float64))

    def then(self, other: "Motion") -> "Motion":
        return Motion(other.matrix @ self.matrix)

    def reversed(self) -> "Motion":
        return Motion(np.linalg.inv(self.matrix).astype(np.float64))

    def move(self, points: Points) -> Points:
        x, y, w = self.matrix @ np.stack([points.real, points.imag, np.ones(len(points))])
        moved: Points = (x + 1j * y) / w
        return moved

    def move_boxes(self, boxes: Boxes) -> Boxes:
        """Each box is moved as the ellipse inside it, since turning its corners would make it grow."""
        if self is STILL:
            return boxes
        before = points_of(boxes)
        after = self.move(before)
        across = self.move(before + (boxes[:, 2] - boxes[:, 0]) / 2) - after
        down = self.move(before + 1j * (boxes[:, 3] - boxes[:, 1]) / 2) - after
        half = np.stack([np.hypot(across.real, down.real), np.hypot(across.imag, down.imag)], axis=1)
        middle = np.stack([after.real, after.imag], axis=1)
        return np.hstack([middle - half, middle + half])

    def refined(self, before: Points, after: Points, frame_size: float) -> "Motion":
        """Corrected so that `before` lands closer to `after`: one step of damped least squares."""
        origin = complex(after.mean())
        z = (self.move(before) - origin) / frame_size
        error = (after - origin) / frame_size - z
        one = np.ones_like(z)
        effects = np.stack([one, 1j * one, z, 1j * z, z.conj(), 1j * z.conj(), -z * z.real, -z * z.imag], 1)
        normal = (effects.conj().T @ effects).real + np.diag((_POSITION_NOISE / _FREEDOM) ** 2)
        x, y, zoom, turn, a, b, g, h = np.linalg.solve(normal, (effects.conj().T @ error).real)
        correction = Motion(np.array([[1 + zoom + a, b - turn, x], [b + turn, 1 + zoom - a, y], [g, h, 1]]))
        there = Motion.similarity(1 / frame_size, -origin / frame_size)
        return self.then(there).then(correction).then(Motion.similarity(frame_size, origin))


STILL = Motion.similarity()
