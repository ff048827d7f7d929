"""One row for each trap, week and label. A week at either end of a selection has only the chosen days."""

from collections.abc import Iterator
from itertools import pairwise
from typing import IO

from sqlalchemy import Connection, func, select

from trapwatch_core.tables import csv_text
from trapwatch_hub import history, overview
from trapwatch_hub.database import utc_now
from trapwatch_hub.exports.selection import Selection
from trapwatch_hub.schema import daily_effort, traps
from trapwatch_hub.summary import Summary
from trapwatch_hub.tallies import DAY, monday_of

COLUMNS = (
    *("trap", "week", "week_start", "label", "role", "count", "of_unknown_age"),
    *("hours_observed", "model", "messages_missing"),
    *("first_day", "last_day", "days_with_photo"),
)
_WEEK = 7 * DAY
_LONGEST_GAP = 53 * _WEEK  # else one photo dated 1970 would add thousands of empty weeks


def write_weekly(db: Connection, selection: Selection, file: IO[bytes]) -> None:
    file.write(csv_text([COLUMNS]).encode("utf-8-sig"))  # Excel reads UTF-8 only after this mark
    chosen = traps.c.name == selection.traps(db)[0].name if selection.trap else overview.ALL
    for summary in sorted(overview.summarise(db, utc_now(), chosen), key=lambda one: one.name):
        file.write(csv_text(_rows(db, summary, selection)).encode())


def _rows(db: Connection, trap: Summary, selection: Selection) -> Iterator[tuple[object, ...]]:
    first, last = selection.first, selection.last
    weeks = history.by_week(history.observed_days(db, trap.row, first, last).values())
    # A selection that starts in a gap must not leave that gap out.
    effort = daily_effort.c
    seen_before = db.scalar(select(func.max(effort.day)).where(effort.trap == trap.name, effort.day < first))
    if seen_before and not (weeks and weeks[0].start == monday_of(seen_before)):
        weeks.insert(0, history.Period(monday_of(seen_before)))
    after = history.Period(monday_of(min(last, trap.today)) + _WEEK)
    for week, following in list(pairwise(weeks if trap.row.retired else [*weeks, after])):
        if (gap := following.start - week.start) <= _LONGEST_GAP:
            weeks += [history.Period(week.start + later * _WEEK) for later in range(1, gap // _WEEK)]
    weeks = [week for week in weeks if week.start >= monday_of(first)]
    labels = sorted(trap.labels.union(*(week.caught for week in weeks)))
    for week in sorted(weeks, key=lambda week: week.start):
        year, number, _ = week.start.isocalendar()
        for label in labels:
            yield (
                *(trap.name, f"{year}-W{number:02}", week.start, label, trap.roles.get(label)),
                *(week.count([label]), week.of_unknown_age[label] if week.observed else None),
                *(round(week.hours, 1), " ".join(sorted(week.models)), trap.missing + trap.lost),
                *(max(week.start, first), min(week.start + 6 * DAY, last), week.photo_days),
            )
