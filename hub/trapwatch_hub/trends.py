"""Tells which pests are rising, by their rates in the last seven days and the seven before."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import date
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, case, distinct, func, select

from trapwatch_hub.database import rows_of
from trapwatch_hub.schema import daily_counts, daily_effort, totals, traps
from trapwatch_hub.summary import WEEK, Summary

_RISE_FACTOR, _RISE_AT_LEAST = 1.5, 3


def add_trends(db: Connection, found: Mapping[str, Summary], chosen: ColumnElement[bool]) -> None:
    zones_by_today = defaultdict(set)
    for summary in found.values():
        zones_by_today[summary.today].add(summary.zone.key)
    for today, zones in zones_by_today.items():
        here, ratios = and_(chosen, traps.c.timezone.in_(zones)), {}
        for trap, days, *watching in rows_of(db, _effort(today, here)):
            if trap in found:
                found[trap].days_observed, ratios[trap] = days, _watched_ratio(*watching)
        pests = {x for one in found.values() for x, role in one.roles.items() if role == "pest"}
        for trap, label, now, before in rows_of(db, _counts(today, here & totals.c.label.in_(pests))):
            if (ratio := ratios.get(trap)) and found[trap].roles.get(label) == "pest":
                expected = int(before) * ratio
                found[trap].rising += [label] * (
                    now >= max(_RISE_FACTOR * expected, expected + _RISE_AT_LEAST)
                )


def _effort(today: date, here: ColumnElement[bool]) -> Any:
    effort = daily_effort.c
    is_now, is_earlier = effort.day > today - WEEK, effort.day <= today - 2 * WEEK
    is_before = and_(~is_now, ~is_earlier)

    def photo_day(when: ColumnElement[bool]) -> ColumnElement[Any]:
        return case((and_(when, effort.photos > 0), effort.day))

    columns = (
        func.count(distinct(photo_day(is_now))),
        *(func.sum(case((when, effort.seconds))) for when in (is_now, is_before)),
        *(func.max(photo_day(when)) for when in (is_now, is_before, is_earlier)),
        func.min(effort.day),
    )
    recent = and_(effort.trap == traps.c.name, effort.day.between(today - 3 * WEEK, today))
    # An outer join makes SQLite start from the traps, and not read every day there ever was.
    query = select(traps.c.name, *columns).select_from(traps.outerjoin(daily_effort, recent))
    return query.where(here).group_by(traps.c.name)


def _counts(today: date, here: ColumnElement[bool]) -> Any:
    counts = daily_counts.c
    caught = select(func.coalesce(func.sum(counts.caught), 0))
    caught = caught.where(counts.trap == totals.c.trap, counts.label == totals.c.label)
    sums = [
        caught.where(counts.day > end - WEEK, counts.day <= end).scalar_subquery()
        for end in (today, today - WEEK)
    ]
    return select(totals.c.trap, totals.c.label, *sums).join_from(totals, traps).where(here)


def _watched_ratio(
    seconds: float | None, seconds_before: float | None, *days: date | str | None
) -> float | None:
    """How much longer this week's catch had to build up. None if a week was not observed, which is no zero.

    A sticky liner goes on catching while the trap is blind, and a light trap's sheet does not. So this takes
    whichever makes a rise less likely: the days between photos, or the hours observed.
    """
    last, last_before, last_earlier, first = (day and date.fromisoformat(str(day)) for day in days)
    if not (last and last_before and first):
        return None
    days_before = (last_before - last_earlier).days if last_earlier else (last_before - first).days + 1
    by_days = (last - last_before).days / days_before
    return max(by_days, (seconds or 0) / seconds_before) if seconds_before else by_days
