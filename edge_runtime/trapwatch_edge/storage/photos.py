"""Photos of liners, kept on disk until a receiver has the whole of each."""

import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trapwatch_core.files import write_atomically
from trapwatch_core.model.bundle import checksum
from trapwatch_core.protocol.messages import PIECE_BYTES

_MOST_LISTED = 20


class Queued(NamedTuple):
    """All of it is in the file's name, so that a transfer goes on after a restart."""

    added: int
    file: str
    size: int
    sent: int

    @property
    def name(self) -> str:
        return "-".join(map(str, self)) + ".zip"


class PhotoOutbox:
    def __init__(self, folder: Path, quota_bytes: float, least_free_bytes: float) -> None:
        self.folder, self._quota, self._least_free = folder, quota_bytes, least_free_bytes
        self._queue = []
        for path in folder.glob("*-*-*-*.zip"):
            with suppress(ValueError):
                added, file, size, sent = path.stem.split("-")
                self._queue.append(Queued(int(added), file, int(size), int(sent)))
        self._queue.sort()

    def add(self, content: bytes) -> None:
        """The oldest make room. On a full disk it is dropped, since counts come first."""
        while self._queue and sum(one.size for one in self._queue) + len(content) > self._quota:
            self._remove(self._queue[0])
        new = Queued(time.time_ns(), checksum(content), len(content), 0)
        if len(content) <= self._quota and self.write(new.name, content):
            self._queue.append(new)

    def write(self, name: str, content: bytes) -> bool:
        with suppress(OSError):
            self.folder.mkdir(0o700, exist_ok=True)
            if self.make_room(len(content)):
                write_atomically(self.folder / name, content, 0o600)
                return True
        return False

    def make_room(self, size: int = 0) -> bool:
        while shutil.disk_usage(self.folder.parent).free - size < self._least_free:
            if not self._queue:
                return False
            self._remove(self._queue[0])
        return True

    def next_piece(self) -> tuple[Queued, bytes] | None:
        for photo in [one for one in self._queue if one.sent < one.size]:
            with suppress(OSError), (self.folder / photo.name).open("rb") as file:
                file.seek(photo.sent)
                if data := file.read(PIECE_BYTES):
                    return photo, data
            self._remove(photo)
        return None

    def sent_in_full(self) -> list[str]:
        return [one.file for one in self._queue if one.sent >= one.size][:_MOST_LISTED]

    def go_on_from(self, file: str, offset: int | None) -> None:
        """None: a receiver has all of it."""
        for index, photo in enumerate(self._queue):
            if photo.file == file and offset is None:
                return self._remove(photo)
            if photo.file == file and offset is not None:
                self._queue[index] = photo._replace(sent=offset)
                with suppress(OSError):
                    (self.folder / photo.name).rename(self.folder / self._queue[index].name)

    def _remove(self, photo: Queued) -> None:
        self._queue.remove(photo)
        with suppress(OSError):
            (self.folder / photo.name).unlink()
