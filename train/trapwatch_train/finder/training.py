"""Trains the finder, or fine-tunes the one in a bundle."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field
from torch import nn

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.vision.photos import Photo, expand_folders
from trapwatch_train import runs
from trapwatch_train.augment import Random
from trapwatch_train.data.frames import Frame, read_frames
from trapwatch_train.finder.loss import FinderLoss
from trapwatch_train.finder.model import Finder, FinderResult, load_finder
from trapwatch_train.finder.patches import Patches
from trapwatch_train.finder.scoring import FinderScore, best_threshold, score_finder
from trapwatch_train.finder.verifier import CloseUps, VerifierLoss
from trapwatch_train.loop import Batch, Training, fit
from trapwatch_train.muon import muon_and_adam

log = logging.getLogger(__name__)

_HELD_BACK_SHARE = 0.1
_FEWEST_TO_HOLD_BACK = 4  # frames in a set


class FinderSettings(runs.Settings):
    kind: Literal["finder"] = "finder"
    data: list[Path]
    partly_boxed: list[Path] = []
    paste: list[Path] = []
    base: Path | None = None  # a bundle or a run; None is the starter
    from_scratch: bool = False
    steps: int | None = Field(default=None, gt=0)
    verifier_steps: int | None = Field(default=None, gt=0)
    batch_size: int = Field(default=16, gt=0)
    learning_rate: float | None = Field(default=None, gt=0)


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
        frames = [
            replace(frame, partly_boxed=source in settings.partly_boxed) for frame in read_frames(source)
        ]
        training = [frame for frame in frames if frame.split in (None, "train")]
        if not training:
            raise TrapwatchError(f"{source}: found no training frames with COCO or YOLO boxes")
        if source in settings.partly_boxed and settings.data:  # poor judges: a find with no box may be right
            sets.append(training)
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


def train_finder(settings: FinderSettings, run: Path) -> None:
    data = load_data(settings)
    frames = [frame for frames in data.sets for frame in frames]
    boxes = sum(len(frame.boxes) for frame in frames)
    crops = [Photo.open(path).pixels() for path in expand_folders(settings.paste)]
    is_new = settings.from_scratch
    base = None if is_new else load_finder(settings.base)
    steps = settings.steps or int(np.clip(2 * boxes, 3000, 20000) if is_new else np.clip(boxes, 300, 5000))
    rate = settings.learning_rate or (0.015 if is_new else 0.003)
    verifier_steps = settings.verifier_steps or max(steps // 2, 1)
    settings = settings.model_copy(
        update={"steps": steps, "verifier_steps": verifier_steps, "learning_rate": rate}
    )
    runs.start(run, settings, [(frame.path, frame.boxes.tolist()) for frame in frames])
    log.info("Training on %d frames with %d insects; %d held back", len(frames), boxes, len(data.held_back))
    finder = base or Finder()

    def train(
        name: str, loss: nn.Module, batches: Callable[[Random], Batch], steps: int
    ) -> list[dict[str, float]]:
        def validate() -> dict[str, float]:
            return asdict(_judge(finder, data.held_back, name == "verifier")[0]) if data.held_back else {}

        optimisers = muon_and_adam(loss, rate, weight_decay=0.02)
        return fit(Training(loss, optimisers, batches, steps, settings.seed, name, validate), run)

    patches = Patches(data.sets, crops, settings.batch_size)
    curves = {"finder": train("finder", FinderLoss(finder.network), patches, steps)}
    close_ups = CloseUps(patches, finder.find_all(patches.frames, verify=False))
    curves["verifier"] = train("verifier", VerifierLoss(finder.verifier), close_ups, verifier_steps)

    score, min_score = _judge(finder, data.judged_on, verify=True)
    if data.held_back:
        log.info("Held-back frames: AP50 %.3f, count error %.1f%%", score.ap50, 100 * score.count_error)
    else:
        log.info("Too few frames to hold any back, so there is no honest score")
    credits = list(dict.fromkeys(finder.credits + settings.credits))
    runs.finish(run, finder, FinderResult(min_score=min_score, credits=credits, curves=curves))


def _judge(finder: Finder, frames: list[Frame], verify: bool) -> tuple[FinderScore, float]:
    """The score on these frames at the threshold that suits them, and that threshold."""
    found, truth = finder.find_all(frames, verify), [frame.boxes for frame in frames]
    min_score = finder.min_score if frames[0].partly_boxed else best_threshold(found, truth)
    return score_finder(found, truth, min_score), min_score
