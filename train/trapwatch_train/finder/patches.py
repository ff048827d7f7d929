"""Cuts augmented training patches from frames."""

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch

from trapwatch_core.arrays import Array, Boxes, Floats, Pixels
from trapwatch_core.vision.boxes import areas, centres, intersection
from trapwatch_core.vision.finding import first_shrink, should_halve
from trapwatch_core.vision.heatmap import CELL
from trapwatch_core.vision.photos import Photo
from trapwatch_train import augment
from trapwatch_train.augment import Random, log_uniform
from trapwatch_train.data.frames import Frame
from trapwatch_train.finder.loss import draw_targets
from trapwatch_train.loop import Batch

SIDE = 192
_ZOOMS = ((0.82, 1.25), (0.65, 2.2), (2.0, 4.0))  # usual, other cameras, close-ups
_FRAMES_KEPT = 400  # decoded
_SMALLEST_VISIBLE = 4.0  # pixels a side


class Patches:
    def __init__(self, sets: list[list[Frame]], crops: list[Pixels], batch_size: int) -> None:
        """`crops` are loose insects to paste in: more examples of a kind that the frames have few of."""
        self.frames = [frame for frames in sets for frame in frames]
        self.crops = crops
        self.batch_size = batch_size
        # The low power lets a small set from another camera be heard beside a large one.
        odds = []
        for frames in sets:
            insects = np.array([len(frame.boxes) + 20 for frame in frames])
            weight = insects.sum() ** 0.3 * (0.4 if frames[0].partly_boxed else 1)
            odds.append(np.sqrt(insects) / np.sqrt(insects).sum() * weight)
        self.odds = np.concatenate(odds) / np.concatenate(odds).sum()
        self.shrinks = [working_shrink(frame) for frame in self.frames]

    def __call__(self, random: Random) -> Batch:
        pixels, boxes, known = zip(*self.draw(random), strict=True)
        columns = {"pixels": pixels, "targets": [draw_targets(own, SIDE) for own in boxes], "known": known}
        return {name: torch.from_numpy(np.stack(column)) for name, column in columns.items()}

    def draw(self, random: Random) -> list[tuple[Pixels, Boxes, Array]]:
        """Each patch, its boxes, and which of its cells are known to hold nothing else."""
        chosen = draw_frames(random, self.odds, self.batch_size)
        return [self._patch(random, self.frames[index], self.shrinks[index]) for index in chosen]

    def _patch(self, random: Random, frame: Frame, shrink: int) -> tuple[Pixels, Boxes, Array]:
        zoom = log_uniform(random, *_ZOOMS[random.choice(3, p=(0.85, 0.11, 0.04))])
        stretch = log_uniform(random, 0.93, 1.07)
        matrix = augment.turn_and_flip(random, random.random() < 0.1) * (stretch, 1 / stretch) * zoom / shrink
        centre = random.uniform(0, (frame.width, frame.height))
        if len(frame.boxes) and random.random() < 0.85:
            # Close-ups favour large insects: a speck blown up four times teaches nothing.
            odds = areas(frame.boxes).astype(float) if zoom > 2 else np.ones(len(frame.boxes))
            insect = frame.boxes[random.choice(len(odds), p=odds / odds.sum())]
            centre = centres(insect) + random.uniform(-0.4, 0.4, 2) * SIDE * shrink / zoom

        detail = max(shrink // 2, 1)
        source = frame_pixels(frame.path, detail)
        pixels = augment.warp(source, matrix * detail, centre / detail, SIDE, cv2.BORDER_CONSTANT)
        known = np.ones((SIDE // CELL, SIDE // CELL), bool)
        if frame.partly_boxed:
            spots = dark_spots(frame, shrink)
            step = shrink * CELL
            known = (
                augment.warp(spots, matrix * shrink, centre / step, SIDE // CELL, cv2.BORDER_CONSTANT) == 0
            )
        boxes = _visible(_moved(frame.boxes, matrix, centre), known)

        if zoom > 1.3 and random.random() < 0.5:  # a fixed-focus trap camera: large, but soft
            pixels = np.asarray(cv2.GaussianBlur(pixels, (0, 0), random.uniform(0.4, 0.9) * zoom), np.uint8)
        # Another card colour can hide a pale insect, so it is kept from the frames that may hold them.
        if not frame.partly_boxed and random.random() < (0.5 if zoom > 2 else 0.08):
            pixels = augment.recolour_card(random, pixels)
        elif self.crops and random.random() < (0.5 if frame.partly_boxed else 0.08):
            boxes = self._paste(random, pixels, boxes, zoom)
        if not frame.partly_boxed and random.random() < 0.25:
            pixels = augment.veil(random, pixels)
        return augment.vary_camera(random, pixels), boxes, known

    def _paste(self, random: Random, pixels: Pixels, boxes: Boxes, zoom: float) -> Boxes:
        for index in random.integers(len(self.crops), size=random.integers(1, 7)):
            crop = augment.any_side_up(random, self.crops[index])
            scale = zoom * log_uniform(random, 0.22, 0.36)
            height, width = (min(max(round(side * scale), 7), SIDE // 2) for side in crop.shape[:2])
            x, y = random.integers(SIDE - width), random.integers(SIDE - height)
            box = np.array([x, y, x + width, y + height], np.float32)
            card = pixels[y : y + height, x : x + width]
            colour = augment.card_colour(crop)
            is_free = not (intersection(box, boxes) > 0.2 * np.minimum(areas(box), areas(boxes))).any()
            if is_free and np.abs(card.mean((0, 1)) - colour).max() < 70:
                small = cv2.resize(np.ascontiguousarray(crop), (width, height), interpolation=cv2.INTER_AREA)
                card[:] = augment.transplant(small, colour, card)
                boxes = np.vstack([boxes, box])
        return boxes


def draw_frames(random: Random, odds: Array, count: int) -> Array:
    """With more frames than are kept, each serves four times, or decoding would outlast the training."""
    uses = 1 if len(odds) <= _FRAMES_KEPT else 4
    return random.choice(len(odds), -(-count // uses), p=odds).repeat(uses)[:count]


def working_shrink(frame: Frame) -> int:
    """The scale at which the trap would look at this frame."""
    shrink = first_shrink(frame.width, frame.height)
    while should_halve(frame.width, frame.height, shrink, frame.boxes):
        shrink *= 2
    return shrink


@lru_cache(maxsize=_FRAMES_KEPT)
def frame_pixels(path: Path, shrink: int) -> Pixels:
    return Photo.open(path).pixels(shrink)


@lru_cache(maxsize=_FRAMES_KEPT)
def dark_spots(frame: Frame, shrink: int) -> Array:
    """Cells that may hold an unboxed insect: dark spots, on card like that under the boxes.

    Pale spots stay background: they are glints in the glue, which would pass for whiteflies.
    """
    picture = Photo.open(frame.path).pixels(shrink)
    card = cv2.medianBlur(picture, 61)
    spots = cv2.subtract(card, picture)[..., :2].max(axis=2) > 22
    if len(frame.boxes):
        x, y = (centres(frame.boxes) / shrink).astype(int).T
        spots &= np.abs(card - np.median(card[y, x], axis=0)).max(axis=2) < 70
    for x0, y0, x1, y1 in (frame.boxes / shrink).astype(int):
        spots[y0:y1, x0:x1] = False
    grown = cv2.dilate(spots.astype(np.uint8) * 255, np.ones((13, 13), np.uint8))
    return cv2.resize(grown, None, fx=1 / CELL, fy=1 / CELL, interpolation=cv2.INTER_AREA)


def _moved(boxes: Boxes, matrix: Floats, centre: Floats) -> Boxes:
    """Boxes in the patch. Each turns as the ellipse inside it does, since its corners are empty."""
    middles = (centres(boxes) - centre) @ matrix.T + SIDE / 2
    halves = np.sqrt(((boxes[:, 2:] - boxes[:, :2]) / 2) ** 2 @ (matrix**2).T)
    return np.hstack([middles - halves, middles + halves])


def _visible(boxes: Boxes, known: Array) -> Boxes:
    """The boxes to learn, clipped. Insects mostly cut off or too small to see are struck from `known`."""
    clipped = boxes.clip(0, SIDE)
    shown = areas(clipped)
    clear = (shown > 0.5 * areas(boxes)) & (shown >= _SMALLEST_VISIBLE**2)
    for x0, y0, x1, y1 in (clipped[~clear & (shown > 0)] / CELL).astype(int):
        known[y0 : y1 + 1, x0 : x1 + 1] = False
    return clipped[clear]
