"""`format_1.trapmodel` was written by the last release that made format 1: its starter's INT8 graphs."""

from pathlib import Path

import pytest

from trapwatch import Recogniser

STORED = Path(__file__).with_name("format_1.trapmodel")


def test_a_stored_bundle_keeps_its_id_and_its_answers(data):
    with Recogniser(STORED, backend="onnxruntime") as recogniser:
        insects = recogniser.detect(data / "cards-spohf" / "train" / "IMG_0107.jpg")
    assert recogniser.model_id == "stored-de70a627"
    assert len(insects) == pytest.approx(46, abs=1)
    assert sum(insect.score for insect in insects) == pytest.approx(34.3, abs=0.6)
