"""Keeps the sums by trap, day and label in step with the catches and observations."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta, timezone
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, delete, select

from trapwatch_core.protocol.messages import Catch, Observation
from trapwatch_hub.database import AnyRow, upsert
from trapwatch_hub.schema import catches, daily_counts, daily_effort, observations, totals

DEBRIS = "debris"
DAY = timedelta(days=1)


def midnight(day: date, zone: ZoneInfo) -> datetime:
    """In UTC, where subtracting two of them counts a 23-hour day as 23 hours."""
    return datetime.combine(day, time(), zone).astimezone(timezone.utc)


def monday_of(day: date) -> date:
    return day - day.weekday() * DAY


def _seconds_by_day(start: datetime, end: datetime, zone: ZoneInfo) -> Iterator[tuple[date, float]]:
    day = start.astimezone(zone).date()
    while (next_day := midnight(day + DAY, zone)) < end:
        yield day, (next_day - start).total_seconds()
        day, start = day + DAY, next_day
    yield day, (end - start).total_seconds()


class Tally:
    """Collects changes to the sums, to write them at once. It takes messages and rows alike."""

    def __init__(self, zones: Mapping[str, ZoneInfo]) -> None:
        self._zones = zones
        self._caught: Counter[tuple[str, date, str, str]] = Counter()
        self._of_unknown_age: Counter[tuple[str, date, str, str]] = Counter()
        self._roles: dict[tuple[str, str], str] = {}
        self._seconds: defaultdict[tuple[str, date, str], float] = defaultdict(float)
        self._photos: Counter[tuple[str, date, str]] = Counter()

    def count(self, catch: Catch | AnyRow, label: str, role: str, change: int = 1) -> None:
        if role != DEBRIS:
            key = catch.trap, catch.time.astimezone(self._zones[catch.trap]).date(), label, catch.model
            self._caught[key] += change
            self._of_unknown_age[key] += change if catch.arrived_after is None else 0
            if change > 0 or (catch.trap, label) not in self._roles:
                self._roles[catch.trap, label] = role

    def observe(self, span: Observation | AnyRow) -> None:
        if span.blind is None:
            days = list(_seconds_by_day(span.start, span.end, self._zones[span.trap]))
            for day, seconds in days:
                self._seconds[span.trap, day, span.model] += seconds
            # A span has a photo at each end, and none between if it is longer than a day.
            self._photos.update((span.trap, day, span.model) for day, _ in (days[0], days[-1]))

    def write(self, db: Connection) -> None:
        days, overall = [], Counter[tuple[str, str]]()
        for key, caught in self._caught.items():
            trap, day, label, model = key
            overall[trap, label] += caught
            row = {"trap": trap, "day": day, "label": label, "model": model, "caught": caught}
            days.append(row | {"of_unknown_age": self._of_unknown_age[key]})
        upsert(db, daily_counts, days, add=["caught", "of_unknown_age"])
        sums = [
            {"trap": trap, "label": label, "role": self._roles[trap, label], "caught": caught}
            for (trap, label), caught in overall.items()
        ]
        upsert(db, totals, sums, add=["caught"])
        effort = [
            {
                "trap": trap,
                "day": day,
                "model": model,
                "seconds": seconds,
                "photos": self._photos[trap, day, model],
            }
            for (trap, day, model), seconds in self._seconds.items()
        ]
        upsert(db, daily_effort, effort, add=["seconds", "photos"])


def count_again(db: Connection, trap: str, zone: ZoneInfo) -> None:
    """For a trap whose days have moved, because its time zone has."""
    for table in (totals, daily_counts, daily_effort):
        db.execute(delete(table).where(table.c.trap == trap))
    tally = Tally({trap: zone})
    for catch in db.execute(select(catches).where(catches.c.trap == trap)):
        tally.count(catch, catch.label, catch.role)
    for span in db.execute(select(observations).where(observations.c.trap == trap)):
        tally.observe(span)
    tally.write(db)


def move_counts(db: Connection, old: str, new: str, role: str) -> None:
    """For a label that the whole farm has renamed, or merged into another."""
    for table, sums in ((daily_counts, ["caught", "of_unknown_age"]), (totals, ["caught"])):
        moved = db.execute(delete(table).where(table.c.label == old).returning(table)).mappings().all()
        changes = {"label": new, "role": role} if table is totals else {"label": new}
        upsert(db, table, [{**row, **changes} for row in moved if role != DEBRIS], add=sums)
