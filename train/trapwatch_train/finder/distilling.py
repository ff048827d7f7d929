"""Distils a finder into the fast one: a plain network that gives the same answers from half the size."""

from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch.nn import functional

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import FAST_STARTER
from trapwatch_core.vision.finding import DISTILLED_SHRINK
from trapwatch_core.vision.photos import Photo, expand_folders
from trapwatch_train import runs
from trapwatch_train.augment import Random
from trapwatch_train.finder.loss import FinderLoss
from trapwatch_train.finder.model import Finder, FinderResult, load_finder
from trapwatch_train.finder.network import PlainNetwork
from trapwatch_train.finder.patches import Patches, as_batch
from trapwatch_train.finder.training import DRAWN_SHARE, FrameSettings, load_data, searched_by, set_threshold
from trapwatch_train.loop import Batch, Training, device, fit, mixed_precision, muon

_PATCHES_PER_LESSON = 24


class FastFinderSettings(FrameSettings):
    kind: Literal["fast-finder"] = "fast-finder"
    teachers: list[Path] = Field(min_length=1, max_length=1)
    from_scratch: bool = False  # or else from the fast starter
    steps: int = Field(default=2000, gt=0)
    lessons: int | None = Field(default=None, gt=0)  # batches that the teacher is shown; each is 1 MB
    batch_size: int = Field(default=72, gt=0)  # patches
    learning_rate: float | None = Field(default=None, gt=0)


def train_fast_finder(settings: FastFinderSettings, run: Path) -> None:
    teacher = load_finder(settings.teachers[0]).to(device())
    if teacher.fast or teacher.verifier:
        raise TrapwatchError(f"{settings.teachers[0]}: a fast finder, or one of format 1, cannot teach")
    data = load_data(settings)
    runs.start(run, settings, [(f.path, f.boxes.tolist()) for frames in data.sets for f in frames])
    data, mistakes = searched_by(teacher, data)
    crops = [Photo.open(path).pixels() for path in expand_folders(settings.paste)]
    patches = Patches(data.sets, crops, _PATCHES_PER_LESSON, DRAWN_SHARE, mistakes)
    lessons = settings.lessons or int(np.clip(settings.steps // 5, 1, 3000))

    # Drawing a lesson and asking the teacher cost five times the student's step, so each serves many.
    @cache
    def lesson(number: int) -> Batch:
        mosaics, shift = patches.mosaics(np.random.default_rng((settings.seed, number)))
        with torch.no_grad(), mixed_precision():
            cells = teacher.network(torch.from_numpy(np.stack([one.pixels for one in mosaics])).to(device()))
        scores = functional.max_pool2d(cells[..., 0].float().sigmoid(), DISTILLED_SHRINK)
        return as_batch(mosaics, shift, DISTILLED_SHRINK) | {"teacher": scores.cpu()}

    def make_batch(random: Random) -> Batch:
        numbers = random.integers(lessons, size=-(-settings.batch_size // _PATCHES_PER_LESSON))
        return turned(joined([lesson(int(number)) for number in numbers]), *random.integers(2, size=3))

    network = PlainNetwork() if settings.from_scratch else load_finder(Path(FAST_STARTER)).network
    student = Finder(network, teacher.min_score, teacher.credits, fast=True)
    loss, rate = FinderLoss(network), settings.learning_rate or (3e-3 if settings.from_scratch else 5e-4)
    optimisers = [muon(loss, rate, weight_decay=0.03)]
    job = Training(loss, optimisers, make_batch, settings.steps, settings.seed, "finder", in_workers=False)
    curves = {"finder": fit(job, run)}
    min_score = set_threshold(student, data, can_count=bool(settings.data))
    credits = list(dict.fromkeys(teacher.credits + settings.credits))
    runs.finish(run, student, FinderResult(min_score=min_score, credits=credits, fast=True, curves=curves))


def joined(lessons: list[Batch]) -> Batch:
    """Only the first keeps its shifted picture, which must come last."""
    first = lessons[0]
    pictures = {
        name: torch.cat([*(one[name][:-1] for one in lessons), first[name][-1:]])
        for name in first
        if name != "shift"
    }
    return pictures | {"shift": first["shift"].clone()}


def turned(batch: Batch, swap: int, flip_x: int, flip_y: int) -> Batch:
    """One of the eight ways to lay a square, for the pictures and all that is known of them."""
    shift, side = batch["shift"], batch["pixels"].shape[1]
    axes = [axis for axis, is_flipped in ((2, flip_x), (1, flip_y)) if is_flipped]
    turn = {
        name: (grid.transpose(1, 2) if swap else grid).flip(axes).contiguous()
        for name, grid in batch.items()
        if name != "shift"
    }
    boxes = turn["targets"][..., 1:5]
    if swap:
        boxes[:], shift = boxes[..., [1, 0, 3, 2]], shift.flip(0)
    for start, is_flipped in enumerate((flip_x, flip_y)):
        if is_flipped:
            boxes[..., start::2] = side - boxes[..., start::2].flip(-1)
    return turn | {"shift": shift * torch.tensor([1 - 2 * flip_x, 1 - 2 * flip_y])}
