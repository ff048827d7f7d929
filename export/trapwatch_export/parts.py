"""Exports a finder's or a classifier's run as one part of a bundle."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn

from trapwatch_core.arrays import Array
from trapwatch_core.boxes import Found
from trapwatch_core.bundle import ClassifierPart, FinderPart, Part, Precision
from trapwatch_core.finding import find_insects
from trapwatch_core.photos import Photo
from trapwatch_edge.backends.contract import Runner
from trapwatch_export.graphs import to_onnx
from trapwatch_export.precisions import MAX_LOSS, Checked, Trial, check_precisions
from trapwatch_train import runs
from trapwatch_train.classifier.network import PlainClassifier
from trapwatch_train.data.examples import Example, Labelled, read_pictures
from trapwatch_train.finder.model import WEAKEST_SCORE, as_callable, load_finder
from trapwatch_train.finder.patches import Patches
from trapwatch_train.finder.scoring import hits, score_finder
from trapwatch_train.finder.training import FinderSettings, load_data
from trapwatch_train.finder.verifier import CloseUps
from trapwatch_train.naming.loading import load_run
from trapwatch_train.naming.model import mean_recall

Files = dict[str, bytes]
FREE = torch.export.Dim.DYNAMIC
_LARGE_MODEL = 50e6  # parameters; such a model takes seconds for each photo checked


def export_finder(run: Path) -> tuple[FinderPart, Files]:
    finder = load_finder(run)
    data = load_data(runs.read_settings(run, FinderSettings))
    frames, min_score = data.judged_on, finder.min_score
    expected = finder.find_all(frames)
    stages = {"finder": as_callable(finder.network), "verifier": as_callable(finder.verifier)}
    # Augmented examples, so that the ranges also cover cards and light unlike the training frames'.
    patches, random = Patches(data.sets, [], batch_size=16), np.random.default_rng(0)
    close_ups = CloseUps(patches, [Found(frame.boxes[:0], np.zeros(0)) for frame in patches.frames])

    def export_stage(
        name: str, network: nn.Module, free: dict[int, object], draw: Callable[[], Array]
    ) -> Checked:
        source = stages[name]

        def try_out(runner: Runner) -> Trial:
            first, second = {**stages, name: lambda pixels: runner({"pixels": pixels})}.values()
            found = [
                find_insects(first, Photo.open(f.path), min_score, WEAKEST_SCORE, second) for f in frames
            ]
            score = score_finder(found, [frame.boxes for frame in frames], min_score)
            return Trial(score.ap50, _agreement(found, expected, min_score))

        graph = to_onnx(network, {"pixels": draw()}, {"pixels": free})
        samples = ({"pixels": draw()} for _ in range(24))
        metric = "held_back_ap50" if data.held_back else None
        # The two stages share the one point that reduced precision may cost.
        return check_precisions(
            name, graph, lambda inputs: source(inputs["pixels"]), try_out, samples, metric, MAX_LOSS / 2
        )

    def mosaic() -> Array:
        return np.vstack([np.hstack(list(row)) for row in np.split(patches(random)["pixels"].numpy(), 4)])[
            None
        ]

    first = export_stage("finder", finder.network, {1: FREE, 2: FREE}, mosaic)
    second = export_stage("verifier", finder.verifier, {0: FREE}, lambda: close_ups(random)["pixels"].numpy())
    (names, files), (verifier_names, verifier_files) = (
        name_files("finder", first),
        name_files("verifier", second),
    )
    part = FinderPart(
        graphs=names,
        verifier=Part(graphs=verifier_names, measured=second.measured),
        weights="finder.safetensors",
        min_score=min_score,
        measured=first.measured,
        credits=finder.credits,
    )
    return part, {**files, **verifier_files, "finder.safetensors": (run / runs.WEIGHTS).read_bytes()}


def _agreement(found: list[Found], expected: list[Found], min_score: float) -> float:
    """The share of each side's sure finds that the other has too, if only just under the threshold."""
    matched = [
        hits(one[one.scores >= min_score], other.boxes[other.scores >= min_score - 0.1])
        for pair in zip(found, expected, strict=True)
        for one, other in (pair, pair[::-1])
    ]
    return float(np.concatenate([*matched, [True]]).mean())


def export_classifier(run: Path) -> tuple[ClassifierPart, Files]:
    """Any model that names insects: the crop classifier, MMFGT or the fusion model."""
    model, result = load_run(run)
    random = np.random.default_rng(0)
    is_plain = any(isinstance(part, PlainClassifier) for part in model.network.modules())

    def read(examples: list[Example]) -> Labelled:
        return Labelled(examples, read_pictures(examples, model.side, model.full_detail))

    examples = result.held_back or result.training
    is_large = sum(weight.numel() for weight in model.network.parameters()) > _LARGE_MODEL
    judges = read([examples[i] for i in random.permutation(len(examples))[: 32 if is_large else 2000]])
    expected = model.predict(judges.pictures, judges.texts)

    def try_out(runner: Runner) -> Trial:
        scores = model.predict(judges.pictures, judges.texts, runner)
        agreement = float((scores.argmax(axis=1) == expected.argmax(axis=1)).mean())
        return Trial(mean_recall(scores, model.truth(judges)), agreement)

    def calibration() -> Iterator[dict[str, Array]]:
        _, classes, counts = np.unique(
            [e.label for e in result.training], return_inverse=True, return_counts=True
        )
        chosen = random.choice(len(classes), 512, p=1 / counts[classes] / len(counts))
        pictures = read([result.training[index] for index in chosen]).pictures
        for start in range(0, len(pictures), 32):
            yield model.input(pictures[start : start + 32])

    example = model.input(judges.pictures[:1] * 2, ["a small green insect", ""])
    graph = to_onnx(model.network, example, {name: {0: FREE} for name in example})
    metric = f"mean_recall_on_{len(judges)}_held_back" if result.held_back else None
    # Other networks have signed activations: in INT8 they lose accuracy, and TensorRT refuses them.
    checked = check_precisions(
        "classifier", graph, model.run, try_out, calibration() if is_plain else None, metric
    )
    names, files = name_files("classifier", checked)
    if model.tokenizer:
        files["tokenizer.json"] = model.tokenizer.encode()
    part = ClassifierPart(
        graphs=names,
        roles={one.label: one.role for one in model.classes},
        side=model.side,
        full_detail=model.full_detail,
        # On a trap's cards most things are none of the species. Close-ups are of one of them.
        min_confidence=0.5 if any(one.role == "debris" for one in model.classes) else 0,
        tokenizer="tokenizer.json" if model.tokenizer else None,
        measured=checked.measured,
        credits=runs.credits_of(run),
    )
    return part, files


def name_files(part: str, checked: Checked) -> tuple[dict[Precision, str], Files]:
    names = {precision: f"{part}.{precision}.onnx" for precision in checked.graphs}
    return names, {names[precision]: graph for precision, graph in checked.graphs.items()}
