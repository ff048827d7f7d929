"""Keeps a trap's two clocks in its ledger: the computer's, and that of photos that bring their own time."""

import logging
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import ClassVar

from pydantic import BaseModel

from trapwatch_edge.capture.clock import Clock, Dating, Jump
from trapwatch_edge.capture.photo_clock import PhotoClock
from trapwatch_edge.capture.sources import Frame
from trapwatch_edge.storage.ledger import Ledger

log = logging.getLogger(__name__)

_WARNING_LASTS = timedelta(days=7)


class DateWarning(BaseModel):
    key: ClassVar[str] = "date_warning"

    text: str | None = None
    time: datetime | None = None


class Timekeeper:
    """`date` and `now` work inside the caller's transaction. If that fails, put `clock` back."""

    def __init__(
        self,
        ledger: Ledger,
        read_system: Callable[[], tuple[datetime, float]],
        on_jump: Callable[[Jump], None],
    ) -> None:
        self._ledger = ledger
        self._on_jump = on_jump
        self._has_told_of_undated = False
        self.read_system = read_system
        self.clock = Clock(ledger.note(Dating))

    def date(self, frame: Frame) -> datetime:
        if frame.uptime is None:
            return self._date_photo(frame)
        clock, jump = self.clock.read(frame.time, frame.uptime)
        return self._keep(clock.with_frame(), jump)

    def now(self) -> datetime:
        return self._keep(*self.clock.read(*self.read_system()))

    def peek(self) -> datetime:
        """The time now, with nothing written."""
        return self.clock.read(*self.read_system())[0].time

    def _keep(self, clock: Clock, jump: Jump | None) -> datetime:
        self._ledger.keep(clock.dating)
        self.clock = clock
        if jump:
            log.warning("the clock jumped by %s; what it dated is moved along", jump.by)
            self._on_jump(jump)
        return clock.time

    def _date_photo(self, frame: Frame) -> datetime:
        clock, jump = self._ledger.note(PhotoClock).read(frame.time, self.read_system()[0])
        assert clock.last
        self._ledger.keep(clock)
        text, day = None, f"{frame.time:%Y-%m-%d %H:%M} UTC"
        if jump:
            self._on_jump(jump)
            text = f"is dated {day}, which shows that the photos before it were dated wrongly; they are moved"
        elif clock.guessing_since:
            text = (
                f"its date, {day}, does not fit the others; it is counted at {clock.last:%Y-%m-%d %H:%M} UTC"
            )
        elif not frame.has_own_date:
            text = "has no date in its EXIF or its name, so its modification time is used"
        is_only_undated = not (jump or clock.guessing_since)
        if text:
            # One line is enough for a camera that never dates its photos.
            if not (is_only_undated and self._has_told_of_undated):
                log.warning("%s: %s", frame.name, text)
            self._ledger.keep(DateWarning(text=f"{frame.name.rpartition('/')[2]}: {text}", time=clock.last))
        elif (since := self._ledger.note(DateWarning).time) and clock.last - since > _WARNING_LASTS:
            self._ledger.keep(DateWarning())
        self._has_told_of_undated = not frame.has_own_date
        return clock.last
