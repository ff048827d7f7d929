"""The whole finder in torch: its two networks, and where they are loaded from."""

from pathlib import Path

import torch
from safetensors.torch import load
from torch import nn

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import Bundle
from trapwatch_core.vision.boxes import Found
from trapwatch_core.vision.finding import Network, find_insects
from trapwatch_core.vision.photos import Photo
from trapwatch_train import runs
from trapwatch_train.data.frames import Frame
from trapwatch_train.finder.network import FinderNetwork
from trapwatch_train.finder.verifier import VerifierNetwork

WEAKEST_SCORE = 0.02  # finds are listed down to this, for AP


class FinderResult(runs.Record):
    min_score: float
    credits: list[str]
    curves: dict[str, list[dict[str, float]]]


class Finder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network, self.verifier = FinderNetwork(), VerifierNetwork()
        self.min_score = 0.45
        self.credits: list[str] = []
        self.eval().to(memory_format=torch.channels_last)

    def find(self, photo: Photo, verify: bool = True) -> Found:
        verifier = as_callable(self.verifier) if verify else None
        return find_insects(as_callable(self.network), photo, self.min_score, WEAKEST_SCORE, verifier)

    def find_all(self, frames: list[Frame], verify: bool = True) -> list[Found]:
        return [self.find(Photo.open(frame.path), verify) for frame in frames]


def as_callable(network: nn.Module) -> Network:
    """A torch network in the form that the trap's own code calls."""
    place = next(network.parameters()).device
    return torch.no_grad()(lambda pixels: network(torch.tensor(pixels, device=place)).cpu().numpy())


def load_finder(source: Path | None) -> Finder:
    """From a run or a bundle, by default the starter."""
    finder = Finder()
    if source and source.is_dir():
        if runs.kind_of(source) != "finder":
            raise TrapwatchError(f"{source}: not a finder's run")
        runs.load_weights(source, finder)
        result = runs.read_result(source, FinderResult)
        finder.min_score, finder.credits = result.min_score, result.credits
        return finder
    bundle = Bundle.open(source)
    part = bundle.manifest.finder
    if part.weights is None:
        raise TrapwatchError(f"{bundle.manifest.name}: holds no finder weights to start from")
    finder.load_state_dict(load(bundle.files[part.weights]))
    finder.min_score, finder.credits = part.min_score, part.credits
    return finder
