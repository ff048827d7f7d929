"""`trapwatch evaluate` on whole frames: drawn cards, whose insects the starter finds and names."""

import json
from random import Random

import pytest

from trapwatch.main import main
from trapwatch_edge.tools.demo.drawing import draw_card, draw_fly, draw_whitefly

WHITEFLIES, FLY, NOWHERE = [(100, 100), (300, 120), (500, 100)], (200, 330), [500, 330, 40, 40]


@pytest.fixture
def cards(tmp_path, monkeypatch):
    """Two cards, each with three whiteflies and a fly. Returns the first's boxes, as COCO writes them."""
    monkeypatch.chdir(tmp_path)
    random, boxes = Random(1), []
    card = draw_card(2048, 1536, random)
    for draw, (x, y) in [*((draw_whitefly, place) for place in WHITEFLIES), (draw_fly, FLY)]:
        sprite = draw(random)
        card.paste(sprite, (x, y), sprite)
        x0, y0, x1, y1 = sprite.getchannel("A").point(lambda opacity: opacity > 100).getbbox()
        boxes.append([x + x0, y + y0, x1 - x0, y1 - y0])
    for name in ("a.jpg", "b.jpg"):
        card.save(name, quality=95)
    return boxes


def evaluate(capsys, *arguments):
    assert main(["evaluate", "starter", *arguments, "--json"]) == 0
    rows = map(json.loads, capsys.readouterr().out.splitlines())
    keys = ("true", "counted", "found", "missed", "false", "count_error")
    return {row["label"]: tuple(row[key] for key in keys) for row in rows}


def test_boxes_give_found_missed_and_false_insects_and_the_worst_frames(cards, tmp_path, capsys):
    """On b.jpg the person left a whitefly out, and boxed one that is not there: the count alone hides it."""
    notes = {0: cards, 1: [NOWHERE, *cards[1:]]}
    coco = {
        "images": [{"id": 0, "file_name": "a.jpg"}, {"id": 1, "file_name": "b.jpg"}],
        "categories": [{"id": 0, "name": "Whitefly"}, {"id": 1, "name": "gnat"}],
        "annotations": [
            {"image_id": image, "category_id": int(number == 3), "bbox": box}
            for image, boxes in notes.items()
            for number, box in enumerate(boxes)
        ],
    }
    (tmp_path / "boxes.json").write_text(json.dumps(coco))
    assert evaluate(capsys, ".") == {"whitefly": (6, 6, 5, 1, 1, 0), "all insects": (8, 8, 7, 1, 1, 0)}
    report = (tmp_path / "report.html").read_text()
    assert report.count("<img") == 1
    assert "b.jpg</h3>" in report


@pytest.mark.parametrize(
    "text",
    [
        "path,label,count\na.jpg,whitefly,4\nb.jpg,whitefly,2\n",
        "\ufeffWeek 12\r\n\r\nCount;Path;LABEL\r\n4,0;a.jpg;Whitefly\r\n;;\r\n2;b.jpg; whitefly\r\n",
    ],
)
def test_errors_on_two_cards_do_not_cancel(cards, tmp_path, capsys, text):
    (tmp_path / "counts.csv").write_bytes(text.encode())
    assert evaluate(capsys, "counts.csv") == {"whitefly": (6, 6, None, None, None, pytest.approx(2 / 6))}


def test_what_detect_prints_can_be_corrected_and_evaluated(cards, tmp_path, capsys):
    assert main(["detect", ".", "--csv"]) == 0
    table = capsys.readouterr().out
    assert table.startswith("path,label,count\n")
    assert {"a.jpg,whitefly,3", "b.jpg,Macrolophus,0"} <= set(table.splitlines())
    (tmp_path / "counts.csv").write_text(table.replace("a.jpg,whitefly,3", "a.jpg,whitefly,5"))
    tallies = evaluate(capsys, "counts.csv")
    assert tallies["whitefly"] == (8, 6, None, None, None, 0.25)
    assert tallies["Macrolophus"] == (0, 0, None, None, None, None)


def test_a_label_that_the_bundle_lacks_can_stand_for_all_insects(cards, tmp_path, capsys):
    (tmp_path / "counts.csv").write_text("path,label,count\na.jpg,bugs,4\n")
    assert evaluate(capsys, "counts.csv", "--rename", "bugs=all") == {
        "all insects": (4, 4, None, None, None, 0)
    }


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a.jpg,whitefly,many", "line 2: the count 'many' is not a whole number"),
        ("a.jpg,whitefly,1.000", "line 2: the count '1.000'"),
        ("a.jpg,whitefly,", "line 2: the count ''"),
        ("gone.jpg,whitefly,1", "line 2: there is no file"),
        ("a.jpg,whitefly,1\na.jpg,Whitefly,2", "line 3: Whitefly on a.jpg is counted a second time"),
        ("a.jpg,thrips,1", "the bundle does not count 'thrips'"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(cards, tmp_path, capsys, rows, cause):
    (tmp_path / "counts.csv").write_text(f"path,label,count\n{rows}\n")
    assert main(["evaluate", "starter", "counts.csv"]) == 1
    assert cause in capsys.readouterr().err


def test_counts_are_never_taken_for_crops(cards, tmp_path, capsys):
    (tmp_path / "counts.csv").write_text("path,label,count\na.jpg,whitefly,3\n")
    assert main(["evaluate", "starter", "counts.csv", "--crops"]) == 1
    assert "count" in capsys.readouterr().err.replace("counts.csv", "").replace(str(tmp_path), "")
