"""Exports a finder's or a classifier's run as one part of a bundle."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn

from trapwatch_core.arrays import Array
from trapwatch_core.boxes import Found
from trapwatch_core.bundle import ClassifierPart, FinderPart, Precision
from trapwatch_core.crops import to_squares
from trapwatch_edge.backends.contract import Runner
from trapwatch_export.graphs import to_onnx
from trapwatch_export.precisions import Checked, Trial, check_precisions
from trapwatch_train import runs
from trapwatch_train.classifier import training as classifier
from trapwatch_train.classifier.network import PLAIN, build_classifier
from trapwatch_train.finder import training as finder
from trapwatch_train.finder.patches import Patches
from trapwatch_train.finder.scoring import hits, score_finder

Files = dict[str, bytes]
FREE = torch.export.Dim.DYNAMIC


def export_finder(run: Path) -> tuple[FinderPart, Files]:
    network, min_score = finder.load_finder(run)
    data = finder.load_data(runs.read_settings(run, finder.FinderSettings))
    source = finder.as_callable(network)
    expected = finder.find_all(source, data.judged_on, min_score)

    def try_out(runner: Runner) -> Trial:
        found = finder.find_all(lambda tile: runner({"pixels": tile}), data.judged_on, min_score)
        score = score_finder(found, [frame.boxes for frame in data.judged_on], min_score)
        return Trial(score.ap50, _agreement(found, expected, min_score))

    def calibration() -> Iterator[dict[str, Array]]:
        # Augmented patches, so that the ranges also cover cards and light unlike the training frames'.
        patches, random = Patches(data.sets, [], batch_size=16), np.random.default_rng(0)
        for _ in range(24):
            grid = patches(random)["pixels"].numpy()
            yield {"pixels": np.vstack([np.hstack(list(row)) for row in np.split(grid, 4)])[None]}

    graph = to_onnx(network, {"pixels": np.zeros((1, 256, 320, 3), np.uint8)}, {"pixels": {1: FREE, 2: FREE}})
    metric = "held_back_ap50" if data.held_back else None
    checked = check_precisions(
        "finder", graph, lambda inputs: source(inputs["pixels"]), try_out, calibration(), metric
    )
    names, files = name_files("finder", checked)
    part = FinderPart(
        graphs=names,
        weights="finder.safetensors",
        min_score=min_score,
        measured=checked.measured,
        credits=runs.read_result(run, finder.FinderResult).credits,
    )
    return part, {**files, "finder.safetensors": (run / runs.WEIGHTS).read_bytes()}


def _agreement(found: list[Found], expected: list[Found], min_score: float) -> float:
    """The share of each side's sure finds that the other has too, if only just under the threshold."""
    matched = [
        hits(one[one.scores >= min_score], other.boxes[other.scores >= min_score - 0.1])
        for pair in zip(found, expected, strict=True)
        for one, other in (pair, pair[::-1])
    ]
    return float(np.concatenate([*matched, [True]]).mean())


def export_classifier(run: Path) -> tuple[ClassifierPart, Files]:
    settings = runs.read_settings(run, classifier.ClassifierSettings)
    result = runs.read_result(run, classifier.ClassifierResult)
    network = build_classifier(settings.backbone, len(result.classes), pretrained=False)
    runs.load_weights(run, network)
    training, held_back = classifier.load_data(settings)
    judges = held_back if held_back.examples else training
    labels = [one.label for one in result.classes]
    truth = [labels.index(example.label) for example in judges.examples]
    squares = to_squares(judges.pictures, result.side)
    expected = classifier.predict(network, squares).argmax(axis=1)

    def try_out(runner: Runner) -> Trial:
        scores = np.concatenate(
            [runner({"pixels": squares[at : at + 32]}) for at in range(0, len(squares), 32)]
        )
        return Trial(classifier.mean_recall(scores, truth), float((scores.argmax(axis=1) == expected).mean()))

    def calibration() -> Iterator[dict[str, Array]]:
        _, classes, counts = np.unique(
            [e.label for e in training.examples], return_inverse=True, return_counts=True
        )
        odds = 1 / counts[classes] / len(counts)
        for batch in np.random.default_rng(0).choice(len(odds), (16, 32), p=odds):
            yield {"pixels": to_squares([training.pictures[index] for index in batch], result.side)}

    example = {"pixels": np.zeros((2, result.side, result.side, 3), np.uint8)}
    graph = to_onnx(nn.Sequential(network, nn.Softmax(1)), example, {"pixels": {0: FREE}})
    metric = "held_back_mean_recall" if held_back.examples else None
    # timm's networks have signed activations: in INT8 they lose accuracy, and TensorRT refuses them.
    samples = calibration() if settings.backbone == PLAIN else None
    checked = check_precisions(
        "classifier",
        graph,
        lambda inputs: classifier.predict(network, inputs["pixels"]),
        try_out,
        samples,
        metric,
    )
    names, files = name_files("classifier", checked)
    part = ClassifierPart(
        graphs=names,
        roles={one.label: one.role for one in result.classes},
        side=result.side,
        full_detail=settings.full_detail,
        min_confidence=min(0.5, 2 / len(labels)),
        measured=checked.measured,
        credits=settings.credits,
    )
    return part, files


def name_files(part: str, checked: Checked) -> tuple[dict[Precision, str], Files]:
    names = {precision: f"{part}.{precision}.onnx" for precision in checked.graphs}
    return names, {names[precision]: graph for precision, graph in checked.graphs.items()}
