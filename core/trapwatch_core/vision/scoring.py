"""How well found boxes agree with drawn ones."""

from dataclasses import dataclass

import numpy as np

from trapwatch_core.arrays import Array, Boxes
from trapwatch_core.vision.boxes import Found, iou

WEAKEST_SCORE = 0.02  # finds are listed down to this, for AP


@dataclass(frozen=True)
class FinderScore:
    ap50: float  # or at the IoU that was asked for
    recall: float
    precision: float
    count_error: float  # absolute errors per frame, summed, over the true total


def matches(boxes: Boxes, truth: Boxes, min_iou: float) -> Array:
    """For each box, best first: the index of the true box that it is the first to match, or -1."""
    partners = np.full(len(boxes), -1)
    overlaps = iou(boxes[:, None], truth)
    for index in np.flatnonzero((overlaps >= min_iou).any(axis=1)):
        best = overlaps[index].argmax()
        if overlaps[index, best] >= min_iou:
            partners[index] = best
            overlaps[:, best] = 0
    return partners


def hits(found: Found, truth: Boxes, min_iou: float = 0.5) -> Array:
    """Whether each find matches a true box."""
    return matches(found.boxes, truth, min_iou) >= 0


def score_finder(
    found: list[Found], truth: list[Boxes], min_score: float, min_iou: float = 0.5
) -> FinderScore:
    """AP50 is COCO's, over all finds; the other figures count finds of at least `min_score`."""
    scores = np.concatenate([frame.scores for frame in found])
    matched = np.concatenate([hits(*pair, min_iou) for pair in zip(found, truth, strict=True)])
    total = max(sum(map(len, truth)), 1)
    right = np.cumsum(matched[np.argsort(-scores, kind="stable")])
    best_ahead = np.maximum.accumulate((right / np.arange(1, len(right) + 1))[::-1])[::-1]
    ap50 = np.r_[best_ahead, 0][np.searchsorted(right / total, np.linspace(0, 1, 101))].mean()
    counted = matched[scores >= min_score]
    errors = [abs((f.scores >= min_score).sum() - len(boxes)) for f, boxes in zip(found, truth, strict=True)]
    precision = counted.sum() / max(len(counted), 1)
    return FinderScore(
        float(ap50), float(counted.sum() / total), float(precision), float(sum(errors) / total)
    )


def best_threshold(found: list[Found], truth: list[Boxes]) -> float:
    """The score at which misses and false finds cancel, so that counts come out unbiased."""
    scores = np.sort(np.concatenate([frame.scores for frame in found]))[::-1]
    total = sum(map(len, truth))
    return round(float(np.clip(scores[total - 1] if 0 < total <= len(scores) else 0, 0.2, 0.9)), 3)


def interval(count: int, total: int) -> tuple[float, float]:
    """Wilson's 95% interval of a share."""
    from scipy.stats import binomtest  # slow to import

    low, high = binomtest(count, total).proportion_ci(method="wilson")
    return float(low), float(high)
