"""An action threshold as it is written, in a trap's settings or in the hub."""

from datetime import date
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from trapwatch_core.protocol.windows import parse_window


def check_span(text: str) -> str:
    parse_window(text)
    return text


def _check_day(text: str) -> str:
    try:
        date.fromisoformat(f"2001-{text}")
    except ValueError:
        raise ValueError(f"expected a month and day such as '03-01', got {text!r}") from None
    return text


ANY_CASE = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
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
    role: Annotated[Literal["pest", "beneficial", "other"], ANY_CASE] | None = None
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
