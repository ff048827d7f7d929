"""Augmented views of labelled crops, made so that only the insect tells the label.

Classes often come from different cameras. Card colour, box margin and sharpness would then give the
answer away, so each of them is drawn anew for every view.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from trapwatch_core.arrays import Array, Pixels
from trapwatch_core.model.bundle import Role
from trapwatch_core.vision.crops import to_squares
from trapwatch_train import augment
from trapwatch_train.augment import Random, log_uniform
from trapwatch_train.drawing import clutter, cutouts
from trapwatch_train.drawing.paint import paint
from trapwatch_train.loop import Batch

_SIMILAR_CARD = 80  # levels per channel; a pale insect moved to a white card would vanish


@dataclass(frozen=True)
class Pool:
    """Crops that are drawn together. `allowed` marks the classes they may be: usually one."""

    crops: list[Pixels]
    allowed: Array
    odds: float
    role: Role | None  # None: not known
    texts: Sequence[str] = ()  # about the first crops


@dataclass(frozen=True)
class View:
    pixels: Pixels
    allowed: Array
    text: str


class Views:
    def __init__(self, pools: list[Pool], cards: list[Pixels], side: int) -> None:
        self.pools, self.cards, self.side = [pool for pool in pools if pool.crops], cards, side
        self.card_colours = np.reshape([augment.card_colour(card) for card in cards], (-1, 3))

    def draw(self, random: Random, count: int) -> list[View]:
        odds = np.array([pool.odds for pool in self.pools])
        return [
            self.view(random, self.pools[n]) for n in random.choice(len(odds), count, p=odds / odds.sum())
        ]

    def as_batch(self, views: list[View]) -> Batch:
        return {
            "pixels": torch.from_numpy(to_squares([view.pixels for view in views], self.side)),
            "allowed": torch.from_numpy(np.stack([view.allowed for view in views])),
        }

    def view(self, random: Random, pool: Pool) -> View:
        # Most bycatch is tiny, and so blurred: favour the largest of a few.
        tries = 4 if pool.role == "other" and random.random() < 0.5 else 1
        index = max(random.integers(len(pool.crops), size=tries), key=lambda index: pool.crops[index].size)
        text = pool.texts[index] if index < len(pool.texts) else ""
        return View(self.varied(random, pool.crops[index], pool.role), pool.allowed, text)

    def varied(self, random: Random, crop: Pixels, role: Role | None) -> Pixels:
        if max(crop.shape) > 1.5 * self.side:
            crop = augment.scaled(crop, 1.5 * self.side / max(crop.shape))
        colour, is_on_card = augment.card_colour(crop), augment.is_on_card(crop)
        if role == "other" and random.random() < 0.45:
            crop = augment.fade(random, crop, colour)
        if role == "debris" and random.random() < 0.7:
            crop = _with_clutter(random, crop)
        if is_on_card and random.random() < (0.3 if role == "debris" else 0.65):
            crop = self._moved(random, crop, colour)
        else:
            crop = augment.part_of(random, augment.any_side_up(random, crop), 0.7)
        if is_on_card and role != "debris" and random.random() < 0.15:
            crop = self._with_neighbour(random, crop)
        if random.random() < 0.5 and min(crop.shape[:2]) > 12:
            crop = augment.scaled(crop, log_uniform(random, max(0.3, 12 / min(crop.shape[:2])), 1))
        crop = np.ascontiguousarray(crop)
        # Without this, an insect on a sheet of an unfamiliar colour is taken for debris, and lost.
        if role in ("other", "debris") and random.random() < 0.2:
            crop = augment.recolour_card(random, crop)
        return augment.vary_camera(random, crop)

    def _with_neighbour(self, random: Random, crop: Pixels) -> Pixels:
        """Part of another insect, of any class, reaches in at the edge. The label is the middle one's."""
        crops = self.pools[random.integers(len(self.pools))].crops
        other = crops[random.integers(len(crops))]
        if not augment.is_on_card(other):
            return crop
        size, angle, colour = crop.shape[1::-1], random.uniform(0, 2 * np.pi), augment.card_colour(other)
        shift = random.uniform(0.5, 0.75) * np.array([np.cos(angle), np.sin(angle)]) * size
        aside = cv2.warpAffine(
            cv2.resize(other, size), np.c_[np.eye(2), shift], size, borderValue=colour.tolist()
        )
        return augment.transplant(aside, colour, crop)

    def _moved(self, random: Random, crop: Pixels, colour: Array) -> Pixels:
        """The insect at any angle, in a tighter or looser box, on another piece of card."""
        height, width = crop.shape[:2]
        matrix = augment.turn_and_flip(random, any_angle=True)
        box = np.sqrt(matrix**2 @ (width**2, height**2)) * log_uniform(random, 0.7, 1.8)
        width, height = np.maximum(box * random.uniform(0.88, 1.12, 2), 4).astype(int).tolist()
        centre = np.array(crop.shape[1::-1]) / 2 + random.normal(0, 0.05, 2) * box
        side = max(width, height)
        square = augment.warp(crop, matrix, centre, side, cv2.BORDER_CONSTANT, colour)
        turned = square[(side - height) // 2 :][:height, (side - width) // 2 :][:, :width]
        if len(self.cards):
            tried = random.integers(len(self.cards), size=8)
            for index in tried[np.abs(self.card_colours[tried] - colour).max(axis=1) < _SIMILAR_CARD][:1]:
                return augment.transplant(turned, colour, cv2.resize(self.cards[index], (width, height)))
        return turned


def _with_clutter(random: Random, crop: Pixels) -> Pixels:
    """Real cards hold too little debris that is as pale or as colourful as the species."""
    side = clutter.SIDE
    card = np.asarray(cv2.resize(np.ascontiguousarray(crop), (side, side)), np.uint8)
    if random.random() < 0.5:  # without the speck that the finder saw
        card[:] = augment.card_colour(crop)
    if random.random() < 0.7:
        glint = clutter.glint(random)
        paint(card, glint[..., 3], np.ascontiguousarray(glint[..., :3]))
    else:
        thing = clutter.scrap(random) if random.random() < 0.85 else clutter.drop(random)
        cutouts.paste(
            random, card, thing, side / 2 + random.normal(0, 4, 2), side * log_uniform(random, 0.6, 1.3)
        )
    return card
