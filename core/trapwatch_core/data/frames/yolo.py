"""YOLO label files."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import yaml

from trapwatch_core.arrays import Boxes
from trapwatch_core.data.frames.placing import Frame, checked_frame, upright
from trapwatch_core.data.frames.shapes import around_points
from trapwatch_core.data.splits import split_of
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.vision.photos import Photo, photos_in

log = logging.getLogger(__name__)


def read_yolo(root: Path) -> Iterator[Frame]:
    files = {path: _label_file(path) for path in photos_in(root)}
    if not any(files.values()):
        return
    names, has_keypoints = _described(root)
    for path, file in files.items():
        photo, boxes, labels = Photo.open(path), [], []
        if file is None:
            log.warning("%s: has no label file, so it is read as a frame with no insects", path)
        for number, line in enumerate(file.read_text("utf-8-sig", "replace").splitlines() if file else [], 1):
            if not line.strip():
                continue
            try:
                label, box = _yolo_row(line, has_keypoints)
            except ValueError as error:
                raise TrapwatchError(
                    f"{file}, line {number}: expected 'class x y width height', the last four from 0 to 1"
                ) from error
            boxes.append(box * ((photo.width, photo.height) * 2))
            labels.append(names.get(label, str(label)))
        yield checked_frame(
            path,
            photo,
            upright(np.reshape(boxes, (-1, 4)), photo, declared=(0, 0)),
            labels,
            split_of(path, root),
        )


def _yolo_row(line: str, has_keypoints: bool) -> tuple[int, Boxes]:
    label, *numbers = map(float, line.split())
    # A fifth number is a model's confidence.
    values = np.array(numbers[:4] if has_keypoints or len(numbers) == 5 else numbers)
    if len(values) < 4 or not (np.abs(values - 0.5) < 0.6).all():
        raise ValueError(line)
    points = values.reshape(-1, 2)
    if len(points) > 2:  # an outline
        return int(label), around_points(points)
    return int(label), np.r_[points[0] - points[1] / 2, points[0] + points[1] / 2]


def _label_file(photo: Path) -> Path | None:
    """Beside the photo, or at the same place under `labels` as the photo is under `images`."""
    beside = photo.absolute().with_suffix(".txt")
    places = [beside]
    for folder in beside.parents:
        if folder.name.lower() == "images":
            places += [folder.with_name(name) / beside.relative_to(folder) for name in ("labels", "Labels")]
    return next((place for place in places if place.is_file()), None)


def _described(root: Path) -> tuple[dict[int, str], bool]:
    """The names of the classes, and whether each box is followed by keypoints."""
    for file in (*root.glob("*.y*ml"), *root.parent.glob("data.yaml")):
        try:
            names = (description := yaml.safe_load(file.read_bytes()))["names"]
        except (yaml.YAMLError, KeyError, TypeError) as error:
            raise TrapwatchError(f"{file}: expected YAML with the class `names`") from error
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(key): str(name) for key, name in numbered}, "kpt_shape" in description
    for file in (*root.rglob("classes.txt"), *root.rglob("obj.names")):
        return dict(enumerate(file.read_text("utf-8-sig", "replace").splitlines())), False
    return {}, False
