"""What a trap publishes over MQTT. Each model is the JSON payload of the topic that it names."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field

SCHEMA_VERSION = 1
DEFAULT_PREFIX = "trapwatch"
# This one topic carries a bare word instead of JSON, which is what home automation systems expect.
AVAILABILITY, ONLINE, OFFLINE = "availability", "online", "offline"


def _in_utc(time: datetime) -> datetime:
    return time.astimezone(timezone.utc)


UtcTime = Annotated[AwareDatetime, AfterValidator(_in_utc)]


def topic_for(prefix: str, trap: str, kind: str) -> str:
    return f"{prefix}/{trap}/{kind}"


def list_counts(counts: Mapping[str, int]) -> str:
    """As in "12 whitefly, 3 Macrolophus"."""
    return ", ".join(f"{count} {label}" for label, count in Counter(counts).most_common()) or "none"


def check_topic_level(text: str) -> str:
    """Return the text if it can stand between two slashes of a topic, or raise ValueError."""
    if not text.strip(". ") or len(text) > 64 or not text.isprintable() or set(text) & set("/+#"):
        raise ValueError(f"{text!r} cannot go in a topic: use 1 to 64 printable characters, without / + #")
    return text


def check_prefix(text: str) -> str:
    """Return the text if topics can start with it, or raise ValueError."""
    if text.startswith("$"):
        raise ValueError("topics that start with $ belong to the broker")
    return "/".join(map(check_topic_level, text.split("/")))


class Message(BaseModel):
    # Unknown keys are ignored, so that an old receiver keeps working with a newer trap.
    model_config = ConfigDict(frozen=True, populate_by_name=True, allow_inf_nan=False)
    kind: ClassVar[str]

    schema_version: int = Field(default=SCHEMA_VERSION, alias="schema")
    trap: str
    time: UtcTime

    def to_json(self) -> str:
        return self.model_dump_json(by_alias=True)


class Event(Message):
    """A message that passes through the outbox. It may arrive twice, and then has the same id."""

    id: str
    epoch: str
    seq: int


class Catch(Event):
    kind = "catch"

    label: str
    role: str
    confidence: float
    box: tuple[int, int, int, int]
    liner: int
    model: str
    crop: str  # a JPEG, in base64
    arrived_after: UtcTime | None


class Alert(Event):
    kind = "alert"

    rule: str
    label: str | None  # None when the rule counts a whole role
    role: str
    count: int
    threshold: int
    window: str
    state: Literal["raised", "cleared"]
    message: str


class Liner(Event):
    kind = "liner"

    liner: int
    reason: Literal["first", "changed", "returned"]


class RuleState(BaseModel):
    rule: str
    label: str | None
    role: str
    count: int
    threshold: int
    window: str
    raised: bool


class Health(BaseModel):
    last_frame: UtcTime | None
    last_seen: UtcTime | None  # the last frame in which the trap could see
    blind: str | None  # why it could not see in the last frame
    bad_frames: int  # unreadable, in this run


class State(Message):
    kind = "state"

    mode: str
    model: str
    backend: str
    liner: int | None
    totals: dict[str, int]
    on_liner: dict[str, int]
    last_7_days: dict[str, int]
    roles: dict[str, str]
    rules: list[RuleState]
    health: Health
    epoch: str
    last_seq: int
