"""Frames with boxes, from COCO or YOLO files."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
import yaml

from trapwatch_core.arrays import Boxes
from trapwatch_core.boxes import areas
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.photos import Photo, photos_in
from trapwatch_train.data.splits import split_of

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Frame:
    path: Path
    width: int
    height: int
    boxes: Boxes  # in the upright photo's pixels
    labels: tuple[str, ...]
    split: str | None = None
    partly_boxed: bool = False  # some of its insects have no box


def read_frames(source: Path) -> list[Frame]:
    """Every frame in a folder or a COCO file. None if it holds no boxes in either form."""
    if not source.exists():
        raise TrapwatchError(f"{source}: no such file or folder")
    if source.is_file():
        return list(_read_coco(source, source.parent))
    files = sorted(path for path in source.rglob("*.[jJ][sS][oO][nN]") if not path.name.startswith("."))
    return [frame for path in files for frame in _read_coco(path, source)] or list(_read_yolo(source))


def _frame(path: Path, photo: Photo, boxes: Boxes, labels: list[str], split: str | None) -> Frame:
    photo.pixels(8)  # a truncated photo should stop the run now, not in an hour
    boxes = boxes.clip(0, (photo.width, photo.height) * 2).astype(np.float32)
    usable = (boxes[:, 2] > boxes[:, 0]) & (areas(boxes) >= 1)
    if not usable.all():
        log.warning("%s: left out %d boxes that are empty or outside the photo", path, (~usable).sum())
    kept = tuple(label.strip() for label, keep in zip(labels, usable, strict=True) if keep)
    return Frame(path, photo.width, photo.height, boxes[usable], kept, split)


def _read_coco(file: Path, root: Path) -> Iterator[Frame]:
    try:
        coco = json.loads(file.read_bytes())
        if not isinstance(coco, dict) or not {"images", "annotations"} <= coco.keys():
            return
        names = {str(category["id"]): str(category["name"]) for category in coco.get("categories", [])}
        notes = defaultdict(list)
        for note in coco["annotations"]:
            notes[str(note["image_id"])].append(note)
        by_name = defaultdict(list)
        for path in photos_in(file.parent.parent if file.parent.name == "annotations" else root):
            by_name[path.name.lower()].append(path)
        for image in coco["images"]:
            path = _locate(PureWindowsPath(image["file_name"]), file, by_name)
            photo, own = Photo.open(path), notes.pop(str(image["id"]), [])
            boxes = np.array([note["bbox"] for note in own], float).reshape(len(own), 4)
            boxes[:, 2:] += boxes[:, :2]
            declared = (float(image.get("width", 0)), float(image.get("height", 0)))
            labels = [names.get(str(note.get("category_id")), "insect") for note in own]
            split = split_of(path, root) or split_of(file.parent / file.stem.split("_")[-1] / "_", root)
            yield _frame(path, photo, _upright(boxes, photo, declared), labels, split)
        if notes:
            raise TrapwatchError(f"{file}: has boxes for image {next(iter(notes))}, which it does not list")
    except KeyError as error:
        raise TrapwatchError(f"{file}: a COCO entry lacks {error}") from error
    except (ValueError, TypeError) as error:
        raise TrapwatchError(f"{file}: not valid COCO JSON ({error})") from error


def _locate(name: PureWindowsPath, file: Path, by_name: dict[str, list[Path]]) -> Path:
    beside = file.parent / name.as_posix()
    if beside.is_file():
        return beside
    matches = by_name[name.name.lower()]
    if len(matches) != 1:
        raise TrapwatchError(f"{file}: lists {name.as_posix()}, but {len(matches)} photos have that name")
    return matches[0]


def _upright(boxes: Boxes, photo: Photo, declared: tuple[float, float]) -> Boxes:
    """Some tools draw on the stored pixels and some on the upright photo. The declared size tells which."""
    width, height, orientation = photo.width, photo.height, photo.orientation
    is_telling = orientation >= 5 and width != height
    if not len(boxes) or (orientation == 1 and declared == (0, 0)):
        return boxes
    if declared == (width, height) and (orientation == 1 or is_telling):
        return boxes
    if declared == (height, width) and is_telling:
        boxes = boxes[:, [1, 0, 3, 2]]
        if orientation in (6, 7):
            boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
        if orientation in (7, 8):
            boxes[:, [1, 3]] = height - boxes[:, [3, 1]]
        return boxes
    if declared in ((width, height), (0, 0)):
        raise TrapwatchError(
            f"{photo.name}: has an EXIF rotation, and its size does not tell whether the boxes follow it; "
            "save the photo without one, the way it was shown when the boxes were drawn"
        )
    raise TrapwatchError(
        f"{photo.name}: is {width} x {height}, but its boxes are for {declared[0]:g} x {declared[1]:g}"
    )


def _read_yolo(root: Path) -> Iterator[Frame]:
    files = {path: _label_file(path) for path in photos_in(root)}
    if not any(files.values()):
        return
    names = _yolo_names(root)
    for path, file in files.items():
        photo, boxes, labels = Photo.open(path), [], []
        if file is None:
            log.warning("%s: has no label file, so it is learnt as a frame with no insects", path)
        for number, line in enumerate(file.read_text("utf-8-sig", "replace").splitlines() if file else [], 1):
            if not line.strip():
                continue
            try:
                label, box = _yolo_row(line)
            except ValueError as error:
                raise TrapwatchError(
                    f"{file}, line {number}: expected 'class x y width height', the last four from 0 to 1"
                ) from error
            boxes.append(box * ((photo.width, photo.height) * 2))
            labels.append(names.get(label, str(label)))
        yield _frame(path, photo, np.reshape(boxes, (-1, 4)), labels, split_of(path, root))


def _yolo_row(line: str) -> tuple[int, Boxes]:
    label, *numbers = map(float, line.split())
    values = np.array(numbers[:4] if len(numbers) == 5 else numbers)  # a fifth is a model's confidence
    if len(values) < 4 or not (np.abs(values - 0.5) < 0.6).all():
        raise ValueError(line)
    points = values.reshape(-1, 2)
    if len(points) > 2:  # an outline
        return int(label), np.r_[points.min(axis=0), points.max(axis=0)]
    return int(label), np.r_[points[0] - points[1] / 2, points[0] + points[1] / 2]


def _label_file(photo: Path) -> Path | None:
    """Beside the photo, or at the same place under `labels` as the photo is under `images`."""
    beside = photo.absolute().with_suffix(".txt")
    places = [beside]
    for folder in beside.parents:
        if folder.name.lower() == "images":
            places += [folder.with_name(name) / beside.relative_to(folder) for name in ("labels", "Labels")]
    return next((place for place in places if place.is_file()), None)


def _yolo_names(root: Path) -> dict[int, str]:
    for file in (*root.glob("*.y*ml"), *root.parent.glob("data.yaml")):
        try:
            names = yaml.safe_load(file.read_bytes())["names"]
        except (yaml.YAMLError, KeyError, TypeError) as error:
            raise TrapwatchError(f"{file}: expected YAML with the class `names`") from error
        return {
            int(key): str(name)
            for key, name in (names.items() if isinstance(names, dict) else enumerate(names))
        }
    for file in (*root.rglob("classes.txt"), *root.rglob("obj.names")):
        return dict(enumerate(file.read_text("utf-8-sig", "replace").splitlines()))
    return {}
