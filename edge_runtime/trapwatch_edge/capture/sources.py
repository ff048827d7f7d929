"""Where frames come from. A source yields frames in capture order, and errors in place of bad ones."""

import hashlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, tzinfo
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trapwatch_core.arrays import Pixels
from trapwatch_core.errors import PhotoError, TrapwatchError
from trapwatch_core.vision.photos import PHOTO_SUFFIXES, Photo, photos_in, read_photo_file
from trapwatch_edge.capture.capture_time import modification_time, time_in_name
from trapwatch_edge.capture.order import DatedFile, in_capture_order

PAUSE_SECONDS = 0.2
_JPEG_START, _JPEG_SCAN, _JPEG_END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"


@dataclass(frozen=True)
class Frame:
    name: str
    time: datetime
    digest: str  # of the content: a renamed or re-dated file is still the same frame
    load: Callable[[], Photo]  # not called for a frame that has been seen before
    uptime: float | None = None  # CLOCK_BOOTTIME at capture, in seconds; None for a replay
    expect_next: timedelta | None = None  # how long until the next planned capture
    has_own_date: bool = True  # otherwise `time` is when its file was modified

    @classmethod
    def from_pixels(cls, name: str, time: datetime, rgb: Pixels) -> "Frame":
        photo = Photo.from_array(rgb, name)
        return cls(name, time, hashlib.sha256(photo.pixels().data).hexdigest(), lambda: photo)


@dataclass(frozen=True)
class Missed:
    """A live source had no frame to give."""

    time: datetime
    reason: str


# A live source yields None while it waits, every PAUSE_SECONDS, so that the daemon can do other work.
Frames = Iterable[Frame | PhotoError | Missed | None]


def is_video(source: Path) -> bool:
    return source.is_file() and source.suffix.lower() not in PHOTO_SUFFIXES


def replay(source: Path, zone: tzinfo | None) -> Frames:
    """The frames of a folder, a video or a single photo."""
    if is_video(source):
        return _video_frames(source, zone)
    if source.is_dir():
        return _photo_frames(photos_in(source), zone)
    if source.is_file():
        return _photo_frames([source], zone)
    raise TrapwatchError(f"{source}: no such folder or video file")


def _photo_frames(paths: list[Path], zone: tzinfo | None) -> Frames:
    yield from map(read_frame, in_capture_order(paths, zone))


def read_frame(file: DatedFile, may_be_unfinished: bool = False) -> Frame | PhotoError:
    path = file.path
    try:
        data = read_photo_file(path)
    except PhotoError as error:
        return error
    # Windows sets a copy's length first. Such a file may decode, with made-up pixels for its zeros.
    # Only a JPEG shows whether they come after the picture's end.
    if data.endswith(bytes(64)) and (
        data.rfind(_JPEG_END) < data.rfind(_JPEG_SCAN) if data.startswith(_JPEG_START) else may_be_unfinished
    ):
        return PhotoError(f"{path}: truncated or damaged image (it ends in zeros)")
    digest, load = hashlib.sha256(data).hexdigest(), partial(Photo.from_bytes, data, str(path))
    return Frame(str(path), file.time, digest, load, has_own_date=file.taken is not None)


class Stamp(NamedTuple):
    """Differs once a file has been written to or replaced."""

    inode: int
    size: int
    modified: float
    changed: float


def stamp_of(path: Path) -> Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return Stamp(status.st_ino, status.st_size, status.st_mtime, status.st_ctime)


def _video_frames(path: Path, zone: tzinfo | None) -> Frames:
    # OpenCV and FFmpeg would print several lines about a bad file, next to our one.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
    import cv2

    video = cv2.VideoCapture(str(path.resolve()))
    try:
        rate = video.get(cv2.CAP_PROP_FPS)
        promised = max(0, int(video.get(cv2.CAP_PROP_FRAME_COUNT)))
        # A file was last written to when its recording ended.
        length = timedelta(seconds=promised / rate if rate > 0 else 0)
        named = time_in_name(path, zone)
        start = named or modification_time(path) - length
        count = 0
        while (read := video.read())[0]:
            count += 1
            time = start + timedelta(milliseconds=video.get(cv2.CAP_PROP_POS_MSEC))
            rgb = np.asarray(cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB), np.uint8)
            yield replace(Frame.from_pixels(f"{path} frame {count}", time, rgb), has_own_date=bool(named))
    finally:
        video.release()
    if count == 0:
        yield PhotoError(f"{path}: not a video that can be read")
    elif count < 0.9 * promised:  # some containers only estimate their length
        yield PhotoError(f"{path}: truncated or damaged video: read {count} of {promised} frames")
