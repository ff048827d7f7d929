"""Exports a run that names insects, be it the crop classifier, MMFGT or the fusion model."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from trapwatch_core.arrays import Array
from trapwatch_core.data.examples import Example, Labelled, read_pictures
from trapwatch_core.model.backend import Runner
from trapwatch_core.model.bundle import ClassifierPart
from trapwatch_export.graphs import (
    EMBEDDING,
    FREE,
    to_dynamic_int8,
    to_int8,
    to_int8_weights,
    to_onnx,
    with_head,
)
from trapwatch_export.precisions import MAX_LOSS, Files, Trial, check_precisions
from trapwatch_train import runs
from trapwatch_train.augment import are_on_cards
from trapwatch_train.classifier.network import PlainEmbedder, Student
from trapwatch_train.kinds import load_run
from trapwatch_train.mmfgt.network import Mmfgt
from trapwatch_train.naming.model import mean_recall

_LARGE_MODEL = 50e6  # parameters; such a model takes seconds for each photo checked
_FEWEST_TO_COMPARE = 100  # on fewer photos, one changed answer would decide which precisions are kept


def export_classifier(run: Path) -> tuple[ClassifierPart, Files]:
    model, result = load_run(run)
    random, network = np.random.default_rng(0), model.network

    def read(examples: list[Example], most: int) -> Labelled:
        chosen = [examples[index] for index in random.permutation(len(examples))[:most]]
        return Labelled(chosen, read_pictures(chosen, model.side, model.full_detail))

    is_large = sum(weight.numel() for weight in network.parameters()) > _LARGE_MODEL
    judges = read(result.held_back, 16 if is_large else 2000)
    photos = judges + read(result.training, max((16 if is_large else _FEWEST_TO_COMPARE) - len(judges), 0))
    truth, expected = model.truth(judges), model.predict(photos.pictures, photos.texts)

    def try_out(runner: Runner) -> Trial:
        scores = model.predict(photos.pictures, photos.texts, runner)
        agreement = float((scores.argmax(axis=1) == expected.argmax(axis=1)).mean())
        return Trial(mean_recall(scores[: len(judges)], truth) if judges else 0, agreement)

    def calibration() -> Iterator[dict[str, Array]]:
        labels = [example.label for example in result.training]
        _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        chosen = random.choice(len(classes), 256, p=1 / counts[classes] / len(counts))
        pictures = read([result.training[index] for index in chosen], len(chosen)).pictures
        for start in range(0, len(pictures), 8):
            yield model.input(pictures[start : start + 8])

    example = model.input(photos.pictures[:1] * 2, ["a small green insect", ""])
    free = {name: {0: FREE} for name in example}
    metric = f"mean_recall_on_{len(judges)}_held_back" if judges else None
    counts = np.unique(truth, return_counts=True)[1]
    one_photo = 1.001 / (len(counts) * np.median(counts)) if judges else 0
    check = partial(
        check_precisions,
        "classifier",
        source=model.run,
        try_out=try_out,
        metric=metric,
        max_loss=max(MAX_LOSS, float(one_photo)),
    )
    files: Files = {"tokenizer.json": model.tokenizer.encode()} if model.tokenizer else {}
    if isinstance(network, Student):
        # The head is exported apart, so that it stays in float32.
        embedding = {EMBEDDING: np.ones((2, network.embedder.width), np.float32)}
        head = to_onnx(network.head, embedding, {EMBEDDING: {0: FREE}})
        finish = partial(with_head, head=head)

        def quantise(body: bytes) -> bytes:
            if isinstance(network.embedder, PlainEmbedder):
                return finish(to_int8(body, calibration()))
            return to_int8_weights(finish(body))

        checked = check(to_onnx(network.embedder, example, free, EMBEDDING), quantise=quantise, finish=finish)
    else:
        checked = check(
            to_onnx(network, example, free),
            quantise=to_dynamic_int8 if isinstance(network, Mmfgt) else None,
            compress=to_int8_weights if is_large else None,
        )
    is_for_cards = any(one.role == "debris" for one in model.classes) or are_on_cards(photos.pictures)
    part = ClassifierPart(
        graphs=checked.names,
        roles={one.label: one.role for one in model.classes},
        side=model.side,
        full_detail=model.full_detail,
        # On a trap's cards most things are none of the species. Close-ups are of one of them.
        min_confidence=0.5 if is_for_cards else 0,
        min_familiarity=model.min_familiarity,
        tokenizer="tokenizer.json" if model.tokenizer else None,
        measured=checked.measured,
        credits=runs.fields_of(run)["credits"],
    )
    return part, checked.files | files
