"""What all drawings are made of. A mask is uint8 (height, width); a cutout is uint8 RGBA."""

import cv2
import numpy as np

from trapwatch_core.arrays import Array, Floats, Pixels
from trapwatch_train.augment import Random

WHITE = (255,)
_NATURAL_COLOURS = np.array(
    [
        (25, 22, 20),
        (50, 40, 32),
        (85, 55, 35),
        (125, 85, 50),
        (165, 130, 85),
        (205, 140, 55),
        (105, 100, 95),
        (160, 155, 145),
        (215, 205, 170),
        (235, 232, 222),
        (125, 145, 65),
    ]
)


def natural_colour(random: Random) -> Floats:
    """Of an insect, a leaf or soil."""
    return np.asarray(random.choice(_NATURAL_COLOURS) * random.uniform(0.9, 1.08, 3), np.float32)


def noise(random: Random, side: int, cells: int | tuple[int, int]) -> Floats:
    """Smooth noise of about unit spread, with this many bumps down and across."""
    coarse = random.standard_normal(np.broadcast_to(cells, 2), np.float32)
    return np.asarray(cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC), np.float32)


def blank(side: int) -> Array:
    return np.zeros((side, side), np.uint8)


def paint(pixels: Pixels, mask: Array, colour: Array, opacity: float = 1, blur: float = 0) -> None:
    """Lay a colour, or a picture of the same size, over `pixels` where the mask is set."""
    weight = mask.astype(np.float32) * np.float32(opacity / 255)
    if blur:
        weight = np.asarray(cv2.GaussianBlur(weight, (0, 0), blur), np.float32)
    if colour.ndim == 1:
        colour = cv2.add(np.zeros_like(pixels), (*map(float, colour), 0))
    pixels[:] = cv2.blendLinear(pixels, colour, 1 - weight, weight)


def shaded(pixels: Array, light: Floats) -> Pixels:
    """Each pixel times its share of the light."""
    light = light.astype(np.float32).clip(0)
    return np.asarray(cv2.multiply(pixels, cv2.merge([light] * 3), dtype=cv2.CV_8U), np.uint8)


def textured(colour: Floats, light: Floats) -> Pixels:
    return np.asarray(cv2.convertScaleAbs(cv2.merge([light.clip(0) * float(c) for c in colour])), np.uint8)


def points(xy: Array) -> list[Array]:
    return [np.rint(xy).astype(np.int32)]


def rosette(random: Random, centre: Floats, radius: float, lobes: int, depth: float) -> Array:
    """The outline of a disc, a gear or a flower."""
    angles = np.linspace(0, 2 * np.pi, 96)
    reach = radius * (1 - depth + depth * np.abs(np.cos(lobes * angles / 2 + random.uniform(0, 3))))
    return np.asarray(
        centre + np.c_[np.cos(angles), np.sin(angles) * random.uniform(0.8, 1)] * reach[:, None]
    )
