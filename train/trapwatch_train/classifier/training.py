"""Trains the trap's crop classifier."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from trapwatch_core.arrays import Floats, Pixels
from trapwatch_core.crops import to_squares
from trapwatch_core.errors import TrapwatchError
from trapwatch_train import runs
from trapwatch_train.classifier.mining import Mined, mine
from trapwatch_train.classifier.network import PLAIN, build_classifier
from trapwatch_train.classifier.views import Pool, Views
from trapwatch_train.data.classes import Class, read_classes
from trapwatch_train.data.examples import Example, label_key, read_examples, read_pictures
from trapwatch_train.data.frames import Frame, read_frames
from trapwatch_train.data.holding_back import split_off_validation
from trapwatch_train.finder.training import as_callable, load_finder
from trapwatch_train.loop import Batch, Training, fit
from trapwatch_train.muon import muon_and_adam

log = logging.getLogger(__name__)

_LARGEST_SIDE = 192


class ClassifierSettings(runs.Settings):
    kind: Literal["classifier"] = "classifier"
    data: list[Path]
    partly_boxed: list[Path] = []
    classes: Path | None = None
    rename: list[str] = []
    finder: Path | None = None  # a bundle or a run; None is the starter
    backbone: str = "mobilenetv3_large_100.ra_in1k"
    side: int | None = Field(None, ge=16, le=1024, multiple_of=2)
    steps: int | None = Field(None, gt=0)
    batch_size: int | None = Field(None, gt=1)
    learning_rate: float | None = Field(None, gt=0)

    @property
    def full_detail(self) -> bool:
        """The plain network is there for speed, so it spares the trap a second decode."""
        return self.backbone != PLAIN


class ClassifierResult(runs.Record):
    classes: list[Class]
    side: int
    curve: list[dict[str, float]]


@dataclass(frozen=True)
class Labelled:
    examples: list[Example]
    pictures: list[Pixels]


def load_data(settings: ClassifierSettings) -> tuple[Labelled, Labelled]:
    """What to train on, and what is held back. Test splits are never used."""
    if not all("=" in pair for pair in settings.rename):
        raise TrapwatchError("--rename takes OLD=NEW")
    rename = dict(pair.split("=", 1) for pair in settings.rename)
    examples = [
        one for one in read_examples(settings.data + settings.partly_boxed, rename) if one.split != "test"
    ]
    pictures = read_pictures(examples, settings.side or _LARGEST_SIDE, settings.full_detail)
    held = split_off_validation(examples, pictures, 0.15, settings.seed)
    training, held_back = (
        Labelled([examples[i] for i in np.flatnonzero(side)], [pictures[i] for i in np.flatnonzero(side)])
        for side in (~held, held)
    )
    return training, held_back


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


def train_classifier(settings: ClassifierSettings, run: Path) -> ClassifierResult:
    training, held_back = load_data(settings)
    is_plain = settings.backbone == PLAIN
    usual_side = np.quantile([max(picture.shape[:2]) for picture in training.pictures], 0.75)
    side = settings.side or (48 if is_plain else int(np.clip(32 * round(usual_side / 32), 64, _LARGEST_SIDE)))
    batch_size = settings.batch_size or (64 if is_plain else 32)
    steps = settings.steps or (6000 if is_plain else int(np.clip(len(training.examples), 150, 3000)))
    rate = settings.learning_rate or (0.01 if is_plain else 5e-4)
    resolved = {"side": side, "steps": steps, "batch_size": batch_size, "learning_rate": rate}
    settings = settings.model_copy(update=resolved)

    frames = _frames_behind(training.examples, settings)
    labels = sorted({example.label for example in training.examples + held_back.examples})
    if frames and "debris" not in map(label_key, labels):
        labels.append("debris")
    if len(labels) < 2:
        raise TrapwatchError(f"a classifier needs two classes or more, but the data has only {labels}")
    classes = read_classes(labels, settings.data + settings.partly_boxed, settings.classes)
    runs.start(run, settings, (training.examples, labels))
    log.info("Training on %d crops; %d held back", len(training.examples), len(held_back.examples))
    mined = Mined()
    if frames:
        finder, sure_score = load_finder(settings.finder)
        mined = mine(frames, as_callable(finder), sure_score, settings.full_detail, settings.seed)

    network = build_classifier(settings.backbone, len(classes), pretrained=True)
    adam = [torch.optim.AdamW(network.parameters(), rate, weight_decay=0.05, fused=True)]
    optimisers = muon_and_adam(network, rate, weight_decay=0.05) if is_plain else adam
    views = Views(_pools(training, mined, classes), mined.cards, side, batch_size)

    def validate() -> dict[str, float]:
        if not held_back.examples:
            return {}
        scores = predict(network, to_squares(held_back.pictures, side))
        return {"mean_recall": mean_recall(scores, [labels.index(one.label) for one in held_back.examples])}

    objective = AllowedClassLoss(network)
    curve = fit(
        Training(objective, list(optimisers), views, steps, settings.seed, "classifier", validate), run
    )
    result = ClassifierResult(classes=classes, side=side, curve=curve)
    runs.finish(run, network, result)
    return result


def _frames_behind(examples: list[Example], settings: ClassifierSettings) -> list[Frame]:
    paths = {example.path for example in examples if example.box}
    return [
        replace(frame, partly_boxed=source in settings.partly_boxed)
        for source in settings.data + settings.partly_boxed
        if source.is_dir() or source.suffix.lower() == ".json"
        for frame in read_frames(source)
        if frame.path in paths
    ]


def _pools(training: Labelled, mined: Mined, classes: list[Class]) -> list[Pool]:
    """Rare classes are drawn more often than their share, but common bycatch stays the likeliest answer."""
    pools = []
    for index, one in enumerate(classes):
        crops = [p for p, e in zip(training.pictures, training.examples, strict=True) if e.label == one.label]
        crops += mined.debris if label_key(one.label) == "debris" else []
        odds = len(crops) ** 0.33 * (0.4 if one.role == "debris" else 1)
        pools.append(Pool(crops, np.arange(len(classes)) == index, odds))
    is_bycatch = np.array([one.role in ("other", "debris") for one in classes])
    # Unboxed things on partly boxed frames are the only bycatch from the pests' own camera.
    for crops, weight in ((mined.unnamed, 0.25), (mined.unnamed_on_partly_boxed, 0.8)):
        pools.append(Pool(crops, is_bycatch, weight * len(crops) ** 0.33))
    return [pool for pool in pools if pool.crops]


def predict(network: nn.Module, squares: Pixels) -> Floats:
    """Probabilities, by class."""
    logits = np.concatenate(
        [as_callable(network)(squares[at : at + 64]) for at in range(0, len(squares), 64)]
    )
    return torch.from_numpy(logits).softmax(1).numpy()


def mean_recall(scores: Floats, truth: list[int]) -> float:
    """Accuracy with every class weighed alike."""
    right = scores.argmax(axis=1) == truth
    return float(np.mean([right[np.equal(truth, index)].mean() for index in set(truth)]))
