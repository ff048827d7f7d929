"""Trains the fusion model: the image model, the text model, and then the fusers on held-back scores."""

import logging
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torchvision.transforms import v2

from trapwatch_core.arrays import Array, Floats
from trapwatch_core.data.examples import Labelled
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.vision.crops import to_squares
from trapwatch_train import runs
from trapwatch_train.augment import Random
from trapwatch_train.fusion.fusers import Fuser, FuserName
from trapwatch_train.fusion.network import Fusion, ImageClassifier, TextClassifier
from trapwatch_train.loop import Batch, Training, cosine, device, fit, mixed_precision
from trapwatch_train.naming.model import NamingModel, curve_point
from trapwatch_train.naming.run import NamingResult, NamingSettings, classes_of, finish_run, load_labelled
from trapwatch_train.naming.text import (
    TextEncoder,
    pretrained_text_encoder,
    refuse_leaking_text,
    save_text_config,
    text_encoder_of,
)
from trapwatch_train.pretrained import train_only_last_blocks

log = logging.getLogger(__name__)

_FEWEST_FOR_FUSERS = 2  # held-back captioned photos of each class
_AUGMENT = v2.Compose([v2.RandomHorizontalFlip(), v2.RandomRotation((-15, 15)), v2.RandomAutocontrast()])


class FusionSettings(NamingSettings):
    kind: Literal["fusion"] = "fusion"
    backbone: str = "resnet50d.ra2_in1k"
    text_model: str = "huawei-noah/TinyBERT_General_4L_312D"
    fuser: FuserName = "weighted-average"
    side: int = Field(default=224, ge=32)
    dropout: float = Field(default=0.2, ge=0, lt=1)
    trainable_blocks: int | None = Field(default=3, gt=0)  # None is the whole image model
    steps: int | None = Field(default=None, gt=0)  # for each model; replaces epochs
    epochs: float | None = Field(default=None, gt=0)  # default: to suit the data and the hardware
    batch_size: int = Field(default=16, gt=1)
    learning_rate: float = Field(default=3e-4, gt=0)
    text_learning_rate: float = Field(default=5e-5, gt=0)


RECIPES: dict[str, dict[str, Any]] = {
    "paper": {"trainable_blocks": None, "epochs": 10, "learning_rate": 1e-4}
}


class Labelling(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch) -> Tensor:
        logits = self.network(**{name: value for name, value in batch.items() if name != "truth"})
        return nn.functional.cross_entropy(logits.float(), batch["truth"])


def train_fusion(settings: FusionSettings, run: Path) -> NamingModel:
    training, held_back = load_labelled(settings.data, settings, settings.side)
    classes = classes_of(training + held_back, settings.data, settings)
    refuse_leaking_text(training.examples)
    captioned, judges = (part[np.flatnonzero(part.texts)] for part in (training, held_back))
    if not captioned or not judges:
        raise TrapwatchError(
            "fusion needs photos with text, some of them held back: give a CSV with a text column, "
            "as `trapwatch caption` writes"
        )
    encoder, tokenizer = pretrained_text_encoder(settings.text_model)
    photos_seen = 6400 if device().type == "cpu" else 100_000
    epochs = settings.epochs or min(10, photos_seen / len(training))
    steps = settings.steps or max(round(epochs * len(training) / settings.batch_size), 30)
    settings = settings.model_copy(update={"steps": steps})
    runs.start(run, settings, (training.examples, classes))
    save_text_config(encoder, run)
    network = _build(settings, encoder, len(classes), pretrained=True)
    model = NamingModel(network, classes, settings.side, tokenizer)
    for number in np.flatnonzero(
        np.bincount(model.truth(judges), minlength=len(classes)) < _FEWEST_FOR_FUSERS
    ):
        if settings.fuser != "weighted-average":
            raise TrapwatchError(
                f"too few held-back photos of '{classes[number].label}' to fit {settings.fuser}"
            )

    curves = {}
    for name, data, rate in (
        ("image", training, settings.learning_rate),
        ("text", captioned, settings.text_learning_rate),
    ):
        curves[name] = fit(_stage(model, name, data, judges, rate, settings, steps), run)
    image, text = (branch_scores(model, name, judges) for name in ("image", "text"))
    for fuser in network.fusers.values():
        cast(Fuser, fuser).fit(image, text, model.truth(judges), settings.seed)
    finish_run(run, model, curves, training, held_back)
    return model


def _stage(
    model: NamingModel,
    name: str,
    data: Labelled,
    judges: Labelled,
    rate: float,
    settings: FusionSettings,
    steps: int,
) -> Training:
    branch = getattr(model.network, name)
    head = list((branch.head if name == "text" else branch.backbone.get_classifier()).parameters())
    body = [
        weight
        for weight in branch.parameters()
        if weight.requires_grad and all(weight is not h for h in head)
    ]
    # The head starts from nothing, and must catch up within a short run.
    groups: list[dict[str, Any]] = [{"params": body}, {"params": head, "lr": 10 * rate}]
    optimiser = torch.optim.AdamW(groups, rate, fused=True)
    few = judges[
        np.random.default_rng(0).permutation(len(judges))[:48]
    ]  # for the curve: judging takes time too

    def make_batch(random: Random) -> Batch:
        chosen = data[random.choice(len(data), settings.batch_size)]
        return {**_inputs(model, name, chosen, random), "truth": torch.from_numpy(model.truth(chosen))}

    def validate() -> dict[str, float]:
        return {"sample_accuracy": curve_point(branch_scores(model, name, few), model.truth(few))["accuracy"]}

    return Training(
        Labelling(branch), [optimiser], make_batch, steps, settings.seed, name, validate, rate=cosine
    )


def _inputs(model: NamingModel, name: str, data: Labelled, random: Random | None) -> Batch:
    if name == "text":
        arrays: dict[str, Array] = model.input.tokenise(data.texts)
        length = max(arrays["token_mask"].sum(axis=1).max(), 1)
        return {key: torch.from_numpy(array[:, :length]) for key, array in arrays.items()}
    pixels = torch.from_numpy(to_squares(data.pictures, model.side))
    if random:
        torch.manual_seed(random.integers(2**32))
        pixels = torch.stack([_AUGMENT(image.permute(2, 0, 1)).permute(1, 2, 0) for image in pixels])
    return {"pixels": pixels}


def branch_scores(model: NamingModel, name: str, data: Labelled) -> Floats:
    """Probabilities from the "image" or the "text" model alone."""
    branch, scores = getattr(model.network, name).to(device()).eval(), []
    with torch.no_grad(), mixed_precision():
        for start in range(0, len(data), 8):
            batch = _inputs(model, name, data[range(start, min(start + 8, len(data)))], None)
            scores.append(
                branch(**{key: value.to(device()) for key, value in batch.items()}).float().softmax(1)
            )
    return torch.cat(scores).cpu().numpy()


def _build(settings: FusionSettings, encoder: TextEncoder, classes: int, pretrained: bool) -> Fusion:
    image = ImageClassifier(settings.backbone, classes, pretrained, settings.dropout)
    train_only_last_blocks(image.backbone, settings.trainable_blocks)
    image.to(memory_format=torch.channels_last)
    return Fusion(image, TextClassifier(encoder, classes), classes, settings.fuser)


def rebuild_fusion(run: Path, result: NamingResult) -> nn.Module:
    return _build(runs.read_settings(run, FusionSettings), text_encoder_of(run), len(result.classes), False)
