"""Trains the trap's crop classifier, alone or from teachers."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from trapwatch_core.arrays import Pixels
from trapwatch_core.data.examples import Example, Labelled, read_pictures, unlabelled_photos
from trapwatch_core.data.frames import Frame, read_frames
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.vision.crops import to_squares
from trapwatch_train import runs
from trapwatch_train.augment import Random, are_on_cards
from trapwatch_train.classifier.calibration import (
    FEWEST_TO_CALIBRATE,
    calibrate,
    guess_min_familiarity,
    lean_towards_bycatch,
    memories,
)
from trapwatch_train.classifier.lessons import check_teacher, take_lessons
from trapwatch_train.classifier.loss import StudentLoss
from trapwatch_train.classifier.mining import Mined, as_found, mine
from trapwatch_train.classifier.network import Student
from trapwatch_train.classifier.pools import class_pools, mined_pools, unlabelled_pool
from trapwatch_train.classifier.settings import PLAIN, ClassifierSettings
from trapwatch_train.classifier.views import Views
from trapwatch_train.finder.model import load_finder
from trapwatch_train.loop import Batch, Training, device, fit, muon
from trapwatch_train.naming.model import NamingModel
from trapwatch_train.naming.run import NamingResult, classes_of, finish_run, load_labelled

log = logging.getLogger(__name__)

LARGEST_SIDE = 192
_MOST_UNLABELLED = 20_000  # they are held in memory
_FEWEST_BYCATCH = 5  # unboxed insects, to make a class of them


def train_classifier(
    settings: ClassifierSettings, run: Path, teachers: list[tuple[NamingModel, NamingResult]]
) -> NamingModel:
    if settings.unlabelled and not teachers:
        raise TrapwatchError("unlabelled crops are of use only with a teacher: see `trapwatch distill`")
    sources = settings.data + settings.partly_boxed
    # Training sees every detail, and blurs it itself: sharpness must not tell one camera's classes apart.
    training, held_back = load_labelled(sources, settings, settings.side or LARGEST_SIDE)
    training, held_back = _unseen_held_back(training, held_back, [result for _, result in teachers])
    settings = _resolve(settings, training)
    side, batch_size = cast(int, settings.side), cast(int, settings.batch_size)
    mined = Mined()
    if frames := _frames_behind(training.examples, settings):
        finder = load_finder(settings.finder)
        mined = mine(frames, finder, settings.seed)
        training += _read(as_found(training.examples, finder, keep_missed=False), full_detail=True)
        held_back = _read(as_found(held_back.examples, finder, keep_missed=True), settings.full_detail)
    elif not settings.full_detail:
        held_back = _read(held_back.examples, full_detail=False)
    extra = {"debris": bool(frames), "other": len(mined.bycatch) >= _FEWEST_BYCATCH}
    classes = classes_of(training + held_back, sources, settings, [role for role in extra if extra[role]])
    for teacher, _ in teachers:
        check_teacher(teacher, classes)
    unlabelled = unlabelled_photos(settings.unlabelled)[:_MOST_UNLABELLED]
    torch.manual_seed(settings.seed)
    student = Student(settings.backbone, len(classes), pretrained=True, side=side)
    runs.start(run, settings, (training.examples, classes, unlabelled))

    pools = class_pools(training, classes, mined)
    views = Views(pools + mined_pools(mined, classes), mined.cards, side)
    lessons: Batch = {}
    if teachers:
        crops = read_pictures([Example(path, "") for path in unlabelled], side)
        shown = Views([*views.pools, unlabelled_pool(crops, views.pools)], mined.cards, side)
        models, count = [model for model, _ in teachers], cast(int, settings.lessons)
        lessons = take_lessons(models, shown, classes, count, settings.seed, run / "lessons")
        teachers.clear()  # they may hold gigabytes
        models.clear()

    def make_batch(random: Random) -> Batch:
        """Half are the teachers' views. The rest are new, so that the student cannot learn them by heart."""
        taught = batch_size // 2 if lessons else 0
        fresh = views.as_batch(views.draw(random, batch_size - taught))
        rows = random.integers(len(lessons.get("pixels", [0])), size=taught)
        batch = {key: column[rows] for key, column in lessons.items()}
        return batch | {key: torch.cat([batch[key], new]) if lessons else new for key, new in fresh.items()}

    model = NamingModel(student, classes, side, full_detail=settings.full_detail)
    objective = StudentLoss(student, lessons["features"].shape[1] if lessons else 0)
    optimisers, steps = _optimisers(objective, settings), cast(int, settings.steps)
    job = Training(
        objective, optimisers, make_batch, steps, settings.seed, "classifier", lambda: model.score(held_back)
    )
    curves = {"classifier": fit(job, run)}

    random, head = np.random.default_rng(settings.seed), student.head.cpu()
    for memory, pool in zip(head.memory, pools, strict=True):
        memory.copy_(_embed(student, memories(pool, views, len(memory), random), side))
    model.min_familiarity = 1.0
    is_on_cards = bool(frames) or are_on_cards(held_back.pictures)
    if is_judged := len(held_back) >= FEWEST_TO_CALIBRATE:
        embeddings, truth = _embed(student, held_back.pictures, side), model.truth(held_back)
        model.min_familiarity = calibrate(head, embeddings, truth)
        if is_on_cards:
            lean_towards_bycatch(head, embeddings, truth, classes)
    # The next card never looks like the last, and a pest named `unknown` for that reason raises no alert.
    if not is_judged or is_on_cards:
        species = class_pools(held_back if is_judged else training, classes)
        elsewhere = Views(species, mined.cards, side).draw(random, 512)
        embeddings = _embed(student, [view.pixels for view in elsewhere], side)
        model.min_familiarity = min(model.min_familiarity, guess_min_familiarity(head, embeddings))
    finish_run(run, model, curves, training, held_back)
    return model


def side_for(pictures: Sequence[Pixels]) -> int:
    usual = np.quantile([max(picture.shape[:2]) for picture in pictures], 0.75)
    return int(np.clip(32 * round(0.75 * usual / 32), 64, LARGEST_SIDE))


def _resolve(settings: ClassifierSettings, training: Labelled) -> ClassifierSettings:
    """Fill in what depends on the data and the hardware."""
    is_plain, on_gpu = settings.backbone == PLAIN, device().type == "cuda"
    side = settings.side or (48 if is_plain else side_for(training.pictures))
    affordable = 1500 if on_gpu else 800 * (LARGEST_SIDE / side) ** 2
    defaults = {
        "side": side,
        "batch_size": 64 if is_plain else 32,
        "steps": 6000 if is_plain else int(np.clip(3 * len(training), 200, min(affordable, 4000))),
        # At a higher rate, a pretrained network forgets the features by which an insect is unfamiliar.
        "learning_rate": 3e-3 if is_plain else 1e-4,
        "lessons": int(np.clip(4 * len(training), 256, 1024)) * (8 if on_gpu else 1),
    }
    return settings.model_copy(update={key: getattr(settings, key) or defaults[key] for key in defaults})


def _optimisers(objective: StudentLoss, settings: ClassifierSettings) -> list[torch.optim.Optimizer]:
    rate = cast(float, settings.learning_rate)
    if settings.backbone == PLAIN:
        return [muon(objective, rate, weight_decay=0.05)]
    pretrained = set(objective.student.embedder.features.parameters())
    groups = [
        {
            "params": [weight for weight in objective.parameters() if (weight in pretrained) == is_old],
            "lr": lr,
        }
        for is_old, lr in ((True, rate), (False, 3e-3))
    ]
    return [torch.optim.AdamW(groups, weight_decay=0.05, fused=True)]


def _unseen_held_back(
    training: Labelled, held_back: Labelled, teachers: list[NamingResult]
) -> tuple[Labelled, Labelled]:
    """A photo that a teacher has learnt cannot judge its student."""
    learnt = {example.path for teacher in teachers for example in teacher.training}
    is_learnt = np.array([example.path in learnt for example in held_back.examples], bool)
    return training + held_back[np.flatnonzero(is_learnt)], held_back[np.flatnonzero(~is_learnt)]


def _read(examples: list[Example], full_detail: bool) -> Labelled:
    return Labelled(examples, read_pictures(examples, LARGEST_SIDE, full_detail))


@torch.no_grad()
def _embed(student: Student, crops: Sequence[Pixels], side: int) -> Tensor:
    batches = (torch.tensor(to_squares(crops[at : at + 32], side)) for at in range(0, len(crops), 32))
    embeddings = [student.embedder.eval()(batch.to(device())).cpu() for batch in batches]
    return torch.cat(embeddings)


def _frames_behind(examples: list[Example], settings: ClassifierSettings) -> list[Frame]:
    paths = {example.path for example in examples if example.box}
    return [
        replace(frame, partly_boxed=source in settings.partly_boxed)
        for source in settings.data + settings.partly_boxed
        for frame in read_frames(source)
        # Partly boxed frames are few, and what is mined from them is never among the held-back crops.
        if frame.path in paths or (source in settings.partly_boxed and frame.split != "test")
    ]
