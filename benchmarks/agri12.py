"""Pest or not on agri12, with the fusion paper's split and captions."""

from pathlib import Path

import numpy as np
import torch

from shared import RUNS, build_in_tensorrt, data_folder, print_table, write_examples
from tomato8 import CACHE
from trapwatch import Recogniser
from trapwatch_core.data.examples import Labelled, read_examples, read_pictures
from trapwatch_export.bundling import export_bundle
from trapwatch_train.evaluation.outcome import Outcome
from trapwatch_train.fusion.training import RECIPES, FusionSettings, branch_scores, train_fusion
from trapwatch_train.kinds import load_run
from trapwatch_train.mmfgt.settings import SIGLIP, MmfgtSettings
from trapwatch_train.mmfgt.supervised import prepare
from trapwatch_train.mmfgt.training import train_mmfgt
from trapwatch_train.naming.model import NamingModel

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
RECIPE_RUN = RUNS / "papers" / "agri12-recipe"
PER_CLASS = 120  # training photos for `best`: all of them takes three times as long


def test_photos() -> Labelled:
    examples = [one for one in read_examples([data_folder() / "agri12"]) if one.split == "test"]
    return Labelled(examples, read_pictures(examples, 224))


def report(model: NamingModel, test: Labelled, scores: dict[str, np.ndarray]) -> None:
    rows = []
    for name, own in scores.items():
        groups, pest = Outcome({one.label: one.role for one in model.classes}, test, own).metrics().values()
        interval = f"{pest.accuracy_low:.1%} to {pest.accuracy_high:.1%}"
        rows.append([name, f"{pest.accuracy:.1%} ({interval})", f"{pest.auc:.3f}", f"{groups.accuracy:.1%}"])
    print_table(["Model", "Pest or not", "AUC", "12 groups"], rows)


def fusion_recipe() -> None:
    """The paper's own settings. They take hours on a CPU."""
    fusion(RECIPE_RUN, **RECIPES["paper"])


def fusion(run: Path = RUNS / "papers" / "agri12-fusion", **changes: object) -> None:
    if not (run / "result.json").exists():
        train_fusion(FusionSettings(data=[data_folder() / "agri12"], text_model=TEXT_MODEL, **changes), run)
    model, test = load_run(run)[0], test_photos()
    scores = {name: branch_scores(model, name, test) for name in ("image", "text")}
    both = [torch.tensor(own) for own in scores.values()]
    report(
        model,
        test,
        scores | {name: fuser.cpu()(*both).detach().numpy() for name, fuser in model.network.fusers.items()},
    )


def fusion_exported() -> None:
    """The real networks, briefly trained: it is the export that is tried here."""
    run, bundle = RUNS / "papers" / "fusion-brief", RUNS / "papers" / "fusion-brief.trapmodel"
    if not bundle.exists():
        settings = FusionSettings(
            data=[data_folder() / "agri12"], text_model=TEXT_MODEL, steps=60, hold_back=0.02
        )
        train_fusion(settings, run)
        export_bundle([run], bundle)
    model, test = load_run(run)[0], test_photos()[range(0, 550, 11)]
    with Recogniser(bundle) as recogniser:
        exported = [list(one.scores.values()) for one in recogniser.name_crops(test.pictures, test.texts)]
    difference = np.abs(model.predict(test.pictures, test.texts) - exported).max()
    print(f"{bundle.stat().st_size / 1e6:.0f} MB; on {len(test)} photos, within {difference:.1g} of torch")
    build_in_tensorrt(bundle)


def best() -> None:
    source, table = data_folder() / "agri12", RUNS / "papers" / "agri12-part.csv"
    examples = read_examples([source])
    shuffled = [examples[index] for index in np.random.default_rng(0).permutation(len(examples))]
    by_class = (
        [x for x in shuffled if (x.label, x.split) == (label, "train")]
        for label in sorted({x.label for x in examples})
    )
    write_examples([one for own in by_class for one in own[:PER_CLASS]], table)
    fields = {
        "backbones": [SIGLIP],
        "crops": 1,
        "views": 1,
        "text_model": TEXT_MODEL,
        "hold_back": 0,
        "cache": CACHE,
    }
    fields |= {"steps": 1000}
    settings = MmfgtSettings(data=[table], classes=source / "classes.csv", **fields)
    model, test = train_mmfgt(settings, RUNS / "papers" / "agri12-mmfgt"), test_photos()
    prepared = prepare(model, test, 1, settings, CACHE)

    def scores(has_text: bool) -> np.ndarray:
        batches = ({**batch, "has_text": batch["has_text"] * has_text} for batch in prepared.plain_batches())
        return (
            torch.cat([prepared.logits(model.network, batch).detach().softmax(1) for batch in batches])
            .cpu()
            .numpy()
        )

    report(model, test, {"MMFGT, image alone": scores(False), "MMFGT with captions": scores(True)})
