"""A finder's run as the releases of format 1 stored it."""

import hashlib
import json

import pytest
from safetensors.torch import save_file

from drawn import write_coco
from support import assert_builds_in_tensorrt
from trapwatch import Recogniser
from trapwatch.main import main
from trapwatch_core.model.bundle import Bundle
from trapwatch_train.finder.format_1 import VerifierNetwork
from trapwatch_train.finder.model import Finder, load_finder
from trapwatch_train.finder.network import PlainNetwork

STORED_LAYOUT = "3bde18ec3c35655a"  # of the names and shapes in the weights of that release's starter


@pytest.fixture
def run(tmp_path):
    write_coco(tmp_path / "frames")
    weights = Finder(PlainNetwork(), 0.5, [], VerifierNetwork()).state_dict()
    layout = repr(sorted((name, tuple(value.shape)) for name, value in weights.items()))
    assert hashlib.sha256(layout.encode()).hexdigest().startswith(STORED_LAYOUT)
    settings = {"kind": "finder", "seed": 0, "data": [str(tmp_path / "frames")], "partly_boxed": []}
    (run := tmp_path / "run").mkdir()
    save_file({name: value.contiguous() for name, value in weights.items()}, run / "weights.safetensors")
    (run / "settings.json").write_text(json.dumps(settings | {"steps": 300, "verifier_steps": 150}))
    (run / "result.json").write_text(json.dumps({"min_score": 0.47, "credits": [], "curves": {}}))
    return run


def test_it_is_exported_with_its_verifier(run, tmp_path, rtx):
    assert main(["export", str(run), "--out", str(tmp_path / "my.trapmodel")]) == 0
    bundle = Bundle.open(tmp_path / "my.trapmodel")
    assert (bundle.manifest.format, Recogniser(bundle).min_score) == (1, 0.47)
    assert bundle.manifest.finder.verifier.graphs["float32"] in bundle.files
    assert load_finder(tmp_path / "my.trapmodel").verifier is not None
    assert_builds_in_tensorrt(rtx, bundle)


def test_it_is_evaluated_and_trained_on(run, tmp_path, capsys):
    assert main(["evaluate", str(run), str(tmp_path / "frames")]) == 0
    assert "AP50" in capsys.readouterr().out
    flags = ["--base", str(run), "--steps", "2", "--out", str(tmp_path / "more")]
    assert main(["train", "finder", str(tmp_path / "frames"), *flags]) == 0
    assert isinstance(load_finder(tmp_path / "more").network, PlainNetwork)
