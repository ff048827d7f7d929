"""Action thresholds: so many catches within a window. One alert is raised per episode, and cleared."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.messages import Alert, RuleState
from trapwatch_edge.ledger import Ledger
from trapwatch_edge.trap_settings import RuleSettings, parse_window


@dataclass(frozen=True)
class Rule:
    label: str | None  # None: every label with the role, counted together
    role: str
    counted_labels: frozenset[str]
    threshold: int
    window: str

    @property
    def subject(self) -> str:
        return self.label or f"{self.role} insects"

    @property
    def name(self) -> str:
        return f"{self.subject}: {self.threshold} in {self.window}"

    @property
    def key(self) -> str:
        """Stays the same when the settings are reordered, or "7d" is rewritten as "1w"."""
        subject = f"label {self.label}" if self.label else f"role {self.role}"
        return f"{subject}, {self.threshold} in {parse_window(self.window).total_seconds()} s"

    def count(self, ledger: Ledger, now: datetime) -> int:
        counts = ledger.counts_within(parse_window(self.window), now)
        return sum(counts.get(label, 0) for label in self.counted_labels)


def resolve_roles(of_model: Mapping[str, str], overrides: Mapping[str, str]) -> dict[str, str]:
    return {**of_model, **{_label_in(of_model, label, "roles"): role for label, role in overrides.items()}}


def resolve_rules(settings: Sequence[RuleSettings], roles: Mapping[str, str]) -> list[Rule]:
    """Tie the rules to a model's labels. One that could never fire is an error."""
    default = [RuleSettings(label=label, count=1, window="7d") for label in roles if roles[label] == "pest"]
    rules = {}
    for setting in settings or default:
        if setting.label is None:
            label, role = None, str(setting.role)
            counted = frozenset(name for name in roles if roles[name] == role)
            if not counted:
                raise TrapwatchError(f"rules: no label of this model has the role {role!r}")
        else:
            label = _label_in(roles, setting.label, "rules")
            role, counted = roles[label], frozenset([label])
            if role == "debris":
                raise TrapwatchError(f"rules: {label!r} has the role debris, and so is never counted")
        rule = Rule(label, role, counted, setting.count, setting.window)
        rules[rule.key] = rule
    return list(rules.values())


def _label_in(labels: Collection[str], wanted: str, section: str) -> str:
    if wanted in labels:
        return wanted
    matches = [label for label in labels if label.casefold() == wanted.casefold()]
    if len(matches) != 1:
        raise TrapwatchError(f"{section}: the model has no label {wanted!r}; it has {', '.join(labels)}")
    return matches[0]


class Alarm:
    """Raises and clears alerts, as part of the caller's transaction."""

    def __init__(self, rules: Sequence[Rule], ledger: Ledger) -> None:
        self._rules = rules
        self._ledger = ledger

    def clear_lapsed(self, now: datetime) -> None:
        """Call before adding a frame's catches: after a whole window with none, they start a new episode."""
        raised = self._ledger.open_alerts()
        for rule in self._rules:
            if rule.key in raised and rule.count(self._ledger, now) == 0:
                self._announce(rule, now, 0)

    def check(self, now: datetime) -> None:
        raised = self._ledger.open_alerts()
        for key in sorted(raised.keys() - {rule.key for rule in self._rules}):
            fields = raised[key].model_dump(exclude={"time"})
            fields |= {"state": "cleared", "message": f"the rule '{raised[key].rule}' was removed"}
            self._ledger.add_alert(key, self._ledger.outbox.add(Alert, now, **fields))
        for rule in self._rules:
            count = rule.count(self._ledger, now)
            if (count >= rule.threshold) != (rule.key in raised):
                self._announce(rule, now, count)

    def states(self, now: datetime) -> list[RuleState]:
        raised = self._ledger.open_alerts()
        return [
            RuleState.model_validate(
                _fields(rule, rule.count(self._ledger, now)) | {"raised": rule.key in raised}
            )
            for rule in self._rules
        ]

    def _announce(self, rule: Rule, now: datetime, count: int) -> None:
        state, verdict = ("raised", "reaching the") if count >= rule.threshold else ("cleared", "under the")
        message = f"{rule.subject}: {count} caught in {rule.window}, {verdict} threshold of {rule.threshold}"
        alert = self._ledger.outbox.add(Alert, now, state=state, message=message, **_fields(rule, count))
        self._ledger.add_alert(rule.key, alert)


def _fields(rule: Rule, count: int) -> dict[str, object]:
    return {
        "rule": rule.name,
        "label": rule.label,
        "role": rule.role,
        "count": count,
        "threshold": rule.threshold,
        "window": rule.window,
    }
