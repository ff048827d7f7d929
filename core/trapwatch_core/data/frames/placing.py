"""Puts boxes from any file format on the right pixels of the right photo."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from trapwatch_core.arrays import Boxes
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.vision.boxes import areas
from trapwatch_core.vision.photos import PHOTO_SUFFIXES, Photo, photos_in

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


def checked_frame(path: Path, photo: Photo, boxes: Boxes, labels: list[str], split: str | None) -> Frame:
    photo.pixels(8)  # a truncated photo should stop the run now, not in an hour
    boxes = boxes.clip(0, (photo.width, photo.height) * 2).astype(np.float32)
    usable = (boxes[:, 2] > boxes[:, 0]) & (areas(boxes) >= 1)
    if not usable.all():
        log.warning("%s: left out %d boxes that are empty or outside the photo", path, (~usable).sum())
    kept = tuple(label.strip() for label, keep in zip(labels, usable, strict=True) if keep)
    return Frame(path, photo.width, photo.height, boxes[usable], kept, split)


def by_file_name(folder: Path) -> dict[str, list[Path]]:
    paths = defaultdict(list)
    for path in photos_in(folder):
        paths[path.name.lower()].append(path)
    return paths


def locate(name: PureWindowsPath, file: Path, by_name: dict[str, list[Path]]) -> Path:
    beside = file.parent / name.as_posix()
    if beside.is_file():
        return beside
    matches = by_name.get(name.name.lower(), [])
    if len(matches) != 1:
        raise TrapwatchError(f"{file}: lists {name.as_posix()}, but {len(matches)} photos have that name")
    return matches[0]


def photo_of(file: Path, name: PureWindowsPath, by_name: dict[str, list[Path]]) -> Path:
    """For a file about one photo. The name inside it is often from before both were renamed."""
    alike = [path for suffix in PHOTO_SUFFIXES for path in by_name.get(file.stem.lower() + suffix, [])]
    found = [path for path in alike if path.parent == file.parent] or alike
    return found[0] if len(found) == 1 else locate(name, file, by_name)


def upright(boxes: Boxes, photo: Photo, declared: tuple[float, float]) -> Boxes:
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
