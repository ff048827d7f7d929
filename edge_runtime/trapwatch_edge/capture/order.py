"""Puts photos in the order in which they were taken, even if some of their dates are wrong."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from trapwatch_edge.capture.capture_time import capture_time, modification_time

_NUMBERED = re.compile(r"(\D*)(\d{4,5})")  # IMG_0042, as cameras count
_MOST_DELETED = 50  # between two numbers of one series
_WRONG_YEAR = timedelta(days=300)
_START = datetime.fromtimestamp(0, timezone.utc)


class DatedFile(NamedTuple):
    path: Path
    taken: datetime | None  # by its own word
    modified: datetime

    @property
    def time(self) -> datetime:
        return self.taken or self.modified


def in_capture_order(paths: list[Path], zone: tzinfo | None) -> list[DatedFile]:
    """By date, unless the camera's numbering or the order of writing shows that a date is wrong."""
    files = sorted((_dated(path, zone) for path in paths), key=lambda file: _natural_order(file.path))
    as_written = sorted(files, key=lambda file: file.modified)
    steps_back = [one.time - other.time for one, other in pairwise(as_written) if other.time < one.time]
    is_clear = len({file.modified for file in files}) == len(files) > 2 * len(steps_back) + 1
    if is_clear and steps_back and min(steps_back) > _WRONG_YEAR:
        return as_written
    places: dict[Path, datetime] = {file.path: file.time for file in files}
    for one, other in pairwise(files):
        if _follows(one.path, other.path):
            places[other.path] = max(places[one.path], other.time)
    return sorted(files, key=lambda file: places[file.path])


def _dated(path: Path, zone: tzinfo | None) -> DatedFile:
    try:
        return DatedFile(path, capture_time(path, zone), modification_time(path))
    except OSError:  # reading it will say why
        return DatedFile(path, None, _START)


def _follows(one: Path, other: Path) -> bool:
    first, second = _NUMBERED.fullmatch(one.stem), _NUMBERED.fullmatch(other.stem)
    if not first or not second or (one.parent, first[1]) != (other.parent, second[1]):
        return False
    return int(second[2]) - int(first[2]) <= _MOST_DELETED


def _natural_order(path: Path) -> str:
    """Puts 9.jpg before 10.jpg."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path))
