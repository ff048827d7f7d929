"""What a trap publishes over MQTT. Each model is the JSON payload of the topic that it names."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, TypeAdapter

from trapwatch_core.model.labels import LabelEdits

SCHEMA_VERSION = 1
DEFAULT_PREFIX = "trapwatch"
MAX_PAYLOAD_BYTES = 256 * 1024  # a trap sends nothing larger, and a hub takes nothing larger
PIECE_BYTES = 32 * 1024  # of a file: small enough for a slow link, and for any broker
LARGEST_PHOTO = 128 * 2**20
PERSON = "person"  # the model of a catch that someone added
# This one topic carries a bare word instead of JSON, which is what home automation systems expect.
AVAILABILITY, ONLINE, OFFLINE = "availability", "online", "offline"


def _in_utc(time: datetime) -> datetime:
    return time.astimezone(timezone.utc)


UtcTime = Annotated[AwareDatetime, AfterValidator(_in_utc)]
Box = tuple[int, int, int, int]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]  # a file's SHA-256, which is its name
Pose = Annotated[list[float], Field(min_length=9, max_length=9)]  # 3 x 3, from a liner's first frame to this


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
    box: Box
    liner: int
    model: str
    crop: str  # a JPEG, in base64
    crop_box: Box | None = None  # where the insect is in it; None if it has no margin
    arrived_after: UtcTime | None


class Revision(Event):
    """A new label for an earlier catch. Of several, the one with the highest version holds."""

    kind = "revision"

    catch: str  # its id
    label: str
    role: str  # a catch that turns out to be debris no longer counts
    version: int
    # By a person; or the trap has a better label, saw it leave, saw it again, or had counted it before.
    reason: Literal["corrected", "relabelled", "gone", "back", "duplicate"] = "corrected"
    correction: int | None = None  # the version in the command that it answers, which may be lower

    @property
    def answers(self) -> int:
        """The version of the correction that this answers, or 0 for the trap's own revision."""
        return (self.correction or self.version) if self.reason == "corrected" else 0


class Observation(Event):
    """A span of time. Spans do not overlap, and time that none covers was not observed."""

    kind = "observation"

    start: UtcTime
    end: UtcTime
    blind: str | None  # why the trap could not see; None if it could
    model: str


RuleType = Literal["count", "first", "ratio", "unknown-surge", "service"]


class Alert(Event):
    kind = "alert"

    type: RuleType = "count"
    rule: str  # of a service alert: blind, liner-full, liner-due, lure-due, disk-low or ledger-lost
    label: str | None  # None when the rule counts a whole role
    role: str | None  # None for a service alert
    count: int
    threshold: int
    window: str
    state: Literal["raised", "cleared"]
    message: str


class Liner(Event):
    kind = "liner"

    liner: int
    reason: Literal["first", "changed", "returned", "commanded"]


class RuleState(BaseModel):
    type: RuleType = "count"
    rule: str
    label: str | None
    role: str
    count: int
    threshold: int
    window: str
    raised: bool
    source: Literal["file", "hub", "default"] = "file"
    idle: bool = False  # the model cannot name what it counts


class Health(BaseModel):
    last_frame: UtcTime | None
    last_seen: UtcTime | None  # the last frame in which the trap could see
    blind: str | None  # why it could not see in the last frame
    bad_frames: int  # unreadable, in this run
    service: list[str] = []  # the service alerts that are raised
    delivery: list[str] = []  # what the broker refuses
    camera_restarts: int = 0  # in this run
    is_unsure: bool = False  # the finder doubted most of what it saw in the last frame
    date_warning: str | None = None  # about a photo of the last week with no date, or a distrusted one
    rules_problem: str | None = None  # why an edit of the settings file was not taken


class Wanted(BaseModel):
    file: Digest
    offset: int = Field(ge=0)


class Orders(BaseModel):
    """How far the trap is with what its hub has signed."""

    key: str | None  # the hub_key in its settings
    serial: int = 0  # of the order in force
    refusal: str | None = None  # why it would not take the latest order, or the model in it
    wanted: Wanted | None = None  # the next piece of that model
    bytes_left: int = 0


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
    client: str | None = None  # its name at the broker, which tells two traps with one id apart
    host: str | None = None  # the name of its computer
    timezone: str = "UTC"  # of the trap's days and weeks
    latitude: float | None = None
    longitude: float | None = None
    commands_done: list[str] = []  # the ids of the latest commands, carried out or refused
    model_labels: list[str] | None = None  # those of `roles` that the model can give
    labels_version: int | None = None  # of the last `labels` command
    lure_since: UtcTime | None = None
    quiet_seconds: float | None = None  # how long it usually stays away; None for one that stays connected
    orders: Orders | None = None
    photos_sent: list[Digest] = []  # the oldest that no receiver has confirmed


class LabelledBox(BaseModel):
    box: Box
    label: str
    role: str
    catch: str | None = None  # its id, once it is counted


class Snapshot(Message):
    kind = "snapshot"

    image: str  # a small JPEG of the frame in base64, black outside the region
    width: int  # of the frame, in whose pixels the boxes are
    height: int
    boxes: list[LabelledBox]


class PhotoPiece(Message):
    kind = "photo"

    file: Digest
    size: int = Field(gt=0, le=LARGEST_PHOTO)
    offset: int = Field(ge=0)
    data: str  # in base64


class Command(Message):
    """To the trap. It is repeated until its id shows in the state, and acts only once."""

    kind = "command"

    id: str = Field(min_length=1, max_length=100)


class Resend(Command):
    action: Literal["resend"] = "resend"
    epoch: str
    from_seq: int = Field(ge=1, lt=2**63)
    to_seq: int | None = Field(default=None, ge=1, lt=2**63)  # inclusive; None for all that follow


class Addition(BaseModel):
    """Where on a liner's photo someone found an insect that the trap had missed."""

    model_config = ConfigDict(allow_inf_nan=False)

    epoch: str
    liner: int = Field(ge=1, lt=2**63)
    time: UtcTime
    box: Box
    pose: Pose
    neighbours: dict[str, Box]  # catches in that photo, by id


class Correct(Command):
    """Answered by a revision, unless a correction with this version or a higher one came before."""

    action: Literal["correct"] = "correct"
    catch: str
    label: str = Field(min_length=1, max_length=100)
    role: Literal["pest", "beneficial", "other", "debris"]  # used if the trap does not know the label
    version: int = Field(ge=1, lt=2**63)
    added: Addition | None = None  # with it, a catch that the trap does not have is made


class LinerChanged(Command):
    """`time` is when it was changed."""

    action: Literal["liner-changed"] = "liner-changed"


class LureChanged(Command):
    action: Literal["lure-changed"] = "lure-changed"


class TakeSnapshot(Command):
    action: Literal["snapshot"] = "snapshot"


class TakePhoto(Command):
    action: Literal["photo"] = "photo"


class EditLabels(Command):
    action: Literal["labels"] = "labels"
    edits: LabelEdits


class SignedOrder(Command):
    action: Literal["order"] = "order"
    order: str  # JSON
    signature: str  # of that text, in base64


class Transfer(Command):
    """An answer to the trap's state. It is harmless twice, so its id is not kept."""

    file: Digest


class ModelPiece(Transfer):
    action: Literal["piece"] = "piece"
    offset: int = Field(ge=0)
    data: str  # in base64
    is_last: bool  # of this answer: the trap then asks for more


class PhotoReceipt(Transfer):
    action: Literal["receipt"] = "receipt"
    resend_from: int | None = Field(default=None, ge=0)  # None: all of it has come


AnyCommand = Annotated[
    Resend
    | Correct
    | LinerChanged
    | LureChanged
    | TakeSnapshot
    | TakePhoto
    | EditLabels
    | SignedOrder
    | ModelPiece
    | PhotoReceipt,
    Field(discriminator="action"),
]
COMMANDS: TypeAdapter[AnyCommand] = TypeAdapter(AnyCommand)
EVENTS: tuple[type[Event], ...] = (Catch, Revision, Alert, Observation, Liner)
