"""What a trap is called, and where it hangs."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from pydantic import BaseModel, model_validator
from sqlalchemy import ColumnElement, Connection, Table, or_, select

from trapwatch_core.model.labels import known_spelling
from trapwatch_hub import orders, schema, traps
from trapwatch_hub.database import upsert
from trapwatch_hub.schema import thresholds, trap_details
from trapwatch_hub.summary import Summary
from trapwatch_hub.wording import Line


class Details(BaseModel):
    display_name: Line = ""
    block: Line = ""
    crop: Line = ""


class Place(BaseModel):
    """One trap, or a block."""

    trap: Line = ""
    block: Line = ""

    @model_validator(mode="after")
    def _is_one(self) -> "Place":
        if bool(self.trap) == bool(self.block):
            raise ValueError("give either a trap or a block")
        return self

    def checked(self, db: Connection) -> dict[str, str | None]:
        """As the columns of a table."""
        if self.trap:
            return {"trap": traps.find(db, self.trap).name, "block": None}
        return {"trap": None, "block": find(db, self.block)}


class Block(NamedTuple):
    name: str
    traps: list[Summary]  # worst first

    @property
    def observed(self) -> list[Summary]:
        return [trap for trap in self.traps if trap.pests_this_week is not None]

    @property
    def mean(self) -> float | None:
        """Of the pests in 7 days. A trap that has not seen is no zero, so it is left out."""
        return fmean(trap.pests_this_week or 0 for trap in self.observed) if self.observed else None

    @property
    def worst(self) -> Summary | None:
        return max(self.observed, key=lambda trap: trap.pests_this_week or 0, default=None)


def grouped(summaries: Sequence[Summary]) -> list[Block]:
    """In the order of each block's first trap."""
    by_block = defaultdict(list)
    for summary in summaries:
        by_block[summary.block].append(summary)
    return [Block(*one) for one in by_block.items()]


def names(db: Connection) -> list[str]:
    return sorted(db.scalars(select(trap_details.c.block).where(trap_details.c.block != "").distinct()))


def find(db: Connection, name: str) -> str:
    if block := known_spelling(name, names(db)):
        return block
    raise traps.NotFoundError(f"No block is named '{name}'.")


def holds(block: str) -> ColumnElement[bool]:
    """Chooses among the traps."""
    return schema.traps.c.name.in_(
        select(trap_details.c.trap).where(trap_details.c.block == block).correlate(None)
    )


def members(db: Connection, block: str) -> list[str]:
    return list(db.scalars(select(trap_details.c.trap).where(trap_details.c.block == block)))


def about(table: Table, trap: str | None, block: str | None) -> ColumnElement[bool]:
    """Chooses the thresholds or treatments of a trap, and those of a block."""
    return or_(table.c.trap == (trap or ""), table.c.block == (block or ""))


def describe(db: Connection, name: str, details: Details) -> None:
    """A trap that moves takes on the thresholds of its new block."""
    traps.lock(db, [traps.find(db, name).name])
    before = db.scalar(select(trap_details.c.block).where(trap_details.c.trap == name)) or ""
    block = known_spelling(details.block, names(db)) or details.block
    upsert(db, trap_details, [{"trap": name, **details.model_dump(), "block": block}])
    if block != before and db.scalar(
        select(thresholds.c.number).where(thresholds.c.block.in_([before, block])).limit(1)
    ):
        orders.issue(db, [name])
