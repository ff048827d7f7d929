"""Both papers' models, tiny, from training to a bundle that reads text without torch."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from drawn import NOTES, write_captioned
from support import assert_builds_in_tensorrt, json_lines, trapwatch
from trapwatch import Recogniser
from trapwatch.main import main
from trapwatch_core.model.backend import ShapeRange
from trapwatch_core.model.bundle import Bundle
from trapwatch_edge.inference.engines import build_engine
from trapwatch_export.graphs import FREE, to_onnx
from trapwatch_train.mmfgt.network import Mmfgt
from trapwatch_train.mmfgt.settings import DINOV2_SMALL, MmfgtSettings
from trapwatch_train.mmfgt.towers import build_tower

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from trapwatch.main import main; sys.exit(main())"
MODELS = {
    "mmfgt": ("albert", "--backbone test_vit --description-attention --steps 150"),
    "fusion": ("tinybert", "--backbone test_resnet --fuser random-forest --steps 60 --learning-rate 0.003"),
}


@pytest.mark.parametrize("kind", MODELS)
def test_the_whole_model_exports_and_works_with_either_modality(
    kind, tmp_path, text_models, random_backbones, rtx, capsys
):
    photos, run, out = write_captioned(tmp_path / "photos"), tmp_path / "run", tmp_path / "m.trapmodel"
    text_model, flags = MODELS[kind]
    flags = [*flags.split(), "--side", "64", "--hold-back", "0.3", "--text-model", text_models[text_model]]
    assert main(list(map(str, ["train", kind, photos, "--out", run, *flags]))) == 0
    assert main(["export", str(run), "--out", str(out)]) == 0
    assert_builds_in_tensorrt(rtx, Bundle.open(out))

    recogniser = Recogniser(out)
    for label, notes in NOTES.items():
        assert recogniser.classify(photos / label / f"{label} 0.png").label == label
        assert recogniser.classify(None, notes[1]).label == label
    answers = [
        json_lines(
            subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *command], capture_output=True, text=True)
        )[0]
        for text in (NOTES["mite"][0], NOTES["aphid"][0])
        for command in [
            ["classify", photos / "mite" / "mite 0.png", "--model", out, "--json", "--text", text]
        ]
    ]
    assert answers[0]["label"] == "mite"
    assert answers[0]["scores"]["mite"] > answers[1]["scores"]["mite"]

    capsys.readouterr()
    for model in (run, out):
        assert (
            main(["evaluate", str(model), str(photos), "--json", "--out", str(tmp_path / "report.html")]) == 0
        )
        figures = json.loads(capsys.readouterr().out.splitlines()[0])
        assert (figures["photos"], figures["accuracy"] > 0.9) == (12, True)
    explained = main(["explain", str(run), str(photos / "mite" / "mite 0.png"), "--save", str(tmp_path)])
    assert explained == (0 if kind == "mmfgt" else 1)
    if kind == "mmfgt":
        assert Image.open(tmp_path / "mite 0.annotated.jpg").size == (896, 448)


def test_text_for_a_model_that_reads_none_is_refused():
    result = trapwatch("classify", "photo.jpg", "--text", "white wings")
    assert (result.returncode, "reads no text" in result.stderr) == (1, True)


@pytest.mark.parametrize("side", [224, 200])
def test_a_tower_of_dinov2s_real_width_builds_in_tensorrt(side, rtx):
    settings = MmfgtSettings(data=[], side=side)
    tower, shape = build_tower(DINOV2_SMALL, settings, pretrained=False), (2, side, side, 3)
    tower.vit.blocks = tower.vit.blocks[:2]
    graph = to_onnx(
        Mmfgt([tower], None, 3, settings), {"pixels": np.zeros(shape, np.uint8)}, {"pixels": {0: FREE}}
    )
    assert build_engine(rtx, rtx.Logger(rtx.Logger.ERROR), graph, {"pixels": ShapeRange(shape, shape, shape)})
