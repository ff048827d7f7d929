"""A model that names insects, with all that is needed to feed it as a trap would."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import nn

from trapwatch_core.arrays import Array, Floats, Pixels
from trapwatch_core.data.classes import Class
from trapwatch_core.data.examples import Labelled
from trapwatch_core.model.classifier_input import ClassifierInput

_PIXELS_PER_BATCH = 400_000


@dataclass
class NamingModel:
    # From the inputs of `ClassifierInput`, in their order, to probabilities. So that it can teach, its
    # method `with_features` gives those and what it saw in the photo.
    network: nn.Module
    classes: list[Class]
    side: int
    tokenizer: str | None = None
    full_detail: bool = True
    min_familiarity: float | None = None  # if set, the network gives a familiarity after the probabilities

    @cached_property
    def input(self) -> ClassifierInput:
        return ClassifierInput(self.side, self.tokenizer)

    def run(self, inputs: dict[str, Array]) -> Floats:
        place = next(self.network.parameters()).device
        with torch.no_grad():
            scores = self.network.eval()(*(torch.tensor(array, device=place) for array in inputs.values()))
        return np.asarray(scores.float().cpu())

    def predict(
        self,
        pictures: Sequence[Pixels | None],
        texts: Sequence[str] = (),
        runner: Callable[[dict[str, Array]], Array] | None = None,
    ) -> Floats:
        """Probabilities by class, from the torch network or else from `runner`."""
        step = max(_PIXELS_PER_BATCH // self.side**2, 1)
        batches = (
            self.input(pictures[at : at + step], texts[at : at + step])
            for at in range(0, len(pictures), step)
        )
        return np.concatenate([(runner or self.run)(batch) for batch in batches])[:, : len(self.classes)]

    def truth(self, labelled: Labelled) -> Array:
        return class_numbers(labelled, self.classes)

    def score(self, labelled: Labelled) -> dict[str, float]:
        return (
            curve_point(self.predict(labelled.pictures, labelled.texts), self.truth(labelled))
            if labelled
            else {}
        )


def class_numbers(labelled: Labelled, classes: list[Class]) -> Array:
    numbers = {one.label: number for number, one in enumerate(classes)}
    return np.array([numbers[example.label] for example in labelled.examples], np.int64)


def mean_recall(scores: Floats, truth: Array) -> float:
    """Accuracy with every class weighed alike."""
    right = scores.argmax(axis=1) == truth
    return float(np.mean([right[truth == number].mean() for number in np.unique(truth)]))


def curve_point(scores: Floats, truth: Array) -> dict[str, float]:
    return {
        "accuracy": float((scores.argmax(axis=1) == truth).mean()),
        "mean_recall": mean_recall(scores, truth),
    }
