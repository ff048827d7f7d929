"""Changes to a picture that leave its insects what they are."""

from collections.abc import Sequence

import cv2
import numpy as np
import simplejpeg

from trapwatch_core.arrays import Array, Floats, Pixels

Random = np.random.Generator


def log_uniform(random: Random, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def turn_and_flip(random: Random, any_angle: bool) -> Floats:
    """A 2 x 2 matrix: a mirror image half the time, turned by any angle or by right angles."""
    angle = random.uniform(0, 2 * np.pi) if any_angle else random.integers(4) * np.pi / 2
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return np.asarray(turn * (1, 1 if random.random() < 0.5 else -1))


def warp(
    pixels: Array, matrix: Floats, centre: Floats, side: int, border: int, fill: Array | None = None
) -> Array:
    """A square whose middle shows `centre` of the picture, with `matrix` applied around it."""
    # OpenCV counts from the middle of the first pixel; boxes count from its corner.
    shift = (side - 1) / 2 - matrix @ (centre - 0.5)
    colour = (0, 0, 0) if fill is None else fill.tolist()
    return cv2.warpAffine(pixels, np.c_[matrix, shift], (side, side), borderMode=border, borderValue=colour)


def vary_camera(random: Random, pixels: Array) -> Pixels:
    """Another exposure, white balance, focus and sensor."""
    grey = np.tile((0.3, 0.59, 0.11), (3, 1))
    mix = grey + (np.eye(3) - grey) * random.uniform(0.75, 1.15)
    mix *= log_uniform(random, 0.65, 1.25) * random.uniform(0.92, 1.08, (3, 1))
    haze = random.uniform(-0.08, 0.2) if random.random() < 0.5 else 0.0
    pixels = cv2.transform(pixels, np.c_[mix * (1 - haze), np.full(3, 150 * haze)])
    pixels = cv2.LUT(
        pixels, (255 * np.linspace(0, 1, 256) ** log_uniform(random, 0.75, 1.3)).astype(np.uint8)
    )
    if random.random() < 0.15:
        pixels = cv2.GaussianBlur(pixels, (0, 0), random.uniform(0.4, 1.0))
    if random.random() < 0.1:
        noise = random.standard_normal((*pixels.shape[:2], 1), np.float32) * random.uniform(1, 6)
        pixels = np.clip(pixels + noise, 0, 255).astype(np.uint8)
    return np.asarray(pixels, np.uint8)


def compressed(random: Random, pixels: Pixels) -> Pixels:
    """As a cheap camera saves it: a JPEG, and often sharpened."""
    sharpening = max(random.uniform(-1, 1.2), 0)
    sharp = cv2.addWeighted(pixels, 1 + sharpening, cv2.GaussianBlur(pixels, (0, 0), 1.2), -sharpening, 0)
    jpeg = simplejpeg.encode_jpeg(sharp, int(random.integers(45, 95)), colorsubsampling="420")
    return np.asarray(simplejpeg.decode_jpeg(jpeg))


def recolour_card(random: Random, pixels: Array) -> Pixels:
    """The same insects on a white sheet, or on a card of any colour."""
    # A yellow card reflects no blue, so the new channels are mixed from red and green.
    red_share = random.uniform(0, 1, 3)
    tint = random.uniform(0.9, 1.15, 3) if random.random() < 0.6 else random.uniform(0.25, 1.1, 3)
    mix = np.c_[red_share, 1 - red_share, np.zeros(3)] * tint[:, None]
    lift = random.uniform(0, 0.4) * np.array([1.0, 0.7, 0.5])  # black flies turn as brown as moths
    return np.asarray(cv2.transform(pixels, np.c_[mix * (1 - lift[:, None]), 200 * lift * tint]), np.uint8)


def _rim(crop: Array) -> Array:
    return np.concatenate([crop[0], crop[-1], crop[:, 0], crop[:, -1]])


def is_on_card(crop: Array) -> bool:
    """Whether most of its edge has one colour."""
    return bool((np.abs(_rim(crop) - card_colour(crop)).max(axis=1) < 35).mean() > 0.55)


def are_on_cards(crops: Sequence[Array]) -> bool:
    return sum(map(is_on_card, crops)) > len(crops) / 2


def card_colour(crop: Array) -> Floats:
    """The colour around the insect in a crop."""
    rim = _rim(crop)
    colour: Floats = np.sort(rim, axis=0)[len(rim) // 2].astype(np.float32)
    return colour


def is_dark(crop: Array) -> bool:
    """Whether a part of it is much darker than its card. Blue is left out: a yellow card reflects none."""
    return bool(crop[..., :2].mean(axis=2).min() < card_colour(crop)[:2].mean() - 50)


def transplant(crop: Array, own_colour: Floats, card: Array) -> Pixels:
    """Move a crop's insect onto another piece of card of the same size, leaving its own card behind."""
    difference = crop.astype(np.float32) - own_colour
    red, green, blue = cv2.split(np.abs(difference))
    opacity = np.clip((np.maximum(np.maximum(red, green), blue) - 6) / 14, 0, 1)[..., None]
    # What is darker than its card scales with the light on the new one; what is paler adds to it.
    light = np.where(difference < 0, (card + np.float32(20)) / (own_colour + 20), 1)
    return np.asarray(np.clip(card + difference * light * opacity, 0, 255), np.uint8)


def part_of(random: Random, pixels: Pixels, least: float) -> Pixels:
    """A random window whose sides are at least this share of the picture's."""
    full = np.array(pixels.shape[:2])
    height, width = np.ceil(full * random.uniform(least, 1, 2)).astype(int)
    top, left = random.integers(full - (height, width) + 1)
    return pixels[top : top + height, left : left + width]


def any_side_up(random: Random, pixels: Pixels) -> Pixels:
    """Turned by right angles, and mirrored half the time."""
    return np.rot90(pixels, int(random.integers(4)))[:, :: int(random.choice((1, -1)))]


def fade(random: Random, crop: Pixels, card: Floats) -> Pixels:
    """A black insect as a brighter lamp shows it: brown or grey, and half transparent."""
    darkness = np.clip(1 - crop[..., :2].mean(axis=2, keepdims=True) / max(card[:2].mean(), 1), 0, 1)
    body = random.uniform(70, 190) * np.array([1, random.uniform(0.75, 1), random.uniform(0.15, 0.6)])
    cover = darkness * random.uniform(0.5, 1)
    return np.asarray(crop + cover * body, np.float32).clip(0, 255).astype(np.uint8)


def veil(random: Random, pixels: Pixels) -> Pixels:
    """As through a misted or dusty window: soft, and with little contrast."""
    soft = cv2.GaussianBlur(pixels, (0, 0), random.uniform(0.3, 1.2))
    mist = np.array(cv2.mean(pixels)[:3]) * random.uniform(0.6, 1.05, 3) + (0, 0, random.uniform(0, 90))
    clear = random.uniform(0.35, 0.8)
    return np.asarray(cv2.transform(soft, np.c_[clear * np.eye(3), (1 - clear) * mist]), np.uint8)


def scaled(crop: Pixels, factor: float) -> Pixels:
    size = [max(round(side * factor), 1) for side in crop.shape[1::-1]]
    return np.asarray(cv2.resize(np.ascontiguousarray(crop), size, interpolation=cv2.INTER_AREA), np.uint8)
