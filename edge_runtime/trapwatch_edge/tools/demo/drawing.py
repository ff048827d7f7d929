"""Draws a yellow card and what sticks to it. Each insect is a sprite with a see-through background."""

import math
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

Point = tuple[float, float]
Colour = tuple[int, ...]

_YELLOW = (238, 212, 8)
_CANVAS = 256  # sprites are drawn large and shrunk, which smooths their edges
_BODY = 112  # the length of an insect on that canvas


def draw_card(width: int, height: int, random: Random) -> Image.Image:
    """Lit a little unevenly, as a real one is."""
    light = np.array([[random.uniform(0.95, 1.02) for _ in range(6)] for _ in range(5)])
    coarse = Image.fromarray((light[..., None] * _YELLOW).astype(np.uint8))
    return coarse.resize((width, height), Image.Resampling.BICUBIC)


def draw_whitefly(random: Random, zoom: float = 1) -> Image.Image:
    """A yellowish body under two pairs of waxy wings, held like a tent."""
    sprite = _Sprite((246, 232, 170))
    sprite.oval((0.12, 0), 0.8, 0.26, 0, (226, 190, 90, 255))
    spread = random.uniform(0.12, 0.42)
    for side in (-1, 1):
        for angle, length, shade in ((spread + 0.2, 0.7, -10), (spread, 0.9, 0)):
            white = tuple(value + shade + random.randint(-5, 3) for value in (248, 240, 208))
            sprite.wing((0.4, 0.03 * side), math.pi - side * angle, length, 0.42, (*white, 255))
    sprite.line([(0.3, 0), (-0.35, random.uniform(-0.05, 0.05))], 0.05, (226, 204, 130, 255))
    sprite.oval((0.42, 0), 0.22, 0.22, 0, (236, 208, 120, 255))
    return sprite.finish(length=zoom * random.uniform(17, 22), softness=0.7, random=random)


def draw_fly(random: Random, zoom: float = 1) -> Image.Image:
    dark = (random.randint(22, 45), random.randint(18, 32), random.randint(8, 18), 255)
    sprite = _Sprite((70, 55, 10))
    for side in (-1, 1):
        angle = math.pi - side * random.uniform(0.25, 0.9)
        sprite.wing((0.15, 0.06 * side), angle, 0.85, 0.32, (96, 76, 22, 160))
        sprite.legs(side, 0.04, dark, random)
    sprite.oval((-0.2, 0), 0.6, 0.3, random.uniform(-0.2, 0.2), dark)
    sprite.oval((0.17, 0), 0.4, 0.34, 0, dark)
    sprite.oval((0.42, 0), 0.18, 0.26, 0, (dark[0] + 20, *dark[1:]))
    return sprite.finish(length=zoom * random.uniform(30, 52), softness=0.6, random=random)


def draw_bug(random: Random, zoom: float = 1) -> Image.Image:
    """A slender green predator, with long legs and feelers."""
    green = (random.randint(95, 125), random.randint(145, 165), random.randint(40, 60), 255)
    sprite = _Sprite(green[:3])
    for side in (-1, 1):
        sprite.legs(side, 0.022, (118, 132, 44, 255), random)
        sprite.line([(0.45, 0), (0.62, side * 0.15), (0.85, side * random.uniform(0.2, 0.45))], 0.02, green)
    sprite.oval((-0.12, 0), 0.85, 0.25, 0, green)
    sprite.oval((-0.36, 0), 0.36, 0.18, 0, (150, 160, 90, 255))
    sprite.oval((0.38, 0), 0.2, 0.15, 0, (70, 115, 40, 255))
    return sprite.finish(length=zoom * random.uniform(32, 42), softness=0.6, random=random)


def draw_beetle(random: Random, zoom: float = 1) -> Image.Image:
    """Round and red, with a black head. The starter has never been taught it."""
    red, black = (random.randint(135, 170), random.randint(30, 50), 20, 255), (30, 20, 12, 255)
    sprite = _Sprite((110, 60, 10))
    for side in (-1, 1):
        sprite.legs(side, 0.04, black, random)
    sprite.oval((0.33, 0), 0.36, 0.36, 0, black)
    sprite.oval((-0.12, 0), 0.8, 0.58, 0, red)
    sprite.line([(0.26, 0), (-0.5, 0)], 0.03, black)
    return sprite.finish(length=zoom * random.uniform(34, 46), softness=0.6, random=random)


def draw_flake(random: Random, zoom: float = 1) -> Image.Image:
    """A bit of dirt or dry leaf."""
    brown = (random.randint(120, 200), random.randint(105, 150), random.randint(50, 90), 255)
    sprite = _Sprite(brown[:3])
    for _ in range(4):
        middle = random.uniform(-0.2, 0.2), random.uniform(-0.2, 0.2)
        sprite.oval(middle, random.uniform(0.4, 0.8), random.uniform(0.1, 0.4), random.uniform(0, 3), brown)
    return sprite.finish(length=zoom * random.uniform(16, 26), softness=0.7, random=random)


def _step(start: Point, angle: float, distance: float) -> Point:
    return start[0] + distance * math.cos(angle), start[1] + distance * math.sin(angle)


class _Sprite:
    """Positions are in body lengths from the middle."""

    def __init__(self, fringe: Colour) -> None:
        self._image = Image.new("RGBA", (_CANVAS, _CANVAS), (*fringe, 0))
        self._pen = ImageDraw.Draw(self._image)

    def _on_canvas(self, points: list[Point]) -> list[Point]:
        return [(_CANVAS / 2 + x * _BODY, _CANVAS / 2 + y * _BODY) for x, y in points]

    def oval(self, middle: Point, length: float, width: float, angle: float, colour: Colour) -> None:
        outline = [
            _step(
                _step(middle, angle, length / 2 * math.cos(t)), angle + math.pi / 2, width / 2 * math.sin(t)
            )
            for t in np.linspace(0, 2 * math.pi, 32)
        ]
        self._pen.polygon(self._on_canvas(outline), colour)

    def wing(self, root: Point, angle: float, length: float, width: float, colour: Colour) -> None:
        self.oval(_step(root, angle, length / 2), length, width, angle, colour)

    def line(self, points: list[Point], width: float, colour: Colour) -> None:
        self._pen.line(self._on_canvas(points), colour, round(width * _BODY), joint="curve")

    def legs(self, side: int, width: float, colour: Colour, random: Random) -> None:
        for hip, heading in ((0.25, 0.8), (0.15, 1.6), (0.05, 2.3)):
            thigh = side * (heading + random.uniform(-0.35, 0.35))
            knee = _step((hip, 0), thigh, random.uniform(0.3, 0.4))
            foot = _step(knee, thigh + random.uniform(-1, 1), random.uniform(0.2, 0.35))
            self.line([(hip, 0), knee, foot], width, colour)

    def finish(self, length: float, softness: float, random: Random) -> Image.Image:
        """Turned any way, blurred by `softness` pixels as by a lens, and `length` pixels long."""
        turned = self._image.rotate(random.uniform(0, 360), fillcolor=self._image.getpixel((0, 0)))
        soft = turned.filter(ImageFilter.GaussianBlur(softness * _BODY / length))
        side = round(_CANVAS * length / _BODY)
        return soft.resize((side, side), Image.Resampling.LANCZOS)
