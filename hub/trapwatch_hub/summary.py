"""All that the pages say of one trap."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Literal, NamedTuple, get_args
from zoneinfo import ZoneInfo

from trapwatch_core.protocol.messages import RuleState, State
from trapwatch_core.protocol.windows import parse_window
from trapwatch_hub.database import AnyRow
from trapwatch_hub.tallies import DEBRIS

Status = Literal["over threshold", "rising", "blind", "offline", "service due", "fine"]
STATUSES: tuple[Status, ...] = get_args(Status)
WEEK = timedelta(days=7)


class Finding(NamedTuple):
    status: Status
    text: str


@dataclass
class Summary:
    name: str
    row: AnyRow  # of `traps`, with its details
    state: State | None
    zone: ZoneInfo
    today: date
    last_seen: datetime | None = None  # its last usable photo, at which its rules' windows end
    is_ahead: bool = False  # the hub has catches or corrections that its state lacks
    has_corrections_waiting: bool = False
    totals: dict[str, int] = field(default_factory=dict)
    model_roles: dict[str, str] = field(default_factory=dict)
    roles: dict[str, str] = field(default_factory=dict)
    this_week: dict[str, int] = field(default_factory=dict)  # as a rule of 7d counts
    days_observed: int = 0  # of today and the six before, those with a photo
    rising: list[str] = field(default_factory=list)  # pests
    rules: list[RuleState] = field(default_factory=list)
    service: list[str] = field(default_factory=list)
    namesakes: list[AnyRow] = field(default_factory=list)  # of `senders`, if several use this id
    missing: int = 0  # messages of its present ledger
    lost: int = 0  # messages of earlier ledgers, which it cannot send again
    findings: list[Finding] = field(default_factory=list)

    @property
    def title(self) -> str:
        return str(self.row.display_name or self.name)

    @property
    def block(self) -> str:
        return str(self.row.block or "")

    @property
    def status(self) -> Status:
        return self.findings[0].status if self.findings else "fine"

    @property
    def statuses(self) -> set[Status]:
        return {finding.status for finding in self.findings} or {"fine"}

    @property
    def raised(self) -> list[RuleState]:
        return [rule for rule in self.rules if rule.raised]

    @property
    def nearest_rule(self) -> RuleState | None:
        """The threshold that is closest to being reached."""
        below = (rule for rule in self.rules if rule.type == "count" and not rule.raised and not rule.idle)
        return max(below, key=lambda rule: rule.count / max(rule.threshold, 1), default=None)

    @property
    def labels(self) -> set[str]:
        """What the trap can name, or has caught."""
        return {label for label, role in self.model_roles.items() if role != DEBRIS} | self.totals.keys()

    @property
    def pests_this_week(self) -> int | None:
        """None if the trap has not seen for a week, which is not the same as none."""
        if not self.last_seen or self.today - self.last_seen.astimezone(self.zone).date() >= WEEK:
            return None
        return sum(count for label, count in self.this_week.items() if self.roles.get(label) == "pest")

    def counted_by(self, rule: RuleState, labels: Iterable[str]) -> list[str]:
        return [x for x in labels if (x == rule.label if rule.label else self.roles.get(x) == rule.role)]


def window_of(rule: RuleState) -> timedelta | None:
    with suppress(ValueError):
        return parse_window(rule.window)
    return None


def subject_of(rule: RuleState) -> str:
    return rule.label or f"all {rule.role} insects"
