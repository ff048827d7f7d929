"""The XML that CVAT exports as "CVAT for images"."""

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import numpy as np

from trapwatch_core.arrays import Boxes
from trapwatch_core.data.frames.placing import Frame, by_file_name, checked_frame, locate, upright
from trapwatch_core.data.splits import SPLIT_NAMES, split_of
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.vision.photos import Photo


def read_cvat(file: Path, root: Path) -> Iterator[Frame]:
    by_name = by_file_name(root)
    try:
        for image in ElementTree.parse(file).iterfind("image"):
            path = locate(PureWindowsPath(image.attrib["name"]), file, by_name)
            photo, shapes = Photo.open(path), [*image.iterfind("box"), *image.iterfind("polygon")]
            boxes = np.reshape([_box(shape) for shape in shapes], (-1, 4))
            declared = (float(image.get("width", 0)), float(image.get("height", 0)))
            labels = [shape.attrib["label"] for shape in shapes]
            split = split_of(path, root) or SPLIT_NAMES.get(image.get("subset", "").lower())
            yield checked_frame(path, photo, upright(boxes, photo, declared), labels, split)
    except KeyError as error:
        raise TrapwatchError(f"{file}: an entry lacks {error}") from error
    except (ElementTree.ParseError, ValueError) as error:
        raise TrapwatchError(f"{file}: not valid CVAT XML ({error})") from error


def _box(shape: ElementTree.Element) -> Boxes:
    if shape.tag == "polygon":
        points = np.array([point.split(",") for point in shape.attrib["points"].split(";")], float)
        return np.hstack([points.min(axis=0), points.max(axis=0)])
    first, last = np.array([shape.attrib[key] for key in ("xtl", "ytl", "xbr", "ybr")], float).reshape(2, 2)
    angle = np.radians(float(shape.get("rotation", 0)))  # around its middle
    half = np.abs([[np.cos(angle), np.sin(angle)], [np.sin(angle), np.cos(angle)]]) @ (last - first) / 2
    return np.hstack([(first + last) / 2 - half, (first + last) / 2 + half])
