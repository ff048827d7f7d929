"""Frames with boxes, from COCO, CVAT or YOLO files."""

from pathlib import Path

from trapwatch_core.errors import TrapwatchError
from trapwatch_train.data.frames.coco import read_coco
from trapwatch_train.data.frames.cvat import read_cvat
from trapwatch_train.data.frames.placing import Frame
from trapwatch_train.data.frames.yolo import read_yolo

__all__ = ["Frame", "read_frames"]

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
    return frames or ([] if source.is_file() else list(read_yolo(source)))
