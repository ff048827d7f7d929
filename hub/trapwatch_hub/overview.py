"""How each trap is doing, worst first."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from sqlalchemy import ColumnElement, Connection, and_, func, select, true

from trapwatch_core.model.labels import LabelEdits
from trapwatch_core.protocol.messages import RuleState
from trapwatch_hub import commands, history, traps
from trapwatch_hub.database import among, rows_of
from trapwatch_hub.findings import SILENCE, findings_of
from trapwatch_hub.intake import senders
from trapwatch_hub.intake.sequences import size_of
from trapwatch_hub.schema import alerts, catches, daily_counts, daily_effort, epochs, totals, trap_details
from trapwatch_hub.schema import traps as trap_rows
from trapwatch_hub.settings import label_edits
from trapwatch_hub.summary import STATUSES, WEEK, Summary, window_of
from trapwatch_hub.tallies import DAY
from trapwatch_hub.trends import add_trends

ALL = true()


def summarise_one(db: Connection, name: str, now: datetime) -> Summary:
    (summary,) = summarise(db, now, trap_rows.c.name == traps.find(db, name).name)
    return summary


def summarise(
    db: Connection, now: datetime, chosen: ColumnElement[bool] = ALL, with_totals: bool = True
) -> list[Summary]:
    found = _outlines(db, now, chosen)
    if with_totals:
        for trap, label, role, caught in rows_of(
            db, select(totals).join(trap_rows).where(chosen, totals.c.caught > 0)
        ):
            if summary := found.get(trap):  # one that was first heard a moment ago is left out
                summary.totals[label] = caught
                summary.roles.setdefault(label, role)
    add_trends(db, found, chosen)
    _add_gaps(db, found)
    _count_again(db, {name: summary for name, summary in found.items() if summary.is_ahead})
    for summary in found.values():
        summary.findings = sorted(findings_of(summary, now), key=lambda one: STATUSES.index(one.status))
    return sorted(found.values(), key=lambda summary: urgency(summary, now))


def outline(db: Connection, now: datetime, chosen: ColumnElement[bool] = ALL) -> list[Summary]:
    """Quicker: with what the traps say of themselves, and their alerts."""
    return sorted(_outlines(db, now, chosen).values(), key=lambda summary: urgency(summary, now))


def _outlines(db: Connection, now: datetime, chosen: ColumnElement[bool]) -> dict[str, Summary]:
    found, edits, corrected = {}, label_edits(db), commands.traps_waiting_for(db, "correct")
    present = and_(epochs.c.trap == trap_rows.c.name, epochs.c.name == trap_rows.c.epoch)
    query = select(trap_rows, *trap_details.c["display_name", "block", "crop"], epochs.c.last_seq)
    query = query.select_from(trap_rows.outerjoin(trap_details).outerjoin(epochs, present))
    for row in db.execute(query.where(chosen)).all():
        zone, state = ZoneInfo(row.timezone), traps.state_of(row)
        found[row.name] = summary = Summary(row.name, row, state, zone, now.astimezone(zone).date())
        summary.has_corrections_waiting = row.name in corrected
        summary.is_ahead = not state or row.name in corrected or (row.last_seq or 0) > row.state_seq
        if state:
            _take_state(summary, edits)
    _add_alerts(db, found)
    _add_namesakes(db, found, now)
    return found


def _take_state(summary: Summary, edits: LabelEdits) -> None:
    """The trap's own figures are the ones that its alerts go by."""
    state = summary.state
    assert state
    summary.last_seen, summary.model_roles = state.health.last_seen, traps.model_roles(state, edits)
    # Until it has the corrections, it has yesterday's word on the labels that people gave.
    summary.roles = (
        dict(summary.model_roles) if summary.has_corrections_waiting else edits.apply_to_roles(state.roles)
    )
    summary.this_week, summary.rules = dict(state.last_7_days), state.rules
    if edits.version > (state.labels_version or 0):
        summary.is_ahead = True
        summary.rules = [
            x.model_copy(update={"label": x.label and edits.name_of(x.label)}) for x in state.rules
        ]


def _count_again(db: Connection, ahead: dict[str, Summary]) -> None:
    """The hub knows more than these traps' last states, so it counts as they will."""
    latest = select(func.max(catches.c.time)).where(catches.c.trap == trap_rows.c.name).scalar_subquery()
    ends: dict[timedelta, dict[str, datetime]] = defaultdict(dict)  # by window and trap
    for name, time in db.execute(select(trap_rows.c.name, latest).where(among(db, trap_rows.c.name, ahead))):
        summary = ahead[name]
        summary.last_seen = max(filter(None, (summary.last_seen, time)), default=None)
        if summary.last_seen:
            for window in filter(None, (WEEK, *map(window_of, summary.rules))):
                ends[window][name] = summary.last_seen
    for window, own_ends in ends.items():
        for name, counts in history.in_window(db, window, own_ends).items():
            _take_counts(ahead[name], window, counts)


def _take_counts(summary: Summary, window: timedelta, counts: Counter[tuple[str, str]]) -> None:
    own = Counter[str]()
    for (label, role), count in counts.items():
        summary.roles.setdefault(label, role)
        own[label] += count
    if window == WEEK:
        summary.this_week = dict(own)
    summary.rules = [
        rule.model_copy(update={"count": sum(own[label] for label in summary.counted_by(rule, own))})
        if window_of(rule) == window
        else rule
        for rule in summary.rules
    ]


def _add_alerts(db: Connection, found: dict[str, Summary]) -> None:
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
    ahead = among(db, trap_rows.c.name, (name for name, summary in found.items() if summary.is_ahead))
    query = select(alerts).select_from(trap_rows.outerjoin(alerts, after_state)).where(ahead)
    for alert in db.execute(query.order_by(alerts.c.seq)).mappings():
        later[alert["trap"]].append(alert)
    for name, summary in found.items():
        state = summary.state
        rules = {rule.rule: rule for rule in summary.rules}
        service = dict.fromkeys(state.health.service if state else (), True)
        for alert in later[name]:
            raised = alert["state"] == "raised"
            if alert["type"] == "service":
                service[alert["rule"]] = raised
            else:
                known = vars(rules[alert["rule"]]) if alert["rule"] in rules else {}
                changed = {**alert, "role": alert["role"] or "other", "raised": raised}
                rules[alert["rule"]] = RuleState.model_validate(known | changed)
        summary.rules = [rule for rule in rules.values() if rule.type != "service"]
        summary.service = [rule for rule, raised in service.items() if raised]


def _add_namesakes(db: Connection, found: dict[str, Summary], now: datetime) -> None:
    """The latest state under a name must not hide the alerts of another trap with that name."""
    for name, rows in senders.sharing_a_name(db, now).items():
        if not (summary := found.get(name)) or not summary.state:
            continue
        summary.namesakes = [row for row in rows if any(senders.take_turns(row, other) for other in rows)]
        for row in rows:
            is_live = row in summary.namesakes or now - row.last_heard <= SILENCE
            if is_live and row.client != senders.client_of(summary.state):
                shown = {rule.rule for rule in summary.raised}
                summary.rules += [RuleState(**rule) for rule in row.raised if rule["rule"] not in shown]


def _add_gaps(db: Connection, found: dict[str, Summary]) -> None:
    for epoch in db.execute(select(epochs).where(epochs.c.ask_at.is_not(None))):
        if summary := found.get(epoch.trap):
            if epoch.name == summary.row.epoch:
                summary.missing += size_of(epoch.missing)
            else:
                summary.lost += size_of(epoch.missing)


def urgency(summary: Summary, now: datetime) -> tuple[bool, int, float, int, str]:
    """A trap that has been gone for weeks must not stand above those that need a look today."""
    excess = max((rule.count / max(rule.threshold, 1) for rule in summary.raised), default=0)
    is_gone = now - summary.row.last_heard > 2 * WEEK
    return is_gone, STATUSES.index(summary.status), -excess, -(summary.pests_this_week or 0), summary.name


def pests_by_day(db: Connection, summaries: Sequence[Summary], days: int) -> dict[str, list[int | None]]:
    """Each trap's latest days, oldest first. None is a day that was not observed."""
    if not summaries:
        return {}
    roles = {summary.name: summary.roles for summary in summaries}
    first = min(summary.today for summary in summaries) - days * DAY
    counts, effort = daily_counts.c, daily_effort.c
    seen = select(effort.trap, effort.day).where(
        among(db, effort.trap, roles), effort.day > first, effort.photos > 0
    )
    pests = Counter({(trap, str(day)): 0 for trap, day in rows_of(db, seen)})
    # Through the totals, which lead straight to each label's latest days.
    query = select(counts.trap, counts.day, counts.label, counts.caught).join_from(
        totals, daily_counts, and_(counts.trap == totals.c.trap, counts.label == totals.c.label)
    )
    query = query.where(among(db, totals.c.trap, roles), counts.day > first, counts.caught > 0)
    for trap, day, label, caught in rows_of(db, query):
        pests[trap, str(day)] += caught if roles[trap].get(label) == "pest" else 0
    return {
        summary.name: [
            pests.get((summary.name, str(summary.today - back * DAY))) for back in reversed(range(days))
        ]
        for summary in summaries
    }
