"""The one list of the kinds of model: how each is trained and loaded, and what it is exported as."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from torch import nn

from trapwatch_core.errors import TrapwatchError
from trapwatch_train import runs
from trapwatch_train.classifier.network import rebuild_classifier
from trapwatch_train.classifier.settings import ClassifierSettings
from trapwatch_train.classifier.training import train_classifier
from trapwatch_train.embedder.training import EmbedderSettings, train_embedder
from trapwatch_train.finder.distilling import FastFinderSettings, train_fast_finder
from trapwatch_train.finder.rcnn import RcnnSettings, train_rcnn
from trapwatch_train.finder.training import FinderSettings, train_finder
from trapwatch_train.fusion import training as fusion
from trapwatch_train.mmfgt import settings as mmfgt
from trapwatch_train.mmfgt.training import rebuild_mmfgt, train_mmfgt
from trapwatch_train.naming.model import NamingModel
from trapwatch_train.naming.run import NamingResult


@dataclass(frozen=True)
class Kind:
    settings: type[runs.Settings]
    train: Callable[[Any, Path], object]
    exported_as: Literal["finder", "classifier", "embedder"] | None
    rebuild: Callable[[Path, NamingResult], nn.Module] | None = None  # the network of one that names insects
    recipes: dict[str, dict[str, Any]] = field(default_factory=dict)


def _train_classifier(settings: ClassifierSettings, run: Path) -> NamingModel:
    return train_classifier(settings, run, [load_run(teacher) for teacher in settings.teachers])


KINDS = {
    "finder": Kind(FinderSettings, train_finder, "finder"),
    "fast-finder": Kind(FastFinderSettings, train_fast_finder, "finder"),
    "rcnn": Kind(RcnnSettings, train_rcnn, None),
    "classifier": Kind(ClassifierSettings, _train_classifier, "classifier", rebuild_classifier),
    "embedder": Kind(EmbedderSettings, train_embedder, "embedder"),
    "mmfgt": Kind(mmfgt.MmfgtSettings, train_mmfgt, "classifier", rebuild_mmfgt, mmfgt.RECIPES),
    "fusion": Kind(
        fusion.FusionSettings, fusion.train_fusion, "classifier", fusion.rebuild_fusion, fusion.RECIPES
    ),
}


def kind_of(run: Path) -> Kind:
    if (name := runs.kind_of(run)) not in KINDS:
        raise TrapwatchError(f"{run}: this trapwatch knows no model of the kind '{name}'")
    return KINDS[name]


def train(fields: dict[str, Any], run: Path) -> None:
    """`fields` are settings, with their `kind` and perhaps a `recipe` that they override."""
    kind = KINDS[fields["kind"]]
    given = {key: value for key, value in fields.items() if key != "recipe"}
    recipe = kind.recipes[fields["recipe"]] if "recipe" in fields else {}
    if "steps" in given:
        recipe = {key: value for key, value in recipe.items() if key != "epochs"}
    kind.train(runs.parse(kind.settings, recipe | given), run)


def load_run(run: Path) -> tuple[NamingModel, NamingResult]:
    """A model that names insects. It needs no download: the run holds every weight."""
    if not (rebuild := kind_of(run).rebuild):
        raise TrapwatchError(f"{run}: a {runs.kind_of(run)} does not name insects")
    result = runs.read_result(run, NamingResult)
    network = rebuild(run, result)
    runs.load_weights(run, network)
    facts = result.classes, result.side, result.tokenizer, result.full_detail, result.min_familiarity
    return NamingModel(network, *facts), result
