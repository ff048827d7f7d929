"""A trap's settings: one TOML file with strict keys, which flags override."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli
from pydantic import AfterValidator, Field, ValidationError

from trapwatch_core.errors import TrapwatchError, explain
from trapwatch_core.messages import DEFAULT_PREFIX, check_prefix, check_topic_level
from trapwatch_core.mqtt import BrokerAddress
from trapwatch_edge.trap_settings import TrapSettings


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


class Settings(TrapSettings):
    source: _PathText | None = None
    broker: Annotated[str, AfterValidator(_check_broker)] | None = None
    trap_id: Annotated[str, AfterValidator(check_topic_level)] | None = None
    topic_prefix: Annotated[str, AfterValidator(check_prefix)] = DEFAULT_PREFIX
    state_dir: _PathText | None = None
    model: _PathText | None = None
    backend: Literal["auto", "onnxruntime", "tensorrt"] = "auto"
    threads: int | None = Field(default=None, ge=1, le=256)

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
