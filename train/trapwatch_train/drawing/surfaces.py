"""Empty traps: liners, sheets and platforms of any colour, with what is printed or lies on them."""

import string

import cv2
import numpy as np

from trapwatch_core.arrays import Floats, Pixels
from trapwatch_train.augment import Random, log_uniform
from trapwatch_train.drawing.paint import WHITE, blank, noise, paint, points, rosette, shaded, textured

_TRAP_COLOURS = np.array([(235, 205, 20), (50, 110, 205), (110, 170, 50), (190, 50, 40), (150, 140, 215)])


def trap_colour(random: Random) -> Floats:
    kind = random.random()
    if kind < 0.55:
        colour = random.uniform(130, 245) * random.uniform(0.93, 1.05, 3)
    elif kind < 0.85:
        colour = random.choice(_TRAP_COLOURS) * random.uniform(0.8, 1.1, 3)
    else:
        colour = random.uniform(30, 250, 3)
    return np.asarray(colour, np.float32)


def surface(random: Random, side: int) -> Pixels:
    light = 1 + noise(random, side, 2) * random.uniform(0, 0.08)
    light += noise(random, side, tuple(random.integers(8, side // 2, 2))) * log_uniform(random, 0.003, 0.05)
    pixels = textured(trap_colour(random), light)
    additions = {add_shapes: 0.35, add_grid: 0.3, add_print: 0.15, add_specks: 0.35, add_sheen: 0.2}
    for add, odds in additions.items():
        if random.random() < odds:
            add(random, pixels)
    return pixels


def add_shapes(random: Random, pixels: Pixels) -> None:
    """Coloured patches, flowers, rims and the edge of the liner."""
    side = len(pixels)
    for _ in range(random.integers(1, 5)):
        centre, radius = random.uniform(0, side, 2), log_uniform(random, 12, side)
        if random.random() < 0.3:
            size = (radius * 2, radius * log_uniform(random, 0.1, 2))
            outline = cv2.boxPoints((tuple(centre), size, random.uniform(0, 180)))
        else:
            outline = rosette(random, centre, radius, int(random.integers(4, 18)), random.uniform(0, 0.45))
        mask = cv2.fillPoly(blank(side), points(outline), WHITE, cv2.LINE_AA)
        if random.random() < 0.4:
            shadow = np.roll(mask, random.integers(-4, 5, 2), (0, 1))
            paint(pixels, shadow, np.zeros(3), random.uniform(0.2, 0.8), 1)
        paint(pixels, mask, trap_colour(random) * (0.2 if random.random() < 0.15 else 1))


def add_grid(random: Random, pixels: Pixels) -> None:
    side, mask = len(pixels), blank(len(pixels))
    angle = random.normal(0, 0.05) if random.random() < 0.7 else random.uniform(0, np.pi)
    pitch, width = log_uniform(random, 25, 200), round(log_uniform(random, 1, 7))
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    for along, across in (axes, axes[::-1]):
        for offset in np.arange(-side - random.uniform(0, pitch), side, pitch):
            ends = side / 2 + across * offset + np.outer((-side, side), along)
            cv2.polylines(mask, points(ends), False, WHITE, width, cv2.LINE_AA)
    paint(pixels, mask, random.uniform(0, 90, 3) * log_uniform(random, 0.3, 2), random.uniform(0.4, 1))


def add_print(random: Random, pixels: Pixels) -> None:
    """A maker's name, handwriting or a time stamp."""
    mask = blank(len(pixels))
    for _ in range(random.integers(1, 3)):
        signs = string.digits + ":-/ " + (string.ascii_letters if random.random() < 0.6 else "")
        text = "".join(random.choice(list(signs), random.integers(1, 12)))
        corner, size = random.integers((-20, 10), len(pixels)).tolist(), log_uniform(random, 0.35, 2)
        weight = max(round(size * random.uniform(1, 3)), 1)
        cv2.putText(mask, text, corner, int(random.integers(8)), size, WHITE, weight, cv2.LINE_AA)
    ink = np.full(3, 255) if random.random() < 0.25 else random.uniform(0, 110, 3) * random.random()
    paint(pixels, np.rot90(mask, int(random.integers(4))).copy(), ink, random.uniform(0.5, 1))


def add_specks(random: Random, pixels: Pixels) -> None:
    """Dust and stains."""
    side = len(pixels)
    fine = noise(random, side, int(random.integers(side // 5, side))) + 0.6 * noise(random, side, 5)
    mask = cv2.convertScaleAbs((fine - random.uniform(1.8, 3.2)).clip(0), alpha=400)
    paint(pixels, mask, random.uniform(20, 110) * np.array([1, 0.9, 0.7]), random.uniform(0.3, 0.9))


def add_sheen(random: Random, pixels: Pixels) -> None:
    """Glue in a hard light: glitter, or wrinkles with a bright side and a dark one."""
    side = len(pixels)
    if random.random() < 0.5:
        fine = (
            noise(random, side, tuple(random.integers(side // 9, side // 2, 2))) + noise(random, side, 3) / 2
        )
        mask = cv2.convertScaleAbs((fine - random.uniform(0.8, 2.2)).clip(0), alpha=600)
    else:
        waves = noise(random, side, tuple(random.integers(3, 16, 2)))
        ridges = (1 - np.abs(waves) / random.uniform(0.05, 0.15)).clip(0) * noise(random, side, 8).clip(0, 1)
        mask = cv2.convertScaleAbs(ridges, alpha=255)
    paint(pixels, np.roll(mask, random.integers(-2, 3, 2), (0, 1)), np.zeros(3), random.uniform(0, 0.4))
    paint(pixels, mask, np.full(3, 255), random.uniform(0.5, 1))


def add_shadow(random: Random, pixels: Pixels) -> None:
    """Of the trap's roof, or of leaves."""
    field = noise(random, len(pixels), int(random.integers(2, 6))) * log_uniform(random, 1, 20)
    pixels[:] = shaded(pixels, 1 - field.clip(0, 1) * random.uniform(0.15, 0.55))
