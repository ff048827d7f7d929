"""What `teach` and `distill` achieve: `python benchmarks/teaching.py [EXPERIMENT...]`.

Every figure is from the exported bundle, through the trap's own code. Runs are kept under runs/teaching.
"""

import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import few_crops
from shared import RUNS, data_folder, median_ms, print_table, run_experiments, write_examples
from trapwatch import Recogniser
from trapwatch_core.model.bundle import UNKNOWN, Bundle
from trapwatch_core.model.classifier_input import ClassifierInput
from trapwatch_core.model.onnx_runtime import OnnxRuntimeBackend
from trapwatch_export.bundling import export_bundle
from trapwatch_export.judging import judge_naming
from trapwatch_export.teaching import TeachSettings, teach
from trapwatch_train import runs
from trapwatch_train.data.examples import read_examples, read_pictures
from trapwatch_train.kinds import train

FOLDER = RUNS / "teaching"


def exported(fields: dict[str, object], name: str) -> Path:
    run, bundle = FOLDER / name, FOLDER / f"{name}.trapmodel"
    if not runs.has_ended(run):
        train({"kind": "classifier", **fields}, run)
    if not bundle.exists():
        export_bundle([run], bundle)
    return bundle


def accuracy(model: Path, data: Path, task: str = "classes") -> str:
    figures = judge_naming(model, data, {}, with_text=False).metrics()[task]
    return f"{figures.accuracy:.1%} ({figures.accuracy_low:.1%} to {figures.accuracy_high:.1%})"


def on_the_trap(path: Path) -> str:
    """Precision, size and time for one photo."""
    bundle = Bundle.open(path)
    part = bundle.manifest.classifier
    precision = next(one for one in OnnxRuntimeBackend.precisions if one in part.graphs)
    with Recogniser(bundle) as recogniser:
        blank = np.zeros((part.side, part.side, 3), np.uint8)
        milliseconds = median_ms(recogniser.name_crops, [[blank]] * 20)
    return f"{precision}, {len(bundle.files[part.graphs[precision]]) / 1e6:.1f} MB, {milliseconds:.1f} ms"


def tomato8() -> None:
    data, bundle, start = data_folder() / "tomato8", FOLDER / "tomato8.trapmodel", time.perf_counter()
    if not bundle.exists():
        teach(TeachSettings(data=[data]), bundle, keep_runs=True)
        print(f"teach took {(time.perf_counter() - start) / 60:.1f} minutes")
    (teacher,) = FOLDER.glob("tomato8.trapmodel.runs/*/teacher")
    rows = [
        ["Teacher", accuracy(teacher, data), ""],
        ["Student", accuracy(bundle, data), on_the_trap(bundle)],
    ]
    print_table(["tomato8", "Accuracy", "On the trap"], rows)


def tomato8_alone() -> None:
    data = data_folder() / "tomato8"
    bundle = exported({"data": [data], "steps": 800}, "tomato8-alone")  # as many as `teach` takes on a CPU
    print_table(
        ["tomato8", "Accuracy", "On the trap"], [["Alone", accuracy(bundle, data), on_the_trap(bundle)]]
    )


def agri12() -> None:
    """The teacher reads the captions. The student is judged on the photos alone."""
    data, bundle = data_folder() / "agri12", FOLDER / "agri12.trapmodel"
    if not bundle.exists():
        teach(TeachSettings(data=[data]), bundle)
    row = ["Student", accuracy(bundle, data, "pest or not"), on_the_trap(bundle)]
    print_table(["agri12", "Pest or not", "On the trap"], [row])


def unknown(draw: int = 3) -> None:
    """Four of the twelve groups are left out of training. Settings were chosen on draw 2."""
    examples = read_examples([data_folder() / "agri12"])
    left_out = set(np.random.default_rng(draw).permutation(sorted({one.label for one in examples}))[8:])
    known = [replace(one, text="") for one in examples if one.split == "train" and one.label not in left_out]
    bundle = FOLDER / f"unknown-{draw}.trapmodel"
    if not bundle.exists():
        teach(TeachSettings(data=[write_examples(known, bundle.with_suffix(".csv"))]), bundle)
    opened = Bundle.open(bundle)
    part, test = opened.manifest.classifier, [one for one in examples if one.split == "test"]
    crops, is_known = read_pictures(test, part.side), np.array([one.label not in left_out for one in test])
    graph = OnnxRuntimeBackend().load(opened.files[part.graphs.get("int8", part.graphs["float32"])], {})
    familiarity = [graph(ClassifierInput(part.side)([crop]))[0, -1] for crop in crops]
    with Recogniser(opened) as recogniser:
        is_named = np.array([naming.label != UNKNOWN for naming in recogniser.name_crops(crops)])
    figures = [f"{roc_auc_score(is_known, familiarity):.3f}", f"{is_named[is_known].mean():.1%}"]
    row = [", ".join(sorted(left_out)), *figures, f"{1 - is_named[~is_known].mean():.1%}"]
    print_table(["Left out", "AUROC", "Known, and named", "Left out, and unknown"], [row])


def adding() -> None:
    """Five photos of a pest join the starter. Its own classes are judged on the test cards."""
    photos = read_examples([data_folder() / "tomato8"])
    cards = [data_folder() / "cards-4tu", data_folder() / "cards-spohf"]
    old = [one for one in read_examples(cards, {"insect": "other insect"}) if one.split == "test"]
    old_crops = read_pictures(old, 48, full_detail=False)

    def recalls(recogniser: Recogniser) -> np.ndarray:
        answers = (
            naming.label.replace(UNKNOWN, "other insect") for naming in recogniser.name_crops(old_crops)
        )
        right = Counter(one.label for one, told in zip(old, answers, strict=True) if told == one.label)
        return np.array([right[label] / count for label, count in Counter(one.label for one in old).items()])

    def row(label: str) -> list[str]:
        own, bundle = [one for one in photos if one.label == label], FOLDER / "added.trapmodel"
        start, five = time.perf_counter(), [one for one in own if one.split == "train"][::3][:5]
        teach(TeachSettings(data=[write_examples(five, bundle.with_suffix(".csv"))]), bundle)
        seconds, after = time.perf_counter() - start, Recogniser(bundle)
        named = [after.classify(one.path).label == label for one in own if one.split == "test"]
        loss = 100 * (recalls(Recogniser()) - recalls(after)).max()
        return [label, f"{seconds:.0f}", f"{sum(named)} of {len(named)}", f"{loss:.1f}"]

    labels = ["Zeugodacus cucurbitae", "Thrips palmi", "Tetranychus urticae"]
    print_table(["Added", "Seconds", "Its test photos named", "Worst loss of an old class"], map(row, labels))


if __name__ == "__main__":
    run_experiments(
        tomato8, tomato8_alone, agri12, unknown, few_crops.crops, adding, few_crops.adding_on_cards
    )
