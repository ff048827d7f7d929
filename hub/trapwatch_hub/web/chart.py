"""The figures behind a trap's chart and its table of weeks. static/trap.js draws them."""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, select

from trapwatch_core.protocol.messages import RuleState
from trapwatch_core.protocol.windows import is_in_window
from trapwatch_hub.database import AnyRow
from trapwatch_hub.history import Period, by_week
from trapwatch_hub.schema import catches, liners
from trapwatch_hub.summary import Summary, window_of
from trapwatch_hub.tallies import DAY, midnight, monday_of

_LONGEST_WINDOW = 31  # days: a rule's running sum is drawn up to this length
_ROLES = ("pest", "beneficial", "other")


class Subject(NamedTuple):
    """What one chart counts: a label, or all labels of a role that a rule is about."""

    name: str
    role: str
    labels: frozenset[str]
    rules: list[RuleState]


def labels_of(trap: Summary) -> list[str]:
    """Those that matter most first."""
    over = {rule.label for rule in trap.raised}

    def rank(label: str) -> tuple[bool, int, int, str]:
        role = (*_ROLES, trap.roles[label]).index(trap.roles[label])
        return label not in over, role, -trap.totals.get(label, 0), label

    return sorted(trap.labels, key=rank)


def subjects_of(trap: Summary) -> list[Subject]:
    rules = [rule for rule in trap.rules if rule.type == "count"]
    labels = labels_of(trap)
    subjects = [
        Subject(label, trap.roles[label], frozenset([label]), [rule for rule in rules if rule.label == label])
        for label in labels
    ]
    for role in _ROLES:
        if on_role := [rule for rule in rules if rule.label is None and rule.role == role]:
            counted = frozenset(label for label in labels if trap.roles[label] == role)
            subjects.insert(0, Subject(f"all {role} insects", role, counted, on_role))
    return sorted(subjects, key=lambda subject: not any(rule.raised for rule in subject.rules))


def chart_of(
    db: Connection,
    trap: Summary,
    subject: Subject,
    other: Subject | None,
    days: Sequence[Period],
    weekly: bool,
    treatments: Sequence[AnyRow],
) -> dict[str, object]:
    """`other` is drawn beside the subject, as a predator is beside its pest."""
    periods, first, last = by_week(days) if weekly else days, days[0].start, days[-1].start
    changes = select(liners.c.time).where(liners.c.trap == trap.name, liners.c.reason != "first")
    changes = changes.where(liners.c.time >= midnight(first, trap.zone))

    def period_of(day: date) -> date:
        return monday_of(day) if weekly else day

    liner_days = {period_of(time.astimezone(trap.zone).date()) for time in db.scalars(changes)}
    ends = [min(period.start + 6 * DAY * weekly, last) for period in periods]
    thresholds = []
    for rule in subject.rules:
        window = window_of(rule) or DAY / 2
        # A threshold is drawn only beside a count over the same length of time.
        if (window / DAY).is_integer() and window <= _LONGEST_WINDOW * DAY:
            sums = _running_sums(db, trap, subject, rule, window, ends)
            values = [one if period.observed else None for one, period in zip(sums, periods, strict=True)]
            thresholds.append({"value": rule.threshold, "window": rule.window, "sums": values})
    return {
        "role": subject.role,
        "weekly": weekly,
        "dates": [f"{period.start.day} {period.start:%b}" for period in periods],
        "is_unfinished": weekly and last.weekday() < 6,
        "counts": [period.count(subject.labels) for period in periods],
        "between": [bool(period.hours) and not period.observed for period in periods],
        "hours": [round(period.hours, 1) if period.observed else 0 for period in periods],
        "liners": [period.start in liner_days for period in periods],
        "treatments": [
            [[x.kind, x.text] for x in treatments if period_of(x.day) == one.start] for one in periods
        ],
        "other": other
        and {"name": other.name, "role": other.role, "counts": [x.count(other.labels) for x in periods]},
        "thresholds": thresholds,
    }


def _running_sums(
    db: Connection, trap: Summary, subject: Subject, rule: RuleState, window: timedelta, days: Sequence[date]
) -> list[int]:
    """What the rule counted at the end of each day. Its last look gives the count that it has now."""
    ends, catch = [midnight(day + DAY, trap.zone) for day in days], catches.c
    own = catch.trap == trap.name, catch.time.between(ends[0] - window, ends[-1])
    rows = db.execute(select(*catch["time", "arrived_after", "label"]).where(*own).order_by(catch.time)).all()
    rows = [row for row in rows if row.label in subject.labels]
    times = [row.time for row in rows]

    def count(end: datetime) -> int:
        if trap.last_seen and trap.last_seen < end:
            return rule.count
        near = rows[bisect_left(times, end - window) : bisect_left(times, end)]
        return sum(is_in_window(time, after, window, end - timedelta.resolution) for time, after, _ in near)

    return [count(end) for end in ends]
