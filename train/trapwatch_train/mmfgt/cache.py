"""Keeps the output of frozen layers on disk, so that each view of a photo passes through them once."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor
from tqdm import tqdm

from trapwatch_core.arrays import Pixels
from trapwatch_core.files import write_atomically
from trapwatch_train.loop import device, inference_batch, is_leader, mixed_precision
from trapwatch_train.mmfgt.parts import PartTransformer


class Cache:
    """Files are named by the weights and the pixels, so runs can share a folder and none goes stale."""

    def __init__(
        self, run: Callable[[Tensor], Sequence[Tensor]], weights: Iterable[Tensor], how: object, folder: Path
    ) -> None:
        """`weights` and `how` are all that the output of `run` depends on."""
        self.run = run
        mark = hashlib.sha256(repr(how).encode())
        for weight in weights:
            mark.update(weight.cpu().numpy().tobytes())
        self.folder = folder / mark.hexdigest()[:16]

    def fill(self, squares: Sequence[Pixels]) -> list[Path]:
        """The file of each square, computing those that are missing."""
        self.folder.mkdir(parents=True, exist_ok=True)
        files = [self.folder / hashlib.sha256(square.tobytes()).hexdigest()[:24] for square in squares]
        missing = list({file: s for file, s in zip(files, squares, strict=True) if not file.exists()}.items())
        with torch.no_grad(), mixed_precision():
            starts = range(0, len(missing), inference_batch())
            for start in tqdm(starts, "features", disable=not (missing and is_leader()), mininterval=2):
                batch = missing[start : start + starts.step]
                pixels = torch.stack([torch.tensor(square) for _, square in batch]).to(device())
                for (file, _), *own in zip(batch, *self.run(pixels), strict=True):
                    parts = {str(at): part.cpu().contiguous().clone() for at, part in enumerate(own)}
                    write_atomically(file, save(parts))
        return files


def trunk_cache(tower: PartTransformer, folder: Path) -> Cache:
    """Of all but the last block."""

    def run(pixels: Tensor) -> Sequence[Tensor]:
        tokens, *rest = tower.to(device()).eval().trunk(pixels, with_attention=True)
        return tokens.bfloat16(), *rest

    last = f"blocks.{len(tower.vit.blocks) - 1}.", "norm."
    weights = (value for name, value in tower.vit.state_dict().items() if not name.startswith(last))
    return Cache(run, weights, "trunk", folder)


def read_cached(files: Sequence[Path]) -> tuple[Tensor, ...]:
    entries = [load_file(file) for file in files]
    return tuple(torch.stack([entry[key] for entry in entries]).float() for key in sorted(entries[0]))
