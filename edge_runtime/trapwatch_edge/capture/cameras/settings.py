"""The [camera] table of a trap's settings. edge_runtime/deploy/trap.toml explains each key."""

from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from trapwatch_core.protocol.rules import Section, Span
from trapwatch_core.protocol.windows import parse_window
from trapwatch_edge.capture.cameras.hours import ActiveHours


def seconds_in(span: str) -> float:
    return parse_window(span).total_seconds()


def _check_hours(text: str) -> str:
    ActiveHours.parse(text)
    return text


_Command = Annotated[list[str], Field(min_length=1)]


class CameraSettings(Section):
    interval: Span | None = None  # default: by mode
    active_hours: Annotated[str, AfterValidator(_check_hours)] | None = None
    burst: int = Field(default=1, ge=1, le=5)
    burst_gap: Span = "3s"
    warm_up: Span = "2s"
    timeout: Span = "30s"
    size: (
        Annotated[list[Annotated[int, Field(ge=16, le=16384)]], Field(min_length=2, max_length=2)] | None
    ) = None
    focus_cm: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    exposure_ms: float | None = Field(default=None, ge=0.001, le=60_000)
    gain: float | None = Field(default=None, ge=1, le=1000)
    lamp_on: _Command | None = None
    lamp_off: _Command | None = None

    @model_validator(mode="after")
    def _lamp_can_go_off(self) -> "CameraSettings":
        if (self.lamp_on is None) != (self.lamp_off is None):
            raise ValueError("lamp_on and lamp_off go together")
        return self
