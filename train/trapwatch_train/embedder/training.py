"""Fits the embedder's projection, in closed form. It needs no labels.

Two views of each crop show how features change with angle, margin, card and light: those directions are
damped. A ridge regression onto a large teacher adds what can be read of its features. The backbone stays
frozen, since the open sets hold too few species to fine-tune it on.
"""

import io
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trapwatch_core.arrays import Pixels
from trapwatch_core.data.examples import Example, read_examples, read_pictures
from trapwatch_core.data.frames import read_frames
from trapwatch_core.files import write_atomically
from trapwatch_core.model.embedder import BYCATCH, DEBRIS, SIDES
from trapwatch_core.model.labels import renaming
from trapwatch_core.vision.crops import to_squares
from trapwatch_train import runs
from trapwatch_train.augment import Random
from trapwatch_train.classifier.mining import mine
from trapwatch_train.classifier.views import Pool, Views
from trapwatch_train.embedder.network import DISTILLED, NUISANCES, STAGE_WEIGHTS, Embedder
from trapwatch_train.finder.model import load_finder
from trapwatch_train.loop import device, mixed_precision
from trapwatch_train.mmfgt.settings import DINOV2
from trapwatch_train.pretrained import Normalise, timm_backbone

log = logging.getLogger(__name__)

EXAMPLES = "examples.npz"
_SHIPPED = {BYCATCH: 700, DEBRIS: 300}  # examples of each; any other label gets 100
_DAMPED_FROM, _RIDGE, _TEACHER_SHARE = 10, 0.3, 0.5  # chosen by few-shot accuracy on other species


class EmbedderSettings(runs.Settings):
    kind: str = "embedder"
    data: list[Path]  # of which examples are shipped
    unlabelled: list[Path] = []  # more labelled sets, whose labels are not used
    rename: list[str] = []
    backbone: str = "mobilenetv3_large_100.ra_in1k"
    teacher: str = DINOV2
    teacher_side: int = 112
    crops: int = 600  # from each set


class EmbedderResult(runs.Record):
    crops: int


def train_embedder(settings: EmbedderSettings, run: Path) -> None:
    random = np.random.default_rng(settings.seed)
    sets = [_training_examples([source]) for source in settings.data + settings.unlabelled]
    runs.start(run, settings, sets)
    crops = [crop for examples in sets for crop in _draw(examples, settings.crops, random)]
    pool = Pool(crops, np.ones(1), 1, None)
    views = Views([pool], [], max(SIDES))
    pairs = [[views.varied(random, crop, None) for crop in crops] for _ in range(2)]

    labels, examples = _examples_to_ship(settings, random)
    targets = torch.cat(
        [_ask_teacher(settings, own, run / f"teacher-{n}.npy") for n, own in enumerate(pairs)]
    )
    embedder = Embedder(settings.backbone, pretrained=True).to(device())

    def pooled(pixels: Tensor) -> Tensor:
        return torch.cat(embedder.pooled(pixels), 1)

    features = torch.stack([_run(pooled, own, side) for side in SIDES for own in pairs])
    _fit(embedder.cpu(), features, targets.repeat(len(SIDES), 1))
    embeddings = [_run(embedder.to(device()), examples, side).numpy() for side in SIDES]
    np.savez(run / EXAMPLES, labels=labels, embeddings=embeddings)
    runs.finish(run, embedder, EmbedderResult(crops=len(crops)))


def _ask_teacher(settings: EmbedderSettings, views: list[Pixels], kept: Path) -> Tensor:
    """This is most of the work, so its answers are kept for a run that resumes."""
    if not kept.exists():
        log.info("Asking the teacher about %d views", len(views))
        teacher = timm_backbone(settings.teacher, True, num_classes=0, img_size=settings.teacher_side)
        teacher = torch.nn.Sequential(Normalise(teacher), teacher).eval().to(device())
        with mixed_precision():
            np.save(answers := io.BytesIO(), _run(teacher, views, settings.teacher_side).numpy())
        write_atomically(kept, answers.getvalue())
    return torch.from_numpy(np.load(kept))


def _fit(embedder: Embedder, features: Tensor, targets: Tensor) -> None:
    """`features` are by view, crop and channel."""
    everything = features.flatten(0, 1)
    embedder.mean[:] = everything.mean(0)
    stages = zip(torch.split(everything, embedder.widths, 1), STAGE_WEIGHTS, strict=True)
    embedder.gain[:] = torch.cat(
        [(weight / one.var(0).sum().sqrt()).expand(one.shape[1]) for one, weight in stages]
    )
    features = (features - embedder.mean) * embedder.gain
    everything, changes = features.flatten(0, 1), (features - features.mean(0)).flatten(0, 1)

    variances, directions = torch.linalg.eigh(changes.T @ changes)
    kept = (1 + variances / (_DAMPED_FROM * variances.mean())).rsqrt()
    embedder.nuisances.weight[:] = directions[:, -NUISANCES:].T
    embedder.damping.weight[:] = (directions * (1 - kept))[:, -NUISANCES:]

    gram = everything.T @ everything
    ridge = _RIDGE * gram.diagonal().mean() * torch.eye(len(gram))
    imitation = torch.linalg.solve(gram + ridge, everything.T @ (targets - targets.mean(0)))
    imitated = everything @ imitation
    main = torch.linalg.eigh(imitated.T @ imitated).eigenvectors[:, -DISTILLED:]
    damped = everything - embedder.damping(embedder.nuisances(everything))
    scale = _TEACHER_SHARE * damped.norm() / (imitated @ main).norm()
    embedder.distilled.weight[: main.shape[1]] = scale * (imitation @ main).T


def _examples_to_ship(settings: EmbedderSettings, random: Random) -> tuple[list[str], list[Pixels]]:
    """Bycatch and debris are moved onto other cards, to stand for those of any trap."""
    examples = _training_examples(settings.data, settings.rename)
    frames = [frame for source in settings.data for frame in read_frames(source) if frame.split != "test"]
    mined = mine(frames[:: max(len(frames) // 40, 1)], load_finder(None), settings.seed)
    neighbours = Pool(_draw(examples, 100, random), np.ones(1), 1, None)
    views, labels, crops = Views([neighbours], mined.cards, max(SIDES)), [], []
    for label in sorted({one.label for one in examples} | {DEBRIS}):
        own, count = [one for one in examples if one.label == label], _SHIPPED.get(label, 100)
        if label == DEBRIS:
            chosen = [mined.debris[index] for index in random.integers(len(mined.debris), size=count)]
        else:
            chosen = _draw(own, count, random)
        role = {BYCATCH: "other", DEBRIS: "debris"}.get(label)
        labels += [label] * len(chosen)
        crops += [
            views.varied(random, crop, role) if role and random.random() < 0.6 else crop  # type: ignore[arg-type]
            for crop in chosen
        ]
    return labels, crops


def _training_examples(sources: list[Path], rename: Sequence[str] = ()) -> list[Example]:
    return [one for one in read_examples(sources, renaming(list(rename))) if one.split != "test"]


def _draw(examples: list[Example], count: int, random: Random) -> list[Pixels]:
    """Most insects on a card are specks, so larger ones are favoured."""
    odds = np.array([one.box[2] - one.box[0] if one.box else 50 for one in examples])
    chosen = random.choice(len(examples), min(count, len(examples)), replace=False, p=odds / odds.sum())
    return read_pictures([examples[index] for index in chosen], max(SIDES))


@torch.no_grad()
def _run(network: Callable[[Tensor], Tensor], crops: list[Pixels], side: int) -> Tensor:
    batches = (to_squares(crops[start : start + 16], side) for start in range(0, len(crops), 16))
    return torch.cat([network(torch.tensor(batch, device=device())).float().cpu() for batch in batches])
