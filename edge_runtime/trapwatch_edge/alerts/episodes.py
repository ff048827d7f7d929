"""Raises one alert for each episode of a rule, and clears it. All of it is in the caller's transaction."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime

from trapwatch_core.protocol.messages import RuleState
from trapwatch_edge.alerts.rules import Rule, default_rules, resolve_rules
from trapwatch_edge.storage import Ledger
from trapwatch_edge.trap_settings import TrapSettings


class Alarm:
    def __init__(self, settings: TrapSettings, roles: Mapping[str, str], ledger: Ledger) -> None:
        """Raises TrapwatchError if the rules do not fit these roles."""
        self._rules = resolve_rules(settings.rules, roles)
        self._has_defaults = not settings.rules
        self._zone = settings.zone
        self._model_roles = roles
        self._ledger = ledger

    def roles(self) -> dict[str, str]:
        """Also of labels that a person, or an earlier model, gave to a catch."""
        others = self._ledger.catches.roles().items()
        return {
            **self._model_roles,
            **{label: role for label, role in others if label not in self._model_roles},
        }

    def clear_lapsed(self, now: datetime) -> None:
        """Call before adding a frame's catches: after a whole window with none, they start a new episode."""
        raised, roles = self._ledger.open_alerts(), self.roles()
        for rule, counts in self._counts(now, roles) if raised else ():
            if rule.key in raised and rule.count(counts, roles) == 0:
                self._announce(rule, now, counts, roles)

    def check(self, now: datetime) -> None:
        raised, roles = self._ledger.open_alerts(), self.roles()
        counted = list(self._counts(now, roles))
        for key in sorted(raised.keys() - {rule.key for rule, _ in counted}):
            if raised[key].type != "service":
                cleared = {"state": "cleared", "message": f"the rule '{raised[key].rule}' was removed"}
                self._ledger.add_alert(key, now, **raised[key].model_dump(exclude={"time"}) | cleared)
        for rule, counts in counted:
            is_reached = _is_reached(rule, counts, roles)
            if is_reached == (rule.key in raised):
                continue
            # An episode does not end for the one frame that its next catch waits to be confirmed.
            if not is_reached and rule.count(counts, roles):
                expected = Counter(counts) + Counter(self._ledger.suspects.in_view())
                if _is_reached(rule, expected, roles):
                    continue
            self._announce(rule, now, counts, roles)

    def states(self, now: datetime) -> list[RuleState]:
        raised, roles = self._ledger.open_alerts(), self.roles()
        return [
            RuleState.model_validate(_fields(rule, counts, roles) | {"raised": rule.key in raised})
            for rule, counts in self._counts(now, roles)
        ]

    def _counts(self, now: datetime, roles: Mapping[str, str]) -> Iterator[tuple[Rule, dict[str, int]]]:
        """Each rule, with the catches in its window."""
        since: dict[datetime, dict[str, int]] = {}
        for rule in default_rules(roles) if self._has_defaults else self._rules:
            start = rule.start(now, self._zone)
            if start not in since:
                since[start] = self._ledger.catches.between(start, now)
            yield rule, since[start]

    def _announce(
        self, rule: Rule, now: datetime, counts: Mapping[str, int], roles: Mapping[str, str]
    ) -> None:
        state = "raised" if _is_reached(rule, counts, roles) else "cleared"
        fields = _fields(rule, counts, roles)
        self._ledger.add_alert(rule.key, now, state=state, message=rule.message(counts, roles), **fields)


def _is_reached(rule: Rule, counts: Mapping[str, int], roles: Mapping[str, str]) -> bool:
    return rule.count(counts, roles) >= rule.threshold(counts, roles)


def _fields(rule: Rule, counts: Mapping[str, int], roles: Mapping[str, str]) -> dict[str, object]:
    return {
        "type": rule.settings.type,
        "rule": rule.name,
        "label": rule.label,
        "role": rule.role,
        "count": rule.count(counts, roles),
        "threshold": rule.threshold(counts, roles),
        "window": rule.window,
    }
