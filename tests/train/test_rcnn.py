import json

from drawn import write_coco
from trapwatch.main import main


def test_rcnn_learns_to_find_drawn_insects(tmp_path, capsys):
    write_coco(tmp_path / "cards" / "train")
    write_coco(tmp_path / "cards" / "test", 2, colour=(40, 30, 20))
    cards, run = str(tmp_path / "cards"), str(tmp_path / "run")
    assert main(["train", "rcnn", cards, "--out", run, "--steps", "60", "--batch-size", "2"]) == 0
    assert main(["evaluate", run, cards, "--json"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["ap50"] > 0.5
