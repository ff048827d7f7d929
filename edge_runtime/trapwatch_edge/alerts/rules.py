"""Action thresholds. Each type of rule comes down to a count that has, or has not, reached a threshold."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from functools import cached_property
from typing import Literal

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import UNKNOWN
from trapwatch_core.model.labels import LabelEdits, known_spelling
from trapwatch_core.protocol.rules import RuleSettings
from trapwatch_core.protocol.windows import parse_window
from trapwatch_edge.trap_settings import TrapSettings

_DEFAULT_WINDOW = "7d"
Source = Literal["file", "hub", "default"]


@dataclass(frozen=True)
class Rule:
    """A rule's settings, with its labels spelt as the model spells them."""

    settings: RuleSettings
    label: str | None  # None: every label with the role, counted together
    role: str
    beneficial: str | None = None
    source: Source = "file"

    def is_idle(self, model_roles: Mapping[str, str]) -> bool:
        """Whether the model cannot name what it counts, or what it weighs that against."""
        subjects = [
            (self.label, self.role),
            *[(self.beneficial, "beneficial")] * (self.settings.type == "ratio"),
        ]
        counted = {label: role for label, role in model_roles.items() if role != "debris"}
        return not all(label in counted if label else role in counted.values() for label, role in subjects)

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


def with_overrides(roles: Mapping[str, str], overrides: Mapping[str, str]) -> dict[str, str]:
    known = {known_spelling(label, roles): role for label, role in overrides.items()}
    return {label: known.get(label, role) for label, role in roles.items()}


def resolve_rules(
    of_file: Sequence[RuleSettings],
    of_hub: Sequence[RuleSettings],
    roles: Mapping[str, str],
    edits: LabelEdits,
) -> list[Rule]:
    """Tie the rules to a trap's labels. The hub's replace the trap's own of that type and subject."""

    def spelt(label: str | None) -> str | None:
        if not label or (name := edits.name_of(label)) in (UNKNOWN, "debris"):
            return label and (known_spelling(label, roles) or label)  # a removed label's rule goes idle
        return known_spelling(name, roles) or name

    def resolved(setting: RuleSettings, source: Source) -> Rule:
        label = spelt(UNKNOWN if setting.type == "unknown-surge" else setting.label)
        role = roles.get(label, "pest") if label else str(setting.role)
        return Rule(setting, label, role, spelt(setting.beneficial), source)

    pests = (label for label, role in roles.items() if role == "pest")
    own = [resolved(setting, "file") for setting in of_file] or [
        resolved(RuleSettings(label=label, count=1, window=_DEFAULT_WINDOW), "default") for label in pests
    ]
    given = [resolved(setting, "hub") for setting in of_hub]
    taken = {(rule.settings.type, rule.subject) for rule in given}
    rules = [rule for rule in own if (rule.settings.type, rule.subject) not in taken] + given
    return list({rule.key: rule for rule in rules}.values())


def check_labels(settings: TrapSettings, known: Mapping[str, str]) -> None:
    """A role or a rule that could never apply is an error, unless a hub may yet send its model."""
    if settings.hub_key:
        return
    for label in settings.roles:
        _label_in(known, label, "roles")
    roles = with_overrides(known, settings.roles)
    for rule in settings.rules:
        _check_subject(UNKNOWN if rule.type == "unknown-surge" else rule.label, rule.role, roles)
        if rule.type == "ratio":
            _check_subject(rule.beneficial, "beneficial", roles)


def _check_subject(label: str | None, role: str | None, roles: Mapping[str, str]) -> None:
    if label is None and role not in roles.values():
        raise TrapwatchError(f"rules: no label of this model has the role {role!r}")
    if label and roles[label := _label_in(roles, label, "rules")] == "debris":
        raise TrapwatchError(f"rules: {label!r} has the role debris, and so is never counted")


def _label_in(labels: Collection[str], wanted: str, section: str) -> str:
    if label := known_spelling(wanted, labels):
        return label
    raise TrapwatchError(f"{section}: the model has no label {wanted!r}; it has {', '.join(labels)}")
