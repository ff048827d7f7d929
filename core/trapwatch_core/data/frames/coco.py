"""COCO JSON, as Roboflow, CVAT and others write it."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import numpy as np

from trapwatch_core.data.frames.placing import Frame, by_file_name, checked_frame, locate, upright
from trapwatch_core.data.splits import split_of
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.vision.photos import Photo


def read_coco(file: Path, root: Path) -> Iterator[Frame]:
    try:
        coco = json.loads(file.read_bytes())
        if not isinstance(coco, dict) or not {"images", "annotations"} <= coco.keys():
            return
        names = {str(category["id"]): str(category["name"]) for category in coco.get("categories", [])}
        notes = defaultdict(list)
        for note in coco["annotations"]:
            notes[str(note["image_id"])].append(note)
        by_name = by_file_name(file.parent.parent if file.parent.name == "annotations" else root)
        for image in coco["images"]:
            path = locate(PureWindowsPath(image["file_name"]), file, by_name)
            photo, own = Photo.open(path), notes.pop(str(image["id"]), [])
            boxes = np.array([note["bbox"] for note in own], float).reshape(len(own), 4)
            boxes[:, 2:] += boxes[:, :2]
            declared = (float(image.get("width", 0)), float(image.get("height", 0)))
            labels = [names.get(str(note.get("category_id")), "insect") for note in own]
            split = split_of(path, root) or split_of(file.parent / file.stem.split("_")[-1] / "_", root)
            yield checked_frame(path, photo, upright(boxes, photo, declared), labels, split)
        if notes:
            raise TrapwatchError(f"{file}: has boxes for image {next(iter(notes))}, which it does not list")
    except KeyError as error:
        raise TrapwatchError(f"{file}: a COCO entry lacks {error}") from error
    except (ValueError, TypeError) as error:
        raise TrapwatchError(f"{file}: not valid COCO JSON ({error})") from error
