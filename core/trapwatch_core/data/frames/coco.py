"""COCO JSON, as Roboflow, CVAT and others write it."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from trapwatch_core.arrays import Boxes
from trapwatch_core.data.frames.placing import Frame, by_file_name, checked_frame, locate, upright
from trapwatch_core.data.frames.shapes import around_points, around_turned
from trapwatch_core.data.splits import split_of
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.vision.photos import Photo

log = logging.getLogger(__name__)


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
            # CVAT, which always gives attributes, also calls the mask of one insect a crowd.
            if any(note.get("iscrowd") and "attributes" not in note for note in own):
                log.warning("%s: left out, since the insects in its crowd region have no boxes", path)
                continue
            boxes = np.reshape([_box(note) for note in own], (len(own), 4))
            declared = (float(image.get("width") or 0), float(image.get("height") or 0))
            labels = [names.get(str(note.get("category_id")), "insect") for note in own]
            split = split_of(path, root) or split_of(file.parent / file.stem.split("_")[-1] / "_", root)
            yield checked_frame(path, photo, upright(boxes, photo, declared), labels, split)
        if notes:
            raise TrapwatchError(f"{file}: has boxes for image {next(iter(notes))}, which it does not list")
    except KeyError as error:
        raise TrapwatchError(f"{file}: a COCO entry lacks {error}") from error
    except (ValueError, TypeError) as error:
        raise TrapwatchError(f"{file}: not valid COCO JSON ({error})") from error


def _box(note: dict[str, Any]) -> Boxes:
    if not note.get("bbox") and isinstance(outlines := note.get("segmentation"), list) and outlines:
        return around_points(np.concatenate(outlines))
    x, y, width, height = map(float, note["bbox"])
    attributes = note.get("attributes")
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
    return around_turned((x, y, x + width, y + height), float(degrees or 0))
