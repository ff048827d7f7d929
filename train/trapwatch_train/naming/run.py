"""The beginning and the end of a run that trains a naming model."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from trapwatch_core.data.classes import Class, read_classes
from trapwatch_core.data.examples import Example, Labelled, read_examples, read_pictures
from trapwatch_core.data.holding_back import split_off_validation
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.labels import known_spelling, label_key, renaming
from trapwatch_train import runs
from trapwatch_train.naming.model import NamingModel

log = logging.getLogger(__name__)

Curves = dict[str, list[dict[str, float]]]  # by stage of training


class NamingSettings(runs.Settings):
    data: list[Path]
    classes: Path | None = None
    rename: list[str] = []
    hold_back: float = Field(default=0.15, ge=0, le=0.5)  # used when the data has no val split


class NamingResult(runs.Record):
    classes: list[Class]
    side: int
    full_detail: bool
    tokenizer: str | None
    min_familiarity: float | None = None
    curves: Curves
    training: list[Example]
    held_back: list[Example]


def data_settings_of(run: Path) -> dict[str, Any]:
    """What another run needs to learn from the same photos, with the same ones held back."""
    shared = set(NamingSettings.model_fields) - {"kind"}
    return {key: value for key, value in runs.fields_of(run).items() if key in shared}


def load_labelled(
    sources: list[Path], settings: NamingSettings, side: int, described: Sequence[str] = ()
) -> tuple[Labelled, Labelled]:
    """What to train on, and what is held back. Test splits are never used.

    The `described` classes may have no photos.
    """
    everything = read_examples(sources, renaming(settings.rename))
    counts = Counter(example.label for example in everything if example.split in (None, "train"))
    for label in sorted({example.label for example in everything}):
        if counts[label] == 0 and not known_spelling(label, described):
            raise TrapwatchError(f"class '{label}' has no training photo")
        if counts[label] == 1:
            log.warning("class '%s' has one photo: it will be learnt poorly, and cannot be checked", label)
    examples = [example for example in everything if example.split != "test"]
    usable = Labelled(examples, read_pictures(examples, side))
    held = split_off_validation(usable.examples, usable.pictures, settings.hold_back, settings.seed)
    log.info("Training on %d photos; %d held back", (~held).sum(), held.sum())
    return usable[np.flatnonzero(~held)], usable[np.flatnonzero(held)]


def classes_of(
    labelled: Labelled,
    sources: list[Path],
    settings: NamingSettings,
    needed_roles: Sequence[str] = (),
    described: Sequence[str] = (),
) -> list[Class]:
    """A needed role that no class has becomes a class of that name."""
    labels = sorted({example.label for example in labelled.examples})
    for label in described:
        if not known_spelling(label, labels):
            log.warning("class '%s' has no photo, so it will be named from its description alone", label)
            labels.append(label)
    classes = read_classes(labels, sources, settings.classes)
    taken = {one.role for one in classes} | {label_key(one.label) for one in classes}
    classes += [Class.model_validate({"label": r, "role": r}) for r in needed_roles if r not in taken]
    if len(classes) < 2:
        raise TrapwatchError(
            f"a classifier needs two classes or more, but the data has only '{classes[0].label}'. "
            "`trapwatch teach` can add one class to a bundle"
        )
    return classes


def finish_run(
    run: Path, model: NamingModel, curves: Curves, training: Labelled, held_back: Labelled
) -> None:
    for stage, curve in curves.items():
        if "accuracy" in curve[-1]:
            log.info(
                "%s: %.1f%% right on %d held-back photos", stage, 100 * curve[-1]["accuracy"], len(held_back)
            )
    result = NamingResult(
        classes=model.classes,
        side=model.side,
        full_detail=model.full_detail,
        tokenizer=model.tokenizer,
        min_familiarity=model.min_familiarity,
        curves=curves,
        training=training.examples,
        held_back=held_back.examples,
    )
    runs.finish(run, model.network, result)
