"""Dates photos that bring their own time, which may be wrong.

The trap's time never runs backwards. A date that does not fit the sequence is distrusted, and time goes
on from the photo before it, by the intervals that the camera's clock shows.
"""

from datetime import datetime, timedelta
from typing import ClassVar

from pydantic import BaseModel

from trapwatch_edge.capture.clock import MOMENT, Jump, is_set

_DAY = timedelta(days=1)
_LONG_PAUSE = 30 * _DAY


class PhotoClock(BaseModel):
    key: ClassVar[str] = "photo_clock"

    last: datetime | None = None  # the time given to the latest photo
    claimed: datetime | None = None  # what that photo said
    believed: datetime | None = None  # the latest date that was believed
    guessing_since: datetime | None = None
    leap: tuple[datetime, datetime] | None = None  # the two sides of the longest recent gap

    def read(self, taken: datetime, now: datetime) -> tuple["PhotoClock", Jump | None]:
        """The clock after a photo, and a correction of earlier times if it shows them to be wrong."""
        latest = now + _DAY if is_set(now) else None
        if not is_set(taken) or (latest and taken > latest):
            return self._guess(taken, now), None
        if self.last is None or (latest and self.last > latest):
            return self._believe(taken), None
        if self.believed and taken < self.believed:
            if self.leap and self.leap[0] <= taken < self.leap[0] + (self.leap[1] - self.leap[0]) / 2:
                # The dates go on from before the gap, so those after it were ahead.
                return PhotoClock()._believe(taken), Jump(self.leap[1], self.last, taken - MOMENT - self.last)
            return self._guess(taken, now), None
        ahead = taken - MOMENT - self.last
        if self.guessing_since and not (self.believed and timedelta(0) <= ahead < _LONG_PAUSE):
            return PhotoClock()._believe(taken), Jump(self.guessing_since, self.last, ahead)
        return self._believe(taken), None

    def _believe(self, taken: datetime) -> "PhotoClock":
        leap = self.leap
        if self.last and (leap is None or taken - leap[1] > leap[1] - leap[0]):
            leap = self.last, taken
        return PhotoClock(last=taken, claimed=taken, believed=taken, leap=leap)

    def _guess(self, taken: datetime, now: datetime) -> "PhotoClock":
        guess = min(taken, now) if is_set(now) else taken
        if self.last:
            # Two wrong dates in a row still give an interval, unless they are wrong in different ways.
            interval = taken - self.claimed if self.guessing_since and self.claimed else MOMENT
            guess = self.last + (interval if MOMENT <= interval < _LONG_PAUSE else MOMENT)
            if is_set(now):
                guess = min(guess, max(now, self.last + MOMENT))
        changes = {"last": guess, "claimed": taken, "guessing_since": self.guessing_since or guess}
        return self.model_copy(update=changes)
