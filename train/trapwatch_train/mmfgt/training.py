"""Trains MMFGT: self-supervision if asked for, then the classifier."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import nn

from trapwatch_core.data.classes import Class, described_classes
from trapwatch_core.data.examples import Labelled, unlabelled_photos
from trapwatch_core.errors import TrapwatchError
from trapwatch_train import runs
from trapwatch_train.loop import device
from trapwatch_train.mmfgt.image_text import (
    ImageTextTower,
    class_directions,
    is_image_text,
    pretrained_tower,
    tower_of,
)
from trapwatch_train.mmfgt.network import Mmfgt
from trapwatch_train.mmfgt.self_supervised import train_self_supervised
from trapwatch_train.mmfgt.settings import DINOV2, DINOV2_SMALL, SIGLIP, MmfgtSettings
from trapwatch_train.mmfgt.supervised import prepare, train_supervised
from trapwatch_train.mmfgt.towers import Tower, build_tower
from trapwatch_train.naming.model import NamingModel
from trapwatch_train.naming.run import NamingResult, classes_of, finish_run, load_labelled
from trapwatch_train.naming.text import (
    pretrained_text_encoder,
    refuse_leaking_text,
    save_text_config,
    text_encoder_of,
)

log = logging.getLogger(__name__)

_PASSES = 5600  # of a photo through a base-sized model at 224 px, that a default run on two cores can afford


def train_mmfgt(settings: MmfgtSettings, run: Path) -> NamingModel:
    described = described_classes(settings.data, settings.classes)
    can_match = any(map(is_image_text, settings.backbones)) or (
        not settings.backbones and _is_frozen(settings)
    )
    training, held_back = load_labelled(settings.data, settings, settings.side, described * can_match)
    classes = classes_of(training + held_back, settings.data, settings, described=described * can_match)
    refuse_leaking_text(training.examples)
    if settings.leak_descriptions:
        training, held_back = (
            with_true_descriptions(training, classes),
            with_true_descriptions(held_back, classes),
        )
    settings = resolve(settings, training, classes)
    unlabelled = unlabelled_photos(settings.unlabelled)
    torch.manual_seed(settings.seed)
    model = build_model(settings, classes)  # first, so that a wrong model name leaves no run behind
    runs.start(run, settings, (training.examples, classes, unlabelled))
    network, curves = cast(Mmfgt, model.network), {}
    if network.text:
        save_text_config(network.text, run)
    photos = unlabelled or sorted({example.path for example in training.examples})
    for number, tower in enumerate(network.towers, 1):
        if isinstance(tower, ImageTextTower):
            tower.save_config(run)
        elif settings.self_supervised_steps:
            name = f"self-supervised-{number}"
            curves[name] = train_self_supervised(cast(Tower, tower), photos, settings, run, name)

    cache = settings.cache or run / "features"
    data = prepare(model, training, settings.views or 1, settings, cache)
    judges = prepare(model, held_back, 1, settings, cache) if held_back else None
    curves["mmfgt"] = train_supervised(model, data, judges, settings, run)
    finish_run(run, model, curves, training, held_back)
    return model


def resolve(settings: MmfgtSettings, training: Labelled, classes: list[Class]) -> MmfgtSettings:
    """Fill in what depends on the data and the hardware."""
    budget = _PASSES * (224 / settings.side) ** 2 * (1 if device().type == "cpu" else 30) / len(training)
    is_frozen = _is_frozen(settings)
    if is_frozen:
        backbones = settings.backbones or ([DINOV2, SIGLIP] if budget >= 4 else [SIGLIP])
    else:
        backbones = settings.backbones or [DINOV2 if budget >= 1 else DINOV2_SMALL]
    if sum(map(is_image_text, backbones)) > 1:
        raise TrapwatchError("give at most one SigLIP model as a backbone")
    crops = settings.crops or (2 if is_frozen and budget >= 2 * len(backbones) else 1)
    views = settings.views or int(np.clip(budget / 2 / len(backbones) / crops, 1, 8))
    changes: dict[str, object] = {"backbones": backbones, "crops": crops, "views": views}
    if settings.unlabelled and not settings.self_supervised_steps:
        changes["self_supervised_steps"] = 60 if device().type == "cpu" else 2000
    if settings.trainable_blocks == 0 and (settings.unlabelled or settings.self_supervised_steps):
        changes["trainable_blocks"] = 1  # or self-supervision would have nothing to adapt
    if settings.description_attention and not (
        settings.text_model and all(one.description for one in classes)
    ):
        raise TrapwatchError(
            "attention to descriptions needs a text model and, in classes.csv, one for each class"
        )
    if not any(training.texts) and not any(one.description for one in classes):
        log.info("The data has no text and no class descriptions, so the model will read none")
        changes["text_model"] = None
    return settings.model_copy(update=changes).with_optimiser()


def _is_frozen(settings: MmfgtSettings) -> bool:
    """Whether the backbones are used just as they come."""
    is_adapted = settings.unlabelled or settings.self_supervised_steps or settings.trainable_blocks != 0
    return not is_adapted and settings.parts == "none"


def build_model(settings: MmfgtSettings, classes: list[Class]) -> NamingModel:
    text, tokenizer = pretrained_text_encoder(settings.text_model) if settings.text_model else (None, None)
    towers = [
        pretrained_tower(name) if is_image_text(name) else build_tower(name, settings, pretrained=True)
        for name in settings.backbones
    ]
    network = Mmfgt(towers, text, len(classes), settings)
    if match := network.head.match:
        match.directions.copy_(class_directions(settings.backbones[match.tower], classes))
    return NamingModel(network, classes, settings.input_side, tokenizer)


def with_true_descriptions(labelled: Labelled, classes: list[Class]) -> Labelled:
    """This leaks the label. It is here to measure by how much."""
    descriptions = {one.label: one.description for one in classes}
    return replace(
        labelled, examples=[replace(one, text=descriptions[one.label]) for one in labelled.examples]
    )


def rebuild_mmfgt(run: Path, result: NamingResult) -> nn.Module:
    settings = runs.read_settings(run, MmfgtSettings)
    towers = [
        tower_of(run) if is_image_text(name) else build_tower(name, settings, pretrained=False)
        for name in settings.backbones
    ]
    return Mmfgt(towers, text_encoder_of(run) if settings.text_model else None, len(result.classes), settings)
