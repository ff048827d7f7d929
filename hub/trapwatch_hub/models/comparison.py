"""A new model against the one before, on reviewed crops whose card neither had learnt from."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from pydantic import BaseModel
from sqlalchemy import Connection, select

from trapwatch_core.model.bundle import SPECIES
from trapwatch_core.protocol.messages import RuleState
from trapwatch_hub import overview, schema
from trapwatch_hub.database import AnyRow, among, utc_now
from trapwatch_hub.schema import catches
from trapwatch_hub.summary import WEEK, subject_of, window_of

# A model is called worse only for a change of at least this many crops, and this share of them.
_FEWEST, _RECALL_LOST, _FALSE_PESTS_GAINED = 2, 0.05, 0.005


class Judged(NamedTuple):
    catch: AnyRow  # with a person's label
    before: str
    after: str


class Change(BaseModel):
    total: int
    before: int
    after: int


class AlertChange(BaseModel):
    trap: str
    liner: int
    rule: str
    is_due: bool  # by the reviewed labels
    after: bool  # and before, the opposite


class Comparison(BaseModel):
    old: str
    cards: int
    named: dict[str, Change]  # by species
    false_pests: Change
    alerts: list[AlertChange]
    warnings: list[str]
    notes: list[str]


def compare(
    db: Connection,
    old: str,
    judged: Sequence[Judged],
    roles_before: Mapping[str, str],
    roles_after: Mapping[str, str],
    notes: list[str],
) -> Comparison:
    named, roles = {}, {**roles_before, **roles_after}
    for label in sorted({one.catch.label for one in judged if one.catch.role in SPECIES}):
        own = [one for one in judged if one.catch.label == label]
        named[label] = Change(
            total=len(own),
            before=sum(x.before == label for x in own),
            after=sum(x.after == label for x in own),
        )
    harmless = [one for one in judged if one.catch.role != "pest"]
    false = Change(
        total=len(harmless),
        before=sum(roles.get(one.before) == "pest" for one in harmless),
        after=sum(roles.get(one.after) == "pest" for one in harmless),
    )
    alerts = list(_changed_alerts(db, judged, roles))
    warnings = [
        f"It names fewer of the {label}: {change.after} of {change.total}, down from {change.before}."
        for label, change in named.items()
        if change.before - change.after >= max(_FEWEST, _RECALL_LOST * change.total)
    ]
    if false.after - false.before >= max(_FEWEST, _FALSE_PESTS_GAINED * false.total):
        warnings.append(f"It takes more other things for pests: {false.after}, up from {false.before}.")
    if wrong := Counter(one.is_due for one in alerts if one.after != one.is_due):
        warnings.append(
            f"It would have missed {wrong[True]} alerts, and raised {wrong[False]} needless ones."
        )
    if lost := [
        label for label, role in roles_before.items() if role in SPECIES and label not in roles_after
    ]:
        warnings.append(f"It no longer knows {', '.join(lost)}.")
    cards = len({(one.catch.trap, one.catch.epoch, one.catch.liner) for one in judged})
    return Comparison(
        old=old, cards=cards, named=named, false_pests=false, alerts=alerts, warnings=warnings, notes=notes
    )


def _changed_alerts(
    db: Connection, judged: Sequence[Judged], roles: Mapping[str, str]
) -> Iterator[AlertChange]:
    """By each trap's count rules as they are today. A catch that no one has reviewed keeps its label."""
    by_number, by_card = {one.catch.number: one for one in judged}, defaultdict(list)
    for one in judged:
        by_card[one.catch.trap, one.catch.liner].append(one.catch.time)
    chosen = among(db, schema.traps.c.name, {trap for trap, _ in by_card})
    rules = {
        summary.name: _count_rules(summary.rules, roles)
        for summary in overview.outline(db, utc_now(), chosen)
    }
    for (trap, liner), times in sorted(by_card.items()):
        for rule in rules[trap]:
            window = window_of(rule) or WEEK
            near = catches.c.trap == trap, catches.c.time.between(min(times) - window, max(times))
            rows = db.execute(
                select(*catches.c["number", "time", "label"]).where(*near).order_by(catches.c.time)
            ).all()
            versions = zip(
                *(
                    (x.label, *by_number[x.number][1:]) if x.number in by_number else (x.label,) * 3
                    for x in rows
                ),
                strict=True,
            )
            is_due, before, after = (
                _peak(
                    [x.time for x, y in zip(rows, labels, strict=True) if _counts(rule, y, roles)],
                    min(times),
                    window,
                )
                >= rule.threshold
                for labels in versions
            )
            if before != after:
                name = f"{subject_of(rule)}: {rule.threshold} in {rule.window}"
                yield AlertChange(trap=trap, liner=liner, rule=name, is_due=is_due, after=after)


def _count_rules(rules: Sequence[RuleState], roles: Mapping[str, str]) -> list[RuleState]:
    """A trap with no rules of its own will alert at a new pest's first catch."""
    counting = [rule for rule in rules if rule.type == "count"]
    if default := next((rule for rule in counting if rule.source == "default"), None):
        new = {label for label, role in roles.items() if role == "pest"} - {rule.label for rule in counting}
        counting += [default.model_copy(update={"label": label}) for label in sorted(new)]
    return counting


def _counts(rule: RuleState, label: str, roles: Mapping[str, str]) -> bool:
    return label == rule.label if rule.label else roles.get(label) == rule.role


def _peak(times: list[datetime], since: datetime, window: timedelta) -> int:
    return max(
        (bisect_right(times, x) - bisect_right(times, x - window) for x in times if x >= since), default=0
    )
