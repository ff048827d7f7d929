"""One trap's counts and hours observed, by day and by week."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, Text, and_, case, column, func, select, union, values

from trapwatch_core.protocol.windows import is_in_window, slack_of
from trapwatch_hub.database import AnyRow
from trapwatch_hub.schema import Utc, catches, daily_counts, daily_effort
from trapwatch_hub.tallies import DAY, DEBRIS, midnight, monday_of

_TRAPS_AT_ONCE = 2000  # a statement takes only so many parameters


@dataclass
class Period:
    start: date
    photo_days: int = 0  # a first photo takes no hours, and a day between two photos has hours but no count
    hours: float = 0
    caught: Counter[str] = field(default_factory=Counter)
    of_unknown_age: Counter[str] = field(default_factory=Counter)
    models: set[str] = field(default_factory=set)

    @property
    def observed(self) -> bool:
        return self.photo_days > 0

    def count(self, labels: Collection[str]) -> int | None:
        """None if the trap saw nothing, which is not the same as none."""
        return sum(self.caught[label] for label in labels) if self.observed else None


def days_with_data(db: Connection, trap: str) -> list[date]:
    caught = select(daily_counts.c.day).where(daily_counts.c.trap == trap, daily_counts.c.caught > 0)
    return sorted(db.scalars(union(caught, select(daily_effort.c.day).where(daily_effort.c.trap == trap))))


def observed_days(db: Connection, trap: AnyRow, first: date, last: date) -> dict[date, Period]:
    days: defaultdict[date, Period] = defaultdict(lambda: Period(first))
    counts, effort, zone = daily_counts.c, daily_effort.c, ZoneInfo(trap.timezone)
    caught = select(daily_counts).where(counts.trap == trap.name, counts.day.between(first, last))
    for _, label, day, model, count, of_unknown_age in db.execute(caught.where(counts.caught > 0)).all():
        days[day].photo_days = 1
        days[day].caught[label] += count
        days[day].of_unknown_age[label] += of_unknown_age
        days[day].models.add(model)
    seen = select(daily_effort).where(effort.trap == trap.name, effort.day.between(first, last))
    for _, day, model, seconds, photos in db.execute(seen).all():
        days[day].photo_days |= photos > 0
        # The spans of two ledgers can overlap.
        length = midnight(day + DAY, zone) - midnight(day, zone)
        days[day].hours = min(days[day].hours + seconds / 3600, length.total_seconds() / 3600)
        days[day].models.add(model)
    for day, period in days.items():
        period.start = day
    return dict(sorted(days.items()))


def every_day(db: Connection, trap: AnyRow, first: date, last: date) -> list[Period]:
    observed = observed_days(db, trap, first, last)
    dates = (first + offset * DAY for offset in range((last - first).days + 1))
    return [observed.get(day) or Period(day) for day in dates]


def by_week(days: Iterable[Period]) -> list[Period]:
    """Weeks start on Monday. The days must be in order."""
    weeks = []
    for monday, its_days in groupby(days, lambda day: monday_of(day.start)):
        weeks.append(week := Period(monday))
        for day in its_days:
            week.photo_days += day.photo_days
            week.hours += day.hours
            week.caught.update(day.caught)
            week.of_unknown_age += day.of_unknown_age
            week.models |= day.models
    return weeks


def in_window(
    db: Connection, window: timedelta, ends: Mapping[str, datetime]
) -> dict[str, Counter[tuple[str, str]]]:
    """For each trap up to its own end: by label and role, counted as its rule counts."""
    catch, counts, traps = catches.c, {trap: Counter[tuple[str, str]]() for trap in ends}, list(ends.items())
    limits = [column(name, Utc) for name in ("start", "sure_from", "until")]
    for first in range(0, len(traps), _TRAPS_AT_ONCE):
        rows = [
            (trap, end - window, end - window + slack_of(window), end)
            for trap, end in traps[first : first + _TRAPS_AT_ONCE]
        ]
        spans = values(column("trap", Text), *limits).data(rows).cte("spans")
        is_inside = and_(catch.trap == spans.c.trap, catch.time.between(spans.c.start, spans.c.until))
        # Only the catches at the window's start are judged one by one.
        times = [case((catch.time <= spans.c.sure_from, x)) for x in (catch.time, catch.arrived_after)]
        keys = [spans.c.trap, catch.label, catch.role, *times]
        # An outer join makes SQLite start from the spans.
        query = select(*keys, func.count()).select_from(spans.outerjoin(catches, is_inside)).group_by(*keys)
        for trap, label, role, time, arrived_after, count in map(list, db.execute(query)):
            is_early = time and not is_in_window(time, arrived_after, window, ends[trap])
            if label and role != DEBRIS and not is_early:
                counts[trap][label, role] += count
    return counts
