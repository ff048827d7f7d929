"""The photos in a folder, and then each that is added, once it has been written to its end."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone, tzinfo
from pathlib import Path

from trapwatch_core.errors import PhotoError
from trapwatch_core.vision.photos import photos_in
from trapwatch_edge.capture.order import in_capture_order
from trapwatch_edge.capture.sources import (
    PAUSE_SECONDS,
    Frame,
    Missed,
    Stamp,
    read_frame,
    stamp_of,
)
from trapwatch_edge.watchdog import long_task

_SCAN_SECONDS = 1.0
_SETTLE_SECONDS = 2.0  # without a change
_BATCH_SECONDS = 30.0  # the longest that a photo waits for others, which may be earlier ones
_STALLED_SECONDS = 60.0  # until half a photo is reported as damaged
_MISSING_SECONDS = 60.0  # between reports of a folder that is gone


@dataclass
class _File:
    stamp: Stamp
    since: float  # when it was first seen like this
    waiting_since: float  # when it first changed without being taken
    is_new: bool  # it changed shortly before then, so it may be unfinished
    is_done: bool = False


class WatchedFolder:
    """Yields frames without end, Missed while the folder is gone, and None while it waits."""

    def __init__(self, folder: Path, zone: tzinfo | None) -> None:
        self._folder = folder
        self._zone = zone
        self._files: dict[Path, _File] = {}

    def __iter__(self) -> Iterator[Frame | PhotoError | Missed | None]:
        # No None comes before the photos that are there already: it would bring the rules up to today.
        self._scan(is_first=True)
        time.sleep(_SETTLE_SECONDS)
        next_complaint = 0.0
        while True:
            started = time.monotonic()
            self._scan(is_first=False)
            rest = max(_SCAN_SECONDS, 10 * (time.monotonic() - started))  # a season's folder is slow to list
            if not self._folder.is_dir() and started >= next_complaint:
                next_complaint = started + _MISSING_SECONDS
                yield Missed(datetime.now(timezone.utc), "the watched folder is gone")
            yield from self._take_finished()
            end = time.monotonic() + rest
            while time.monotonic() < end:
                yield None
                time.sleep(PAUSE_SECONDS)

    def _scan(self, is_first: bool) -> None:
        files, now = {}, time.monotonic()
        with suppress(OSError):  # a subfolder was removed under us; the next scan will do
            for path in photos_in(self._folder):
                if stamp := stamp_of(path):
                    file = self._files.get(path)
                    if not file or file.stamp != stamp:
                        is_new = not is_first or time.time() - stamp.changed < _STALLED_SECONDS
                        file = _File(
                            stamp, now, file.waiting_since if file and not file.is_done else now, is_new
                        )
                    files[path] = file
            self._files = files

    def _take_finished(self) -> Iterator[Frame | PhotoError]:
        now = time.monotonic()
        waiting = {path: file for path, file in self._files.items() if not file.is_done}
        settled = {path for path, file in waiting.items() if now - file.since >= _SETTLE_SECONDS}
        overdue = {path for path, file in waiting.items() if now - file.waiting_since >= _BATCH_SECONDS}
        if not overdue and (not settled or len(settled) < len(waiting)):
            return
        # One that a camera overwrites every second never settles. Only a JPEG is sure to show if it is whole.
        ready = settled | {path for path in overdue if path.suffix.lower() in (".jpg", ".jpeg")}
        with long_task():
            in_order = in_capture_order(list(ready), self._zone)
        for dated in in_order:
            path, file = dated.path, self._files[dated.path]
            may_be_unfinished = file.is_new and now - file.since < _STALLED_SECONDS
            frame = read_frame(dated, may_be_unfinished)
            if stamp_of(path) != file.stamp or (may_be_unfinished and not _is_whole(frame)):
                continue
            file.is_done = True  # until it changes
            yield frame


def _is_whole(frame: Frame | PhotoError) -> bool:
    if isinstance(frame, Frame):
        with suppress(PhotoError):
            frame.load().pixels(8)
            return True
    return False
