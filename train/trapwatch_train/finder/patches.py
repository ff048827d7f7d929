"""Training pictures for the finder: patches of real frames, the same restyled, and composed ones."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch

from trapwatch_core.arrays import Array, Boxes, Floats, Pixels
from trapwatch_core.data.frames import Frame
from trapwatch_core.vision.boxes import areas, centres, intersection, sizes
from trapwatch_core.vision.crops import cut_crops
from trapwatch_core.vision.heatmap import CELL
from trapwatch_core.vision.photos import Photo
from trapwatch_train import augment
from trapwatch_train.augment import Random, log_uniform
from trapwatch_train.drawing import cutouts, surfaces
from trapwatch_train.drawing.clutter import any_clutter
from trapwatch_train.drawing.moths import moth
from trapwatch_train.drawing.paint import paint
from trapwatch_train.finder.loss import draw_targets
from trapwatch_train.loop import Batch

SIDE = 160
_BYTES_KEPT = 2_500_000_000  # of decoded frames
_SMALLEST = 10.0  # pixels; a smaller insect is a dot, and would teach that dirt is insects
_LARGEST = 140.0  # pixels; a part of a larger insect is taught as no insect
_DRAWINGS = 1500  # of moths, and of clutter
_CUTOUT_FRAMES = 150  # of each set


@dataclass
class Patch:
    pixels: Pixels
    boxes: Boxes
    unknown: Array  # a mask of where there may be an insect with no box


class Patches:
    def __init__(
        self,
        sets: list[list[Frame]],
        crops: list[Pixels],
        batch_size: int,
        drawn: float,
        mistakes: dict[Path, Boxes] | None = None,
    ) -> None:
        """`crops` are loose insects to paste in. `drawn` is the share of patches on a drawn surface.

        `mistakes` are the places in each frame that an earlier finder got wrong, which are shown more often.
        """
        self.sets, self.crops, self.batch_size, self.drawn = sets, crops, batch_size, drawn
        self.mistakes = mistakes or {}
        self.frames = [frame for frames in sets for frame in frames]
        # The low power lets a small set from another camera be heard beside a large one.
        odds = []
        for frames in sets:
            insects = np.array([len(f.boxes) + len(self.mistakes.get(f.path, ())) + 2 for f in frames])
            weight = (insects - 1).sum() ** 0.45 * (0.4 if frames[0].partly_boxed else 1)
            odds.append(np.sqrt(insects) / np.sqrt(insects).sum() * weight)
        self.odds = np.concatenate(odds) / np.concatenate(odds).sum()
        usual_bytes = 4 * np.mean([frame.width * frame.height for frame in self.frames])
        kept = max(int(_BYTES_KEPT / usual_bytes), 1)
        self._photo = lru_cache(kept)(Photo.open)
        self._dark_spots = lru_cache(kept)(dark_spots)
        self._dirt = cache(_dirt)
        # With more frames than are kept, each serves four times, or decoding would outlast the training.
        self._uses = 1 if len(self.frames) <= kept else 4

    def __call__(self, random: Random) -> Batch:
        return as_batch(*self.mosaics(random))

    def mosaics(self, random: Random) -> tuple[list[Patch], Array]:
        """Of four patches, so that less of each is edge. The last is the first again, with this shift."""
        patches = self.draw(random, -(-self.batch_size // 4) * 4)
        mosaics = [_mosaic(patches[start : start + 4]) for start in range(0, len(patches), 4)]
        shift = random.integers(-7, 8, 2)
        return [*mosaics, _shifted(random, mosaics[0], shift)], shift

    def draw(self, random: Random, count: int) -> list[Patch]:
        chosen = random.choice(len(self.odds), -(-count // self._uses), p=self.odds).repeat(self._uses)
        return [self._patch(random, self.frames[index]) for index in random.permutation(chosen[:count])]

    def _patch(self, random: Random, frame: Frame) -> Patch:
        if random.random() >= self.drawn:
            patch = self._cut(random, frame)
            # Another card colour can hide a pale insect, so it is kept from the frames that may hold them.
            if not frame.partly_boxed and random.random() < self.drawn / 4:
                patch.pixels = augment.recolour_card(random, patch.pixels)
            elif random.random() < self.drawn / 5:
                patch.pixels = patch.pixels[..., random.permutation(3)].copy()
            pasted = random.random() < self.drawn * (1 if frame.partly_boxed else 0.4)
        else:
            patch = Patch(surfaces.surface(random, SIDE), np.zeros((0, 4)), np.zeros((SIDE, SIDE), np.uint8))
            if not frame.partly_boxed and random.random() < 0.5:
                patch = _restyled(random, self._cut(random, frame), patch)
            pasted = len(patch.boxes) < 3 or random.random() < 0.3
        if pasted:
            self._paste_things(random, patch)
        if random.random() < self.drawn / 3:
            surfaces.add_shadow(random, patch.pixels)
        if not frame.partly_boxed and random.random() < 0.1:
            patch.pixels = augment.veil(random, patch.pixels)
        patch.pixels = augment.vary_camera(random, patch.pixels)
        if random.random() < self.drawn / 2:
            patch.pixels = augment.compressed(random, patch.pixels)
        if random.random() < self.drawn / 8:
            patch.pixels = np.asarray(cv2.convertScaleAbs(patch.pixels, alpha=random.uniform(0.3, 0.7)))
        return patch

    def _cut(self, random: Random, frame: Frame) -> Patch:
        """A part of a frame, at one of the scales at which the trap may look at it."""
        zoom = min(log_uniform(random, 0.1, 3), 1)
        centre: Array = random.uniform(0, (frame.width, frame.height))
        things = frame.boxes
        if (self.mistakes or not frame.partly_boxed) and random.random() < 0.35:
            things = self.mistakes[frame.path] if self.mistakes else self._dirt(frame)
        if len(things) and random.random() < 0.92:
            thing = things[random.integers(len(things))]
            wanted = log_uniform(random, 22, 90) if random.random() < 0.97 else random.uniform(90, 300)
            zoom = min(wanted / float(sizes(thing)), random.uniform(0.9, 1.3) * max(wanted / 90, 1))
            centre = centres(thing) + random.uniform(-0.4, 0.4, 2) * SIDE / zoom
        stretch = log_uniform(random, 0.93, 1.07)
        matrix = augment.turn_and_flip(random, random.random() < 0.1) * (stretch, 1 / stretch) * zoom

        def warped(picture: Array, shrink: int) -> Array:
            return augment.warp(picture, matrix * shrink, centre / shrink, SIDE, cv2.BORDER_CONSTANT)

        shrink = 2 ** max(int(np.log2(1.2 / zoom)), 0)
        unknown = np.zeros((SIDE, SIDE), np.uint8)
        if frame.partly_boxed:
            unknown = warped(*self._dark_spots(frame))
        pixels = warped(self._photo(frame.path).pixels(shrink), shrink)
        boxes = _moved(frame.boxes, matrix, centre)
        return Patch(pixels, boxes[areas(boxes.clip(0, SIDE)) > 0], unknown)

    def _paste_things(self, random: Random, patch: Patch) -> None:
        """Clutter and insects arrive the same way, so that a pasted edge tells nothing."""
        usual = log_uniform(random, 17, 75)
        for is_insect in [False] * random.integers(5) + [True] * random.integers(1, 4 if usual > 40 else 8):
            length = (
                usual * log_uniform(random, 0.7, 1.4)
                if random.random() < 0.7
                else log_uniform(random, 13, 125)
            )
            centre = random.uniform(0.05, 0.95, 2) * SIDE
            if is_insect and len(patch.boxes) and random.random() < 0.2:  # touching another
                other, angle = patch.boxes[-1], random.uniform(0, 2 * np.pi)
                centre = centres(other) + 0.4 * (sizes(other) + length) * np.array(
                    [np.cos(angle), np.sin(angle)]
                )
            core = np.r_[centre - 0.35 * length, centre + 0.35 * length]
            if (intersection(core, patch.boxes) > 0.3 * np.minimum(areas(core), areas(patch.boxes))).any():
                continue
            cutout = self._insect(random, patch, length) if is_insect else _one_of(random, self._clutter)
            box = cutouts.paste(random, patch.pixels, cutout, centre, length)
            if is_insect and box is not None:
                patch.boxes = np.vstack([patch.boxes, box])

    def _insect(self, random: Random, patch: Patch, length: float) -> Pixels:
        # A small pale insect is told from a glint only on card like its own.
        card = patch.pixels[::16, ::16].mean((0, 1))
        if self._loose and random.random() < 0.6:
            cutout, colour = self._loose[random.integers(len(self._loose))]
            if np.abs(card - colour).max() < 70:
                return cutout
        if not self._boxed or random.random() < (0.4 if length > 24 else 0.08):
            return _one_of(random, self._moths)
        cutout = _one_of(random, self._boxed[random.integers(len(self._boxed))])
        return cutouts.recoloured(random, cutout) if length > 24 and random.random() < 0.5 else cutout

    @cached_property
    def _loose(self) -> list[tuple[Pixels, Floats]]:
        lifted = [(cutouts.cut_out(crop), augment.card_colour(crop)) for crop in self.crops]
        return [(cutout, colour) for cutout, colour in lifted if cutout is not None]

    @cached_property
    def _boxed(self) -> list[list[Pixels]]:
        """The large insects of each set that lie alone on plain card."""
        sets = []
        for frames in self.sets:
            crops = []
            for frame in frames[:: -(-len(frames) // _CUTOUT_FRAMES)]:
                alone = (intersection(frame.boxes[:, None], frame.boxes) > 0).sum(axis=1) == 1
                boxes = frame.boxes[alone & (sizes(frame.boxes) >= 34)] + np.array([-2, -2, 2, 2])
                crops += [cutouts.cut_out(crop) for crop in cut_crops(self._photo(frame.path), boxes, True)]
            sets.append([cutout for cutout in crops if cutout is not None])
        # Each set is drawn from about as often as the root of its size says.
        return [own for own in sets for _ in range(round(len(own) ** 0.5 / 4))]

    @cached_property
    def _moths(self) -> list[Pixels]:
        return [moth(np.random.default_rng(seed)) for seed in range(_DRAWINGS)]

    @cached_property
    def _clutter(self) -> list[Pixels]:
        return [any_clutter(np.random.default_rng(seed)) for seed in range(2 * _DRAWINGS)]


def as_batch(mosaics: list[Patch], shift: Array, shrink: int = 1) -> Batch:
    side = 2 * SIDE // shrink
    boxes, known = zip(*(visible(mosaic, shrink) for mosaic in mosaics), strict=True)
    columns = {
        "pixels": [cv2.resize(one.pixels, (side, side), interpolation=cv2.INTER_AREA) for one in mosaics],
        "targets": [draw_targets(own, side) for own in boxes],
        "known": known,
        "shift": shift.astype(np.float32) / shrink,
    }
    return {name: torch.from_numpy(np.array(column)) for name, column in columns.items()}


def _one_of(random: Random, things: list[Pixels]) -> Pixels:
    return things[random.integers(len(things))]


def _restyled(random: Random, real: Patch, empty: Patch) -> Patch:
    """The insects of a card and its dirt, moved together onto a drawn surface."""
    small = cv2.resize(real.pixels, (SIDE // 8, SIDE // 8), interpolation=cv2.INTER_AREA)
    card = cv2.resize(cv2.medianBlur(small, 11), (SIDE, SIDE))
    if (card.max(axis=2) < 70).any() or empty.pixels[::8, ::8].max(axis=2).mean() < 110:
        return empty  # one of them is too dark to show a dark insect
    cutout = cutouts.lift(real.pixels, card, clear=0.05)
    grey = cutout[..., :2].mean(axis=2, dtype=np.float32) * random.uniform(0.4, 1) + random.uniform(0, 45)
    tint = 1 - random.random() * np.array([-0.2, 0.15, 0.55])
    paint(empty.pixels, cutout[..., 3], cv2.convertScaleAbs(cv2.merge([grey * float(t) for t in tint])))
    return Patch(empty.pixels, real.boxes, real.unknown)


def dark_spots(frame: Frame) -> tuple[Array, int]:
    """A mask of what may be an unboxed insect, and its shrink: dark spots on card like that under the boxes.

    Pale spots stay background: they are glints in the glue, which would pass for whiteflies.
    """
    usual = np.median(sizes(frame.boxes)) if len(frame.boxes) else 30
    shrink = 2 ** max(int(np.log2(usual / 11)), 0)
    picture = Photo.open(frame.path).pixels(shrink)
    card = cv2.medianBlur(picture, 61)
    darker = cv2.subtract(card, picture)
    spots = np.maximum(darker[..., 0], darker[..., 1]) > 22
    if len(frame.boxes):
        x, y = (centres(frame.boxes) / shrink).astype(int).T
        colour = np.median(card[y, x], axis=0)
        spots &= cv2.inRange(card, colour - 70, colour + 70) > 0
    for x0, y0, x1, y1 in (frame.boxes / shrink).astype(int):
        spots[y0:y1, x0:x1] = False
    return cv2.dilate(spots.astype(np.uint8) * 255, np.ones((7, 7), np.uint8)), shrink


def _dirt(frame: Frame) -> Boxes:
    """Dark spots with no box. Some cards hold far more of them than insects."""
    spots, shrink = dark_spots(frame)
    middles = cv2.connectedComponentsWithStats(spots)[3][1:]
    return np.asarray(np.hstack([middles - 6, middles + 6]) * shrink)


def _moved(boxes: Boxes, matrix: Floats, centre: Floats) -> Boxes:
    """Boxes in the patch. Each turns as the ellipse inside it does, since its corners are empty."""
    middles = (centres(boxes) - centre) @ matrix.T + SIDE / 2
    halves = np.sqrt(((boxes[:, 2:] - boxes[:, :2]) / 2) ** 2 @ (matrix**2).T)
    return np.hstack([middles - halves, middles + halves])


def _mosaic(patches: list[Patch]) -> Patch:
    def joined(parts: list[Array]) -> Array:
        return np.vstack([np.hstack(parts[:2]), np.hstack(parts[2:])])

    corners = SIDE * np.array([(0, 0), (1, 0), (0, 1), (1, 1)])
    boxes = [_in_view(patch) + np.tile(corner, 2) for patch, corner in zip(patches, corners, strict=True)]
    return Patch(joined([p.pixels for p in patches]), np.vstack(boxes), joined([p.unknown for p in patches]))


def _shifted(random: Random, patch: Patch, shift: Array) -> Patch:
    """The next frame of a camera that moved a little."""
    side = len(patch.pixels)
    pixels, unknown = (
        augment.warp(picture, np.eye(2), side / 2 - shift, side, cv2.BORDER_REPLICATE)
        for picture in (patch.pixels, patch.unknown)
    )
    light = log_uniform(random, 0.8, 1.15) * random.uniform(0.96, 1.04, 3)
    grain = cv2.merge([random.integers(0, 256, (side, side), np.uint8)] * 3)
    strength = random.uniform(0, 0.04)
    pixels = cv2.addWeighted(cv2.transform(pixels, np.diag(light)), 1, grain, strength, -128 * strength)
    return Patch(np.asarray(pixels, np.uint8), patch.boxes + np.tile(shift, 2), unknown)


def _in_view(patch: Patch) -> Boxes:
    """The boxes to learn, clipped. Insects mostly cut off or too small to see are marked unknown."""
    boxes = patch.boxes[sizes(patch.boxes) <= _LARGEST]
    clipped = boxes.clip(0, len(patch.pixels))
    shown = areas(clipped)
    clear = (shown > 0.5 * areas(boxes)) & (shown >= _SMALLEST**2)
    for x0, y0, x1, y1 in clipped[~clear & (shown > 0)].astype(int):
        patch.unknown[y0 : y1 + 1, x0 : x1 + 1] = 255
    return clipped[clear]


def visible(patch: Patch, shrink: int = 1) -> tuple[Boxes, Array]:
    """The boxes to learn, and the cells that are known to hold nothing else."""
    boxes, scale = _in_view(patch), 1 / CELL / shrink
    unknown = cv2.resize(patch.unknown, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return boxes / shrink, unknown == 0
