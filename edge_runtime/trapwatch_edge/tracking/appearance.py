"""What a spot on the card looks like, in a form that survives a turn, a zoom and other light."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from trapwatch_core.arrays import Array, Boxes, Floats, Pixels
from trapwatch_core.vision.boxes import centres, sizes

TURNS = 32  # at which two patterns are compared
_RINGS, _ANGLES = 5, 16
APPEARANCE: list[Any] = [
    ("point", "c8"),  # its centre of mass, as x + iy
    ("radius", "f4"),
    ("turned", "f4"),  # radians since the pattern was taken
    ("pattern", "i1", (_RINGS, _ANGLES, 3)),
    ("contrast", "f4"),
    ("colour", "f4", 3),  # of the card around it
]
_DAYLIGHT = 160  # the least brightness of a clear frame, of 255
_LANDMARK_PIXELS = 800_000


@dataclass(frozen=True)
class Picture:
    """The region that is counted in. Points and boxes are in the pixels of the whole frame."""

    pixels: Pixels
    shrink: int
    origin: complex
    size: tuple[int, int]  # of the whole frame

    @cached_property
    def coarse(self) -> Floats:
        sample = self.pixels[:: self._step, :: self._step]
        return np.asarray(Image.fromarray(sample).reduce(4), np.float32) + 1

    @property
    def _step(self) -> int:
        return max(max(self.pixels.shape) // 400, 1)

    @cached_property
    def brightness(self) -> float:
        return float(np.quantile(self.coarse.max(axis=2), 0.95))

    @property
    def clarity(self) -> float:
        return min(self.brightness / _DAYLIGHT, 1) ** 2

    @property
    def colour(self) -> Floats:
        """Of the middle, where the card most likely is."""
        rows, columns = (side // 4 for side in self.coarse.shape[:2])
        middle = self.coarse[rows : 3 * rows + 1, columns : 3 * columns + 1]
        return np.asarray(np.median(middle, axis=(0, 1)) / self.brightness)

    def shows(self, points: Array) -> Array:
        z = (points - self.origin) / self.shrink
        height, width = self.pixels.shape[:2]
        return np.asarray((z.real >= 0) & (z.real < width) & (z.imag >= 0) & (z.imag < height))

    def colour_at(self, points: Array) -> Floats:
        return _sample(self.coarse, (points - self.origin) / (4 * self._step * self.shrink)) / self.brightness

    def sample(self, points: Array) -> Floats:
        return _sample(self.pixels, (points - self.origin) / self.shrink)


def _sample(pixels: Array, points: Array) -> Floats:
    height, width = pixels.shape[:2]
    places = points.imag.clip(0, height - 1).astype(int) * width + points.real.clip(0, width - 1).astype(int)
    return np.asarray(pixels.reshape(-1, 3).take(places, axis=0), np.float32)


def same_colour(one: Array, other: Array, tolerance: float) -> Array:
    """In hue, and but for a shadow in brightness."""
    total, other_total = one.sum(axis=-1, keepdims=True), other.sum(axis=-1, keepdims=True)
    is_as_bright = np.abs(np.log(total / other_total))[..., 0] < math.log(2.2)
    return np.asarray(is_as_bright & (np.abs(one / total - other / other_total).max(axis=-1) < tolerance))


def _disc(rings: int, angles: int) -> Array:
    turn = np.exp(2j * np.pi * np.arange(angles) / angles)
    return np.asarray((np.arange(rings)[:, None] + 0.5) / rings * turn, np.complex64)


def describe(picture: Picture, boxes: Boxes) -> Array:
    """The APPEARANCE of what is in each box. Boxes jitter, so it is centred and sized by its own pixels."""
    start = (centres(boxes) @ np.array([1, 1j])).astype(np.complex64)[:, None, None]
    size, disc = sizes(boxes).astype(np.float32)[:, None, None], _disc(8, 24)
    point, radius = start, 0.75 * size
    for _ in range(3):
        pixels = picture.sample(point + radius * disc)
        card = np.sort(pixels[:, -1], axis=1)[:, disc.shape[1] // 2]
        difference = pixels - card[:, None, None]
        mass = np.einsum("nrac,nrac->nra", difference, difference) * abs(disc) * np.exp(-2 * abs(disc) ** 2)
        mass = (mass + 1e-6) / (mass + 1e-6).sum(axis=(1, 2), keepdims=True)
        middle = (mass * disc).sum(axis=(1, 2), keepdims=True)
        spread = np.sqrt((mass * abs(disc - middle) ** 2).sum(axis=(1, 2), keepdims=True))
        # Within limits, or the edge of a shadow would draw it away.
        shift = point + 1.2 * radius * middle - start
        point = start + shift / np.maximum(abs(shift) / (0.3 * size + 1e-6), 1)
        radius = np.minimum(radius * (spread / 0.35).clip(0.6, 1.35) ** 0.7, 0.9 * size)

    fine = picture.sample(point + 0.9 * radius * _disc(2 * _RINGS, 2 * _ANGLES))
    rings = (fine[:, ::2, ::2] + fine[:, ::2, 1::2] + fine[:, 1::2, ::2] + fine[:, 1::2, 1::2]) / 4
    area, means = abs(_disc(_RINGS, 1))[..., None], rings.mean(axis=2, keepdims=True)
    # All insects are a blob in the middle, so most of that is taken out to leave what tells them apart.
    pattern = (rings - 0.6 * means - 0.4 * (means * area).sum(axis=1, keepdims=True) / area.sum()) * area**0.5
    described = np.zeros(len(boxes), APPEARANCE)
    described["point"], described["radius"] = point.ravel(), radius.ravel()
    described["pattern"] = np.rint(
        127 * pattern / (np.abs(pattern).max(axis=(1, 2, 3), keepdims=True) + 1e-6)
    )
    described["colour"] = (card + 1) / picture.brightness
    described["contrast"] = np.sqrt((pattern**2).mean(axis=(1, 2, 3))) / (card + 1).max(axis=1)
    return described


def look_again(known: Array, picture: Picture) -> tuple[Array, Floats]:
    """What is now at the place of each known spot, and how like it that is."""
    middles, halves = known["point"][:, None], known["radius"][:, None] / 1.5
    now = describe(picture, np.hstack([middles.real, middles.imag] * 2) + halves * (-1, -1, 1, 1))
    is_in_place = picture.shows(known["point"]) & (abs(now["point"] - known["point"]) < known["radius"] / 3)
    return now, similarity(known, now)[:, [-1, 0, 1]].max(axis=1, initial=-1) * is_in_place


def similarity(known: Array, seen: Array, all_pairs: bool = False) -> Floats:
    """The correlation of patterns at each of TURNS turns. One that was never taken is fairly like any."""
    first, second = (np.fft.rfft(_unit(one["pattern"]), axis=2).astype(np.complex64) for one in (known, seen))
    first = first.conj() * np.exp(1j * known["turned"][:, None, None, None] * np.arange(9)[:, None]).astype(
        "c8"
    )
    product = np.einsum("irfc,jrfc->ijf" if all_pairs else "irfc,irfc->if", first, second, optimize=all_pairs)
    correlation: Floats = np.fft.irfft(product, TURNS).astype(np.float32) * (TURNS / _ANGLES)
    correlation[known["contrast"] == 0] = 0.8
    return correlation


def _unit(patterns: Array) -> Floats:
    values = patterns.astype(np.float32)
    return np.asarray(values / (np.sqrt((values**2).sum(axis=(1, 2, 3), keepdims=True)) + 1e-6))


def find_landmarks(picture: Picture, colour: Array, tolerance: float, most: int) -> Boxes:
    """The clearest specks, corners and crossings on a card of this colour: peaks of the Hessian."""
    factor = math.ceil(math.sqrt(picture.pixels[..., 0].size / _LANDMARK_PIXELS))
    # A white insect differs from a yellow card in blue alone.
    image = Image.fromarray((picture.pixels[..., 1] >> 1) + (picture.pixels[..., 2] >> 1)).convert("F")
    image, step, peaks = image.reduce(factor), factor * picture.shrink, [np.zeros((0, 4))]
    while min(image.size) > 48:
        x, y, strength = _peaks(np.asarray(image), picture.brightness)
        peaks.append(np.column_stack([(x + 3) * step, (y + 3) * step, np.full(len(x), 5 * step), strength]))
        image, step = image.reduce(2), 2 * step
    x, y, side, strength = np.concatenate(peaks).T
    point = x + 1j * y + picture.origin
    around = picture.colour_at(point[:, None] + side[:, None] * np.array([1, 1j, -1, -1j]))
    on_card = np.flatnonzero(same_colour(around, colour, tolerance).any(axis=1))
    best = on_card[np.argsort(-strength[on_card])[: 6 * most]]
    is_near = abs(point[best, None] - point[best]) < 0.6 * np.maximum(side[best, None], side[best])
    best = best[~np.tril(is_near, -1).any(axis=1)][:most]
    corners = np.column_stack([point.real, point.imag] * 2) + side[:, None] * (-0.5, -0.5, 0.5, 0.5)
    return np.asarray(corners[best], np.float32)


def _peaks(grey: Floats, brightness: float) -> tuple[Array, Array, Floats]:
    grey = grey[:-1] + grey[1:]
    grey = grey[:, :-1] + grey[:, 1:]
    twice = 2 * grey[2:-2, 2:-2]
    across, down = grey[2:-2, :-4] + grey[2:-2, 4:] - twice, grey[:-4, 2:-2] + grey[4:, 2:-2] - twice
    slant = grey[1:-3, 1:-3] + grey[3:-1, 3:-1] - grey[1:-3, 3:-1] - grey[3:-1, 1:-3]
    response = across * down - slant * slant
    least = max(8 * float(np.median(np.abs(across[::8, ::8]))), 0.2 * brightness)
    y, x = np.divmod(np.flatnonzero(response > least**2), response.shape[1])
    is_spot = (across[y, x] + down[y, x]) ** 2 < 10 * response[y, x]  # and not part of a line
    return x[is_spot], y[is_spot], response[y, x][is_spot]
