"""Pascal VOC, as LabelImg and others write it: one XML file for each photo."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import numpy as np

from trapwatch_core.arrays import Boxes
from trapwatch_core.data.frames.placing import Frame, by_file_name, checked_frame, photo_of, upright
from trapwatch_core.data.frames.shapes import around_points, around_turned
from trapwatch_core.data.splits import split_of
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.vision.photos import Photo


def read_voc(files: Sequence[Path], root: Path) -> Iterator[Frame]:
    by_name, splits = by_file_name(root) if files else {}, _listed_splits(root)
    for file in files:
        try:
            if (entry := ElementTree.parse(file).getroot()).tag != "annotation":
                continue
            path = photo_of(file, PureWindowsPath(entry.findtext("filename", "")), by_name)
            photo, things = Photo.open(path), entry.findall("object")
            boxes = np.reshape([_box(thing) for thing in things], (-1, 4))
            declared = float(entry.findtext("size/width") or 0), float(entry.findtext("size/height") or 0)
        except (ElementTree.ParseError, ValueError) as error:
            raise TrapwatchError(f"{file}: not valid Pascal VOC XML ({error})") from error
        labels = [thing.findtext("name") or "insect" for thing in things]
        split = split_of(path, root) or splits.get(file.stem)
        yield checked_frame(path, photo, upright(boxes, photo, declared), labels, split)


def _box(thing: ElementTree.Element) -> Boxes:
    def numbers(tag: str, *keys: str) -> list[float]:
        if missing := [key for key in keys if not thing.findtext(f"{tag}/{key}")]:
            raise ValueError(f"an object has no {tag} with {missing[0]}")
        return [float(thing.findtext(f"{tag}/{key}", "")) for key in keys]

    if thing.find("robndbox") is not None:  # roLabelImg's
        x, y, width, height, radians = numbers("robndbox", "cx", "cy", "w", "h", "angle")
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        return around_turned(box, np.degrees(radians))
    return around_points(numbers("bndbox", "xmin", "ymin", "xmax", "ymax"))


def _listed_splits(root: Path) -> dict[str, str]:
    return {
        name.strip(): split
        for split in ("train", "val", "test")
        for file in root.glob(f"ImageSets/Main/{split}.txt")
        for name in file.read_text("utf-8-sig", "replace").splitlines()
    }
