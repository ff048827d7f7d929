"""The settings that decide what is counted and what alerts."""

import re
from datetime import timedelta
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from trapwatch_core.bundle import Role

_WINDOW_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_LONGEST_WINDOW = timedelta(days=3660)


def parse_window(text: str) -> timedelta:
    if match := re.fullmatch(r"(\d{1,7}(?:\.\d+)?) ?([smhdw])", text):
        window = timedelta(**{_WINDOW_UNITS[match[2]]: float(match[1])})
        if timedelta(0) < window <= _LONGEST_WINDOW:
            return window
    raise ValueError(f"expected a span such as '30m', '12h', '7d' or '2w', up to ten years; got {text!r}")


def _check_window(text: str) -> str:
    parse_window(text)
    return text


def _check_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"expected a zone such as 'Europe/Amsterdam', got {name!r}") from None
    return name


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class RuleSettings(Section):
    label: str | None = None
    role: Literal["pest", "beneficial", "other"] | None = None
    count: int = Field(ge=1)
    window: Annotated[str, AfterValidator(_check_window)]

    @model_validator(mode="after")
    def _has_one_subject(self) -> "RuleSettings":
        if (self.label is None) == (self.role is None):
            raise ValueError("a rule takes either label or role")
        return self


class TrapSettings(Section):
    min_score: float | None = Field(default=None, gt=0, lt=1)
    timezone: Annotated[str, AfterValidator(_check_timezone)] | None = None
    mode: Literal["sticky", "cards"] = "sticky"
    roles: dict[str, Role] = {}
    rules: list[RuleSettings] = []

    @property
    def zone(self) -> ZoneInfo | None:
        """None stands for the system's zone."""
        return ZoneInfo(self.timezone) if self.timezone else None
