"""Raises one alert for each episode of a rule, and clears it. All of it is in the caller's transaction."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from trapwatch_core.model.labels import LabelEdits
from trapwatch_core.protocol.messages import Alert, RuleState
from trapwatch_core.protocol.rules import RuleSettings
from trapwatch_core.protocol.windows import parse_window
from trapwatch_edge.alerts.rules import Rule, resolve_rules, with_overrides
from trapwatch_edge.storage import Ledger
from trapwatch_edge.trap_settings import TrapSettings

_OUTBREAK_COUNT = 10
_OUTBREAK_STARTS, _OUTBREAK_LASTS = 3, 1.5  # times the catch of the span before
_WEEK = timedelta(days=7)


class _Standing(NamedTuple):
    """A rule with its count."""

    key: str
    state: RuleState
    message: str

    @property
    def is_reached(self) -> bool:
        """With no beneficial that the model can name, a ratio would always be too high."""
        return self.state.count >= self.state.threshold and not (
            self.state.idle and self.state.type == "ratio"
        )


class Alerts:
    def __init__(
        self,
        settings: TrapSettings,
        hub_rules: Sequence[RuleSettings],
        roles: Mapping[str, str],
        ledger: Ledger,
    ) -> None:
        """`roles` are by the model's own labels."""
        self._settings, self._hub_rules, self._ledger = settings, hub_rules, ledger
        self._edits = ledger.note(LabelEdits)
        self.model_roles = self._edits.apply_to_roles(roles)

    def roles(self) -> dict[str, str]:
        """Also of labels that a person, or an earlier model, gave to a catch."""
        others = self._edits.apply_to_roles(
            with_overrides(self._ledger.catches.roles(), self._settings.roles)
        )
        return self.model_roles | {
            label: role for label, role in others.items() if label not in self.model_roles
        }

    def _rules(self) -> list[Rule]:
        return resolve_rules(self._settings.rules, self._hub_rules, self.roles(), self._edits)

    def check(self, now: datetime, waiting: Callable[[], Counter[str]], told: datetime | None = None) -> None:
        """`waiting` gives the insects that the next frame will probably confirm.

        `now` is the time of the last frame. `told` is that of a command, and dates what it clears.
        """
        self._end_seasons(now)
        standings = list(self._standings(now))
        if self._follow_edits(standings, now):
            standings = list(self._standings(now))
        raised = self._ledger.open_alerts()
        changed = [one for one in standings if one.is_reached != (one.key in raised)]
        # An episode does not end for the one frame that its next catch waits to be confirmed.
        is_ending = any(not one.is_reached for one in changed)
        held = {one.key for one in self._standings(now, waiting()) if one.is_reached} if is_ending else set()
        for key, state, message in changed:
            fields = state.model_dump(exclude={"raised", "source", "idle"})
            if key not in raised:
                self._ledger.add_alert(key, now, state="raised", message=message, **fields)
            elif key not in held:
                fields["rule"] = raised[key].rule  # its name before any edit, by which receivers know it
                self._ledger.add_alert(key, max(told or now, now), state="cleared", message=message, **fields)

    def states(self, now: datetime) -> list[RuleState]:
        """An outbreak's threshold moves with the catch, so it is shown only while it is raised."""
        return [one.state for one in self._standings(now) if one.state.raised or not _is_outbreak(one.state)]

    def _end_seasons(self, now: datetime) -> None:
        """A new season's first catch is news, even if no frame between the two seasons showed none."""
        raised = self._ledger.open_alerts()
        for rule in self._rules():
            if rule.settings.type == "first" and (alert := raised.get(rule.key)):
                start = rule.season_start(now, self._settings.zone) + timedelta.resolution
                if alert.time < start:
                    ended = {
                        "state": "cleared",
                        "count": 0,
                        "message": f"{rule.subject}: a new season has begun",
                    }
                    self._ledger.add_alert(
                        rule.key, start, **alert.model_dump(exclude={"time", "id"}) | ended
                    )

    def _follow_edits(self, standings: list[_Standing], now: datetime) -> bool:
        """An alert whose rule was edited goes on under the new one. Returns whether there were any."""
        raised = self._ledger.open_alerts()
        free = sorted((one for one in standings if one.key not in raised), key=lambda one: not one.is_reached)
        keys = {one.key for one in standings}
        orphans = {key: alert for key, alert in raised.items() if key not in keys and alert.type != "service"}
        for key, alert in orphans.items():
            renamed = alert.model_copy(update={"label": alert.label and self._edits.name_of(alert.label)})
            if heir := next((one for one in free if _subject(one.state) == _subject(renamed)), None):
                free.remove(heir)
                self._ledger.rename_alert(key, heir.key)
            else:
                cleared = {"state": "cleared", "message": f"the rule '{alert.rule}' was removed"}
                self._ledger.add_alert(key, now, **alert.model_dump(exclude={"time", "id"}) | cleared)
        return bool(orphans)

    def _standings(self, now: datetime, extra: Counter[str] | None = None) -> Iterator[_Standing]:
        raised, roles, catches = self._ledger.open_alerts(), self.roles(), self._ledger.catches
        for rule in self._rules():
            if rule.settings.type == "first":
                counts = Counter(catches.between(rule.season_start(now, self._settings.zone), now))
            else:
                counts = Counter(catches.in_window(parse_window(rule.settings.window), now))
            counts.update(extra)
            state = RuleState(
                type=rule.settings.type,
                rule=rule.name,
                label=rule.label,
                role=rule.role,
                count=rule.count(counts, roles),
                threshold=rule.threshold(counts, roles),
                window=rule.window,
                raised=rule.key in raised,
                source=rule.source,
                idle=rule.is_idle(self.model_roles),
            )
            yield _Standing(rule.key, state, rule.message(counts, roles))
            if rule.source == "default" and (first := raised.get(rule.key)):
                yield self._outbreak(rule, state, now, now - first.time, f"{rule.key}, outbreak" in raised)

    def _outbreak(
        self, rule: Rule, first: RuleState, now: datetime, age: timedelta, is_raised: bool
    ) -> _Standing:
        """A trickle keeps the first-catch alert raised for good, so a sharp rise gets an alert of its own."""

        def caught(span: timedelta) -> int:
            return self._ledger.catches.in_window(span, now).get(str(rule.label), 0)

        lately = caught(min(max(age, timedelta(0)) / 2, _WEEK))
        before = caught(min(age + timedelta(days=1), 2 * _WEEK)) - lately
        needed = max(_OUTBREAK_COUNT, round((_OUTBREAK_LASTS if is_raised else _OUTBREAK_STARTS) * before))
        name, threshold = f"{rule.subject}: outbreak", first.count - lately + needed
        state = first.model_copy(update={"rule": name, "threshold": threshold, "raised": is_raised})
        trend = "rising fast" if lately >= needed else "no longer rising fast"
        message = f"{rule.subject}: {first.count} caught in {first.window}, and {trend}"
        return _Standing(f"{rule.key}, outbreak", state, message)


def _subject(rule: RuleState | Alert) -> tuple[object, ...]:
    return rule.type, rule.label or rule.role, _is_outbreak(rule)


def _is_outbreak(rule: RuleState | Alert) -> bool:
    return rule.rule.endswith(": outbreak")
