"""Things of an insect's size that are none: glare, drops, screws, lures, soil and scraps."""

import cv2
import numpy as np

from trapwatch_core.arrays import Array, Pixels
from trapwatch_train.augment import Random, log_uniform
from trapwatch_train.drawing.paint import (
    WHITE,
    blank,
    natural_colour,
    noise,
    paint,
    points,
    rosette,
    textured,
)

SIDE = 64
_MIDDLE = np.full(2, SIDE / 2)


def glare(random: Random) -> Pixels:
    """Light caught in the glue: pale like a whitefly, but a streak, a ring, a spatter or a white spot."""
    kind = random.choice(4, p=(0.4, 0.25, 0.15, 0.2))
    if kind == 3:
        axes = random.uniform(14, 28) * np.array([1, random.uniform(0.3, 1)])
        spot = cv2.ellipse(blank(SIDE), (tuple(_MIDDLE), tuple(2 * axes), 0), WHITE, -1, cv2.LINE_AA)
        return _cutout(np.full((SIDE, SIDE, 3), 255), cv2.GaussianBlur(spot, (0, 0), random.uniform(0.5, 3)))
    lines = blank(SIDE)
    for _ in range(random.integers(5, 25) if kind == 2 else random.integers(1, 4)):
        path = (_streak, _arc, _sparkle)[kind](random)
        cv2.polylines(lines, points(path), False, WHITE, int(random.integers(1, 5)), cv2.LINE_AA)
    shine = lines * (0.7 + 0.5 * noise(random, SIDE, int(random.integers(4, 12)))).clip(0.1, 1.5)
    core = cv2.GaussianBlur(shine, (0, 0), random.uniform(0.5, 1.8)) * random.uniform(0.8, 2)
    halo = cv2.GaussianBlur(shine, (0, 0), random.uniform(2, 5)) * random.uniform(0, 1.5)
    colour = np.full((SIDE, SIDE, 3), 255, np.uint8)
    if random.random() < 0.4:  # the dark lamp housing is mirrored too
        paint(
            colour, cv2.convertScaleAbs((core - 220).clip(0), alpha=4), random.uniform(70, 190) * np.ones(3)
        )
    return _cutout(colour, core + halo)


def glint(random: Random) -> Pixels:
    """Glare in close-up, for the classifier: thin broken highlights on a ridge or a drop, in rippled glue."""
    shine, ripples = blank(SIDE), blank(SIDE)
    draw = (_streak, _arc, _sparkle)[random.choice(3, p=(0.5, 0.4, 0.1))]
    for _ in range(random.integers(4, 16) if draw is _sparkle else random.integers(1, 4)):
        path = (draw(random) - _MIDDLE) * random.uniform(0.45, 1.3) + _MIDDLE
        cv2.polylines(shine, points(path), False, WHITE, int(log_uniform(random, 1, 4.6)), cv2.LINE_AA)
        for _ in range(random.integers(4)):
            echo = (path - _MIDDLE) * random.uniform(1, 2.2) + _MIDDLE + random.normal(0, 6, 2)
            cv2.polylines(ripples, points(echo), False, WHITE, int(random.integers(1, 4)), cv2.LINE_AA)
    broken = (0.8 + random.uniform(0.2, 0.6) * noise(random, SIDE, int(random.integers(5, 20)))).clip(0, 1.4)
    core = cv2.GaussianBlur(shine * broken, (0, 0), random.uniform(0.5, 1.6)) * random.uniform(0.45, 1.3)
    halo = cv2.GaussianBlur(shine * broken, (0, 0), random.uniform(2, 6)) * random.uniform(0.1, 1)
    sheen = cv2.GaussianBlur(ripples * broken, (0, 0), random.uniform(0.7, 2)) * random.uniform(0.05, 0.4)
    colour = np.full((SIDE, SIDE, 3), (255, random.uniform(240, 255), random.uniform(190, 255)), np.uint8)
    if random.random() < 0.5:  # the dark lamp housing is mirrored too
        dark = cv2.convertScaleAbs((core * (0.4 + noise(random, SIDE, 12)) - 110).clip(0), alpha=2)
        paint(colour, dark, random.uniform(70, 190) * np.array([1, 1, 0.85]), blur=0.7)
    return _cutout(colour, core + halo + sheen)


def _streak(random: Random) -> Array:
    steps = random.normal(0, 0.7, (12, 2)).cumsum(axis=0) * random.random() + (random.uniform(1.5, 5), 0)
    path = steps.cumsum(axis=0)
    return np.asarray(path - path.mean(axis=0) + _MIDDLE + random.normal(0, 5, 2))


def _arc(random: Random) -> Array:
    angles = random.uniform(0, 7) + np.linspace(0, random.uniform(1.5, 7), 24)
    radii = random.uniform(7, 26) * np.array([1, random.uniform(0.5, 1)])
    return np.asarray(_MIDDLE + random.normal(0, 2, 2) + np.c_[np.cos(angles), np.sin(angles)] * radii)


def _sparkle(random: Random) -> Array:
    return np.asarray(_MIDDLE + random.normal(0, (12, 7)) + random.normal(0, 1.2, (2, 2)))


def drop(random: Random) -> Pixels:
    """Water, or a bubble in the glue: a dark rim and a highlight."""
    outline = points(rosette(random, _MIDDLE, 26, 2, random.uniform(0, 0.2)))
    opacity = cv2.fillPoly(blank(SIDE), outline, (int(random.integers(10, 70)),))
    cv2.polylines(opacity, outline, True, (int(random.integers(70, 220)),), int(random.integers(2, 7)))
    colour, spot = np.zeros((SIDE, SIDE, 3), np.uint8), random.integers(20, 44, 2).tolist()
    for layer in (colour, opacity):
        cv2.circle(layer, spot, 5, (255, 255, 255), -1)
    return _cutout(colour, cv2.GaussianBlur(opacity, (0, 0), 1.2))


def screw(random: Random) -> Pixels:
    """Or a rivet, a washer or a hole: round, with rings and a metal's sheen."""
    outline = rosette(random, _MIDDLE, 28, 6, 0.12 if random.random() < 0.2 else 0)
    shade = np.full((SIDE, SIDE), random.uniform(0.05, 0.9), np.float32)
    for radius in np.sort(random.integers(4, 26, random.integers(0, 4)))[::-1]:
        cv2.circle(shade, (SIDE // 2, SIDE // 2), int(radius), (random.uniform(0.05, 1),), -1)
    for ends in ([(18, 32), (46, 32)], [(32, 18), (32, 46)])[: random.integers(3)]:
        cv2.line(shade, ends[0], ends[1], (random.uniform(0, 0.3),), int(random.integers(3, 7)))
    shade += noise(random, SIDE, tuple(random.integers(2, 9, 2))) * random.uniform(0, 0.3)
    for _ in range(random.integers(3)):
        cv2.circle(shade, random.integers(16, 48, 2).tolist(), int(random.integers(2, 7)), (1.1,), -1)
    metal = textured(240 * random.uniform(0.88, 1.05, 3).astype(np.float32), shade)
    return _cutout(metal, cv2.fillPoly(blank(SIDE), points(outline), WHITE, cv2.LINE_AA))


def lure(random: Random) -> Pixels:
    """A rubber stopper, a vial or a clip."""
    mask = blank(SIDE)
    for start, end in ((6, 58), (6, int(random.integers(12, 36)))):
        half = int(random.integers(5, 18))
        cv2.rectangle(mask, (start, SIDE // 2 - half), (end, SIDE // 2 + half), WHITE, -1)
    light = 1 + noise(random, SIDE, (6, 1)) * random.uniform(0.03, 0.25)
    colour = (170, 60, 45) if random.random() < 0.4 else random.uniform(20, 250, 3)
    return _cutout(textured(np.array(colour, np.float32), light), mask)


def symbol(random: Random) -> Pixels:
    """A printed flower, star or dot."""
    outline = rosette(random, _MIDDLE, 30, int(random.integers(3, 14)), random.uniform(0, 0.5))
    mask = cv2.fillPoly(blank(SIDE), points(outline), WHITE, cv2.LINE_AA)
    return _cutout(np.full((SIDE, SIDE, 3), random.uniform(10, 250, 3)), mask)


def scrap(random: Random) -> Pixels:
    """Of leaf, petal or soil: mottled, with no legs and no symmetry."""
    angles = np.sort(random.uniform(0, 2 * np.pi, random.integers(4, 11)))
    outline = np.c_[np.cos(angles), np.sin(angles)] * random.uniform(0.5, 1, (len(angles), 1))
    outline = (outline - outline.mean(axis=0)) * (26, 26 * random.uniform(0.2, 1)) + _MIDDLE
    shape: Array = cv2.fillPoly(blank(SIDE), points(outline), WHITE, cv2.LINE_AA).astype(np.float32)
    if random.random() < 0.5:  # a crumb, whose edge is ragged
        ragged = cv2.GaussianBlur(shape, (0, 0), 4) * (1 + 0.4 * noise(random, SIDE, 14))
        shape = (ragged - 90) * 8
    light = 1 + noise(random, SIDE, tuple(random.integers(3, 20, 2))) * log_uniform(random, 0.04, 0.3)
    opacity = cv2.GaussianBlur(shape.clip(0, 255), (0, 0), random.uniform(0.5, 1.6))
    return _cutout(textured(natural_colour(random), light), opacity * random.uniform(0.7, 1))


def _cutout(colour: Array, opacity: Array) -> Pixels:
    return np.dstack([colour, opacity.clip(0, 255)]).astype(np.uint8)


def any_clutter(random: Random) -> Pixels:
    kinds = (glare, drop, screw, lure, symbol, scrap)
    return kinds[random.choice(len(kinds), p=(0.34, 0.1, 0.24, 0.08, 0.08, 0.16))](random)
