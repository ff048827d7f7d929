"""Turns the finder network's output into boxes.

The network gives five numbers for each cell of 4 x 4 pixels: the logit of "an insect is centred
here", the offset from the cell to that centre, and the logarithms of its width and height.
"""

import math

import numpy as np

from trapwatch_core.arrays import Floats
from trapwatch_core.vision.boxes import Found

CELL = 4
SIDE_MULTIPLE = 32  # the network's coarsest stride
UNIT_SIZE = 16.0  # the side of a box whose logarithm is 0, in pixels
OFFSET_UNIT = 0.25  # offsets are in quarters of the box's own side, so all sizes train alike
_AROUND = np.array([(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1)])


def read_peaks(cells: Floats, min_score: float) -> Found:
    """One box for each local maximum of the (rows, columns, 5) output."""
    rows, columns = cells.shape[:2]
    flat = cells.reshape(-1, 5)
    min_score = min(max(min_score, 1e-3), 1 - 1e-6)
    strong = np.flatnonzero(flat[:, 0] >= math.log(min_score / (1 - min_score)))
    y = np.clip(strong[:, None] // columns + _AROUND[:, 0], 0, rows - 1)
    x = np.clip(strong[:, None] % columns + _AROUND[:, 1], 0, columns - 1)
    is_peak = flat[strong, 0] >= flat[y * columns + x, 0].max(axis=1)
    y, x = y[is_peak], x[is_peak]

    around = flat[y * columns + x]
    scores = 1 / (1 + np.exp(-np.maximum(around[..., 0], -30)))
    sides = UNIT_SIZE * np.exp(np.minimum(around[..., 3:], 5))
    middles = (np.stack([x, y], axis=-1) + 0.5) * CELL + around[..., 1:3] * sides * OFFSET_UNIT
    # The peak's neighbours vote on its box, which steadies it from frame to frame.
    votes = scores[..., None] ** 3
    boxes = (np.concatenate([middles - sides / 2, middles + sides / 2], axis=-1) * votes).sum(axis=1)
    return Found((boxes / votes.sum(axis=1)).astype(np.float32), scores[:, 4])
