"""Trains the finder, or fine-tunes the one in a bundle."""

import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from safetensors.torch import load
from torch import nn

from trapwatch_core.boxes import Found
from trapwatch_core.bundle import Bundle
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.finding import Network, find_insects
from trapwatch_core.photos import Photo, expand_folders
from trapwatch_train import runs
from trapwatch_train.data.frames import Frame, read_frames
from trapwatch_train.finder.loss import FinderLoss
from trapwatch_train.finder.network import FinderNetwork
from trapwatch_train.finder.patches import Patches
from trapwatch_train.finder.scoring import FinderScore, best_threshold, score_finder
from trapwatch_train.loop import Training, fit
from trapwatch_train.muon import muon_and_adam

log = logging.getLogger(__name__)

WEAKEST_SCORE = 0.05  # finds are listed down to this, for AP
_HELD_BACK_SHARE = 0.1
_FEWEST_TO_HOLD_BACK = 4  # frames in a set


class FinderSettings(runs.Settings):
    kind: Literal["finder"] = "finder"
    data: list[Path]
    partly_boxed: list[Path] = []
    paste: list[Path] = []
    base: Path | None = None  # a bundle; None is the starter
    from_scratch: bool = False
    steps: int | None = Field(None, gt=0)
    batch_size: int = Field(16, gt=0)
    learning_rate: float | None = Field(None, gt=0)


class FinderResult(runs.Record):
    min_score: float
    credits: list[str]
    curve: list[dict[str, float]]


@dataclass(frozen=True)
class FinderData:
    sets: list[list[Frame]]
    held_back: list[Frame]

    @property
    def judged_on(self) -> list[Frame]:
        """With too few frames to hold any back, the training frames must do."""
        frames = [frame for frames in self.sets for frame in frames]
        return self.held_back or [frame for frame in frames if not frame.partly_boxed] or frames


def load_data(settings: FinderSettings) -> FinderData:
    """Test splits are never used. A set with no `val` split gives up a tenth of its frames."""
    sets, held_back = [], []
    for source in settings.data + settings.partly_boxed:
        frames = read_frames(source)
        training = [frame for frame in frames if frame.split in (None, "train")]
        if not training:
            raise TrapwatchError(f"{source}: found no training frames with COCO or YOLO boxes")
        if source in settings.partly_boxed:  # these cannot judge: a find with no box may be right
            sets.append([replace(frame, partly_boxed=True) for frame in training])
            continue
        judges = [frame for frame in frames if frame.split == "val"]
        if not judges and len(training) >= _FEWEST_TO_HOLD_BACK:
            order = np.random.default_rng(settings.seed).permutation(len(training))
            judges = [training[index] for index in order[: max(1, round(len(training) * _HELD_BACK_SHARE))]]
        held_back += judges
        sets.append([frame for frame in training if frame not in judges])
    if not any(len(frame.boxes) for frames in sets for frame in frames):
        raise TrapwatchError("the training frames have no boxes")
    return FinderData(sets, held_back)


def train_finder(settings: FinderSettings, run: Path) -> FinderResult:
    data = load_data(settings)
    frames = [frame for frames in data.sets for frame in frames]
    boxes = sum(len(frame.boxes) for frame in frames)
    crops = [Photo.open(path).pixels() for path in expand_folders(settings.paste)]
    base = None if settings.from_scratch else Bundle.open(settings.base)
    steps = settings.steps or int(np.clip(boxes, 300, 5000) if base else np.clip(2 * boxes, 3000, 20000))
    rate = settings.learning_rate or (0.003 if base else 0.015)
    settings = settings.model_copy(update={"steps": steps, "learning_rate": rate})
    runs.start(run, settings, [(frame.path, frame.boxes.tolist()) for frame in frames])
    log.info("Training on %d frames with %d insects; %d held back", len(frames), boxes, len(data.held_back))

    network = _network_of(base) if base else FinderNetwork()
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def validate() -> dict[str, float]:
        return asdict(judge(as_callable(network), data.held_back)[0]) if data.held_back else {}

    patches = Patches(data.sets, crops, settings.batch_size)
    optimisers = muon_and_adam(network, rate, weight_decay=0.02)
    curve = fit(
        Training(FinderLoss(network), optimisers, patches, steps, settings.seed, "finder", validate), run
    )

    score, min_score = judge(as_callable(network), data.judged_on)
    if data.held_back:
        log.info("Held-back frames: AP50 %.3f, count error %.1f%%", score.ap50, 100 * score.count_error)
    else:
        log.info("Too few frames to hold any back, so there is no honest score")
    credits = [*(base.manifest.finder.credits if base else []), *settings.credits]
    result = FinderResult(min_score=min_score, credits=credits, curve=curve)
    runs.finish(run, network, result)
    return result


def load_finder(source: Path | None) -> tuple[FinderNetwork, float]:
    """The network and threshold of a run or a bundle, by default the starter."""
    if source and source.is_dir():
        if runs.kind_of(source) != "finder":
            raise TrapwatchError(f"{source}: not a finder's run")
        network = FinderNetwork()
        runs.load_weights(source, network)
        return network, runs.read_result(source, FinderResult).min_score
    bundle = Bundle.open(source)
    return _network_of(bundle).eval(), bundle.manifest.finder.min_score


def _network_of(bundle: Bundle) -> FinderNetwork:
    if bundle.manifest.finder.weights is None:
        raise TrapwatchError(f"{bundle.manifest.name}: holds no finder weights; use --from-scratch")
    network = FinderNetwork()
    network.load_state_dict(load(bundle.files[bundle.manifest.finder.weights]))
    return network


def as_callable(network: nn.Module) -> Network:
    """A torch network in the form that the trap's own code calls."""
    place = next(network.parameters()).device
    return torch.no_grad()(lambda pixels: network(torch.tensor(pixels, device=place)).cpu().numpy())


def find_all(network: Network, frames: list[Frame], sure_score: float) -> list[Found]:
    return [find_insects(network, Photo.open(frame.path), sure_score, WEAKEST_SCORE) for frame in frames]


def judge(network: Network, frames: list[Frame]) -> tuple[FinderScore, float]:
    """The score on these frames at the threshold that suits them, and that threshold."""
    found, truth = find_all(network, frames, sure_score=0.45), [frame.boxes for frame in frames]
    min_score = best_threshold(found, truth)
    return score_finder(found, truth, min_score), min_score
