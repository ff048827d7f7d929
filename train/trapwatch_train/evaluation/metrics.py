"""Figures for a set of predictions."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

from trapwatch_core.arrays import Array, Floats
from trapwatch_core.vision.scoring import interval

_BINS = 10


@dataclass(frozen=True)
class Metrics:
    photos: int
    accuracy: float
    accuracy_low: float  # Wilson's 95% interval
    accuracy_high: float
    precision: float  # these four are means over the classes that have photos
    recall: float
    f1: float
    auc: float | None  # None if only one class has photos
    calibration_error: float  # the mean gap between confidence and accuracy


def measure(scores: Floats, truth: Array) -> Metrics:
    """`scores` has a column for each class, and `truth` the right column of each row."""
    answers, present = scores.argmax(axis=1), np.unique(truth)
    right = int((answers == truth).sum())
    low, high = interval(right, len(truth))
    precision, recall, f1, _ = precision_recall_fscore_support(
        truth, answers, labels=present, average="macro", zero_division=0
    )
    ranked = [1] if scores.shape[1] == 2 else present  # two classes have one curve
    aucs = [roc_auc_score(truth == number, scores[:, number]) for number in ranked if len(present) > 1]
    confidence, accuracy, counts = reliability(scores, truth)
    gap = np.average(np.abs(confidence - accuracy), weights=counts)
    return Metrics(
        photos=len(truth),
        accuracy=right / len(truth),
        accuracy_low=low,
        accuracy_high=high,
        precision=float(precision),
        recall=float(recall),
        f1=float(f1),
        auc=float(np.mean(aucs)) if aucs else None,
        calibration_error=float(gap),
    )


def reliability(scores: Floats, truth: Array) -> tuple[Floats, Floats, Array]:
    """Mean confidence, accuracy and number of photos, for each tenth of confidence that has any."""
    confidence, right = scores.max(axis=1), scores.argmax(axis=1) == truth
    bins = np.clip((confidence * _BINS).astype(int), 0, _BINS - 1)
    counts = np.bincount(bins)
    used = counts > 0
    return (
        np.bincount(bins, confidence)[used] / counts[used],
        np.bincount(bins, right)[used] / counts[used],
        counts[used],
    )


def as_pest_or_not(scores: Floats, truth: Array, is_pest: Array) -> tuple[Floats, Array]:
    """The same predictions as two classes: not a pest, and pest."""
    return np.stack([scores[:, ~is_pest].sum(axis=1), scores[:, is_pest].sum(axis=1)], axis=1), is_pest[
        truth
    ].astype(int)
