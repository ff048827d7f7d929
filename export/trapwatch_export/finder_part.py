"""Exports a finder's run as one part of a bundle."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from torch import nn

from trapwatch_core.arrays import Array
from trapwatch_core.model.backend import Runner
from trapwatch_core.model.bundle import FinderPart, Part
from trapwatch_core.vision.boxes import Found
from trapwatch_core.vision.finding import find_insects
from trapwatch_core.vision.photos import Photo
from trapwatch_export.graphs import FREE, to_int8, to_onnx
from trapwatch_export.precisions import MAX_LOSS, Checked, Files, Trial, check_precisions
from trapwatch_train import runs
from trapwatch_train.finder.model import WEAKEST_SCORE, as_callable, load_finder
from trapwatch_train.finder.patches import Patches
from trapwatch_train.finder.scoring import hits, score_finder
from trapwatch_train.finder.training import FinderSettings, load_data
from trapwatch_train.finder.verifier import CloseUps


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
        quantise = partial(to_int8, samples=({"pixels": draw()} for _ in range(24)))
        metric = "held_back_ap50" if data.held_back else None
        # The two stages share the one point that reduced precision may cost.
        return check_precisions(
            name, graph, lambda inputs: source(inputs["pixels"]), try_out, quantise, metric, MAX_LOSS / 2
        )

    def mosaic() -> Array:
        return np.vstack([np.hstack(list(row)) for row in np.split(patches(random)["pixels"].numpy(), 4)])[
            None
        ]

    first = export_stage("finder", finder.network, {1: FREE, 2: FREE}, mosaic)
    second = export_stage("verifier", finder.verifier, {0: FREE}, lambda: close_ups(random)["pixels"].numpy())
    part = FinderPart(
        graphs=first.names,
        verifier=Part(graphs=second.names, measured=second.measured),
        weights="finder.safetensors",
        min_score=min_score,
        measured=first.measured,
        credits=finder.credits,
    )
    return part, {**first.files, **second.files, "finder.safetensors": (run / runs.WEIGHTS).read_bytes()}


def _agreement(found: list[Found], expected: list[Found], min_score: float) -> float:
    """The share of each side's sure finds that the other has too, if only just under the threshold."""
    matched = [
        hits(one[one.scores >= min_score], other.boxes[other.scores >= min_score - 0.1])
        for pair in zip(found, expected, strict=True)
        for one, other in (pair, pair[::-1])
    ]
    return float(np.concatenate([*matched, [True]]).mean())
