"""The figures behind a trap's chart and its table of weeks. static/trap.js draws them."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from trapwatch_core.protocol.messages import RuleState
from trapwatch_hub.history import Period, by_week
from trapwatch_hub.overview import Summary, window_of
from trapwatch_hub.tallies import DAY, monday_of

LONGEST_WINDOW = 31  # days: a rule's running sum is drawn up to this length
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
    rules = [rule for rule in (trap.state.rules if trap.state else ()) if rule.type == "count"]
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
    subject: Subject, days: Sequence[Period], first: date, weekly: bool, liner_days: set[date]
) -> dict[str, object]:
    """`days` must begin LONGEST_WINDOW before `first`, the first day that is shown."""
    shown = [day for day in days if day.start >= first]
    periods = by_week(shown) if weekly else shown
    changes = {monday_of(day) for day in liner_days} if weekly else liner_days
    chart: dict[str, object] = {
        "role": subject.role,
        "weekly": weekly,
        "dates": [f"{period.start.day} {period.start:%b}" for period in periods],
        "counts": [period.count(subject.labels) for period in periods],
        "hours": [round(period.hours, 1) for period in periods],
        "liners": [period.start in changes for period in periods],
    }
    thresholds = []
    for rule in subject.rules:
        length = (window_of(rule) or DAY / 2) / DAY
        # A threshold is drawn only beside a count over the same length of time.
        if length == (7 if weekly else 1):
            thresholds.append({"value": rule.threshold, "window": rule.window, "sums": None})
        elif length.is_integer() and length <= LONGEST_WINDOW:
            sums = _running_sums(subject, days, int(length))
            ends = [min(period.start + 6 * DAY * weekly, shown[-1].start) for period in periods]
            values = [
                sums[end] if period.observed else None for end, period in zip(ends, periods, strict=True)
            ]
            thresholds.append({"value": rule.threshold, "window": rule.window, "sums": values})
    return chart | {"thresholds": thresholds}


def _running_sums(subject: Subject, days: Sequence[Period], length: int) -> dict[date, int]:
    counts = [day.count(subject.labels) or 0 for day in days]
    return {day.start: sum(counts[max(0, at + 1 - length) : at + 1]) for at, day in enumerate(days)}
