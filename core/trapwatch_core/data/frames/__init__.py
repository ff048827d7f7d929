"""Frames with boxes, from COCO, CVAT or YOLO files."""

from pathlib import Path

from trapwatch_core.data.frames.coco import read_coco
from trapwatch_core.data.frames.cvat import read_cvat
from trapwatch_core.data.frames.placing import Frame
from trapwatch_core.data.frames.yolo import read_yolo
from trapwatch_core.errors import TrapwatchError

__all__ = ["Frame", "frames_to_judge", "read_frames"]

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


def frames_to_judge(source: Path) -> list[Frame]:
    """The test split, if there is one."""
    frames = read_frames(source)
    return [frame for frame in frames if frame.split == "test"] or frames
