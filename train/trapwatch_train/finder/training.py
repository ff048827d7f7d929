"""Trains the finder, or fine-tunes the one in a bundle."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from trapwatch_core.arrays import Boxes
from trapwatch_core.data.frames import Frame, read_frames
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.vision.boxes import Found
from trapwatch_core.vision.photos import Photo, expand_folders
from trapwatch_core.vision.scoring import best_threshold, matches, score_finder
from trapwatch_train import runs
from trapwatch_train.finder.loss import FinderLoss
from trapwatch_train.finder.model import Finder, FinderResult, load_finder
from trapwatch_train.finder.network import BACKBONE_CREDIT, FinderNetwork
from trapwatch_train.finder.partly_boxed import completed, is_partly_boxed
from trapwatch_train.finder.patches import Patches
from trapwatch_train.loop import Training, fit, muon

log = logging.getLogger(__name__)

_HELD_BACK_SHARE = 0.1
_FEWEST_TO_HOLD_BACK = 4  # frames in a set
_FEWEST_FOR_THRESHOLD = 200  # held-back insects
_KEPT_OF_BASE = 0.3  # a mean with the base's weights costs little on the new frames, and forgets less
_KEPT_IF_SELF_TAUGHT = 0.8  # where its own finds stand in for boxes, it would also learn its own mistakes
DRAWN_SHARE = 0.25  # of the patches


class FrameSettings(runs.Settings):
    """What a finder learns from."""

    data: list[Path]
    partly_boxed: list[Path] = []
    paste: list[Path] = []


class FinderSettings(FrameSettings):
    kind: Literal["finder"] = "finder"
    base: Path | None = None  # a bundle or a run; None is the starter
    from_scratch: bool = False  # from the pretrained backbone alone
    steps: int | None = Field(default=None, gt=0)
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


def frame_settings_of(run: Path) -> dict[str, Any]:
    """What another run needs to learn from the same frames, with the same ones held back."""
    shared = set(FrameSettings.model_fields) - {"kind"}
    return {key: value for key, value in runs.fields_of(run).items() if key in shared}


def load_data(settings: FrameSettings) -> FinderData:
    """Test splits are never used. A set with no `val` split gives up a tenth of its frames."""
    sets, held_back = [], []
    for source in settings.data + settings.partly_boxed:
        frames = [
            replace(frame, partly_boxed=source in settings.partly_boxed) for frame in read_frames(source)
        ]
        training = [frame for frame in frames if frame.split in (None, "train")]
        if not training:
            raise TrapwatchError(
                f"{source}: found no training frames with COCO, CVAT, YOLO, VOC or LabelMe boxes"
            )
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
    if base and base.fast:
        raise TrapwatchError("a fast finder cannot be fine-tuned: fine-tune the starter, and distil that run")
    steps = settings.steps or int(np.clip(2 * boxes, 3000, 20000) if is_new else np.clip(boxes, 1200, 5000))
    rate = settings.learning_rate or (5e-4 if is_new else 3e-4)
    settings = settings.model_copy(update={"steps": steps, "learning_rate": rate})
    runs.start(run, settings, [(frame.path, frame.boxes.tolist()) for frame in frames])
    log.info("Training on %d frames with %d insects; %d held back", len(frames), boxes, len(data.held_back))
    data, mistakes = searched_by(base, data) if base else (data, {})
    if base and base.verifier:
        log.warning("The base is of format 1, and loses its verifier. The starter is usually the better base")
        base.verifier = None
    finder = base or Finder(FinderNetwork(pretrained=True), 0.5, [BACKBONE_CREDIT])

    before = {name: value.clone() for name, value in finder.state_dict().items()} if base else {}
    loss = FinderLoss(finder.network)
    patches = Patches(data.sets, crops, settings.batch_size, DRAWN_SHARE, mistakes)
    curve = fit(
        Training(loss, [muon(loss, rate, weight_decay=0.03)], patches, steps, settings.seed, "finder"), run
    )

    is_self_taught = all(own[0].partly_boxed for own in data.sets)
    kept = _KEPT_IF_SELF_TAUGHT if is_self_taught else _KEPT_OF_BASE
    for name, value in finder.state_dict().items():
        if base and value.is_floating_point():
            value.lerp_(before[name].to(value.device), kept)
    credits = list(dict.fromkeys(finder.credits + settings.credits))
    min_score = set_threshold(finder, data, can_count=bool(base or settings.data))
    runs.finish(run, finder, FinderResult(min_score=min_score, credits=credits, curves={"finder": curve}))


def searched_by(finder: Finder, data: FinderData) -> tuple[FinderData, dict[Path, Boxes]]:
    """The frames with its finds where boxes are missing, and the places in each that it gets wrong."""
    paths = {frame.path for frames in (*data.sets, data.held_back) for frame in frames}
    finds = {path: finder.find(Photo.open(path)) for path in paths}
    data = _with_unboxed_insects(data, finder, finds)
    return data, {f.path: _mistakes(f, finds[f.path], finder.min_score) for own in data.sets for f in own}


def _with_unboxed_insects(data: FinderData, base: Finder, finds: dict[Path, Found]) -> FinderData:
    """Left as they are, frames with one species boxed would teach the finder to miss every other."""
    sets, held_back = [], data.held_back
    for frames in data.sets:
        if frames[0].partly_boxed or is_partly_boxed(frames, base):
            folder = frames[0].path.parent
            log.info("%s: not every insect has a box, so the finder keeps its own finds", folder)
            sets.append(completed(frames, finds, base.min_score))
            own = [frame for frame in held_back if frame.path.parent == folder]
            held_back = [f for f in held_back if f not in own] + completed(own, finds, base.min_score)
        else:
            sets.append(frames)
    return FinderData(sets, held_back)


def _mistakes(frame: Frame, found: Found, min_score: float) -> Boxes:
    """The insects that were missed, and whatever else was taken, or nearly taken, for one."""
    partners = matches(found.boxes, frame.boxes, 0.3)
    missed = np.delete(frame.boxes, partners[(partners >= 0) & (found.scores >= min_score)], axis=0)
    return np.vstack([missed, found.boxes[(partners < 0) & (found.scores >= 0.6 * min_score)]])


def set_threshold(finder: Finder, data: FinderData, can_count: bool) -> float:
    """Where misses and false finds cancel. Training frames fill in if the held-back ones have few insects."""
    frames = list(data.held_back)
    if sum(len(frame.boxes) for frame in frames) < _FEWEST_FOR_THRESHOLD:
        training = [frame for own in data.sets for frame in own]
        frames += ([frame for frame in training if not frame.partly_boxed] or training)[:50]
    found, truth = finder.find_all(frames), [frame.boxes for frame in frames]
    min_score = best_threshold(found, truth) if can_count else finder.min_score
    if judged := len(data.held_back):
        score = score_finder(found[:judged], truth[:judged], min_score)
        log.info("Held-back frames: AP50 %.3f, count error %.1f%%", score.ap50, 100 * score.count_error)
    else:
        log.info("Too few frames to hold any back, so there is no honest score")
    return min_score
