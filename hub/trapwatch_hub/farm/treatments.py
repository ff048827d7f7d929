"""Sprays, releases of beneficials and notes, on a trap or a block."""

from datetime import date
from typing import Literal

from pydantic import Field
from sqlalchemy import Connection, delete, insert, select

from trapwatch_hub.database import AnyRow
from trapwatch_hub.exports.selection import EARLIEST, LATEST
from trapwatch_hub.farm.blocks import Place, about
from trapwatch_hub.schema import treatments
from trapwatch_hub.wording import Note


class Treatment(Place):
    day: date = Field(ge=EARLIEST, le=LATEST)
    kind: Literal["spray", "release", "note"]
    text: Note = ""


def add(db: Connection, treatment: Treatment) -> int:
    row = treatment.model_dump() | treatment.checked(db)
    return int(db.execute(insert(treatments).values(row).returning(treatments.c.number)).scalar_one())


def remove(db: Connection, number: int) -> None:
    db.execute(delete(treatments).where(treatments.c.number == number))


def of(db: Connection, trap: str | None, block: str | None) -> list[AnyRow]:
    """The latest first."""
    query = select(treatments).where(about(treatments, trap, block))
    return list(db.execute(query.order_by(treatments.c.day.desc(), treatments.c.number.desc())))


def between(db: Connection, first: date, last: date) -> list[AnyRow]:
    query = select(treatments).where(treatments.c.day.between(first, last))
    return list(db.execute(query.order_by(treatments.c.day, treatments.c.number)))
