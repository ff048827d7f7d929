"""Loads the naming model of a finished run."""

from pathlib import Path

from trapwatch_core.errors import TrapwatchError
from trapwatch_train import runs
from trapwatch_train.classifier.network import rebuild_classifier
from trapwatch_train.fusion.training import rebuild_fusion
from trapwatch_train.mmfgt.training import rebuild_mmfgt
from trapwatch_train.naming.model import NamingModel
from trapwatch_train.naming.run import NamingResult

NAMING_KINDS = {"classifier": rebuild_classifier, "mmfgt": rebuild_mmfgt, "fusion": rebuild_fusion}


def load_run(run: Path) -> tuple[NamingModel, NamingResult]:
    """Needs no download: the run holds every weight."""
    if (kind := runs.kind_of(run)) not in NAMING_KINDS:
        raise TrapwatchError(f"{run}: a {kind} does not name insects")
    result = runs.read_result(run, NamingResult)
    network = NAMING_KINDS[kind](run, result)
    runs.load_weights(run, network)
    facts = result.classes, result.side, result.tokenizer, result.full_detail, result.min_familiarity
    return NamingModel(network, *facts), result
