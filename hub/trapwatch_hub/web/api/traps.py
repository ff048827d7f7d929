"""Traps, and what they have sent."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection, RowMapping, Table, select

from trapwatch_core.protocol.messages import LinerChanged, LureChanged, State, TakePhoto, TakeSnapshot
from trapwatch_hub import commands, history, overview, schema, traps
from trapwatch_hub.database import utc_now
from trapwatch_hub.exports.selection import EARLIEST, LATEST
from trapwatch_hub.intake import set_aside
from trapwatch_hub.summary import Status, Summary
from trapwatch_hub.web.access import Hub, Reading, Store
from trapwatch_hub.web.api.pictures import picture

router = APIRouter(prefix="/api")
After = Annotated[int, Query(ge=0, lt=2**63, description="The last `number` of the page before")]
Limit = Annotated[int, Query(ge=1, le=10_000)]
_BUTTONS: dict[str, type[commands.Button]] = {
    "liner-changed": LinerChanged,
    "lure-changed": LureChanged,
    "snapshot": TakeSnapshot,
    "photo": TakePhoto,
}


class Trap(BaseModel):
    trap: str
    display_name: str
    block: str
    crop: str
    status: Status
    findings: list[str]
    totals: dict[str, int] = Field(description="Every catch so far by label, after corrections")
    last_7_days: dict[str, int] = Field(description="As a rule of 7d counts: up to its last usable photo")
    days_observed: int = Field(description="Those with a photo, of today and the six before")
    roles: dict[str, str]
    online: bool | None
    last_heard: datetime
    timezone: str
    retired: bool
    messages_missing: int = Field(description="Asked for again. Until it is 0, the counts may be low")
    messages_lost: int = Field(description="Missing from a ledger that the trap no longer has")


class TrapInFull(Trap):
    state: State | None = Field(description="The latest that the trap sent")
    commands_waiting: dict[str, int]


class Day(BaseModel):
    day: date
    hours_observed: float
    has_photo: bool = Field(description="If not, what arrived that day is counted at the next photo")
    counts: dict[str, int]


class _Event(BaseModel):
    model_config = ConfigDict(protected_namespaces=())

    number: int = Field(description="The hub's own, in the order of storing")
    id: str
    epoch: str
    seq: int
    time: datetime


class Catch(_Event):
    label: str
    role: str = Field(description="A catch with the role `debris` does not count")
    review: int | None = Field(description="The review that gave the label, if a person did")
    version: int
    model: str
    model_label: str
    confidence: float
    box: list[int]
    liner: int
    arrived_after: datetime | None


class Alert(_Event):
    type: str
    rule: str
    state: str
    message: str


class Health(BaseModel):
    problem: str | None = Field(description="Why the hub is not receiving, if it is not")
    set_aside: int


def _as_json(summary: Summary) -> dict[str, object]:
    row = summary.row
    return {
        "trap": summary.name,
        "display_name": summary.title,
        "block": summary.block,
        "crop": row.crop or "",
        "status": summary.status,
        "findings": [finding.text for finding in summary.findings],
        "totals": summary.totals,
        "last_7_days": summary.this_week,
        "days_observed": summary.days_observed,
        "roles": summary.roles,
        "online": row.online,
        "last_heard": row.last_heard,
        "timezone": row.timezone,
        "retired": row.retired,
        "messages_missing": summary.missing,
        "messages_lost": summary.lost,
    }


@router.get("/traps", tags=["traps"])
def list_traps(db: Reading) -> list[Trap]:
    """Worst first."""
    return [Trap.model_validate(_as_json(summary)) for summary in overview.summarise(db, utc_now())]


@router.get("/traps/{trap}", tags=["traps"])
def get_trap(db: Reading, trap: str) -> TrapInFull:
    summary = overview.summarise_one(db, trap, utc_now())
    more = {"state": summary.state, "commands_waiting": commands.waiting(db, trap)}
    return TrapInFull.model_validate(_as_json(summary) | more)


@router.get("/traps/{trap}/days", tags=["traps"])
def list_days(db: Reading, trap: str, first: date = EARLIEST, last: date = LATEST) -> list[Day]:
    """In the trap's time zone. A day that is left out was not observed."""
    days = history.observed_days(db, traps.find(db, trap), first, last).values()
    return [
        Day(day=day.start, hours_observed=round(day.hours, 2), has_photo=day.observed, counts=day.caught)
        for day in days
    ]


@router.get("/traps/{trap}/catches", tags=["traps"])
def list_catches(db: Reading, trap: str, after: After = 0, limit: Limit = 1000) -> list[Catch]:
    return [Catch.model_validate(row) for row in _page(db, schema.catches, trap, after, limit)]


@router.get("/traps/{trap}/alerts", tags=["traps"])
def list_alerts(db: Reading, trap: str, after: After = 0, limit: Limit = 1000) -> list[Alert]:
    return [Alert.model_validate(row) for row in _page(db, schema.alerts, trap, after, limit)]


@router.get("/traps/{trap}/snapshot.jpg", tags=["traps"], response_class=Response)
def get_snapshot(db: Reading, trap: str) -> Response:
    snapshot = schema.snapshots.c
    return picture(db.scalar(select(snapshot.jpeg).where(snapshot.trap == traps.find(db, trap).name)))


@router.post("/traps/{trap}/commands/{action}", tags=["traps"], status_code=202)
def send_command(
    database: Store, trap: str, action: Literal["liner-changed", "lure-changed", "snapshot", "photo"]
) -> None:
    """It is repeated until the trap answers."""
    with database.writing() as db:
        commands.press(db, commands.new(_BUTTONS[action], trap))


@router.post("/traps/{trap}/retire", tags=["traps"], status_code=204)
def retire_trap(database: Store, trap: str) -> None:
    """Takes it off the Today page until it is heard again. Its counts stay."""
    with database.writing() as db:
        traps.retire(db, trap)


@router.post("/traps/{trap}/restore", tags=["traps"], status_code=204)
def restore_trap(database: Store, trap: str) -> None:
    """Puts a retired trap back on the Today page."""
    with database.writing() as db:
        traps.retire(db, trap, retired=False)


@router.get("/health", tags=["hub"])
def get_health(hub: Hub, db: Reading) -> Health:
    return Health(problem=hub.collector.problem, set_aside=set_aside.count(db))


@router.post("/set-aside/clear", tags=["hub"], status_code=204)
def clear_set_aside(database: Store) -> None:
    with database.writing() as db:
        set_aside.clear(db)


def _page(db: Connection, table: Table, trap: str, after: int, limit: int) -> Sequence[RowMapping]:
    query = select(table).where(table.c.trap == traps.find(db, trap).name, table.c.number > after)
    return db.execute(query.order_by(table.c.number).limit(limit)).mappings().all()
