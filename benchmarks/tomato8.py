"""MMFGT on tomato8, from the image alone: the choice of its defaults, and then its targets."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.model_selection import StratifiedGroupKFold, train_test_split

from shared import REPOSITORY, RUNS, build_in_tensorrt, data_folder, median_ms, print_table
from trapwatch import Recogniser
from trapwatch_core.data.classes import read_classes
from trapwatch_core.data.examples import Labelled, read_examples, read_pictures
from trapwatch_core.data.holding_back import families
from trapwatch_export.bundling import export_bundle
from trapwatch_train.kinds import load_run
from trapwatch_train.mmfgt.settings import DINOV2, SIGLIP, MmfgtSettings
from trapwatch_train.mmfgt.supervised import prepare, train_supervised
from trapwatch_train.mmfgt.training import build_model, train_mmfgt

CLASSES = REPOSITORY / "benchmarks" / "tomato8-classes.csv"
CACHE = RUNS / "papers" / "features"


def photos(*splits: str) -> Labelled:
    examples = [one for one in read_examples([data_folder() / "tomato8"]) if one.split in splits]
    return Labelled(examples, read_pictures(examples, 224))


class Study:
    """One model's frozen work on a set of photos, done once for many small trainings."""

    def __init__(self, labelled: Labelled, **changes: object) -> None:
        self.settings = MmfgtSettings(
            **{
                "data": [],
                "backbones": [DINOV2, SIGLIP],
                "crops": 2,
                "text_model": None,
                "views": 1,
                **changes,
            }
        )
        self.labels = np.array([example.label for example in labelled.examples])
        self.model = build_model(self.settings, read_classes(sorted(set(self.labels)), [], CLASSES))
        self.data = prepare(self.model, labelled, self.settings.views, self.settings, CACHE)
        self.start = {
            name: w.detach().clone() for name, w in self.model.network.named_parameters() if w.requires_grad
        }

    def accuracies(self, training: np.ndarray, judged: np.ndarray) -> list[float]:
        """On `judged`, at each point of the learning curve."""
        self.model.network.load_state_dict(self.start, strict=False)
        with tempfile.TemporaryDirectory() as run:
            curve = train_supervised(
                self.model, self.data[training], self.data[judged], self.settings, Path(run)
            )
        return [point["accuracy"] for point in curve]


def choices() -> None:
    """Five-fold cross-validation on the training split, twice: with all of a fold's photos, and a few."""
    labelled, random = photos("train"), np.random.default_rng(0)
    labels = np.array([example.label for example in labelled.examples])
    groups = families(labelled.examples, labelled.pictures)
    folds = [
        fold
        for seed in range(2)
        for fold in StratifiedGroupKFold(5, shuffle=True, random_state=seed).split(labels, labels, groups)
    ]
    shots = [[(a_few(random, labels, own, count), judged) for own, judged in folds] for count in (5, 1)]
    variants = {
        "DINOv2-B and SigLIP 2, two crops (the default)": {},
        "The same, with no match to the text": {"text_prior": 0},
        "The same, with half the weight on that match": {"text_prior": 60},
        "SigLIP 2 alone": {"backbones": [SIGLIP]},
        "DINOv2-B alone": {"backbones": [DINOV2]},
    }

    def row(name: str) -> list[str]:
        study = Study(labelled, **variants[name])
        return [name, *(f"{np.mean([study.accuracies(*x)[-1] for x in own]):.1%}" for own in (folds, *shots))]

    print_table(["Variant", "All photos", "5 a class", "1 a class"], map(row, variants))


def a_few(random: np.random.Generator, labels: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    by_class = [among[labels[among] == label] for label in sorted(set(labels))]
    return np.concatenate([random.choice(own, count, replace=False) for own in by_class])


def targets() -> None:
    labelled = photos("train", "test")
    study = Study(labelled)
    is_test = np.array([example.split == "test" for example in labelled.examples])
    train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    rows = [["Our split, last step", f"{study.accuracies(train, test)[-1]:.1%}"]]

    splits = (
        train_test_split(np.arange(len(labelled)), test_size=0.3, random_state=seed, stratify=study.labels)
        for seed in range(5)
    )
    best = [max(study.accuracies(*split)) for split in splits]
    rows.append(
        [
            "Random 7:3, best point on that split, 5 splits",
            f"{np.mean(best):.1%} ({min(best):.1%} to {max(best):.1%})",
        ]
    )

    random = np.random.default_rng(0)
    draws = (a_few(random, study.labels, train, 5) for _ in range(20))
    few = [study.accuracies(draw, test)[-1] for draw in draws]
    rows.append(["5 photos a class, 20 draws", f"{np.mean(few):.1%} (sd {100 * np.std(few):.1f})"])

    recalls = []
    for number, label in enumerate(sorted(set(study.labels))):
        study.accuracies(train[study.labels[train] != label], test)
        batches = study.data[test[study.labels[test] == label]].plain_batches()
        answers = torch.cat([study.data.logits(study.model.network.eval(), batch) for batch in batches])
        recalls.append(float((answers.argmax(1) == number).float().mean()))
    rows.append(["Recall of a class that has only its description, each in turn", f"{np.mean(recalls):.1%}"])
    print_table(["Protocol", "Accuracy"], rows)


def exported() -> None:
    """The default model from the command's own code, and its time for one photo before and after export."""
    run, bundle = RUNS / "papers" / "tomato8-mmfgt", RUNS / "papers" / "tomato8-mmfgt.trapmodel"
    if not bundle.exists():
        train_mmfgt(MmfgtSettings(data=[data_folder() / "tomato8"], classes=CLASSES, cache=CACHE), run)
        export_bundle([run], bundle)
    model, pictures = load_run(run)[0], photos("test").pictures[:3]
    with Recogniser(bundle, threads=torch.get_num_threads()) as recogniser:
        ways = {"Eager PyTorch": model.predict, "Exported": recogniser.name_crops}
        rows = [[name, f"{median_ms(way, [[one] for one in pictures], 1):.0f}"] for name, way in ways.items()]
    print_table(["One photo", "ms"], rows)
    print(f"\nThe bundle is {bundle.stat().st_size / 1e6:.0f} MB")
    build_in_tensorrt(bundle)
