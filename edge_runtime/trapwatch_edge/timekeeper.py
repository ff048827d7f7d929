"""Keeps a trap's two clocks in its ledger: the computer's, and that of photos that bring their own time."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from trapwatch_edge.capture.clock import Clock, Dating, Jump
from trapwatch_edge.capture.sources import Frame
from trapwatch_edge.storage import Ledger


class Clocks(NamedTuple):
    system: Clock
    photos: Clock


class Timekeeper:
    """`date` and `now` work inside the caller's transaction. If that fails, put `clocks` back."""

    def __init__(self, ledger: Ledger, read_system: Callable[[], tuple[datetime, float]]) -> None:
        self._ledger = ledger
        self.read_system = read_system
        self.clocks = Clocks(*(Clock(ledger.note(Dating, name)) for name in Clocks._fields))

    def date(self, frame: Frame) -> tuple[datetime, Jump | None]:
        if frame.uptime is None:
            name, (clock, jump) = "photos", self.clocks.photos.read_photo(frame.time)
        else:
            name, (clock, jump) = "system", self.clocks.system.read(frame.time, frame.uptime)
        return self._keep(name, clock.with_frame()), jump

    def now(self) -> tuple[datetime, Jump | None]:
        clock, jump = self.clocks.system.read(*self.read_system())
        return self._keep("system", clock), jump

    def peek(self) -> datetime:
        """The time now, with nothing written."""
        return self.clocks.system.read(*self.read_system())[0].time

    def _keep(self, name: str, clock: Clock) -> datetime:
        self._ledger.keep(clock.dating, name)
        self.clocks = self.clocks._replace(**{name: clock})
        return clock.time
