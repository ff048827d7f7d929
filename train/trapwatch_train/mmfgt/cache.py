"""Keeps the output of a frozen trunk on disk, so that each view of a photo passes through it once."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from tqdm import tqdm

from trapwatch_core.arrays import Pixels
from trapwatch_core.files import write_atomically
from trapwatch_train.loop import device, inference_batch, is_leader, mixed_precision
from trapwatch_train.mmfgt.parts import PartTransformer, Trunk


class TrunkCache:
    """Files are named by the weights and the pixels, so runs can share a folder and none goes stale."""

    def __init__(self, tower: PartTransformer, folder: Path) -> None:
        self.tower = tower
        weights = hashlib.sha256(repr(Trunk._fields).encode())
        for name, value in tower.vit.state_dict().items():
            if not name.startswith((f"blocks.{len(tower.vit.blocks) - 1}.", "norm.")):
                weights.update(value.cpu().numpy().tobytes())
        self.folder = folder / weights.hexdigest()[:16]

    def fill(self, squares: Sequence[Pixels]) -> list[Path]:
        """The file of each square, computing those that are missing."""
        self.folder.mkdir(parents=True, exist_ok=True)
        files = [self.folder / hashlib.sha256(square.tobytes()).hexdigest()[:24] for square in squares]
        missing = list({file: s for file, s in zip(files, squares, strict=True) if not file.exists()}.items())
        self.tower.to(device()).eval()
        with torch.no_grad(), mixed_precision():
            starts = range(0, len(missing), inference_batch())
            for start in tqdm(starts, "features", disable=not (missing and is_leader()), mininterval=2):
                batch = missing[start : start + starts.step]
                pixels = torch.stack([torch.tensor(square) for _, square in batch]).to(device())
                for (file, _), *own in zip(batch, *self.tower.trunk(pixels, True), strict=True):
                    trunk = Trunk(*own)
                    parts = trunk._replace(tokens=trunk.tokens.bfloat16())._asdict()
                    write_atomically(file, save({key: value.cpu().clone() for key, value in parts.items()}))
        return files


def read_cached(files: Sequence[Path]) -> Trunk:
    entries = [load_file(file) for file in files]
    return Trunk(*(torch.stack([entry[key] for entry in entries]).float() for key in Trunk._fields))
