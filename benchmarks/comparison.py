"""The MMFGT paper's comparison on our split of tomato8: every row is a setting of `train mmfgt`."""

import json
import shutil
from pathlib import Path

from shared import RUNS, data_folder, print_table
from tomato8 import CLASSES, photos
from trapwatch_core.errors import TrapwatchError
from trapwatch_train.evaluation.metrics import measure
from trapwatch_train.mmfgt.settings import VIT, MmfgtSettings
from trapwatch_train.mmfgt.training import train_mmfgt, with_true_descriptions

FOLDER = RUNS / "papers" / "comparison"
BUDGET = {
    "side": 224,
    "trainable_blocks": 1,
    "steps": 400,
    "batch_size": 16,
    "views": 1,
    "hold_back": 0,
    "cache": FOLDER / "features",
}
SWIN = "swin_tiny_patch4_window7_224.ms_in1k"
_SELF_SUPERVISED = {"self_supervised_steps": 30}
_FGT = {"backbones": [VIT], "parts": "only", **_SELF_SUPERVISED}
_TEXT = {"text_model": "albert/albert-base-v2"}
ROWS = {
    "ResNet101": {"backbones": ["resnet101.a1h_in1k"]},
    "ViT": {"backbones": [VIT]},
    "ViT with parts only": {"backbones": [VIT], "parts": "only"},
    "FGT": _FGT,
    "MMFGT": {**_FGT, **_TEXT, "description_attention": True},
    "Swin": {"backbones": [SWIN]},
    "DINO": {"backbones": [VIT], **_SELF_SUPERVISED},
    "EsViT": {"backbones": [SWIN], "region_matching": True, **_SELF_SUPERVISED},
}
LEAKING = {**_FGT, **_TEXT, "leak_descriptions": True}


def settings_of(changes: dict[str, object]) -> MmfgtSettings:
    plain = {"data": [data_folder() / "tomato8"], "classes": CLASSES, "parts": "none", "text_model": None}
    return MmfgtSettings(**{**plain, **BUDGET, **changes})


def with_stage_of_fgt(run: Path) -> Path:
    """For a row whose self-supervised stage is the same."""
    run.mkdir(exist_ok=True)
    shutil.copy(FOLDER / "FGT" / "self-supervised-1.checkpoint", run)
    return run


def measured(name: str) -> list[str]:
    test = photos("test")
    if name == "MMFGT":
        with_stage_of_fgt(FOLDER / name)
    try:
        model = train_mmfgt(settings_of(ROWS[name]), FOLDER / name)
    except TrapwatchError as error:
        if "cannot load" not in str(error):
            raise
        return [f"{name} (no weights to be had)", *[""] * 3]
    figures = measure(model.predict(test.pictures), model.truth(test))
    parameters = sum(weight.numel() for weight in model.network.parameters())
    row = [name, f"{figures.accuracy:.1%}", f"{figures.f1:.3f}", f"{parameters / 1e6:.0f}"]
    (FOLDER / name / "row.json").write_text(json.dumps(row))
    return row


def leaking() -> list[list[str]]:
    """Each test photo comes with its true class's description. The control hides the photo."""
    model = train_mmfgt(settings_of(LEAKING), with_stage_of_fgt(FOLDER / "leaking"))
    test, rows = with_true_descriptions(photos("test"), model.classes), []
    for name, pictures in (
        ("MMFGT, LEAKING the true class's text", test.pictures),
        ("That text alone", [None] * len(test)),
    ):
        figures = measure(model.predict(pictures, test.texts), model.truth(test))
        rows.append([name, f"{figures.accuracy:.1%}", f"{figures.f1:.3f}", ""])
    return rows


def comparison() -> None:
    def rows():
        for name in ROWS:
            done = FOLDER / name / "row.json"
            yield json.loads(done.read_text()) if done.exists() else measured(name)
        yield from leaking()

    print_table(["Model", "Accuracy", "F1", "Parameters, M"], rows())
