"""What the finder should answer for a patch, and the cost of answering otherwise."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trapwatch_core.arrays import Boxes, Floats
from trapwatch_core.vision.heatmap import CELL, OFFSET_UNIT, UNIT_SIZE
from trapwatch_train.loop import Batch

_FLAT_TOP = 1.25
_STEADINESS = 4.0  # the weight of agreeing with itself


def draw_targets(boxes: Boxes, side: int) -> Floats:
    """For each cell: its closeness to an insect's centre (0 to 1), that insect's box, and a weight."""
    cells = side // CELL
    targets = np.zeros((cells, cells, 6), np.float32)
    targets[..., 5] = 1
    middles = (np.arange(cells, dtype=np.float32) + 0.5) * CELL
    for x0, y0, x1, y1 in boxes.tolist():
        spread_x, spread_y = (max(0.16 * length, 2.4) for length in (x1 - x0, y1 - y0))
        across, columns = _bell(middles, (x0 + x1) / 2, spread_x)
        down, rows = _bell(middles, (y0 + y1) / 2, spread_y)
        closeness = down[:, None] * across
        window = targets[rows, columns]
        nearest = closeness > window[..., 0]
        # A large insect covers many cells, but is one insect to count.
        window[nearest, 1:] = (x0, y0, x1, y1, min(1.0, 16 / (spread_x * spread_y)) ** 0.75)
        window[..., 0] = np.maximum(window[..., 0], closeness)
    return targets


def _bell(middles: Floats, centre: float, spread: float) -> tuple[Floats, slice]:
    """A Gaussian with a flat top, so that a score does not depend on which cell is nearest to the centre."""
    reach = slice(
        max(int((centre - 2.5 * spread) / CELL), 0), max(int((centre + 2.5 * spread) / CELL) + 1, 0)
    )
    to_nearest = centre % CELL - CELL / 2
    bell = np.exp((to_nearest**2 - (middles[reach] - centre) ** 2) / (2 * spread**2))
    return np.minimum(_FLAT_TOP * bell, 1), reach


class FinderLoss(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch) -> Tensor:
        cells = self.network(batch["pixels"]).float()
        closeness, weight = batch["targets"][..., 0], batch["targets"][..., 5]
        near = torch.nonzero(closeness > 0.05, as_tuple=True)
        answers, boxes = cells[near], batch["targets"][near][:, 1:5]

        sides = UNIT_SIZE * answers[:, 3:].clamp(max=5).exp()
        middles = (torch.stack([near[2], near[1]], 1) + 0.5) * CELL + answers[:, 1:3] * sides * OFFSET_UNIT
        true_sides, true_middles = boxes[:, 2:] - boxes[:, :2], (boxes[:, :2] + boxes[:, 2:]) / 2
        corner = torch.maximum(middles - sides / 2, boxes[:, :2])
        shared = (torch.minimum(middles + sides / 2, boxes[:, 2:]) - corner).clamp(min=0).prod(1)
        iou = shared / (sides.prod(1) + true_sides.prod(1) - shared)
        # IoU alone has no gradient while the boxes are apart.
        apart = ((middles - true_middles).abs() / true_sides + (sides / true_sides).log().abs() / 2).sum(1)
        share = closeness[near] * weight[near]
        box_loss = ((1 - iou + 0.25 * apart) * share).sum()

        # A cell whose box is poor should also score lower, so that the best boxes rank first.
        wanted = closeness.index_put(near, closeness[near] * (0.3 + iou.detach()).clamp(max=1))
        logits = cells[..., 0]
        counted = weight * (batch["known"] | (closeness > 0.05))
        score_loss = (_focal(logits, wanted) * counted).sum()
        if "teacher" in batch:  # it also knows the cells that no box speaks for
            score_loss = (score_loss + (_focal(logits, batch["teacher"]) * weight).sum()) / 2
        change = _change(logits[0].sigmoid(), logits[-1].sigmoid(), batch["shift"])
        steadiness_loss = _STEADINESS * (change * weight[0]).sum()
        loss: Tensor = (2 * score_loss + box_loss + steadiness_loss) / share.sum().clamp(min=8 * len(cells))
        return loss


def _focal(logits: Tensor, wanted: Tensor) -> Tensor:
    surprise = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    return surprise * (logits.sigmoid() - wanted).abs()


def _change(first: Tensor, second: Tensor, shift: Tensor) -> Tensor:
    """How the scores differ when a picture is shifted by a few pixels (x, y), under other light and noise."""
    peaks = functional.max_pool2d(torch.stack([first, second])[:, None], 3, 1, 1)
    back = torch.cat([torch.eye(2, device=shift.device), (2 * shift / (CELL * len(first)))[:, None]], 1)
    with torch.autocast(shift.device.type, enabled=False):
        grid = functional.affine_grid(back[None], [1, 1, *first.shape], align_corners=False)
        moved = functional.grid_sample(peaks[1:], grid, padding_mode="border", align_corners=False)
    return (peaks[0, 0] - moved[0, 0]) ** 2 / 2
