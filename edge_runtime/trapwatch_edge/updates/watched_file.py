"""Notices that a file has been replaced."""

import time
from pathlib import Path

from trapwatch_edge.capture.sources import Stamp, stamp_of

_CHECK_SECONDS = 1.0


class WatchedFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._next_check = 0.0
        self._seen: Stamp | None = stamp_of(path)
        self._told: Stamp | None = None

    def has_news(self) -> bool:
        """True once for each version of it, the first too, when that has stopped changing."""
        if time.monotonic() < self._next_check:
            return False
        self._next_check = time.monotonic() + _CHECK_SECONDS
        before, self._seen = self._seen, stamp_of(self.path)
        if self._seen != before or self._seen in (None, self._told):  # being copied, gone, or known
            return False
        self._told = self._seen
        return True
