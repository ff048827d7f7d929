"""What `distill` achieves: `python benchmarks/distilling.py [EXPERIMENT...]`.

Every figure is from the exported bundle, through the trap's own code. Runs are kept under runs/distilling.
"""

from pathlib import Path

import numpy as np

from shared import RUNS, data_folder, median_ms, print_table, run_experiments
from tomato8 import CLASSES
from trapwatch import Recogniser
from trapwatch_core.model.bundle import Bundle
from trapwatch_core.model.onnx_runtime import OnnxRuntimeBackend
from trapwatch_export.bundling import export_bundle
from trapwatch_export.judging import judge_naming
from trapwatch_train import runs
from trapwatch_train.kinds import train
from trapwatch_train.mmfgt.settings import DINOV2_SMALL, SIGLIP

FOLDER = RUNS / "distilling"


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
    data, teacher = data_folder() / "tomato8", FOLDER / "tomato8-teacher"
    if not runs.has_ended(teacher):
        settings = {"backbones": [SIGLIP], "crops": 1, "views": 1, "text_model": None, "classes": CLASSES}
        train({"kind": "mmfgt", "data": [data], **settings}, teacher)
    taught = {"data": [data], "teachers": [teacher], "lessons": 2048, "steps": 800}
    taught["unlabelled"] = [data_folder() / name for name in ("agri12", "crops-flies")]
    students = {
        "Student on DINOv2-S": exported(taught | {"backbone": DINOV2_SMALL, "side": 168}, "tomato8-dinov2"),
        "Student on MobileNetV3": exported(taught, "tomato8-mobilenet"),
    }
    rows = [[name, accuracy(one, data), on_the_trap(one)] for name, one in students.items()]
    print_table(["tomato8", "Accuracy", "On the trap"], [["Teacher", accuracy(teacher, data), ""], *rows])


if __name__ == "__main__":
    run_experiments(tomato8)
