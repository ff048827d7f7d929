"""The finder in torch, and where it is loaded from."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import nn

from trapwatch_core.data.frames import Frame
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import Bundle, FinderPart, is_run
from trapwatch_core.vision.boxes import Found
from trapwatch_core.vision.finding import find_insects
from trapwatch_core.vision.format_1 import find_and_verify
from trapwatch_core.vision.photos import Photo
from trapwatch_core.vision.scoring import WEAKEST_SCORE
from trapwatch_core.vision.tiles import Network
from trapwatch_train import runs
from trapwatch_train.finder.format_1 import VerifierNetwork
from trapwatch_train.finder.network import FinderNetwork, PlainNetwork
from trapwatch_train.loop import mixed_precision


class FinderResult(runs.Record):
    min_score: float
    credits: list[str]
    fast: bool = False
    curves: dict[str, list[dict[str, float]]]


class Finder(nn.Module):
    def __init__(
        self,
        network: nn.Module,
        min_score: float,
        credits: list[str],
        verifier: nn.Module | None = None,
        fast: bool = False,
    ) -> None:
        """Only a finder of format 1 has a verifier. A `fast` one was distilled to work at half size."""
        super().__init__()
        self.network, self.verifier, self.min_score, self.credits = network, verifier, min_score, credits
        self.fast = fast
        self.eval().to(memory_format=torch.channels_last)

    def find(self, photo: Photo) -> Found:
        with mixed_precision():
            return self.find_with(photo)

    def find_with(
        self, photo: Photo, finder: Network | None = None, verifier: Network | None = None
    ) -> Found:
        """With an exported graph in the place of a torch network."""
        finder = finder or as_callable(self.network)
        if self.verifier is None:
            return find_insects(finder, photo, WEAKEST_SCORE, distilled=self.fast)
        verifier = verifier or as_callable(self.verifier)
        return find_and_verify(finder, photo, self.min_score, WEAKEST_SCORE, verifier)

    def find_all(self, frames: list[Frame]) -> list[Found]:
        return [self.find(Photo.open(frame.path)) for frame in frames]


def as_callable(network: nn.Module) -> Network:
    """A torch network in the form that the trap's own code calls."""
    place = next(network.parameters()).device
    return torch.no_grad()(lambda pixels: network(torch.tensor(pixels, device=place)).float().cpu().numpy())


def load_finder(source: Path | None) -> Finder:
    """From a run or a bundle, by default the starter."""
    if source and is_run(source):
        if not runs.kind_of(source).endswith("finder"):
            raise TrapwatchError(f"{source}: not a finder's run")
        result = runs.read_result(source, FinderResult)
        return _rebuild((source / runs.WEIGHTS).read_bytes(), result, str(source))
    bundle = Bundle.open(source)
    part = bundle.manifest.finder
    if part.weights is None:
        raise TrapwatchError(f"{bundle.manifest.name}: holds no finder weights to start from")
    return _rebuild(bundle.files[part.weights], part, bundle.manifest.name)


def _rebuild(saved: bytes, facts: FinderResult | FinderPart, origin: str) -> Finder:
    try:
        weights = load(saved)
        network = FinderNetwork() if "network.stem.bias" in weights else PlainNetwork()
        verifier = VerifierNetwork() if "verifier.head.bias" in weights else None
        finder = Finder(network, facts.min_score, facts.credits, verifier, facts.fast)
        finder.load_state_dict(weights)
    except (RuntimeError, SafetensorError) as error:
        raise TrapwatchError(f"{origin}: the finder's weights are damaged ({str(error)[:200]})") from error
    return finder
