"""Adds classes to a bundle's classifier. Only its head changes, so the old photos are not needed."""

from collections.abc import Sequence

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor

from trapwatch_core.arrays import Pixels
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import Bundle
from trapwatch_core.model.onnx_runtime import OnnxRuntimeBackend
from trapwatch_core.vision.crops import to_squares
from trapwatch_export.classifier_part import export_head
from trapwatch_export.graphs import with_head, without_head
from trapwatch_train.classifier.extending import extend
from trapwatch_train.classifier.network import Head
from trapwatch_train.classifier.pools import class_pools
from trapwatch_train.data.classes import Class
from trapwatch_train.data.examples import Labelled


def add_classes(
    base: Bundle, photos: Labelled, classes: list[Class], credits: list[str], name: str
) -> Bundle:
    """`classes` are the base's, in its order, and then the new ones."""
    part = base.manifest.classifier
    if part.weights is None:
        raise TrapwatchError(
            f"{base.manifest.name}: classes can be added only to a bundle from `teach`, `distill` or "
            "`train classifier`"
        )
    weights = load(base.files[part.weights])
    old = Head(*weights["memory"].shape)
    old.load_state_dict(weights)
    bodies = {precision: without_head(base.files[file]) for precision, file in part.graphs.items()}
    embedder = OnnxRuntimeBackend().load(bodies["float32"], {})

    def embed(crops: Sequence[Pixels]) -> Tensor:
        batches = (to_squares(crops[at : at + 16], part.side) for at in range(0, len(crops), 16))
        return torch.tensor(np.concatenate([embedder({"pixels": batch}) for batch in batches]))

    head, files = export_head(extend(old, class_pools(photos, classes), embed, part.side))
    files |= {part.graphs[precision]: with_head(body, head) for precision, body in bodies.items()}
    changes = {
        "roles": {one.label: one.role for one in classes},
        "measured": {},  # they were of the old head
        "credits": list(dict.fromkeys(part.credits + credits)),
    }
    manifest = base.manifest.model_copy(update={"name": name, "classifier": part.model_copy(update=changes)})
    return Bundle(manifest, base.files | files)
