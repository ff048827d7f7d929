"""Times Ultralytics for speed.py. It runs in the peer's own environment: trapwatch never installs AGPL code.

The networks are untrained, which costs them the same but for the boxes they need not sort out. To name
insects, they are handed the boxes that trapwatch found.
"""

import json
import shutil
import sys
from pathlib import Path

import cv2
import torch
from ultralytics import YOLO

from shared import RUNS, median_ms

FOLDER = RUNS / "peer"
FRAME, CROP = (1024, 768), 96
FORMATS = {
    "ONNX": {"format": "onnx"},
    "OpenVINO": {"format": "openvino"},
    "OpenVINO INT8": {"format": "openvino", "int8": True},
}


def calibration_data(cards: dict[str, list[list[int]]]) -> dict[str, Path]:
    """INT8 export wants a data set to measure ranges on."""
    (FOLDER / "frames" / "images").mkdir(parents=True, exist_ok=True)
    for path, boxes in list(cards.items())[:4]:
        shutil.copyfile(path, FOLDER / "frames" / "images" / Path(path).name)
        for split in ("train", "val"):
            folder = FOLDER / "crops" / split / "insect"
            folder.mkdir(parents=True, exist_ok=True)
            for number, (x0, y0, x1, y1) in enumerate(boxes[:20]):
                cv2.imwrite(str(folder / f"{number}.png"), cv2.imread(path)[y0:y1, x0:x1])
    description = {"path": str(FOLDER / "frames"), "train": "images", "val": "images", "names": ["insect"]}
    (FOLDER / "frames.yaml").write_text(json.dumps(description))
    return {"detect": FOLDER / "frames.yaml", "classify": FOLDER / "crops"}


def exported(task: str, form: str, data: Path) -> YOLO:
    folder = FOLDER / f"{task} {form}".replace(" ", "-")
    if not (folder / "path").exists():
        folder.mkdir(exist_ok=True)
        model = YOLO("yolo11n.yaml" if task == "detect" else "yolo11n-cls.yaml")
        network = type(model.model)(model.model.yaml, nc=1 if task == "detect" else 5, verbose=False)
        with torch.no_grad():  # gives the activations the size they have in a trained network
            for _ in range(100):
                network.train()(torch.rand(2, 3, 96, 96))
        torch.save({"model": network.eval(), "train_args": {"task": task}}, folder / "model.pt")
        shape = {"imgsz": FRAME} if task == "detect" else {"imgsz": CROP, "dynamic": True}
        (folder / "path").write_text(
            str(YOLO(folder / "model.pt").export(data=str(data), **shape, **FORMATS[form]))
        )
    return YOLO((folder / "path").read_text(), task=task)


def time_format(form: str, cards: dict[str, list[list[int]]], data: dict[str, Path]) -> dict[str, float]:
    finder, classifier = (exported(task, form, data[task]) for task in ("detect", "classify"))

    def find(path: str) -> object:
        return finder.predict(path, imgsz=FRAME, max_det=3000, verbose=False)[0].orig_img

    def find_and_name(path: str) -> None:
        frame = find(path)
        classifier.predict([frame[y0:y1, x0:x1] for x0, y0, x1, y1 in cards[path]], imgsz=CROP, verbose=False)

    return {"find": median_ms(find, list(cards), 1), "name": median_ms(find_and_name, list(cards), 1)}


if __name__ == "__main__":
    job, answer = map(Path, sys.argv[1:])
    cards = json.loads(job.read_text())
    data = calibration_data(cards)
    answer.write_text(json.dumps({f"YOLO11n, {form}": time_format(form, cards, data) for form in FORMATS}))
