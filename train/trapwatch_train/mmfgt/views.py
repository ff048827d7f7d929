"""Views of a photo for supervised training."""

import zlib

import numpy as np

from trapwatch_core.arrays import Pixels
from trapwatch_core.vision.crops import to_squares
from trapwatch_train import augment


def random_view(random: augment.Random, picture: Pixels) -> Pixels:
    """An insect may face any way, and fill more of the frame."""
    return augment.any_side_up(random, augment.part_of(random, picture, 0.65))


def fixed_views(picture: Pixels, count: int, side: int) -> Pixels:
    """The photo itself, then random views that depend on its pixels alone, so that they can be cached."""
    random = np.random.default_rng(zlib.crc32(picture.tobytes()))
    return to_squares([picture, *(random_view(random, picture) for _ in range(count - 1))], side)
