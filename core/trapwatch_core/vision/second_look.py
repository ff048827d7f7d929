"""A second, closer look at each candidate: is it an insect, and where exactly does it end?

Wings and legs tell an insect from dirt, and are a pixel or two wide. Seeing the whole frame at that
detail would cost four times as much, so a small verifier network sees only the candidates.
"""

from collections.abc import Callable

import numpy as np

from trapwatch_core.arrays import Boxes, Floats, Pixels
from trapwatch_core.vision.boxes import Found, sizes

# (n, SIDE, SIDE, 3) -> (n, 5): a logit, and how far to move each edge, in units of EDGE_UNIT.
Verifier = Callable[[Pixels], Floats]

SIDE = 32
BATCH = 256
EDGE_UNIT = 0.2  # of the box's side
WORTH_A_LOOK = 0.2  # the least first score
_WEIGHT = 0.45  # of the second look in the final score
_STEPS = ((np.arange(SIDE, dtype=np.float32) + 0.5) / SIDE - 0.5) * 1.3 + 0.5  # across the box and its margin


def close_ups(pixels: Pixels, boxes: Boxes) -> Pixels:
    """The nearest pixels on a grid over each box. One gather: resizing crops one by one takes longer."""
    height, width = pixels.shape[:2]
    x = (boxes[:, :1] + (boxes[:, 2:3] - boxes[:, :1]) * _STEPS).astype(np.intp).clip(0, width - 1)
    y = (boxes[:, 1:2] + (boxes[:, 3:] - boxes[:, 1:2]) * _STEPS).astype(np.intp).clip(0, height - 1)
    return np.asarray(pixels.reshape(-1, 3).take((y * width)[:, :, None] + x[:, None, :], axis=0))


def look_again(verifier: Verifier, pixels: Callable[[], Pixels], shrink: int, found: Found) -> Found:
    """`pixels` gives the photo at `shrink`. It is not called if nothing is worth a look."""
    # A close-up of a large insect would show less than the first look saw, so its score stands.
    is_small = sizes(found.boxes) <= 4 * SIDE * shrink
    boxes, scores = found.boxes.copy(), np.where(is_small, (1 - _WEIGHT) * found.scores, found.scores)
    candidates = np.flatnonzero(is_small & (found.scores >= WORTH_A_LOOK))
    for start in range(0, len(candidates), BATCH):
        chosen = candidates[start : start + BATCH]
        answers = verifier(close_ups(pixels(), boxes[chosen] / shrink))
        belief = 1 / (1 + np.exp(-answers[:, 0].clip(-30, 30)))
        sides = np.tile(boxes[chosen, 2:] - boxes[chosen, :2], 2)
        scores[chosen] += _WEIGHT * belief
        # Part of the way, since the first box was made with more of the surroundings in view.
        boxes[chosen] += 0.7 * answers[:, 1:].clip(-2, 2) * EDGE_UNIT * sides
    return Found(boxes, scores)
