"""How each trap is doing, worst first."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Any, Literal, NamedTuple, get_args
from zoneinfo import ZoneInfo

from sqlalchemy import ColumnElement, Connection, Executable, and_, distinct, func, select, true

from trapwatch_core.protocol.messages import RuleState, State
from trapwatch_core.protocol.windows import parse_window
from trapwatch_hub import traps
from trapwatch_hub.database import AnyRow
from trapwatch_hub.intake import senders
from trapwatch_hub.intake.sequences import size_of
from trapwatch_hub.schema import alerts, daily_counts, daily_effort, epochs, totals
from trapwatch_hub.schema import traps as trap_rows
from trapwatch_hub.tallies import DAY, DEBRIS
from trapwatch_hub.wording import ago, plural

Status = Literal["over threshold", "rising", "blind", "offline", "service due", "fine"]
STATUSES: tuple[Status, ...] = get_args(Status)
ALL = true()
_SILENCE = timedelta(minutes=15)  # a live trap reports every minute
_UNSEEN = timedelta(days=2)
_RISE_FACTOR, _RISE_AT_LEAST = 1.5, 3
_RAISED = {
    "count": "{0}: {1.count} in {1.window}, threshold {1.threshold}",
    "first": "{0}: has arrived, {1.count} this season",
    "ratio": "{0}: {1.count} in {1.window}, with too few beneficials",
    "unknown-surge": "{0}: {1.count} in {1.window}, more than usual",
}
_SERVICE = {
    "liner-full": "The liner is full",
    "liner-due": "The liner is due for a change",
    "lure-due": "The lure is due for a change",
    "disk-low": "Its disk is nearly full",
    "ledger-lost": "It lost its records, so what was on the liner may be counted twice",
}


class Finding(NamedTuple):
    status: Status
    text: str


@dataclass
class Summary:
    name: str
    row: AnyRow  # of `traps`
    state: State | None
    zone: ZoneInfo
    today: date
    totals: dict[str, int] = field(default_factory=dict)
    roles: dict[str, str] = field(default_factory=dict)
    this_week: dict[str, int] = field(default_factory=dict)  # today and the six days before
    week_before: dict[str, int] = field(default_factory=dict)
    days_observed: tuple[int, int] = (0, 0)  # in those two weeks
    raised: list[RuleState] = field(default_factory=list)
    service: list[str] = field(default_factory=list)
    namesakes: list[AnyRow] = field(default_factory=list)  # of `senders`, if several use this id
    missing: int = 0  # messages of its present ledger
    lost: int = 0  # messages of earlier ledgers, which it cannot send again
    findings: list[Finding] = field(default_factory=list)

    @property
    def status(self) -> Status:
        return self.findings[0].status if self.findings else "fine"

    @property
    def labels(self) -> set[str]:
        """What the trap can name, or has caught."""
        known = self.state.roles if self.state else {}
        return {label for label, role in known.items() if role != DEBRIS} | self.totals.keys()

    @property
    def pests_this_week(self) -> int | None:
        """None if the trap saw nothing, which is not the same as none."""
        if not self.days_observed[0] and not self.this_week:
            return None
        return sum(count for label, count in self.this_week.items() if self.roles[label] == "pest")


def window_of(rule: RuleState) -> timedelta | None:
    with suppress(ValueError):
        return parse_window(rule.window)
    return None


def summarise_one(db: Connection, name: str, now: datetime) -> Summary:
    (summary,) = summarise(db, now, trap_rows.c.name == traps.find(db, name).name)
    return summary


def summarise(db: Connection, now: datetime, chosen: ColumnElement[bool] = ALL) -> list[Summary]:
    found = _outlines(db, now, chosen)
    _add_weeks(db, found, chosen)
    _add_gaps(db, found)
    for summary in found.values():
        summary.findings = sorted(_findings(summary, now), key=lambda one: STATUSES.index(one.status))
    return sorted(found.values(), key=_urgency)


def outline(db: Connection, now: datetime, chosen: ColumnElement[bool] = ALL) -> list[Summary]:
    """Quicker: with labels, totals and alerts only."""
    return sorted(_outlines(db, now, chosen).values(), key=_urgency)


def _outlines(db: Connection, now: datetime, chosen: ColumnElement[bool]) -> dict[str, Summary]:
    found = {}
    for row in db.execute(select(trap_rows).where(chosen)).all():
        zone = ZoneInfo(row.timezone)
        found[row.name] = Summary(row.name, row, traps.state_of(row), zone, now.astimezone(zone).date())
    for summary, (label, role, caught) in _rows(db, found, select(totals).join(trap_rows).where(chosen)):
        summary.roles[label] = role
        if caught:
            summary.totals[label] = caught
    for summary in found.values():
        summary.roles |= summary.state.roles if summary.state else {}
    _add_alerts(db, found, chosen)
    _add_namesakes(db, found, now)
    return found


def _rows(
    db: Connection, found: dict[str, Summary], query: Executable
) -> list[tuple[Summary, Sequence[Any]]]:
    """For a query whose first column names a trap. One that was first heard a moment ago is left out."""
    return [(found[row[0]], row[1:]) for row in db.execute(query).all() if row[0] in found]


def _add_weeks(db: Connection, found: dict[str, Summary], chosen: ColumnElement[bool]) -> None:
    zones_by_today = defaultdict(set)
    for summary in found.values():
        zones_by_today[summary.today].add(summary.zone.key)
    counts, effort = daily_counts.c, daily_effort.c
    caught = select(func.coalesce(func.sum(counts.caught), 0))
    caught = caught.where(counts.trap == totals.c.trap, counts.label == totals.c.label)
    seen = select(func.count(distinct(effort.day))).where(effort.trap == trap_rows.c.name)
    for today, zones in zones_by_today.items():
        weeks = (today - 6 * DAY, today), (today - 13 * DAY, today - 7 * DAY)
        here = chosen, trap_rows.c.timezone.in_(zones)
        sums = [caught.where(counts.day.between(*week)).scalar_subquery() for week in weeks]
        by_label = select(totals.c.trap, totals.c.label, totals.c.role, *sums).join_from(totals, trap_rows)
        for summary, (label, role, this_week, week_before) in _rows(db, found, by_label.where(*here)):
            summary.roles.setdefault(label, role)
            summary.week_before[label] = int(week_before)
            if this_week:
                summary.this_week[label] = int(this_week)
        days = [seen.where(effort.day.between(*week)).scalar_subquery() for week in weeks]
        for summary, (this_week, week_before) in _rows(
            db, found, select(trap_rows.c.name, *days).where(*here)
        ):
            summary.days_observed = this_week, week_before


def _add_alerts(db: Connection, found: dict[str, Summary], chosen: ColumnElement[bool]) -> None:
    """The trap's state, and on top of it the alerts that the state does not know of yet."""
    later = defaultdict(list)
    # Higher numbers than the ledger has now are from before it was restored.
    last_seq = select(epochs.c.last_seq).where(
        epochs.c.trap == alerts.c.trap, epochs.c.name == alerts.c.epoch
    )
    after_state = and_(
        alerts.c.trap == trap_rows.c.name,
        alerts.c.epoch == trap_rows.c.epoch,
        alerts.c.seq > trap_rows.c.state_seq,
        alerts.c.seq <= last_seq.scalar_subquery(),
    )
    # An outer join makes SQLite start from the traps, and not read every alert there ever was.
    # Its rows of nulls land under the name None, where nothing looks.
    query = select(alerts).select_from(trap_rows.outerjoin(alerts, after_state)).where(chosen)
    for alert in db.execute(query.order_by(alerts.c.seq)).mappings():
        later[alert["trap"]].append(alert)
    for name, summary in found.items():
        state = summary.state
        rules = {rule.rule: rule for rule in state.rules} if state else {}
        service = dict.fromkeys(state.health.service if state else (), True)
        for alert in later[name]:
            raised = alert["state"] == "raised"
            if alert["type"] == "service":
                service[alert["rule"]] = raised
            else:
                rules[alert["rule"]] = RuleState.model_validate(
                    {**alert, "role": alert["role"] or "other", "raised": raised}
                )
        summary.raised = [rule for rule in rules.values() if rule.raised and rule.type != "service"]
        summary.service = [rule for rule, raised in service.items() if raised]


def _add_namesakes(db: Connection, found: dict[str, Summary], now: datetime) -> None:
    """The latest state under a name must not hide the alerts of another trap with that name."""
    for name, rows in senders.sharing_a_name(db, now).items():
        if not (summary := found.get(name)) or not summary.state:
            continue
        summary.namesakes = [row for row in rows if any(senders.take_turns(row, other) for other in rows)]
        for row in rows:
            is_live = row in summary.namesakes or now - row.last_heard <= _SILENCE
            if is_live and row.client != senders.client_of(summary.state):
                shown = {rule.rule for rule in summary.raised}
                summary.raised += [RuleState(**rule) for rule in row.raised if rule["rule"] not in shown]


def _add_gaps(db: Connection, found: dict[str, Summary]) -> None:
    for epoch in db.execute(select(epochs).where(epochs.c.ask_at.is_not(None))):
        if summary := found.get(epoch.trap):
            if epoch.name == summary.row.epoch:
                summary.missing += size_of(epoch.missing)
            else:
                summary.lost += size_of(epoch.missing)


def _findings(summary: Summary, now: datetime) -> Iterator[Finding]:
    for rule in summary.raised:
        yield Finding("over threshold", _RAISED[rule.type].format(rule.label or f"{rule.role} insects", rule))
    over = {rule.label for rule in summary.raised if rule.type == "count"}
    for label, count in summary.this_week.items():
        if summary.roles[label] == "pest" and label not in over and _is_rising(summary, label):
            yield Finding("rising", f"{label}: {count} in 7 days, up from {summary.week_before[label]}")

    health = summary.state.health if summary.state else None
    offline = summary.row.online is False or now - summary.row.last_heard > _SILENCE
    if offline:
        heard = f"Last heard {ago(summary.row.last_heard, now)}"
        last_frame = health and health.last_frame
        yield Finding("offline", f"Offline, last photo {ago(last_frame, now)}" if last_frame else heard)
    if health and health.blind:
        yield Finding("blind", f"Cannot see: {health.blind}")
    elif "blind" in summary.service:
        yield Finding("blind", "Cannot see")
    elif health and not offline and health.last_seen and now - health.last_seen > _UNSEEN:
        yield Finding("blind", f"Its last usable photo is from {ago(health.last_seen, now)}")
    if summary.missing:
        yield Finding("blind", f"Counts may be low: waiting for {plural(summary.missing, 'message')}")
    if summary.namesakes:
        hosts = " and ".join(f"{row.host} ({ago(row.last_heard, now)})" for row in summary.namesakes)
        yield Finding("blind", f"The id '{summary.name}' is used by {hosts}: give each trap its own")
    for rule_name in summary.service:
        if rule_name != "blind":
            yield Finding("service due", _SERVICE.get(rule_name, rule_name))
    for refusal in health.delivery if health else ():
        yield Finding("service due", f"The broker refuses {refusal}")


def _is_rising(summary: Summary, label: str) -> bool:
    """Against the week before, scaled to as many observed days. A week that was not observed is no zero."""
    days, days_before = summary.days_observed
    before = summary.week_before[label]
    if not days_before and not any(summary.week_before.values()):
        return False
    expected = before * days / days_before if days and days_before else before
    return summary.this_week[label] >= max(_RISE_FACTOR * expected, before + _RISE_AT_LEAST)


def _urgency(summary: Summary) -> tuple[int, float, int, str]:
    excess = max((rule.count / max(rule.threshold, 1) for rule in summary.raised), default=0)
    return STATUSES.index(summary.status), -excess, -(summary.pests_this_week or 0), summary.name


def pests_by_day(db: Connection, summaries: Sequence[Summary], days: int) -> dict[str, list[int | None]]:
    """Each trap's latest days, oldest first. None is a day that was not observed."""
    if not summaries:
        return {}
    roles = {summary.name: summary.roles for summary in summaries}
    first = min(summary.today for summary in summaries) - days * DAY
    counts, effort = daily_counts.c, daily_effort.c
    seen = select(effort.trap, effort.day).where(effort.trap.in_(roles), effort.day > first)
    pests = Counter({(row.trap, row.day): 0 for row in db.execute(seen).all()})
    # Through the totals, which lead straight to each label's latest days.
    query = select(counts.trap, counts.day, counts.label, counts.caught).join_from(
        totals, daily_counts, and_(counts.trap == totals.c.trap, counts.label == totals.c.label)
    )
    query = query.where(totals.c.trap.in_(roles), counts.day > first, counts.caught > 0)
    for trap, day, label, caught in db.execute(query).all():
        pests[trap, day] += caught if roles[trap].get(label) == "pest" else 0
    return {
        summary.name: [
            pests.get((summary.name, summary.today - back * DAY)) for back in reversed(range(days))
        ]
        for summary in summaries
    }
