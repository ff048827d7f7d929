"""Runs Ultralytics for speed.py, in the peer's own environment: trapwatch never installs AGPL code.

A finder in runs/peer/trained is used if there is one; see peer_training.py. The other networks are
untrained, which costs them the same but for the boxes they need not sort out. To name insects, they are
handed the boxes that trapwatch found.
"""

import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import openvino
import torch
from ultralytics import YOLO

from shared import RUNS, median_ms

FOLDER = RUNS / "peer"
MODELS = ("yolo11n", "yolo26n")
FRAME, CROP = (1024, 768), 96
FORMATS = {
    "ONNX": {"format": "onnx"},
    "OpenVINO": {"format": "openvino"},
    "OpenVINO INT8": {"format": "openvino", "int8": True},
}
STRAIGHT = ", called straight"  # without Ultralytics' own Python around the network
Cards = dict[str, list[list[int]]]  # boxes by path


def calibration_data(cards: Cards) -> dict[str, Path]:
    """INT8 export wants a data set to measure ranges on."""
    (FOLDER / "frames" / "images").mkdir(parents=True, exist_ok=True)
    for path, boxes in list(cards.items())[:4]:
        shutil.copyfile(path, FOLDER / "frames" / "images" / Path(path).name)
        frame = cv2.imread(path)
        for split in ("train", "val"):
            folder = FOLDER / "crops" / split / "insect"
            folder.mkdir(parents=True, exist_ok=True)
            for number, (x0, y0, x1, y1) in enumerate(boxes[:20]):
                cv2.imwrite(str(folder / f"{number}.png"), frame[y0:y1, x0:x1])
    description = {"path": str(FOLDER / "frames"), "train": "images", "val": "images", "names": ["insect"]}
    (FOLDER / "frames.yaml").write_text(json.dumps(description))
    return {"detect": FOLDER / "frames.yaml", "classify": FOLDER / "crops"}


def exported(name: str, task: str, form: str, data: Path) -> str:
    trained = FOLDER / "trained" / f"{name}.pt"
    is_trained = task == "detect" and trained.exists()
    folder = FOLDER / f"{name} {task} {form}{' trained' * is_trained}".replace(" ", "-")
    if not (folder / "path").exists():
        folder.mkdir(exist_ok=True)
        if is_trained:
            shutil.copyfile(trained, folder / "model.pt")
        else:
            model = YOLO(f"{name}.yaml" if task == "detect" else f"{name}-cls.yaml").model
            network = type(model)(model.yaml, nc=1 if task == "detect" else 5, verbose=False)
            with torch.no_grad():  # gives the activations the size they have in a trained network
                for _ in range(100):
                    network.train()(torch.rand(2, 3, 96, 96))
            torch.save({"model": network.eval(), "train_args": {"task": task}}, folder / "model.pt")
        shape = {"imgsz": FRAME} if task == "detect" else {"imgsz": CROP, "dynamic": True}
        path = YOLO(folder / "model.pt").export(data=str(data), **shape, **FORMATS[form])
        (folder / "path").write_text(str(path))
    return (folder / "path").read_text()


def compiled(folder: str) -> openvino.CompiledModel:
    """It takes a batch of OpenCV's pictures as they are."""
    core = openvino.Core()
    steps = openvino.preprocess.PrePostProcessor(core.read_model(next(Path(folder).glob("*.xml"))))
    steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    steps.input().model().set_layout(openvino.Layout("NCHW"))
    steps.input().preprocess().convert_element_type(openvino.Type.f32).reverse_channels().scale(255.0)
    return core.compile_model(steps.build(), "CPU", {"PERFORMANCE_HINT": "LATENCY"})


def measure(name: str, form: str, job: dict[str, Cards], data: dict[str, Path]) -> dict[str, object]:
    paths = {task: exported(name, task, form.removesuffix(STRAIGHT), data[task]) for task in data}
    finder, classifier = (YOLO(path, task=task) for task, path in paths.items())
    straight = [compiled(path) for path in paths.values()] if form.endswith(STRAIGHT) else None

    def search(picture: np.ndarray) -> None:
        if straight:
            straight[0](cv2.resize(picture, FRAME[::-1])[None])
        else:
            finder.predict(picture, imgsz=FRAME, max_det=3000, verbose=False)

    def classify(crops: list[np.ndarray]) -> None:
        if straight:
            straight[1](np.stack([cv2.resize(crop, (CROP, CROP)) for crop in crops]))
        else:
            classifier.predict(crops, imgsz=CROP, verbose=False)

    def find(path: str) -> np.ndarray:
        frame = cv2.imread(path)
        search(frame)
        return frame

    def find_in_tiles(path: str) -> np.ndarray:
        """At half size, where trapwatch starts too. The tiles do not overlap, which favours the peer."""
        frame = cv2.imread(path)
        half = cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        for top in range(0, half.shape[0], FRAME[0]):
            for left in range(0, half.shape[1], FRAME[1]):
                search(half[top : top + FRAME[0], left : left + FRAME[1]])
        return frame

    def and_name(find: Callable[[str], np.ndarray], cards: Cards) -> float:
        def work(path: str) -> None:
            frame = find(path)
            classify([frame[y0:y1, x0:x1] for x0, y0, x1, y1 in cards[path]])

        return median_ms(work, list(cards), 1)

    times = {"find": median_ms(find, list(job["cards"]), 1), "name": and_name(find, job["cards"])}
    answer = {"times": times | {"large": and_name(find_in_tiles, job["large"])}, "path": paths["detect"]}
    if "trained" in paths["detect"]:
        options = {"imgsz": FRAME, "max_det": 3000, "conf": 0.02, "iou": 0.5, "verbose": False}
        answer["found"] = [finder.predict(path, **options)[0].boxes.data.tolist() for path in job["scored"]]
    return answer


if __name__ == "__main__":
    job_file, answer_file, *only = sys.argv[1:]
    job = json.loads(Path(job_file).read_text())
    data = calibration_data(job["cards"])
    sides = {f"{name.replace('yolo', 'YOLO')}, {form}": (name, form) for name in MODELS for form in FORMATS}
    sides |= {
        side + STRAIGHT: (name, form + STRAIGHT)
        for side, (name, form) in sides.items()
        if side.startswith("YOLO26n, OpenVINO")  # it needs no NMS afterwards
    }
    Path(answer_file).write_text(
        json.dumps({side: measure(*sides[side], job, data) for side in only or sides})
    )
