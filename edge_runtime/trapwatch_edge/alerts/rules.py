"""Action thresholds. Each type of rule comes down to a count that has, or has not, reached a threshold."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from functools import cached_property

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import UNKNOWN
from trapwatch_core.model.labels import known_spelling
from trapwatch_core.protocol.windows import parse_window
from trapwatch_edge.trap_settings import RuleSettings

_DEFAULT_WINDOW = "7d"


@dataclass(frozen=True)
class Rule:
    """A rule's settings, with its labels spelt as the model spells them."""

    settings: RuleSettings
    label: str | None  # None: every label with the role, counted together
    role: str
    beneficial: str | None = None

    @property
    def subject(self) -> str:
        return self.label or f"{self.role} insects"

    @property
    def window(self) -> str:
        return "season" if self.settings.type == "first" else self.settings.window

    @property
    def name(self) -> str:
        return f"{self.subject}: {self._condition(self.window)}"

    @cached_property
    def key(self) -> str:
        """Stays the same when the settings are reordered, or "7d" is rewritten as "1w"."""
        subject = f"label {self.label}" if self.label else f"role {self.role}"
        return f"{subject}, {self._condition(f'{parse_window(self.settings.window).total_seconds()} s')}"

    def season_start(self, now: datetime, zone: tzinfo | None) -> datetime:
        """The catches after this count toward a rule of type `first`."""
        today = now.astimezone(zone).date()
        day = date.fromisoformat(f"{today.year:04}-{self.settings.season_starts}")
        day = day if day <= today else day.replace(year=today.year - 1)
        return datetime.combine(day, time(), zone).astimezone(now.tzinfo) - timedelta.resolution

    def count(self, counts: Mapping[str, int], roles: Mapping[str, str]) -> int:
        return _count(self.label, self.role, counts, roles)

    def threshold(self, counts: Mapping[str, int], roles: Mapping[str, str]) -> int:
        settings = self.settings
        # Rounded first, or 0.1 of 30 would be a little over 3.
        if settings.type == "ratio":
            held_in_check = round(settings.pests_per_beneficial * self._helpers(counts, roles), 6)
            return max(settings.count, math.floor(held_in_check) + 1)
        if settings.type == "unknown-surge":
            return max(settings.count, math.ceil(round(settings.share * sum(counts.values()), 6)))
        return settings.count

    def message(self, counts: Mapping[str, int], roles: Mapping[str, str]) -> str:
        count, threshold = self.count(counts, roles), self.threshold(counts, roles)
        is_reached, caught = count >= threshold, f"{self.subject}: {count} caught in {self.window}"
        if self.settings.type == "first":
            return f"{self.subject}: {'the first catch of the season' if is_reached else 'none this season'}"
        if self.settings.type == "ratio":
            helpers = f"{self._helpers(counts, roles)} {self.beneficial or 'beneficial insects'}"
            return f"{caught} against {helpers}, {'too few' if is_reached else 'enough'} to hold them"
        if self.settings.type == "unknown-surge" and is_reached:
            return f"{caught}, of {sum(counts.values())} in all. A new species, or a dirty lens?"
        return f"{caught}, {'reaching' if is_reached else 'under'} the threshold of {threshold}"

    def _helpers(self, counts: Mapping[str, int], roles: Mapping[str, str]) -> int:
        return _count(self.beneficial, "beneficial", counts, roles)

    def _condition(self, window: str) -> str:
        settings = self.settings
        at_least, helper = f"{settings.count} in {window}", self.beneficial or "beneficial"
        return {
            "count": at_least,
            "first": f"first since {settings.season_starts}",
            "ratio": f"{at_least}, over {settings.pests_per_beneficial:g} per {helper}",
            "unknown-surge": f"{at_least}, {100 * settings.share:g}% of all",
        }[settings.type]


def _count(label: str | None, role: str, counts: Mapping[str, int], roles: Mapping[str, str]) -> int:
    return counts.get(label, 0) if label else sum(counts[name] for name in counts if roles.get(name) == role)


def resolve_roles(of_model: Mapping[str, str], overrides: Mapping[str, str]) -> dict[str, str]:
    return {**of_model, **{_label_in(of_model, label, "roles"): role for label, role in overrides.items()}}


def resolve_rules(settings: Sequence[RuleSettings], roles: Mapping[str, str]) -> list[Rule]:
    """Tie the rules to a model's labels. One that could never fire is an error."""
    if not settings:
        return default_rules(roles)
    rules = []
    for setting in settings:
        label, role = _subject(
            UNKNOWN if setting.type == "unknown-surge" else setting.label, setting.role, roles
        )
        helper = _subject(setting.beneficial, "beneficial", roles)[0] if setting.type == "ratio" else None
        rules.append(Rule(setting, label, role, helper))
    return list({rule.key: rule for rule in rules}.values())


def default_rules(roles: Mapping[str, str]) -> list[Rule]:
    pests = (label for label, role in roles.items() if role == "pest")
    return [
        Rule(RuleSettings(label=label, count=1, window=_DEFAULT_WINDOW), label, "pest") for label in pests
    ]


def _subject(label: str | None, role: str | None, roles: Mapping[str, str]) -> tuple[str | None, str]:
    if label is None:
        if role is None or role not in roles.values():
            raise TrapwatchError(f"rules: no label of this model has the role {role!r}")
        return None, role
    label = _label_in(roles, label, "rules")
    if roles[label] == "debris":
        raise TrapwatchError(f"rules: {label!r} has the role debris, and so is never counted")
    return label, roles[label]


def _label_in(labels: Collection[str], wanted: str, section: str) -> str:
    if label := known_spelling(wanted, labels):
        return label
    raise TrapwatchError(f"{section}: the model has no label {wanted!r}; it has {', '.join(labels)}")
