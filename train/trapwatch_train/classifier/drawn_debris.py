"""Drawn debris. Real cards hold too little of it that is as pale or as colourful as the species."""

import cv2
import numpy as np

from trapwatch_core.arrays import Pixels
from trapwatch_train.augment import Random, log_uniform

_FLAKE_COLOURS = np.array(
    [(215, 170, 95), (235, 175, 70), (150, 110, 55), (125, 150, 60), (125, 125, 95), (225, 200, 130)]
)


def add_glint(random: Random, crop: Pixels) -> Pixels:
    """Light caught in the glue: pale like a whitefly, but a streak, a spatter or a haze."""
    side = 64
    light = np.zeros((side, side), np.uint8)
    kind = random.integers(3)
    for _ in range(random.integers(1, 4) if kind == 0 else random.integers(4, 10) if kind == 1 else 1):
        steps = random.normal(0, 2, (random.integers(6, 14) if kind == 0 else 2, 2)) + random.normal(
            0, 2.2, 2
        )
        path = steps.cumsum(axis=0)
        path += side / 2 - path.mean(axis=0) + random.normal(0, 2 if kind == 2 else 7, 2)
        thickness = random.integers(12, 30) if kind == 2 else random.integers(1, 5)
        cv2.polylines(light, [path.astype(np.int32)], False, (255,), int(thickness), cv2.LINE_AA)
    soft = cv2.GaussianBlur(light, (0, 0), random.uniform(5, 9) if kind == 2 else random.uniform(0.4, 1.4))
    opacity = soft[..., None] / 255 * random.uniform(0.25, 0.4 if kind == 2 else 0.95)
    card = cv2.resize(np.ascontiguousarray(crop), (side, side))
    return np.asarray(card + opacity * (np.array([255, 250, 225]) - card), np.uint8)


def add_flake(random: Random, crop: Pixels) -> Pixels:
    """A scrap of leaf, petal or soil: an outline with no legs and no symmetry, mottled."""
    side, corners = 64, random.integers(4, 11)
    angles = np.sort(random.uniform(0, 2 * np.pi, corners))
    outline = (
        np.c_[np.cos(angles), np.sin(angles)]
        * random.uniform(0.5, 1, (corners, 1))
        * (1, random.uniform(0.35, 1))
    )
    outline = (outline - outline.mean(axis=0)) * random.uniform(16, 34) + side / 2
    shape = cv2.fillPoly(np.zeros((side, side), np.uint8), [outline.astype(np.int32)], (255,), cv2.LINE_AA)
    opacity = (
        cv2.GaussianBlur(shape, (0, 0), random.uniform(0.5, 1.6))[..., None] / 255 * random.uniform(0.6, 1)
    )
    grain = random.normal(1, log_uniform(random, 0.04, 0.25), random.integers(3, 20, 2))
    colour = random.choice(_FLAKE_COLOURS) * random.uniform(0.92, 1.08, 3)
    flake = colour * cv2.resize(grain, (side, side), interpolation=cv2.INTER_CUBIC)[..., None]
    card = cv2.resize(np.ascontiguousarray(crop), (side, side))
    return np.asarray((card + opacity * (flake - card)).clip(0, 255), np.uint8)
