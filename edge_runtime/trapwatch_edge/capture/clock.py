"""Dates frames when the computer's clock cannot be trusted.

A trap with no clock battery boots in 1970, or on the day its image was made, and jumps to the truth
when it reaches a time server. Until then, time goes on from the ledger's last frame. At the jump,
everything that was dated by the wrong clock is moved along with it.
"""

import time
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel

Record = TypeVar("Record", bound=BaseModel)

_DAWN = datetime(1900, 1, 1, tzinfo=timezone.utc)
_EARLIEST = datetime(2002, 1, 1, tzinfo=timezone.utc)  # unset clocks start in 1970, 1980 or 2000
_DRIFT = timedelta(minutes=1)  # a larger step is a jump
MOMENT = timedelta(seconds=1)
# A clock that stays behind the ledger for this long is right, and the ledger was ahead.
_PATIENCE = timedelta(days=1)


def system_clock() -> tuple[datetime, float]:
    """The time, and the seconds since boot."""
    uptime = time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
    return datetime.now(timezone.utc), uptime


def is_set(wall: datetime) -> bool:
    return wall >= _EARLIEST


@dataclass(frozen=True)
class Jump:
    """Times from `start` to `end` were wrong by this much."""

    start: datetime
    end: datetime
    by: timedelta

    def applied_to(self, record: Record) -> Record:
        return record.model_validate(self._moved(record.model_dump()))

    def _moved(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._moved(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._moved(item) for item in value]
        return value + self.by if isinstance(value, datetime) and self.start <= value <= self.end else value


class Dating(BaseModel):
    """What a clock has to remember through a restart."""

    key: ClassVar[str] = "system_clock"

    last: datetime | None = None  # the time of the latest frame that it dated
    guessing_since: datetime | None = None


@dataclass(frozen=True)
class Clock:
    """A reading gives a new clock, so that one whose transaction failed leaves no trace."""

    dating: Dating
    time: datetime = _DAWN  # of the last reading
    uptime: float | None = None  # None: it has not been read in this run
    began: datetime = _DAWN  # the time of this run's first reading
    floor: datetime = _DAWN  # the latest time before this run

    def read(self, wall: datetime, uptime: float) -> tuple["Clock", Jump | None]:
        guessing_since = self.dating.guessing_since
        if self.uptime is None:
            floor = self.dating.last or _DAWN
            began = guess = max(wall, floor + MOMENT)
        else:
            floor, began = self.floor, self.began
            guess = self.time + timedelta(seconds=uptime - self.uptime)
        is_behind = wall < min(floor, guessing_since or floor) - _DRIFT
        if not is_set(wall) or (is_behind and guess - (guessing_since or guess) < _PATIENCE):
            dating = Dating(last=self.dating.last, guessing_since=guessing_since or guess)
            return Clock(dating, guess, uptime, began, floor), None

        jump = None
        if guessing_since and self.uptime is None:  # restarted since, so how long ago is not known
            guess = floor + MOMENT
        if abs(wall - guess) > _DRIFT:
            # What a good clock dated before it was lost stays as it is.
            start = _DAWN if is_behind else guessing_since or began
            jump = Jump(start - MOMENT / 2, guess, wall - guess)
            began, floor = (_DAWN, _DAWN) if is_behind else (min(began + jump.by, wall), floor)
        dating = Dating(last=self.dating.last)
        return Clock(jump.applied_to(dating) if jump else dating, wall, uptime, began, floor), jump

    def with_frame(self) -> "Clock":
        """The last reading dated a frame."""
        return replace(self, dating=Dating(last=self.time, guessing_since=self.dating.guessing_since))
