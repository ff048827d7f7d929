"""Lifts insects off their card, and pastes them, or anything drawn, elsewhere."""

import cv2
import numpy as np

from trapwatch_core.arrays import Array, Boxes, Pixels
from trapwatch_train import augment
from trapwatch_train.augment import Random
from trapwatch_train.drawing.paint import natural_colour, noise, paint, textured

LONGEST = 112  # pixels


def lift(pixels: Pixels, card: Array, clear: float = 0.1) -> Pixels:
    """What lies on a card, as a cutout. `card` is its colour, or a picture of it when empty.

    A pixel is as opaque as it differs from the card, and transparent if by less than the share `clear`.
    """
    card = card.astype(np.float32)
    difference = pixels - card
    red, green, blue = cv2.split(np.abs(difference) / np.where(difference < 0, card, 255 - card).clip(130))
    opacity = ((np.maximum(np.maximum(red, green), blue) - clear) * 1.9).clip(0, 1)[..., None]
    colour = card + difference / opacity.clip(0.25)
    return np.dstack([colour.clip(0, 255), opacity * 255]).astype(np.uint8)


def cut_out(crop: Pixels) -> Pixels | None:
    """The insect in a crop, or None if it does not stand out from a plain card."""
    crop = _shrunk(crop, LONGEST / max(crop.shape))
    cutout = lift(crop, augment.card_colour(crop))
    opacity = cutout[..., 3]
    rim = np.concatenate([opacity[0], opacity[-1], opacity[:, 0], opacity[:, -1]])
    return cutout if rim.mean() < 14 and (opacity > 110).mean() > 0.07 else None


def recoloured(random: Random, cutout: Pixels) -> Pixels:
    """The same shape as a pale, brown or mottled insect. Card insects are nearly all black."""
    side = max(cutout.shape)
    grey = cutout[..., :2].mean(axis=2, dtype=np.float32)
    grain = noise(random, side, int(random.integers(5, 20)))[: len(grey), : grey.shape[1]]
    light = 1 + (grey - grey[cutout[..., 3] > 110].mean()) / 260 + grain * random.uniform(0.05, 0.3)
    opacity = (cutout[..., 3] * random.uniform(1, 1.6)).clip(0, 255)
    return np.dstack([textured(natural_colour(random), light), opacity]).astype(np.uint8)


def paste(random: Random, pixels: Pixels, cutout: Pixels, centre: Array, length: float) -> Boxes | None:
    """Paste it at any angle, with its longer side `length`. Returns its box, or None if it left no trace."""
    cutout = _shrunk(cutout, 1.3 * length / max(cutout.shape[:2]))
    matrix = augment.turn_and_flip(random, any_angle=True) * random.uniform(0.85, 1.1, 2)
    matrix *= length / max(cutout.shape[:2])
    side = int(1.5 * length) + 4
    turned = augment.warp(cutout, matrix, np.array(cutout.shape[1::-1]) / 2, side, cv2.BORDER_CONSTANT)
    # Outside the cutout there is no colour, and its edge must not turn black.
    colour = augment.warp(
        cutout[..., :3], matrix, np.array(cutout.shape[1::-1]) / 2, side, cv2.BORDER_REPLICATE
    )
    left, top = (centre - side / 2).astype(int)
    x, y, width, height = cv2.boundingRect((turned[..., 3] > 50).astype(np.uint8))
    place = pixels[max(top, 0) : max(top + side, 0), max(left, 0) : max(left + side, 0)]
    shown = np.s_[max(-top, 0) :, max(-left, 0) :]
    colour, opacity = (layer[shown][: len(place), : place.shape[1]] for layer in (colour, turned[..., 3]))
    if not place.size or not (opacity > 50).any():
        return None
    result = place.copy()
    if random.random() < 0.4:
        shadow = np.roll(opacity, (random.normal(0, 0.07, 2) * length).astype(int), (0, 1))
        paint(result, shadow, np.zeros(3), random.uniform(0.15, 0.6), random.uniform(0.5, 0.5 + length / 20))
    paint(result, opacity, colour)
    if cv2.absdiff(result, place)[opacity > 50].max(axis=1).mean() < np.interp(length, (20, 60), (26, 11)):
        return None
    place[:] = result
    margin = 0.04 * length + 0.5  # about what people leave
    x, y = x + left, y + top
    return np.array([x - margin, y - margin, x + width + margin, y + height + margin], np.float32)


def _shrunk(pixels: Pixels, factor: float) -> Pixels:
    return augment.scaled(pixels, factor) if factor < 1 else pixels
