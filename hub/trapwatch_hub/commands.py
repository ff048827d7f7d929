"""Commands wait in the database, and are repeated until the trap says that they were done."""

import hashlib
import uuid
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TypeVar

from sqlalchemy import ColumnElement, Connection, delete, func, insert, or_, select, update

from trapwatch_core.protocol.messages import (
    AnyCommand,
    Command,
    LinerChanged,
    LureChanged,
    TakePhoto,
    TakeSnapshot,
)
from trapwatch_hub import traps
from trapwatch_hub.database import AnyRow, among, utc_now
from trapwatch_hub.schema import commands
from trapwatch_hub.schema import traps as trap_rows

Button = LinerChanged | LureChanged | TakeSnapshot | TakePhoto
SomeCommand = TypeVar("SomeCommand", bound=Command)
_MOST_REPEATED = 20  # for each trap, whose state names only its latest commands
_DOUBLE_PRESS = timedelta(minutes=10)


def new(kind: type[SomeCommand], trap: str, **fields: object) -> SomeCommand:
    return kind.model_validate({"trap": trap, "time": utc_now(), "id": uuid.uuid4().hex, **fields})


def correction_id(catch: str, version: int) -> str:
    """Follows from the revision that answers it, since one state cannot name a whole page of corrections."""
    return hashlib.sha256(f"{catch} {version}".encode()).hexdigest()[:32]


def pause_after(tries: int) -> timedelta:
    """From 5 s, doubling, to about an hour and a half."""
    return timedelta(seconds=5 * 2 ** min(tries, 10))


def worth_trying(tries: ColumnElement[int]) -> ColumnElement[bool]:
    """An offline trap is tried once, since the broker may keep that for it."""
    return or_(tries == 0, trap_rows.c.online.is_not(False))


def queue(db: Connection, new_commands: Sequence[AnyCommand]) -> None:
    rows = [
        command.model_dump(include={"trap", "id", "action", "time"})
        | {"payload": command.to_json(), "send_at": command.time, "sends": 0}
        for command in new_commands
    ]
    if rows:
        db.execute(insert(commands), rows)


def replace(db: Connection, new_commands: Sequence[AnyCommand]) -> None:
    """Queue commands of one action that make the earlier ones of that action needless."""
    if new_commands:
        earlier = among(db, commands.c.trap, (one.trap for one in new_commands))
        db.execute(delete(commands).where(earlier, commands.c.action == new_commands[0].action))
        queue(db, new_commands)


def traps_waiting_for(db: Connection, action: str) -> set[str]:
    return set(db.scalars(select(commands.c.trap).where(commands.c.action == action).distinct()))


def press(db: Connection, command: Button) -> None:
    """Queue a command, unless the same button was pressed a moment ago and still waits."""
    traps.lock(db, [traps.find(db, command.trap).name])
    same = select(commands.c.number).where(
        commands.c.trap == command.trap,
        commands.c.action == command.action,
        commands.c.time > command.time - _DOUBLE_PRESS,
    )
    if not db.execute(same).first():
        queue(db, [command])


def waiting(db: Connection, trap: str) -> dict[str, int]:
    """How many of each action the trap has yet to answer."""
    query = select(commands.c.action, func.count()).where(commands.c.trap == trap).group_by(commands.c.action)
    return dict(db.execute(query).all())


def due(db: Connection, now: datetime) -> list[AnyRow]:
    """All go out once, since a trap that replays a folder is gone before a second round."""
    place = func.row_number().over(partition_by=commands.c.trap, order_by=commands.c.number)
    first = select(commands.c.number, place.label("place")).subquery()
    query = (
        select(commands)
        .join(first, first.c.number == commands.c.number)
        .join(trap_rows)
        .where(commands.c.send_at <= now, worth_trying(commands.c.sends))
        .where(or_(commands.c.sends == 0, first.c.place <= _MOST_REPEATED))
    )
    return list(db.execute(query.order_by(commands.c.number).limit(1000)))


def note_sent(db: Connection, rows: Sequence[AnyRow], now: datetime) -> None:
    for sends in {row.sends for row in rows}:
        chosen = commands.c.number.in_([row.number for row in rows if row.sends == sends])
        db.execute(update(commands).where(chosen).values(sends=sends + 1, send_at=now + pause_after(sends)))


def note_done(db: Connection, ids_by_trap: Mapping[str, Collection[str]]) -> None:
    waited_for = select(commands.c.trap).where(among(db, commands.c.trap, ids_by_trap)).distinct()
    for trap in db.scalars(waited_for).all():
        db.execute(delete(commands).where(commands.c.trap == trap, commands.c.id.in_(ids_by_trap[trap])))


def hurry(db: Connection, names: Collection[str], now: datetime) -> None:
    """For traps that have just come online."""
    db.execute(update(commands).where(among(db, commands.c.trap, names)).values(send_at=now, sends=0))
