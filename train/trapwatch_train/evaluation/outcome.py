"""A model's predictions on labelled photos that it has not learnt from."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from trapwatch_core.arrays import Array, Floats
from trapwatch_core.data.examples import Example, Labelled, read_examples
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import Role
from trapwatch_core.model.labels import label_key
from trapwatch_train.evaluation.metrics import Metrics, as_pest_or_not, measure
from trapwatch_train.naming.run import Curves

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    roles: Mapping[str, Role]  # by label, in the order of the scores' columns
    photos: Labelled
    scores: Floats
    curves: Curves = field(default_factory=dict)

    @property
    def truth(self) -> Array:
        numbers = {label_key(label): number for number, label in enumerate(self.roles)}
        return np.array([numbers[label_key(example.label)] for example in self.photos.examples])

    def metrics(self) -> dict[str, Metrics]:
        figures = {"classes": measure(self.scores, self.truth)}
        is_pest = np.array([role == "pest" for role in self.roles.values()])
        if is_pest.any() and not is_pest.all():
            figures["pest or not"] = measure(*as_pest_or_not(self.scores, self.truth, is_pest))
        return figures


def examples_to_judge(
    data: Path, labels: Sequence[str], rename: Mapping[str, str], trained_on: Sequence[Example] = ()
) -> list[Example]:
    """The data's test split or, if it has none, all of it; less what the model was trained on."""
    examples = read_examples([data], rename)
    examples = [example for example in examples if example.split == "test"] or examples
    seen = {example.path.resolve() for example in trained_on}
    unseen = [example for example in examples if example.path.resolve() not in seen]
    if not unseen:
        raise TrapwatchError(f"{data}: the model was trained on all of these photos")
    if len(unseen) < len(examples):
        log.info("Left out %d photos that the model was trained on", len(examples) - len(unseen))
    known = set(map(label_key, labels))
    if strangers := sorted({example.label for example in unseen if label_key(example.label) not in known}):
        raise TrapwatchError(f"{data}: the model has no class {', '.join(strangers)}; see --rename")
    return unseen
