"""One week, from Monday to Sunday, for a block or the whole farm."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, func, select

from trapwatch_core.model.bundle import SPECIES
from trapwatch_core.protocol.messages import RuleState
from trapwatch_hub import overview
from trapwatch_hub.database import AnyRow, rows_of
from trapwatch_hub.farm import blocks, treatments
from trapwatch_hub.history import Period
from trapwatch_hub.schema import daily_counts, daily_effort, totals, traps
from trapwatch_hub.summary import WEEK, Finding, Summary, subject_of, window_of
from trapwatch_hub.tallies import DAY
from trapwatch_hub.wording import days


@dataclass(frozen=True)
class Line:
    subject: str
    count: int | None  # None: not observed
    before: int | None
    rules: list[RuleState]

    @property
    def is_over(self) -> bool:
        """Only a threshold for a week can be held against a week's count."""
        return any(window_of(rule) == WEEK and (self.count or 0) >= rule.threshold for rule in self.rules)

    @property
    def change(self) -> str:
        if self.count is None or self.before is None:
            return ""
        return f"{self.count - self.before:+}" if self.count != self.before else "same"


class TrapWeek(NamedTuple):
    trap: Summary
    week: Period
    lines: list[Line]


@dataclass(frozen=True)
class Report:
    block: str  # empty for the farm
    monday: date
    traps: list[TrapWeek]
    treatments: list[AnyRow]
    service: list[tuple[Summary, list[Finding]]]  # as it is now

    @property
    def title(self) -> str:
        return f"{self.block or 'The farm'}, {days(self.monday, self.monday + 6 * DAY)}"


def in_use(db: Connection, block: str) -> ColumnElement[bool]:
    return and_(~traps.c.retired, blocks.holds(blocks.find(db, block)) if block else overview.ALL)


def weeks_of(db: Connection, chosen: ColumnElement[bool], monday: date) -> defaultdict[str, Period]:
    """That week of each chosen trap."""
    found: defaultdict[str, Period] = defaultdict(lambda: Period(monday))
    counts, effort, sunday = daily_counts.c, daily_effort.c, monday + 6 * DAY
    its = counts.trap == totals.c.trap, counts.label == totals.c.label, counts.day.between(monday, sunday)
    caught = select(func.sum(counts.caught)).where(*its).scalar_subquery()
    for trap, label, count in rows_of(
        db, select(totals.c.trap, totals.c.label, caught).join(traps).where(chosen)
    ):
        if count:
            found[trap].caught[label], found[trap].photo_days = int(count), 1
    seen = traps.outerjoin(
        daily_effort, and_(effort.trap == traps.c.name, effort.day.between(monday, sunday))
    )
    query = select(traps.c.name, func.sum(effort.seconds), func.max(effort.photos)).select_from(seen)
    for trap, seconds, photos in rows_of(db, query.where(chosen).group_by(traps.c.name)):
        found[trap].hours = min((seconds or 0) / 3600, 169)
        found[trap].photo_days |= bool(photos)
    return found


def report_of(db: Connection, block: str, monday: date, now: datetime) -> Report:
    chosen = in_use(db, block)
    summaries = sorted(
        overview.summarise(db, now, chosen, with_totals=False), key=lambda x: (x.block, x.title)
    )
    weeks, before = weeks_of(db, chosen, monday), weeks_of(db, chosen, monday - WEEK)
    own = [TrapWeek(x, weeks[x.name], list(_lines(x, weeks[x.name], before[x.name]))) for x in summaries]
    places = {(x.name, None) for x in summaries} | {(None, x.block) for x in summaries}
    done = [
        row for row in treatments.between(db, monday, monday + 6 * DAY) if (row.trap, row.block) in places
    ]
    troubles = [
        (x, [f for f in x.findings if f.status in ("blind", "offline", "service due")]) for x in summaries
    ]
    return Report(block and blocks.find(db, block), monday, own, done, [one for one in troubles if one[1]])


def _lines(trap: Summary, week: Period, before: Period) -> Iterator[Line]:
    def line(subject: str, labels: Collection[str]) -> Line:
        return Line(subject, week.count(labels), before.count(labels), rules.get(subject, []))

    rules: dict[str, list[RuleState]] = {}
    for rule in trap.rules:
        if rule.type == "count":
            rules.setdefault(subject_of(rule), []).append(rule)
    for subject, (rule, *_) in rules.items():
        yield line(subject, trap.counted_by(rule, {*week.caught, *before.caught}))
    for label in sorted({*week.caught, *before.caught} - rules.keys()):
        if trap.roles.get(label, "pest") in SPECIES:
            yield line(label, [label])


def in_words(report: Report) -> str:
    """For a message, which also links to the page."""
    over = [
        f"{x.trap.title}: {line.subject} {line.count}"
        for x in report.traps
        for line in x.lines
        if line.is_over
    ]
    unseen = [x.trap.title for x in report.traps if not x.week.observed]
    parts = {
        "Over a weekly threshold": over,
        "Not observed": unseen,
        "Needing service": [trap.title for trap, _ in report.service],
        "Treatments": [f"{row.kind} {row.text}".strip() for row in report.treatments],
    }
    more = {name: f"; and {len(own) - 20} more" * (len(own) > 20) for name, own in parts.items()}
    return "\n".join(f"{name}: {'; '.join(own[:20]) or 'none'}{more[name]}" for name, own in parts.items())
