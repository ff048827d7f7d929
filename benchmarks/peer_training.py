"""Trains the peer's finder on the training cards of cards-spohf, in the peer's own environment.

`.venv-peer/bin/python benchmarks/peer_training.py yolo26n MINUTES`. Like ours, it starts from random weights
and learns from patches, which gives a CPU ten times as many steps as whole cards would.
"""

import json
import shutil
import sys
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from ultralytics import YOLO

from peer import FRAME
from shared import RUNS, data_folder

PATCH = 256


def write_patches(card: Path, boxes: np.ndarray, folder: Path) -> None:
    """At the scale at which the peer is timed. `boxes` are COCO's: x, y, width, height."""
    pixels = cv2.imread(str(card))
    scale = max(FRAME) / max(pixels.shape)
    pixels, boxes = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), boxes * scale
    folder.mkdir(parents=True, exist_ok=True)
    for top, left in product(*(range(0, side - PATCH + 1, PATCH) for side in pixels.shape[:2])):
        start = boxes[:, :2] - (left, top)
        start, end = start.clip(0, PATCH), (start + boxes[:, 2:]).clip(0, PATCH)
        is_mostly_inside = (end - start).prod(axis=1) > 0.4 * boxes[:, 2:].prod(axis=1)
        rows = np.c_[np.zeros(len(boxes)), (start + end) / 2, end - start][is_mostly_inside] / PATCH
        name = folder / f"{card.stem}-{top}-{left}"
        cv2.imwrite(f"{name}.png", pixels[top : top + PATCH, left : left + PATCH])
        np.savetxt(f"{name}.txt", rows, "%g")


if __name__ == "__main__":
    name, minutes = sys.argv[1], float(sys.argv[2])
    cards, folder = data_folder() / "cards-spohf" / "train", RUNS / "peer" / "trained" / name
    coco = json.loads(next(cards.glob("*.json")).read_text())
    for number, image in enumerate(coco["images"]):
        boxes = [note["bbox"] for note in coco["annotations"] if note["image_id"] == image["id"]]
        split = folder / ("train" if number % 20 else "val")
        write_patches(cards / image["file_name"], np.array(boxes, float).reshape(-1, 4), split)
    description = {"path": str(folder), "train": "train", "val": "val", "names": ["insect"]}
    (folder / "data.yaml").write_text(json.dumps(description))
    model = YOLO(f"{name}.yaml")
    model.train(
        data=folder / "data.yaml",
        project=folder,
        time=minutes / 60,
        imgsz=PATCH,
        batch=8,
        nbs=8,
        warmup_epochs=1,
        close_mosaic=2,
        scale=0.25,
        flipud=0.5,
        cache=True,
        amp=False,  # Ultralytics checks mixed precision on weights that it downloads
        plots=False,
    )
    shutil.copyfile(model.trainer.best, folder.with_suffix(".pt"))
