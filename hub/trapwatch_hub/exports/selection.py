"""What an export covers."""

from datetime import date
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field, model_validator
from sqlalchemy import ColumnElement, Connection, and_, select

from trapwatch_hub import schema, traps
from trapwatch_hub.database import AnyRow
from trapwatch_hub.tallies import DAY, midnight

EARLIEST, LATEST = date(1899, 1, 1), date(3001, 1, 1)


class Selection(BaseModel):
    trap: str | None = Field(default=None, description="Default: all")
    first: date = Field(default=EARLIEST, ge=EARLIEST, le=LATEST, description="The first day, in trap time")
    last: date = Field(default=LATEST, ge=EARLIEST, le=LATEST, description="The last day")

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: dict[str, object]) -> dict[str, object]:
        """A form sends its empty fields too."""
        return {name: value for name, value in given.items() if value != ""}

    @model_validator(mode="after")
    def _is_in_order(self) -> "Selection":
        if self.last < self.first:
            raise ValueError("the last day is before the first")
        return self

    def traps(self, db: Connection) -> list[AnyRow]:
        if self.trap:
            return [traps.find(db, self.trap)]
        return sorted(db.execute(select(schema.traps)), key=lambda row: row.name)

    def catches_of(self, trap: AnyRow) -> ColumnElement[bool]:
        zone, catch = ZoneInfo(trap.timezone), schema.catches.c
        start, end = midnight(self.first, zone), midnight(self.last + DAY, zone)
        return and_(catch.trap == trap.name, catch.time >= start, catch.time < end)
