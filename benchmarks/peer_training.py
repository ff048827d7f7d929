"""Trains the peer's finder on the training cards of cards-spohf, in its own environment. It wants a GPU.

`.venv-peer/bin/python benchmarks/peer_training.py yolo11n EPOCHS`. Like ours, it starts from random weights.
"""

import json
import shutil
import sys

from ultralytics import YOLO

from shared import RUNS, data_folder

if __name__ == "__main__":
    name, epochs = sys.argv[1], int(sys.argv[2])
    cards, folder = data_folder() / "cards-spohf" / "train", RUNS / "peer" / "trained" / name
    coco = json.loads(next(cards.glob("*.json")).read_text())
    for number, image in enumerate(coco["images"]):
        split, width, height = folder / ("train" if number % 10 else "val"), image["width"], image["height"]
        split.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(cards / image["file_name"], split / f"{number}.jpg")
        boxes = (map(float, note["bbox"]) for note in coco["annotations"] if note["image_id"] == image["id"])
        rows = (
            f"0 {(x + w / 2) / width} {(y + h / 2) / height} {w / width} {h / height}" for x, y, w, h in boxes
        )
        (split / f"{number}.txt").write_text("\n".join(rows))
    description = {"path": str(folder), "train": "train", "val": "val", "names": ["insect"]}
    (folder / "data.yaml").write_text(json.dumps(description))
    model = YOLO(f"{name}.yaml")
    # Ultralytics checks mixed precision on weights that it downloads.
    options = {
        "imgsz": 1024,
        "batch": 8,
        "nbs": 8,
        "flipud": 0.5,
        "cache": True,
        "amp": False,
        "plots": False,
    }
    model.train(data=folder / "data.yaml", epochs=epochs, project=folder, val=False, workers=6, **options)
    shutil.copyfile(model.trainer.last, folder.with_suffix(".pt"))
