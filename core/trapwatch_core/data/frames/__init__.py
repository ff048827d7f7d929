"""Frames with boxes, from COCO, CVAT, YOLO, Pascal VOC or LabelMe files."""

import logging
from pathlib import Path

from trapwatch_core.data.frames.coco import read_coco
from trapwatch_core.data.frames.cvat import read_cvat
from trapwatch_core.data.frames.labelme import read_labelme
from trapwatch_core.data.frames.placing import Frame
from trapwatch_core.data.frames.voc import read_voc
from trapwatch_core.data.frames.yolo import read_yolo
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.vision.photos import photos_in

__all__ = ["Frame", "frames_to_judge", "read_frames"]

log = logging.getLogger(__name__)

_READERS = {".json": read_coco, ".xml": read_cvat}


def read_frames(source: Path) -> list[Frame]:
    """Every frame in a folder, or in a COCO or CVAT file. None if it holds no boxes in any of the forms."""
    if not source.exists():
        raise TrapwatchError(f"{source}: no such file or folder")
    files, root = ([source], source.parent) if source.is_file() else (sorted(source.rglob("[!.]*")), source)
    frames = [
        frame
        for file in files
        if file.suffix.lower() in _READERS
        for frame in _READERS[file.suffix.lower()](file, root)
    ]
    if frames or source.is_file():
        return frames
    if frames := list(read_yolo(root)):
        return frames
    xml, json = ([file for file in files if file.suffix.lower() == suffix] for suffix in (".xml", ".json"))
    frames = list(read_voc(xml, root)) or list(read_labelme(json, root))
    if frames and (others := set(photos_in(root)) - {frame.path for frame in frames}):
        log.warning(
            "%s: left out %d photos with no file of boxes, such as %s", root, len(others), min(others)
        )
    return frames


def frames_to_judge(source: Path) -> list[Frame]:
    """The test split, if there is one."""
    frames = read_frames(source)
    return [frame for frame in frames if frame.split == "test"] or frames
