"""The small head that names an embedding: one linear layer, fitted by `fitting.py`."""

import io
from dataclasses import dataclass

import numpy as np

from trapwatch_core.arrays import Floats
from trapwatch_core.errors import TrapwatchError


def unit(embeddings: Floats) -> Floats:
    return np.asarray(embeddings / (np.linalg.norm(embeddings, axis=-1, keepdims=True) + 1e-9), np.float32)


@dataclass(frozen=True)
class Head:
    """A score is near 1 for a typical member of its class, and near 0 for all else."""

    weights: Floats  # by number of the embedding, and label
    offsets: Floats  # by label: they make its count unbiased

    def __call__(self, embeddings: Floats) -> Floats:
        return np.asarray(unit(embeddings) @ self.weights + self.offsets)

    def to_bytes(self) -> bytes:
        np.save(packed := io.BytesIO(), np.vstack([self.weights, self.offsets]).astype(np.float32))
        return packed.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Head":
        try:
            numbers = np.atleast_2d(np.load(io.BytesIO(content))).astype(np.float32)
            return cls(numbers[:-1], numbers[-1])
        except (ValueError, EOFError, IndexError, TypeError) as error:
            raise TrapwatchError("damaged bundle: its head cannot be read") from error


def probabilities(scores: Floats, sharpness: float) -> Floats:
    odds = np.exp(sharpness * (scores - scores.max(axis=-1, keepdims=True)))
    return np.asarray(odds / odds.sum(axis=-1, keepdims=True))
