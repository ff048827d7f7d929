"""The settings that decide what is counted and what alerts."""

import os
from contextlib import suppress
from datetime import date
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from trapwatch_core.model.bundle import Role
from trapwatch_core.protocol.windows import parse_window


def check_span(text: str) -> str:
    parse_window(text)
    return text


def _check_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"expected a zone such as 'Europe/Amsterdam', got {name!r}") from None
    return name


def _check_day(text: str) -> str:
    try:
        date.fromisoformat(f"2001-{text}")
    except ValueError:
        raise ValueError(f"expected a month and day such as '03-01', got {text!r}") from None
    return text


def _check_region(region: list[float]) -> list[float]:
    if len(region) != 4 or not (0 <= region[0] < region[2] <= 1 and 0 <= region[1] < region[3] <= 1):
        raise ValueError(f"expected [left, top, right, bottom] as shares from 0 to 1, got {region}")
    return region


Span = Annotated[str, AfterValidator(check_span)]
# For each type of rule: the keys that it needs, and those that it may have.
_RULE_KEYS = {
    "count": ({"count", "window"}, {"label", "role"}),
    "first": (set(), {"label", "role", "season_starts"}),
    "ratio": ({"pests_per_beneficial", "window"}, {"label", "role", "beneficial", "count"}),
    "unknown-surge": ({"count", "window"}, {"share"}),
}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class RuleSettings(Section):
    type: Literal["count", "first", "ratio", "unknown-surge"] = "count"
    label: str | None = None
    role: Literal["pest", "beneficial", "other"] | None = None
    count: int = Field(default=1, ge=1, lt=2**31)
    window: Span = "7d"
    season_starts: Annotated[str, AfterValidator(_check_day)] = "01-01"
    pests_per_beneficial: float = Field(default=1, gt=0, le=1e6)
    beneficial: str | None = None  # one label; by default all with that role
    share: float = Field(default=0.25, ge=0, le=1)  # of all catches

    @model_validator(mode="after")
    def _fits_its_type(self) -> "RuleSettings":
        needed, allowed = _RULE_KEYS[self.type]
        if missing := needed - self.model_fields_set:
            raise ValueError(f"a rule of type {self.type!r} needs {' and '.join(sorted(missing))}")
        given = {key for key in self.model_fields_set if getattr(self, key) is not None}
        if stray := given - needed - allowed - {"type"}:
            raise ValueError(f"a rule of type {self.type!r} takes no {' or '.join(sorted(stray))}")
        if "label" in allowed and (self.label is None) == (self.role is None):
            raise ValueError("a rule takes either label or role")
        return self


class ServiceSettings(Section):
    blind_after: Span = "24h"  # longer than a night
    liner_full: int = Field(default=20, ge=1, le=100)  # the percentage of the region that insects cover
    liner_every: Span | None = None  # how long a liner lasts; no reminder without it
    lure_every: Span | None = None  # the same for a lure
    disk_low_mb: int = Field(default=200, ge=0)  # free megabytes


class TrapSettings(Section):
    min_score: float | None = Field(default=None, gt=0, lt=1)
    timezone: Annotated[str, AfterValidator(_check_timezone)] | None = None
    latitude: float | None = Field(default=None, ge=-90, le=90)  # where the trap hangs, for the hub
    longitude: float | None = Field(default=None, ge=-180, le=180)
    mode: Literal["sticky", "visits", "cards", "whole-frame"] = "sticky"
    # The part of the frame to count in: left, top, right and bottom, as shares of it.
    region: Annotated[list[float], AfterValidator(_check_region)] = [0, 0, 1, 1]
    visit_gap: Span = "1m"  # an insect that is back within this time is on the same visit
    picture_quota_mb: float = Field(default=500, ge=0, le=1e9)  # for catches' crops; the oldest go first
    roles: dict[str, Role] = {}
    rules: list[RuleSettings] = []
    service: ServiceSettings = ServiceSettings()

    @property
    def zone(self) -> ZoneInfo | None:
        """None stands for the system's zone."""
        return ZoneInfo(self.timezone) if self.timezone else None

    @property
    def zone_name(self) -> str:
        """The system's, if none is set."""
        linked = os.path.realpath("/etc/localtime").rpartition("zoneinfo/")[2]
        for name in (self.timezone, os.environ.get("TZ", "").lstrip(":"), linked):
            with suppress(ValueError):
                return _check_timezone(name or "")
        return "UTC"
