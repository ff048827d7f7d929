"""The settings that decide what is counted and what alerts."""

import os
from contextlib import suppress
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, Field

from trapwatch_core.model.bundle import Role
from trapwatch_core.protocol.orders import check_key
from trapwatch_core.protocol.rules import ANY_CASE, RuleSettings, Section, Span


def _check_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"expected a zone such as 'Europe/Amsterdam', got {name!r}") from None
    return name


def _check_region(region: list[float]) -> list[float]:
    if len(region) != 4 or not (0 <= region[0] < region[2] <= 1 and 0 <= region[1] < region[3] <= 1):
        raise ValueError(f"expected [left, top, right, bottom] as shares from 0 to 1, got {region}")
    return region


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
    roles: dict[str, Annotated[Role, ANY_CASE]] = {}
    rules: list[RuleSettings] = []
    hub_key: Annotated[str, AfterValidator(check_key)] | None = None  # whose models and rules it accepts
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
