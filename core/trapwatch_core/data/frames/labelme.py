"""LabelMe: one JSON file for each photo."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from trapwatch_core.arrays import Boxes
from trapwatch_core.data.frames.placing import Frame, by_file_name, checked_frame, photo_of, upright
from trapwatch_core.data.frames.shapes import around_points
from trapwatch_core.data.splits import split_of
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.vision.photos import Photo


def read_labelme(files: Sequence[Path], root: Path) -> Iterator[Frame]:
    by_name = by_file_name(root) if files else {}
    for file in files:
        try:
            entry = json.loads(file.read_bytes())
            if not isinstance(entry, dict) or "shapes" not in entry:
                continue
            photo = Photo.open(path := photo_of(file, PureWindowsPath(entry.get("imagePath") or ""), by_name))
            boxes = np.reshape([_box(shape) for shape in entry["shapes"]], (-1, 4))
            labels = [str(shape["label"]) for shape in entry["shapes"]]
            declared = float(entry.get("imageWidth") or 0), float(entry.get("imageHeight") or 0)
        except KeyError as error:
            raise TrapwatchError(f"{file}: a LabelMe shape lacks {error}") from error
        except (ValueError, TypeError, AttributeError) as error:
            raise TrapwatchError(f"{file}: cannot read this LabelMe file ({error})") from error
        yield checked_frame(path, photo, upright(boxes, photo, declared), labels, split_of(path, root))


def _box(shape: dict[str, Any]) -> Boxes:
    kind = shape.get("shape_type") or "polygon"
    if kind == "circle":
        middle, on_edge = np.array(shape["points"], float)
        radius = np.linalg.norm(on_edge - middle)
        return around_points([middle - radius, middle + radius])
    if kind in ("point", "points", "line", "linestrip"):
        raise ValueError(f"a {kind} does not tell an insect's size; draw a rectangle")
    return around_points(shape["points"])
