"""Adapts the starter's finder with a few boxed frames, as a user would: `python benchmarks/adapting.py`."""

import json
import tempfile
import time
from pathlib import Path

from accuracy import detected
from shared import data_folder, print_table, run_experiments
from trapwatch import Photo, Recogniser
from trapwatch.main import main
from trapwatch_core.data.frames import read_frames
from trapwatch_core.vision.boxes import sizes
from trapwatch_core.vision.scoring import score_finder


def before_and_after(training: Path, test: Path, work: Path) -> None:
    start, bundle = time.process_time(), work / "adapted.trapmodel"
    if main(["train", "finder", str(training), "--out", str(work / "run")]) or main(
        ["export", str(work / "run"), "--out", str(bundle)]
    ):
        raise SystemExit(1)
    print(f"Training and export took {(time.process_time() - start) / 60:.1f} CPU minutes")
    frames, rows = read_frames(test), []
    for model in ("starter", bundle):
        with Recogniser(model) as recogniser:
            found = [detected(recogniser, Photo.open(frame.path)) for frame in frames]
        s = score_finder(found, [frame.boxes for frame in frames], recogniser.min_score, min_iou=0.3)
        rows.append([Path(model).stem, f"{s.ap50:.3f}", f"{s.recall:.3f}", f"{s.count_error:.1%}"])
    print_table([test.parent.name, "AP at IoU 0.3", "Recall", "Count error"], rows)


def light_tray() -> None:
    tray = data_folder() / "unseen-light-tray"
    with tempfile.TemporaryDirectory() as work:
        before_and_after(tray / "train", tray / "test", Path(work))


def one_species() -> None:
    """Five cards on which only the large flies have boxes, judged on all insects."""
    cards = data_folder() / "cards-spohf"
    frames = [frame for frame in read_frames(cards / "train") if len(frame.boxes) > 60][:5]
    coco = {
        "categories": [{"id": 1, "name": "fly"}],
        "images": [{"id": number, "file_name": str(frame.path)} for number, frame in enumerate(frames)],
        "annotations": [
            {"image_id": number, "category_id": 1, "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for number, frame in enumerate(frames)
            for x0, y0, x1, y1 in frame.boxes[sizes(frame.boxes) > 50].tolist()
        ],
    }
    with tempfile.TemporaryDirectory() as work:
        Path(work, "flies.json").write_text(json.dumps(coco))
        before_and_after(Path(work, "flies.json"), cards / "test", Path(work))


if __name__ == "__main__":
    run_experiments(light_tray, one_species)
