"""Exports a finder's run as one part of a bundle."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from torch import nn

from trapwatch_core.arrays import Array
from trapwatch_core.model.backend import Runner
from trapwatch_core.model.bundle import FinderPart, Part
from trapwatch_core.vision import format_1
from trapwatch_core.vision.boxes import Found
from trapwatch_core.vision.finding import DISTILLED_SHRINK
from trapwatch_core.vision.photos import Photo
from trapwatch_core.vision.scoring import hits, score_finder
from trapwatch_export.graphs import FREE, to_int8, to_onnx
from trapwatch_export.precisions import Checked, Files, Trial, check_precisions
from trapwatch_train import runs
from trapwatch_train.finder.model import as_callable, load_finder
from trapwatch_train.finder.patches import Patches, as_batch
from trapwatch_train.finder.training import DRAWN_SHARE, FrameSettings, frame_settings_of, load_data


def export_finder(run: Path) -> tuple[FinderPart, Files]:
    finder = load_finder(run)
    data = load_data(runs.parse(FrameSettings, {"kind": "finder", **frame_settings_of(run)}, run))
    frames, min_score = data.judged_on, finder.min_score
    expected: list[Found] = []

    def check(
        name: str, network: nn.Module, graph: bytes, quantise: Callable[[bytes], bytes] | None
    ) -> Checked:
        def try_out(runner: Runner) -> Trial:
            exported = {name: lambda pixels: runner({"pixels": pixels})}
            found = [finder.find_with(Photo.open(frame.path), **exported) for frame in frames]
            expected[:] = expected or found  # float32 comes first, and is compared with torch tile by tile
            score = score_finder(found, [frame.boxes for frame in frames], min_score)
            same_finds, same_counts = (
                _agreement(found, expected, min_score),
                _counts_kept(found, expected, min_score),
            )
            return Trial(score.ap50, min(same_finds, same_counts))

        source, metric = as_callable(network), "held_back_ap50" if data.held_back else None
        return check_precisions(
            name, graph, lambda inputs: source(inputs["pixels"]), try_out, quantise, metric
        )

    # Augmented examples, so that the ranges also cover traps and light unlike the training frames'.
    patches, random = Patches(data.sets, [], 16, DRAWN_SHARE), np.random.default_rng(0)

    def sample() -> dict[str, Array]:
        batch = as_batch(*patches.mosaics(random), DISTILLED_SHRINK if finder.fast else 1)
        return {"pixels": np.hstack(list(batch["pixels"].numpy()))[None]}

    graph = to_onnx(finder.network, sample(), {"pixels": {1: FREE, 2: FREE}})
    # INT8 moves a card's count by up to a tenth from what a GPU gives, so it is only for a fast search.
    quantise = partial(to_int8, samples=(sample() for _ in range(24)))
    first = check("finder", finder.network, graph, quantise if finder.fast or finder.verifier else None)
    files, verifier = {**first.files, "finder.safetensors": (run / runs.WEIGHTS).read_bytes()}, None
    if finder.verifier:
        close_ups = {"pixels": np.zeros((2, format_1.SIDE, format_1.SIDE, 3), np.uint8)}
        graph = to_onnx(finder.verifier, close_ups, {"pixels": {0: FREE}})
        second = check("verifier", finder.verifier, graph, None)
        files, verifier = files | second.files, Part(graphs=second.names, measured=second.measured)
    part = FinderPart(
        graphs=first.names,
        verifier=verifier,
        weights="finder.safetensors",
        min_score=min_score,
        fast=finder.fast,
        measured=first.measured,
        credits=finder.credits,
    )
    return part, files


def _agreement(found: list[Found], expected: list[Found], min_score: float) -> float:
    """The share of each side's sure finds that the other has too, if only just under the threshold."""
    matched = [
        hits(one[one.scores >= min_score], other.boxes[other.scores >= min_score - 0.1])
        for pair in zip(found, expected, strict=True)
        for one, other in (pair, pair[::-1])
    ]
    return float(np.concatenate([*matched, [True]]).mean())


def _counts_kept(found: list[Found], expected: list[Found], min_score: float) -> float:
    """AP does not see a shift of all scores, but the threshold does."""
    counts = np.array([[(one.scores >= min_score).sum() for one in side] for side in (found, expected)])
    return float(1 - np.abs(counts[0] - counts[1]).sum() / max(counts[1].sum(), 20))
