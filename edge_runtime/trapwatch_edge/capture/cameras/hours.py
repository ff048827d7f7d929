"""The hours of the day in which a trap captures."""

import re
from dataclasses import dataclass
from datetime import datetime, time, timedelta, timezone, tzinfo


@dataclass(frozen=True)
class ActiveHours:
    start: time
    end: time  # before the start: over midnight. The same: all day

    @classmethod
    def parse(cls, text: str) -> "ActiveHours":
        clock = r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)"
        if not (match := re.fullmatch(rf"{clock} ?[-\N{{EN DASH}}] ?{clock}", text)):
            raise ValueError(f"expected hours such as '06:00-20:30' or '21:00-05:00', got {text!r}")
        start_hour, start_minute, end_hour, end_minute = map(int, match.groups())
        return cls(time(start_hour % 24, start_minute), time(end_hour % 24, end_minute))

    def first_moment_from(self, moment: datetime, zone: tzinfo | None) -> datetime:
        """The moment itself if it is within the hours, else their next start. No zone: the system's."""
        local = moment.astimezone(zone)
        has_begun, has_ended = local.time() >= self.start, local.time() >= self.end
        if (has_begun and not has_ended) if self.start < self.end else (has_begun or not has_ended):
            return moment
        day = local.date() + timedelta(days=has_begun)
        return max(moment, datetime.combine(day, self.start, zone).astimezone(timezone.utc))


ALL_DAY = ActiveHours(time(0), time(0))
