"""Exports an embedder's run as the file that ships in the package."""

from pathlib import Path

import numpy as np
import torch

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.embedder import SIDES, ShippedEmbedder
from trapwatch_core.model.onnx_runtime import OnnxRuntimeBackend
from trapwatch_export.graphs import FREE, to_int8_weights, to_onnx
from trapwatch_train import runs
from trapwatch_train.embedder.network import Embedder
from trapwatch_train.embedder.training import EXAMPLES, EmbedderSettings

_LEAST_COSINE = 0.98  # between its embeddings and torch's


def export_embedder(run: Path, out: Path) -> None:
    settings = runs.read_settings(run, EmbedderSettings)
    runs.load_weights(run, network := Embedder(settings.backbone, pretrained=False))
    blocks = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)
    samples = [blocks.repeat(side // 8, 1).repeat(side // 8, 2) for side in SIDES]
    graph = to_int8_weights(to_onnx(network, {"pixels": samples[0]}, {"pixels": {0: FREE, 1: FREE, 2: FREE}}))
    exported = OnnxRuntimeBackend().load(graph, {})
    for pixels in samples:
        cosine = torch.cosine_similarity(
            torch.tensor(exported({"pixels": pixels})), network(torch.tensor(pixels))
        )
        if cosine.min() < _LEAST_COSINE:
            raise TrapwatchError(
                f"the exported embedder differs from its torch model: cosine {cosine.min():.3f}"
            )
    with np.load(run / EXAMPLES) as examples:
        ShippedEmbedder(graph, examples["labels"], examples["embeddings"], settings.credits).save(out)
