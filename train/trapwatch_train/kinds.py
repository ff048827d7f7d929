"""The kinds of model that can be trained, by name."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from trapwatch_train import runs
from trapwatch_train.classifier.settings import ClassifierSettings
from trapwatch_train.classifier.training import train_classifier
from trapwatch_train.embedder.training import EmbedderSettings, train_embedder
from trapwatch_train.finder.rcnn import RcnnSettings, train_rcnn
from trapwatch_train.finder.training import FinderSettings, train_finder
from trapwatch_train.fusion import training as fusion
from trapwatch_train.mmfgt import settings as mmfgt
from trapwatch_train.mmfgt.training import train_mmfgt

_KINDS: dict[str, tuple[type[runs.Settings], Callable[[Any, Path], object], dict[str, dict[str, Any]]]] = {
    "finder": (FinderSettings, train_finder, {}),
    "rcnn": (RcnnSettings, train_rcnn, {}),
    "classifier": (ClassifierSettings, train_classifier, {}),
    "embedder": (EmbedderSettings, train_embedder, {}),
    "mmfgt": (mmfgt.MmfgtSettings, train_mmfgt, mmfgt.RECIPES),
    "fusion": (fusion.FusionSettings, fusion.train_fusion, fusion.RECIPES),
}


def train(fields: dict[str, Any], run: Path) -> None:
    """`fields` are settings, with their `kind` and perhaps a `recipe` that they override."""
    settings, trainer, recipes = _KINDS[fields["kind"]]
    given = {key: value for key, value in fields.items() if key != "recipe"}
    recipe = recipes[fields["recipe"]] if "recipe" in fields else {}
    if "steps" in given:
        recipe = {key: value for key, value in recipe.items() if key != "epochs"}
    trainer(runs.parse(settings, recipe | given), run)
