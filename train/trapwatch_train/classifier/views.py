"""Augmented views of labelled crops, made so that only the insect tells the label.

Classes often come from different cameras. Card colour, box margin and sharpness would then give the
answer away, so each of them is drawn anew for every view.
"""

from dataclasses import dataclass

import cv2
import numpy as np
import torch

from trapwatch_core.arrays import Array, Pixels
from trapwatch_core.bundle import Role
from trapwatch_core.crops import to_squares
from trapwatch_train import augment
from trapwatch_train.augment import Random, log_uniform
from trapwatch_train.classifier.drawn_debris import add_flake, add_glint
from trapwatch_train.loop import Batch

_SIMILAR_CARD = 80  # levels per channel; a pale insect moved to a white card would vanish


@dataclass(frozen=True)
class Pool:
    """Crops that are drawn together. `allowed` marks the classes they may be: usually one."""

    crops: list[Pixels]
    allowed: Array
    odds: float
    role: Role | None  # None: not known


class Views:
    def __init__(self, pools: list[Pool], cards: list[Pixels], side: int, batch_size: int) -> None:
        self.pools, self.cards, self.side, self.batch_size = pools, cards, side, batch_size
        self.card_colours = np.reshape([augment.card_colour(card) for card in cards], (-1, 3))

    def __call__(self, random: Random) -> Batch:
        odds = np.array([pool.odds for pool in self.pools])
        pools = [
            self.pools[index] for index in random.choice(len(odds), self.batch_size, p=odds / odds.sum())
        ]
        views = [self._view(random, pool) for pool in pools]
        return {
            "pixels": torch.from_numpy(to_squares(views, self.side)),
            "allowed": torch.from_numpy(np.stack([pool.allowed for pool in pools])),
        }

    def _view(self, random: Random, pool: Pool) -> Pixels:
        tried = random.integers(
            len(pool.crops), size=4 if pool.role == "other" and random.random() < 0.5 else 1
        )
        crop = max(
            (pool.crops[index] for index in tried), key=np.size
        )  # most bycatch is tiny, and so blurred
        if max(crop.shape) > 1.5 * self.side:
            crop = _scaled(crop, 1.5 * self.side / max(crop.shape))
        colour = augment.card_colour(crop)
        rim = np.concatenate([crop[0], crop[-1], crop[:, 0], crop[:, -1]])
        is_on_card = (np.abs(rim - colour).max(axis=1) < 35).mean() > 0.55
        if pool.role == "other" and random.random() < 0.45:
            crop = augment.fade(random, crop, colour)
        if pool.role == "debris" and random.random() < 0.55:
            crop = (add_glint if random.random() < 0.3 else add_flake)(random, crop)
        if is_on_card and random.random() < 0.65:
            crop = self._moved(random, crop, colour)
        else:
            crop = augment.part_of(random, augment.any_side_up(random, crop), 0.7)
        if random.random() < 0.5 and min(crop.shape[:2]) > 12:
            crop = _scaled(crop, log_uniform(random, max(0.3, 12 / min(crop.shape[:2])), 1))
        crop = np.ascontiguousarray(crop)
        # Without this, an insect on a sheet of an unfamiliar colour is taken for debris, and lost.
        if pool.role in ("other", "debris") and random.random() < 0.2:
            crop = augment.recolour_card(random, crop)
        return augment.vary_camera(random, crop)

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


def _scaled(crop: Pixels, factor: float) -> Pixels:
    size = [max(round(side * factor), 1) for side in crop.shape[1::-1]]
    return np.asarray(cv2.resize(np.ascontiguousarray(crop), size, interpolation=cv2.INTER_AREA), np.uint8)
