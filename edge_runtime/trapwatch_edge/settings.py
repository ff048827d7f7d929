"""A trap's settings: one TOML file with strict keys, which flags override."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli
from pydantic import AfterValidator, Field, ValidationError

from trapwatch_core.errors import TrapwatchError, explain
from trapwatch_core.model.bundle import is_shipped
from trapwatch_core.protocol.broker import PASSWORD_VARIABLE, BrokerAddress, Login
from trapwatch_core.protocol.messages import DEFAULT_PREFIX, check_prefix, check_topic_level
from trapwatch_core.protocol.rules import check_span
from trapwatch_edge.capture.cameras.address import CameraAddress
from trapwatch_edge.capture.cameras.settings import CameraSettings
from trapwatch_edge.trap_settings import TrapSettings

WATCH = "watch:"  # before a folder whose new photos are counted as they come


def _check_broker(url: str) -> str:
    BrokerAddress.parse(url)
    return url


def _check_path(path: str) -> str:
    if "://" in path:
        raise ValueError("expected a path on this machine, not a URL")
    if not path or not path.isprintable():  # "C:\traps" holds a tab
        raise ValueError(f"expected a path, got {path!r}")
    if re.search(r"\\|^[A-Za-z]:/", path):  # a state folder would be made under that very name
        raise ValueError("expected a path on this machine, with / between folders, not a Windows path")
    return os.path.expanduser(path)  # noqa: PTH111 (Path's raises on ~nobody)


def _check_source(source: str) -> str:
    if CameraAddress.parse(source):
        return source
    if "://" in source:
        raise ValueError("of streams, only rtsp:// is read directly; others go after 'gstreamer:'")
    return _with_path(source, _check_path)


def _with_path(source: str, change: Callable[[str], str]) -> str:
    return (WATCH if source.startswith(WATCH) else "") + change(source.removeprefix(WATCH))


def _check_span_or_never(text: str) -> str:
    return text if text == "never" else check_span(text)


_PathText = Annotated[str, AfterValidator(_check_path)]
_Prefix = Annotated[str, AfterValidator(check_prefix)]
_PATH_KEYS = ("state_dir", "model", "password_file", "ca_file", "cert_file", "key_file")


class Settings(TrapSettings):
    """edge_runtime/deploy/trap.toml explains each key."""

    source: Annotated[str, AfterValidator(_check_source)] | None = Field(default=None, repr=False)
    camera: CameraSettings = CameraSettings()
    trap_id: Annotated[str, AfterValidator(check_topic_level)] | None = None
    state_dir: _PathText | None = None

    model: _PathText | None = None
    backend: Literal["auto", "onnxruntime", "tensorrt"] = "auto"
    threads: int | None = Field(default=None, ge=1, le=256)

    broker: Annotated[str, AfterValidator(_check_broker)] | None = None
    username: str | None = None
    password_file: _PathText | None = None
    ca_file: _PathText | None = None
    cert_file: _PathText | None = None
    key_file: _PathText | None = None
    topic_prefix: _Prefix = DEFAULT_PREFIX
    snapshot_every: Annotated[str, AfterValidator(_check_span_or_never)] = "10m"
    photo_every: Annotated[str, AfterValidator(_check_span_or_never)] = "1d"
    home_assistant: bool = False
    discovery_prefix: _Prefix = "homeassistant"

    @property
    def state_folder(self) -> Path:
        if self.state_dir:
            return Path(self.state_dir)
        home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        return home / "trapwatch" / (self.trap_id or "default")

    @property
    def login(self) -> Login:
        return Login(self.username, self.password_file, self.ca_file, self.cert_file, self.key_file)

    @property
    def is_live(self) -> bool:
        """Whether the source has no end, as a replay has."""
        source = self.source or ""
        return source.startswith(WATCH) or CameraAddress.parse(source) is not None


def load_settings(file: Path | None, flags: Mapping[str, object]) -> Settings:
    """Read the file, if there is one. Flags that are not None replace its values."""
    given = {key: value for key, value in flags.items() if value is not None}
    from_flags = _validate(given, "")
    overrides = {key: getattr(from_flags, key) for key in given}
    return _read(file).model_copy(update=overrides) if file else from_flags


def _read(file: Path) -> Settings:
    try:
        text = file.read_text(encoding="utf-8-sig")
        settings = _validate(tomli.loads(text), f"{file}: ")
    except UnicodeDecodeError as error:
        raise TrapwatchError(f"{file}: not UTF-8 text; save it as UTF-8") from error
    except tomli.TOMLDecodeError as error:
        hint = "; write paths with /, not \\" if "\\" in text else ""
        raise TrapwatchError(f"{file}: not valid TOML: {error}{hint}") from error

    def beside(path: str) -> str:
        """A service starts in any folder, so paths count from the file that holds them."""
        return str(file.absolute().parent / path)

    paths = {key: beside(path) for key in _PATH_KEYS if (path := getattr(settings, key))}
    if settings.model and is_shipped(settings.model):
        del paths["model"]
    if settings.source and CameraAddress.parse(settings.source) is None:
        paths["source"] = _with_path(settings.source, beside)
    return settings.model_copy(update=paths)


def _validate(values: dict[str, Any], where: str) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        hint = ""
        for problem in error.errors():
            key = problem["loc"][-1] if problem["loc"] else None
            if key == "password":
                hint = f" (a password goes in password_file, or in {PASSWORD_VARIABLE})"
            elif len(problem["loc"]) > 1 and key in Settings.model_fields:
                hint = f" ({key} belongs above the first [table])"
            elif len(problem["loc"]) == 1 and key in CameraSettings.model_fields:
                hint = f" ({key} belongs under [camera])"
            elif problem["type"] == "literal_error":
                hint = f" (got {problem['input']!r})"
        raise TrapwatchError(f"{where}{explain(error)}{hint}") from None  # its inputs may be secret
