"""Runs a bundle's classifier, and makes the one decision that `classify`, `detect` and the daemon share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trapwatch_core.arrays import Array, Pixels
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.backend import Runner, ShapeRange
from trapwatch_core.model.bundle import SPECIES, UNKNOWN, ClassifierPart, Part
from trapwatch_core.model.classifier_input import ClassifierInput, input_shapes
from trapwatch_core.model.head import Head, probabilities

Cut = Callable[[bool], Sequence[Pixels | None]]  # gives the crops, in full detail or not

_SURE_DEBRIS = 0.8
_PIXELS_PER_BATCH = 300_000  # keeps a batch's activations in the CPU's cache


def classifier_shapes(part: ClassifierPart) -> dict[str, ShapeRange]:
    most = batch_size(part.side)
    shapes = input_shapes(part.side, part.tokenizer is not None)
    return {name: ShapeRange((1, *one), (-(-most // 4), *one), (most, *one)) for name, one in shapes.items()}


def batch_size(side: int) -> int:
    return max(_PIXELS_PER_BATCH // side**2, 1)


@dataclass(frozen=True)
class Naming:
    label: str
    confidence: float
    scores: dict[str, float]


class Classifier:
    def __init__(
        self,
        part: ClassifierPart,
        files: Mapping[str, bytes],
        load: Callable[[Part, dict[str, ShapeRange]], Runner],
    ) -> None:
        self._part = part
        self._run = load(part, classifier_shapes(part))
        self._input = ClassifierInput(part.side, files[part.tokenizer].decode() if part.tokenizer else None)
        self._head = Head.from_bytes(files[part.head.weights]) if part.head else None
        self._base = Classifier(part.base, files, load) if part.base else None
        self._width = (
            len(part.head.labels) if part.head else len(part.roles) + (part.min_familiarity is not None)
        )

    def scores(self, cut: Cut, texts: Sequence[str] = ()) -> list[list[float]]:
        """A row for each crop: this classifier's own output, and then that of its base."""
        rows = list(self._own_scores(cut(self._part.full_detail), texts))
        if self._base:
            rows = [own + more for own, more in zip(rows, self._base.scores(cut, texts), strict=True)]
        return rows

    def _own_scores(self, crops: Sequence[Pixels | None], texts: Sequence[str]) -> Iterator[list[float]]:
        step = batch_size(self._part.side)
        for start in range(0, len(crops), step):
            scores: Array = self._run(self._input(crops[start : start + step], texts[start : start + step]))
            if self._head and scores.shape[1:] == self._head.weights.shape[:1]:
                scores = self._head(scores)
            if scores.shape[1:] != (self._width,) or not np.isfinite(scores).all():
                raise TrapwatchError("damaged bundle: the classifier does not give one score for each label")
            yield from scores.tolist()

    def decide(self, row: list[float], insect_score: float, may_be_debris: bool) -> Naming:
        if not self._part.head:
            return _decide_by_network(self._part, row, insect_score, may_be_debris)
        base = self._base.decide(row[self._width :], insect_score, may_be_debris) if self._base else None
        return decide_by_head(self._part, row[: self._width], base, may_be_debris)


def _decide_by_network(
    part: ClassifierPart, row: list[float], insect_score: float, may_be_debris: bool
) -> Naming:
    """Doubtful debris would be a lost count, and a doubtful pest a needless spray. Bycatch is neither."""
    scores = dict(zip(part.roles, row, strict=False))
    best = max(scores, key=scores.__getitem__)
    if part.min_familiarity is not None and row[-1] < part.min_familiarity:
        is_sure = False
    elif part.roles[best] == "debris":
        is_sure = may_be_debris and scores[best] >= _SURE_DEBRIS
    else:  # a network is sure of scraps that it has never seen, so the finder's doubt counts too
        is_sure = part.roles[best] == "other" or insect_score * scores[best] >= part.min_confidence
    return Naming(best if is_sure else UNKNOWN, scores[best], scores)


def decide_by_head(
    part: ClassifierPart, row: Sequence[float], base: Naming | None, may_be_debris: bool = True
) -> Naming:
    """The head answers for the classes that were taught, and leaves the rest to the base."""
    head = part.head
    assert head
    chances = dict(zip(head.labels, probabilities(np.array(row), head.sharpness).tolist(), strict=True))
    best, taught = max(chances, key=chances.__getitem__), {label: chances[label] for label in head.taught}
    rest = {label: score * (1 - sum(taught.values())) for label, score in base.scores.items()} if base else {}
    scores = {label: taught.get(label, 0) + rest.get(label, 0) for label in part.roles}
    role = part.roles.get(best)
    is_sure = best in taught and (max(row) >= head.min_score or role == "other")
    if role == "debris":  # over a base, it is the user's own, which outranks the finder
        is_sure &= chances[best] >= _SURE_DEBRIS and (may_be_debris or base is not None)
    if base and is_sure and base.label != best and part.roles.get(base.label) in SPECIES:
        is_sure = base.label in head.taught[best]
    if is_sure:
        return Naming(best, scores[best], scores)
    return (
        Naming(base.label, base.confidence, scores) if base else Naming(UNKNOWN, max(scores.values()), scores)
    )
