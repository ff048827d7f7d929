"""The frozen embedder in the package, with examples in its space. docs/teaching.md says how it was made."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trapwatch_core.arrays import Array, Floats
from trapwatch_core.files import write_atomically

SHIPPED = Path(__file__).parent.with_name("embedder.npz")
SIDES = (96, 192)  # of its input, at which there are examples
BYCATCH, DEBRIS = "other insect", "debris"


def to_levels(embeddings: Floats) -> tuple[Array, Floats]:
    """A byte for each number, and each embedding's step."""
    steps = np.abs(embeddings).max(axis=-1, keepdims=True, initial=1e-9) / 127
    return np.rint(embeddings / steps).astype(np.int8), steps.astype(np.float32)


@dataclass(frozen=True)
class ShippedEmbedder:
    graph: bytes  # ONNX, for square crops of any side
    labels: Array  # of the examples: the starter's species, BYCATCH and DEBRIS
    embeddings: Floats  # by side and example
    credits: list[str]

    @classmethod
    def open(cls, path: Path = SHIPPED) -> "ShippedEmbedder":
        with np.load(path) as file:
            embeddings = file["levels"] * file["steps"]
            return cls(file["graph"].tobytes(), file["labels"], embeddings, file["credits"].tolist())

    def save(self, path: Path) -> None:
        levels, steps = to_levels(self.embeddings)
        graph, credits, packed = (
            np.frombuffer(self.graph, np.uint8),
            np.array(self.credits, str),
            io.BytesIO(),
        )
        np.savez_compressed(
            packed, graph=graph, labels=self.labels, levels=levels, steps=steps, credits=credits
        )
        write_atomically(path, packed.getvalue())
