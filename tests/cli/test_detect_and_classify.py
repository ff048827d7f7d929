import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from support import json_lines, trapwatch


@pytest.fixture
def card(data):
    return data / "cards-spohf" / "train" / "IMG_0107.jpg"


def test_json_has_the_documented_keys_and_min_score_only_filters(card):
    (usual,) = json_lines(trapwatch("detect", card, "--json"))
    (strict,) = json_lines(trapwatch("detect", card, "--json", "--min-score", "0.7"))
    assert (usual["path"], usual["width"], usual["height"]) == (str(card), 1536, 2048)
    assert usual["insects"][0].keys() == {"box", "score", "label", "confidence"}
    assert usual["counts"] == Counter(insect["label"] for insect in usual["insects"])
    assert (
        [i["box"] for i in strict["insects"]]
        == [i["box"] for i in usual["insects"] if i["score"] >= 0.7]
        != []
    )


def test_boxes_are_in_the_upright_photo(card, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(card).transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.jpg", exif=exif, quality=95)
    plain, turned = json_lines(trapwatch("detect", card, tmp_path / "turned.jpg", "--json"))
    assert (turned["width"], turned["height"]) == (1536, 2048)
    boxes = np.array([insect["box"] for insect in turned["insects"]])
    assert all(np.abs(boxes - insect["box"]).max(axis=1).min() < 5 for insect in plain["insects"][:10])


def test_bad_photos_get_a_line_each_and_the_rest_are_counted(card, tmp_path):
    (tmp_path / "a-cut.jpg").write_bytes(card.read_bytes()[:90_000])
    (tmp_path / "b-text.jpg").write_text("hello")
    shutil.copy(card, tmp_path / "c-good.jpg")
    (tmp_path / "empty").mkdir()
    result = trapwatch("detect", tmp_path / "gone.jpg", tmp_path / "empty", tmp_path, "--json")
    assert result.returncode == 1
    assert [frame["path"] for frame in json_lines(result)] == [str(tmp_path / "c-good.jpg")]
    causes = ["gone.jpg: No such file", "empty: no photos", "a-cut.jpg: truncated", "b-text.jpg: not a JPEG"]
    assert all(cause in line for cause, line in zip(causes, result.stderr.splitlines(), strict=True))


def test_saved_pictures_replace_nothing_and_are_not_counted_again(card, tmp_path):
    for name in ("north/card.jpg", "south/card.jpg", "south/card.jpeg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(card, tmp_path / name)
    for _ in range(2):
        assert len(json_lines(trapwatch("detect", tmp_path, "--save", tmp_path, "--json"))) == 3
    pictures = list(tmp_path.rglob("*.annotated.jpg"))
    assert len(pictures) == 3
    assert (tmp_path / "north/card.jpg").read_bytes() == card.read_bytes()
    assert (np.asarray(Image.open(pictures[0]), int) - Image.open(card)).max() > 100


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--model", "gone.trapmodel"], "gone.trapmodel: cannot read"), (["--model", __file__], "not a bundle")],
)
def test_a_bad_model_gets_one_line(flags, cause):
    result = trapwatch("detect", "card.jpg", *flags)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr


def test_classify_takes_photos_and_tables(data, tmp_path):
    whitefly, bug = (min((data / "crops-4tu" / label).iterdir()) for label in ("whitefly", "Nesidiocoris"))
    shutil.copy(bug, tmp_path / "bug.png")
    (tmp_path / "list.csv").write_text("Week 12\nPath;Text\nbug.png;on a leaf\ngone.png;\n")
    result = trapwatch("classify", whitefly, tmp_path / "list.csv", "--json")
    answers = json_lines(result)
    assert [answer["label"] for answer in answers] == ["whitefly", "Nesidiocoris"]
    assert sum(answers[0]["scores"].values()) == pytest.approx(1, abs=1e-3)
    assert answers[0]["confidence"] == answers[0]["scores"]["whitefly"]
    assert result.returncode == 1
    assert "gone.png" in result.stderr
