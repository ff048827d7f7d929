"""The XML that CVAT exports as "CVAT for images"."""

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import numpy as np

from trapwatch_core.arrays import Boxes
from trapwatch_core.data.frames.placing import Frame, by_file_name, checked_frame, locate, upright
from trapwatch_core.data.frames.shapes import around_points, around_turned
from trapwatch_core.data.splits import SPLIT_NAMES, split_of
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.vision.photos import Photo


def read_cvat(file: Path, root: Path) -> Iterator[Frame]:
    try:
        if (tree := ElementTree.parse(file)).find("track") is not None:
            raise TrapwatchError(f'{file}: is "CVAT for video"; export it as "CVAT for images"')
        images = tree.findall("image")
        by_name = by_file_name(root) if images else {}
        for image in images:
            path = locate(PureWindowsPath(image.attrib["name"]), file, by_name)
            photo, shapes = Photo.open(path), [shape for shape in image if shape.tag != "tag"]
            boxes = np.reshape([_box(shape) for shape in shapes], (-1, 4))
            declared = (float(image.get("width", 0)), float(image.get("height", 0)))
            labels = [shape.attrib["label"] for shape in shapes]
            split = split_of(path, root) or SPLIT_NAMES.get(image.get("subset", "").lower())
            yield checked_frame(path, photo, upright(boxes, photo, declared), labels, split)
    except KeyError as error:
        raise TrapwatchError(f"{file}: an entry lacks {error}") from error
    except (ElementTree.ParseError, ValueError) as error:
        raise TrapwatchError(f"{file}: cannot read it as CVAT XML ({error})") from error


def _box(shape: ElementTree.Element) -> Boxes:
    def numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    degrees = float(shape.get("rotation", 0))
    if shape.tag == "box":
        return around_turned(numbers("xtl", "ytl", "xbr", "ybr"), degrees)
    if shape.tag == "polygon":
        return around_points([point.split(",") for point in shape.attrib["points"].split(";")])
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        return around_turned((x - across, y - down, x + across, y + down), degrees, is_ellipse=True)
    if shape.tag == "mask":
        x, y, width, height = numbers("left", "top", "width", "height")
        return around_points((x, y, x + width, y + height))
    raise ValueError(f"a shape of the kind '{shape.tag}' does not tell an insect's size; draw a box")
