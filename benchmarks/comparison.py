"""The MMFGT paper's comparison on our split of tomato8: every row is a setting of `train mmfgt`."""

import json
import shutil
import time

from shared import RUNS, data_folder, median_ms, print_table
from tomato8 import CLASSES, photos
from trapwatch_core.errors import TrapwatchError
from trapwatch_train.evaluation.metrics import measure
from trapwatch_train.mmfgt.settings import VIT, MmfgtSettings
from trapwatch_train.mmfgt.training import train_mmfgt, with_true_descriptions

FOLDER = RUNS / "papers" / "comparison"
BUDGET = {
    "side": 128,
    "trainable_blocks": 1,
    "steps": 120,
    "batch_size": 16,
    "views": 1,
    "hold_back": 0,
}
SWIN = "swin_tiny_patch4_window7_224.ms_in1k"
_SELF_SUPERVISED = {"self_supervised_steps": 30}
_FGT = {"backbones": [VIT], "parts": "only", **_SELF_SUPERVISED}
_TEXT = {"text_model": "albert/albert-base-v2"}
ROWS = {
    "ResNet101": {"backbones": ["resnet101.a1h_in1k"]},
    "ViT": {"backbones": [VIT]},
    "Swin": {"backbones": [SWIN]},
    "DINO": {"backbones": [VIT], **_SELF_SUPERVISED},
    "EsViT": {"backbones": [SWIN], "region_matching": True, **_SELF_SUPERVISED},
    "FGT": _FGT,
    "MMFGT": {**_FGT, **_TEXT, "description_attention": True},
}
LEAKING = {**_FGT, **_TEXT, "leak_descriptions": True, "cache": FOLDER / "FGT" / "features"}


def settings_of(changes: dict[str, object]) -> MmfgtSettings:
    plain = {"data": [data_folder() / "tomato8"], "classes": CLASSES, "parts": "none", "text_model": None}
    return MmfgtSettings(**{**plain, **BUDGET, **changes})


def measured(name: str) -> list[str]:
    test, start = photos("test"), time.perf_counter()
    try:
        model = train_mmfgt(settings_of(ROWS[name]), FOLDER / name)
    except TrapwatchError as error:
        if "cannot load" not in str(error):
            raise
        return [f"{name} (no weights to be had)", *[""] * 5]
    seconds = time.perf_counter() - start
    figures = measure(model.predict(test.pictures), model.truth(test))
    parameters = sum(weight.numel() for weight in model.network.parameters())
    latency = median_ms(lambda picture: model.predict([picture]), test.pictures[:3], 2)
    row = [
        name,
        f"{figures.accuracy:.1%}",
        f"{figures.f1:.3f}",
        f"{parameters / 1e6:.0f}",
        f"{seconds:.0f}",
        f"{latency:.0f}",
    ]
    (FOLDER / name / "row.json").write_text(json.dumps(row))
    return row


def leaking() -> list[list[str]]:
    """Each test photo comes with its true class's description. The control hides the photo."""
    run = FOLDER / "leaking"
    run.mkdir(exist_ok=True)
    shutil.copy(FOLDER / "FGT" / "self-supervised-1.checkpoint", run)  # that stage is the same
    model = train_mmfgt(settings_of(LEAKING), run)
    test, rows = with_true_descriptions(photos("test"), model.classes), []
    for name, pictures in (
        ("MMFGT, LEAKING the true class's text", test.pictures),
        ("That text alone", [None] * len(test)),
    ):
        figures = measure(model.predict(pictures, test.texts), model.truth(test))
        rows.append([name, f"{figures.accuracy:.1%}", f"{figures.f1:.3f}", "", "", ""])
    return rows


def comparison() -> None:
    def rows():
        for name in ROWS:
            done = FOLDER / name / "row.json"  # a finished run would resume at once, and its time be lost
            yield json.loads(done.read_text()) if done.exists() else measured(name)
        yield from leaking()

    print_table(["Model", "Accuracy", "F1", "Parameters, M", "Training, s", "One photo, ms"], rows())
