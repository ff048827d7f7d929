"""Drawn moths and beetles. No training set with an open licence shows a light trap's catch."""

import cv2
import numpy as np

from trapwatch_core.arrays import Array, Pixels
from trapwatch_train.augment import Random, log_uniform
from trapwatch_train.drawing.paint import WHITE, blank, natural_colour, noise, paint, points, textured

_SIDE = 96
_AXIS = _SIDE // 2


def moth(random: Random) -> Pixels:
    """Seen from above, head up. The right half is drawn, and mirrored."""
    is_beetle = random.random() < 0.25
    colour = natural_colour(random) * (random.uniform(0.3, 0.8) if is_beetle else 1)
    if not is_beetle and random.random() < 0.2:
        colour = np.float32(random.uniform(190, 250)) * random.uniform(0.96, 1.02, 3).astype(np.float32)
    wing = _wing_case(random) if is_beetle else _wing(random)
    opacity = cv2.fillPoly(blank(_SIDE), points(wing), WHITE, cv2.LINE_AA)
    pixels = _patterned(random, colour, wing, 0.4 if is_beetle or random.random() < 0.3 else 1)

    body, girth = blank(_SIDE), int(random.integers(3, 9))
    cv2.ellipse(body, (_AXIS, 27), (girth, 10), 0, 0, 360, WHITE, -1, cv2.LINE_AA)
    cv2.circle(body, (_AXIS, 16), max(girth * 2 // 3, 3), WHITE, -1, cv2.LINE_AA)
    if not is_beetle and random.random() < 0.5:
        cv2.ellipse(body, (_AXIS, 44), (girth * 3 // 4, 16), 0, 0, 360, WHITE, -1, cv2.LINE_AA)
    for start in (14, 24, 34, 46)[: 4 if is_beetle else random.integers(4)]:  # an antenna, then legs
        joints = random.normal((9, (start - 32) / 2.5), 3, (2, 2)).cumsum(axis=0)
        limb = np.vstack([(0, 0), joints]) + np.array([_AXIS + 2, start])
        cv2.polylines(body, points(limb), False, (int(random.integers(120, 256)),), 1, cv2.LINE_AA)
    fur = textured(colour * random.uniform(0.35, 1.05), 1 + 0.2 * noise(random, _SIDE, 30))
    paint(pixels, np.maximum(body, 255 - opacity), fur)

    cutout = np.dstack([pixels, np.maximum(opacity, body)])
    cutout[:, :_AXIS] = cutout[:, : _AXIS - 1 : -1]
    if not is_beetle and random.random() < 0.25:  # on its side, with the wings folded together
        cutout[:, :_AXIS, 3] = body[:, : _AXIS - 1 : -1]
        cutout = np.roll(cutout, -int(wing[:, 0].max() - _AXIS) // 2, axis=1)
    # No real insect lies quite straight, or is lit evenly.
    rows, columns = np.indices((_SIDE, _SIDE), np.float32)
    bend = random.uniform(0.5, 2.5)
    columns, rows = (axis + bend * noise(random, _SIDE, 4) for axis in (columns, rows))
    cutout = cv2.remap(cutout, columns, rows, cv2.INTER_LINEAR)
    light = 1 + 0.1 * noise(random, _SIDE, 3) + random.uniform(0, 0.12) * noise(random, _SIDE, 40)
    cutout[..., :3] = (cutout[..., :3] * light[..., None]).clip(0, 255)
    return cutout.astype(np.uint8)


def _wing(random: Random) -> Array:
    """From folded along the body, through a triangle, to spread."""
    spread = log_uniform(random, 0.13, 1.0) if random.random() < 0.7 else random.uniform(1.0, 1.9)
    length = min(random.uniform(54, 66), 41 / np.sin(spread))
    tip = length * np.array([np.sin(spread), np.cos(spread)])
    tail = np.array([random.uniform(0, 6), random.uniform(42, 64) * min(1.4 - 0.5 * spread, 1)])
    edges = [tip / 2 + (random.uniform(1, 5), -2), tip, (tip + tail) / 2 + random.uniform(0, 7, 2), tail]
    corners = np.vstack([(-1, 0), (4, 0), *edges, (-1, tail[1] - 8)]) + np.array([_AXIS, 21])
    cut = random.uniform(0, 0.35) * np.diff(corners, axis=0)  # rounds them
    return np.vstack(
        [corners[0], np.hstack([corners[:-1] + cut, corners[1:] - cut]).reshape(-1, 2), corners[-1]]
    )


def _wing_case(random: Random) -> Array:
    angles = np.linspace(0, np.pi, 16)
    return np.asarray(np.c_[np.sin(angles) * random.uniform(10, 23), -np.cos(angles) * 27] + (_AXIS - 1, 54))


def _patterned(random: Random, colour: Array, wing: Array, strength: float) -> Pixels:
    """Bands, veins, spots and a fringe."""
    light = 1 + noise(random, _SIDE, tuple(random.integers(4, 30, 2))) * random.uniform(0.03, 0.25) * strength
    pixels, marks = textured(colour, light), blank(_SIDE)
    for along in np.linspace(4, len(wing) - 3, random.integers(12)):
        end = [np.interp(along, np.arange(len(wing)), axis) for axis in wing.T]
        cv2.polylines(marks, points(np.array([wing[0], end])), False, (110,), 1, cv2.LINE_AA)
    for _ in range(random.integers(4)):
        band = (int(random.integers(60, 256)),)
        cv2.circle(marks, (_AXIS, 18), int(random.integers(18, 66)), band, int(random.integers(1, 6)))
    for _ in range(random.integers(5)):
        spot = random.dirichlet(np.ones(len(wing))) @ wing
        cv2.circle(marks, spot.astype(int).tolist(), int(random.integers(1, 5)), WHITE, -1)
    cv2.polylines(marks, points(wing), True, (int(random.integers(200)),), 2, cv2.LINE_AA)
    ink = natural_colour(random) * random.uniform(0.3, 1)
    paint(pixels, marks, ink, random.uniform(0.3, 1) * strength, blur=0.7)
    return pixels
