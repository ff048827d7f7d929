"""Trains the trap's crop classifier."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from trapwatch_train import runs
from trapwatch_train.classifier.mining import Mined, mine
from trapwatch_train.classifier.network import PLAIN, build_classifier
from trapwatch_train.classifier.views import Pool, Views
from trapwatch_train.data.classes import Class
from trapwatch_train.data.examples import Example, Labelled, label_key, read_pictures
from trapwatch_train.data.frames import Frame, read_frames
from trapwatch_train.finder.model import load_finder
from trapwatch_train.loop import Batch, Training, fit
from trapwatch_train.muon import muon_and_adam
from trapwatch_train.naming.model import NamingModel, Probabilities
from trapwatch_train.naming.run import NamingResult, NamingSettings, classes_of, finish_run, load_labelled

log = logging.getLogger(__name__)

_LARGEST_SIDE = 192


class ClassifierSettings(NamingSettings):
    kind: Literal["classifier"] = "classifier"
    partly_boxed: list[Path] = []
    finder: Path | None = None  # a bundle or a run; None is the starter
    backbone: str = "mobilenetv3_large_100.ra_in1k"
    side: int | None = Field(default=None, ge=16, le=1024, multiple_of=2)
    steps: int | None = Field(default=None, gt=0)
    batch_size: int | None = Field(default=None, gt=1)
    learning_rate: float | None = Field(default=None, gt=0)

    @property
    def full_detail(self) -> bool:
        """The plain network is there for speed, so it spares the trap a second decode."""
        return self.backbone != PLAIN


class AllowedClassLoss(nn.Module):
    """Cross-entropy on the summed probability of the classes that a crop may be."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch) -> Tensor:
        log_odds = self.network(batch["pixels"]).float().log_softmax(1)
        allowed = log_odds.masked_fill(~batch["allowed"], -torch.inf).logsumexp(1)
        loss: Tensor = -(0.97 * allowed.mean() + 0.03 * log_odds.mean())  # smoothed, as some labels are wrong
        return loss


def train_classifier(settings: ClassifierSettings, run: Path) -> None:
    sources = settings.data + settings.partly_boxed
    # Training sees every detail, and blurs it itself: sharpness must not tell one camera's classes apart.
    training, held_back = load_labelled(sources, settings, settings.side or _LARGEST_SIDE)
    if not settings.full_detail:
        held_back = Labelled(
            held_back.examples, read_pictures(held_back.examples, _LARGEST_SIDE, full_detail=False)
        )
    is_plain = settings.backbone == PLAIN
    usual_side = np.quantile([max(picture.shape[:2]) for picture in training.pictures], 0.75)
    side = settings.side or (48 if is_plain else int(np.clip(32 * round(usual_side / 32), 64, _LARGEST_SIDE)))
    batch_size = settings.batch_size or (64 if is_plain else 32)
    steps = settings.steps or (6000 if is_plain else int(np.clip(len(training.examples), 150, 3000)))
    rate = settings.learning_rate or (0.01 if is_plain else 5e-4)
    resolved = {"side": side, "steps": steps, "batch_size": batch_size, "learning_rate": rate}
    settings = settings.model_copy(update=resolved)

    frames = _frames_behind(training.examples, settings)
    classes = classes_of(training + held_back, sources, settings, with_debris=bool(frames))
    runs.start(run, settings, (training.examples, classes))
    mined = mine(frames, load_finder(settings.finder), settings.seed) if frames else Mined()

    network = build_classifier(settings.backbone, len(classes), pretrained=True)
    adam = [torch.optim.AdamW(network.parameters(), rate, weight_decay=0.05, fused=True)]
    optimisers = muon_and_adam(network, rate, weight_decay=0.05) if is_plain else adam
    views = Views(_pools(training, mined, classes), mined.cards, side, batch_size)

    model = NamingModel(Probabilities(network), classes, side, full_detail=settings.full_detail)
    objective = AllowedClassLoss(network)
    job = Training(
        objective, list(optimisers), views, steps, settings.seed, "classifier", lambda: model.score(held_back)
    )
    finish_run(run, model, {"classifier": fit(job, run)}, training, held_back)


def rebuild_classifier(run: Path, result: NamingResult) -> nn.Module:
    backbone = runs.read_settings(run, ClassifierSettings).backbone
    return Probabilities(build_classifier(backbone, len(result.classes), pretrained=False))


def _frames_behind(examples: list[Example], settings: ClassifierSettings) -> list[Frame]:
    paths = {example.path for example in examples if example.box}
    return [
        replace(frame, partly_boxed=source in settings.partly_boxed)
        for source in settings.data + settings.partly_boxed
        if source.is_dir() or source.suffix.lower() == ".json"
        for frame in read_frames(source)
        # Partly boxed frames are few, and what is mined from them is never among the held-back crops.
        if frame.path in paths or (source in settings.partly_boxed and frame.split != "test")
    ]


def _pools(training: Labelled, mined: Mined, classes: list[Class]) -> list[Pool]:
    """Rare classes are drawn more often than their share, but common bycatch stays the likeliest answer."""
    is_bycatch = np.array([one.role in ("other", "debris") for one in classes])
    pools = []
    for index, one in enumerate(classes):
        crops = [p for p, e in zip(training.pictures, training.examples, strict=True) if e.label == one.label]
        crops += mined.debris if label_key(one.label) == "debris" else []
        odds = len(crops) ** 0.33 * (0.7 if one.role == "debris" else 1)
        pools.append(Pool(crops, np.arange(len(classes)) == index, odds, one.role))
    for crops in (mined.unnamed, mined.unnamed_on_partly_boxed):
        pools.append(Pool(crops, is_bycatch, 0.25 * len(crops) ** 0.33, role=None))
    is_other = np.array([one.role == "other" for one in classes])
    allowed = is_other if is_other.any() else is_bycatch
    pools.append(Pool(mined.bycatch, allowed, 1.6 * len(mined.bycatch) ** 0.33, role=None))
    return [pool for pool in pools if pool.crops]
