"""A trap's settings: one TOML file with strict keys, which flags override."""

import os
import re
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import tomli
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from trapwatch_core.bundle import Role
from trapwatch_core.errors import TrapwatchError, explain
from trapwatch_core.messages import DEFAULT_PREFIX, check_prefix, check_topic_level
from trapwatch_edge.broker import BrokerAddress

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


def _check_broker(url: str) -> str:
    BrokerAddress.parse(url)
    return url


def _check_path(path: str) -> str:
    if "://" in path:
        raise ValueError("expected a path on this machine; streams and downloads are not supported")
    if not path or "\0" in path:
        raise ValueError(f"expected a path, got {path!r}")
    return path


_PathText = Annotated[str, AfterValidator(_check_path)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class RuleSettings(_Section):
    label: str | None = None
    role: Literal["pest", "beneficial", "other"] | None = None
    count: int = Field(ge=1)
    window: Annotated[str, AfterValidator(_check_window)]

    @model_validator(mode="after")
    def _has_one_subject(self) -> "RuleSettings":
        if (self.label is None) == (self.role is None):
            raise ValueError("a rule takes either label or role")
        return self


class Settings(_Section):
    source: _PathText | None = None
    broker: Annotated[str, AfterValidator(_check_broker)] | None = None
    trap_id: Annotated[str, AfterValidator(check_topic_level)] | None = None
    topic_prefix: Annotated[str, AfterValidator(check_prefix)] = DEFAULT_PREFIX
    state_dir: _PathText | None = None
    model: _PathText | None = None
    backend: Literal["auto", "onnxruntime", "tensorrt"] = "auto"
    threads: int | None = Field(default=None, ge=1, le=256)
    min_score: float | None = Field(default=None, gt=0, lt=1)
    timezone: Annotated[str, AfterValidator(_check_timezone)] | None = None
    mode: Literal["sticky", "cards"] = "sticky"
    roles: dict[str, Role] = {}
    rules: list[RuleSettings] = []

    @property
    def zone(self) -> ZoneInfo | None:
        """None stands for the system's zone."""
        return ZoneInfo(self.timezone) if self.timezone else None

    @property
    def state_folder(self) -> Path:
        if self.state_dir:
            return Path(self.state_dir)
        home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        return home / "trapwatch" / (self.trap_id or "default")


def load_settings(file: Path | None, flags: Mapping[str, object]) -> Settings:
    """Read the file, if there is one. Flags that are not None replace its values."""
    given = {key: value for key, value in flags.items() if value is not None}
    from_flags = _validate(given, "")
    return _read(file).model_copy(update=given) if file else from_flags


def _read(file: Path) -> Settings:
    try:
        values = tomli.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise TrapwatchError(f"{file}: not UTF-8 text; save it as UTF-8") from error
    except tomli.TOMLDecodeError as error:
        raise TrapwatchError(f"{file}: not valid TOML: {error}") from error
    settings = _validate(values, f"{file}: ")
    # A service starts in any folder, so paths count from the file that holds them.
    paths: dict[str, str] = {
        key: str(file.parent / os.path.expanduser(values[key]))  # noqa: PTH111 (Path's raises on ~nobody)
        for key in ("source", "state_dir", "model")
        if key in values
    }
    return settings.model_copy(update=paths)


def _validate(values: dict[str, Any], where: str) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        hint = ""
        for problem in error.errors():
            if len(problem["loc"]) > 1 and problem["loc"][-1] in Settings.model_fields:
                hint = f" ({problem['loc'][-1]} belongs above the first [table])"
            elif problem["type"] == "literal_error":
                hint = f" (got {problem['input']!r})"
        raise TrapwatchError(f"{where}{explain(error)}{hint}") from error
