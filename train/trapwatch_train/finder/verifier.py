"""The finder's second stage (see `trapwatch_core.vision.second_look`), and its training examples."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trapwatch_core.arrays import Array, Boxes, Floats, Pixels
from trapwatch_core.vision.boxes import Found, centres, iou
from trapwatch_core.vision.heatmap import CELL
from trapwatch_core.vision.second_look import EDGE_UNIT, SIDE, WORTH_A_LOOK, close_ups
from trapwatch_train import augment
from trapwatch_train.augment import Random
from trapwatch_train.data.frames import Frame
from trapwatch_train.finder.patches import Patches, dark_spots, draw_frames, frame_pixels
from trapwatch_train.layers import crop_features
from trapwatch_train.loop import Batch

_FRAMES, _PER_FRAME = 16, 8  # in a batch


class VerifierNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = crop_features(96)
        self.head = nn.Linear(96 * (SIDE // 16) ** 2, 5)
        nn.init.normal_(self.head.weight, std=0.01)

    def forward(self, pixels: Tensor) -> Tensor:
        answers: Tensor = self.head(self.features(pixels).permute(0, 2, 3, 1).flatten(1))
        return answers


class VerifierLoss(nn.Module):
    def __init__(self, network: VerifierNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch) -> Tensor:
        answers, is_insect = self.network(batch["pixels"]).float(), batch["is_insect"]
        edges = functional.smooth_l1_loss(answers[:, 1:], batch["edges"], reduction="none", beta=0.2)
        return (
            functional.binary_cross_entropy_with_logits(answers[:, 0], is_insect)
            + (edges.mean(1) * is_insect).mean()
        )


class CloseUps:
    """Draws from the true boxes and the first stage's own finds, whose wrong ones are the hard ones."""

    def __init__(self, patches: Patches, found: list[Found]) -> None:
        self.patches = patches
        self.candidates = [
            _candidates(*row) for row in zip(patches.frames, patches.shrinks, found, strict=True)
        ]
        odds = patches.odds * [len(boxes) > 0 for boxes in self.candidates]
        self.odds = odds / odds.sum()

    def __call__(self, random: Random) -> Batch:
        rows = [self._from_frame(random, index) for index in draw_frames(random, self.odds, _FRAMES)]
        columns = zip(("pixels", "is_insect", "edges"), zip(*rows, strict=True), strict=True)
        return {name: torch.from_numpy(np.concatenate(column)) for name, column in columns}

    def _from_frame(self, random: Random, index: int) -> tuple[Pixels, Floats, Floats]:
        frame, shrink = self.patches.frames[index], self.patches.shrinks[index]
        boxes = random.choice(self.candidates[index], _PER_FRAME)
        boxes = boxes + random.normal(0, 0.05, boxes.shape).clip(-0.2, 0.2) * _sides(boxes)
        truth = np.vstack(
            [frame.boxes, [-2, -2, -1, -1]]
        )  # so that a frame with no insects has a nearest one
        overlaps = iou(boxes[:, None], truth)
        is_insect = np.clip((overlaps.max(axis=1) - 0.25) / 0.2, 0, 1)
        edges = np.clip((truth[overlaps.argmax(axis=1)] - boxes) / _sides(boxes) / EDGE_UNIT, -3, 3)

        detail = shrink if random.random() < 0.1 else max(shrink // 2, 1)  # small photos have no finer detail
        pixels = close_ups(frame_pixels(frame.path, detail), boxes / detail)
        if random.random() < 0.5:
            pixels, edges = pixels[:, :, ::-1], edges[:, [2, 1, 0, 3]] * (-1, 1, -1, 1)
        if random.random() < 0.5:
            pixels, edges = pixels[:, ::-1], edges[:, [0, 3, 2, 1]] * (1, -1, 1, -1)
        if random.random() < 0.5:
            pixels, edges = pixels.transpose(0, 2, 1, 3), edges[:, [1, 0, 3, 2]]
        strip = np.ascontiguousarray(pixels).reshape(-1, SIDE, 3)
        if not frame.partly_boxed and random.random() < 0.15:
            strip = augment.recolour_card(random, strip)
        if not frame.partly_boxed and random.random() < 0.25:
            strip = augment.veil(random, strip)
        strip = augment.vary_camera(random, strip)
        return strip.reshape(pixels.shape), is_insect.astype(np.float32), edges.astype(np.float32)


def _sides(boxes: Boxes) -> Array:
    return np.tile(boxes[:, 2:] - boxes[:, :2], 2)


def _candidates(frame: Frame, shrink: int, found: Found) -> Boxes:
    boxes = found.boxes[found.scores >= WORTH_A_LOOK / 2]
    if frame.partly_boxed:
        spots = dark_spots(frame, shrink)
        x, y = np.minimum(centres(boxes) / (shrink * CELL), np.array(spots.shape[::-1]) - 1).astype(int).T
        boxes = boxes[spots[y, x] == 0]
    return np.vstack([boxes, boxes, frame.boxes])
