"""The row that stands for each trap."""

from collections.abc import Collection, Iterable
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, select, update

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.protocol.messages import State
from trapwatch_hub.database import AnyRow, among
from trapwatch_hub.schema import totals, traps


class NotFoundError(TrapwatchError):
    """No such trap, catch or review."""


def lock(db: Connection, names: Collection[str]) -> list[AnyRow]:
    """Keep other writers off these traps until the commit. Always in one order, or two could deadlock."""
    columns = [column for column in traps.columns if column is not traps.c.state]
    query = select(*columns).where(among(db, traps.c.name, names)).order_by(traps.c.name)
    return list(db.execute(query.with_for_update()))


def zones_of(rows: Iterable[AnyRow]) -> dict[str, ZoneInfo]:
    return {row.name: ZoneInfo(row.timezone) for row in rows}


def find(db: Connection, name: str) -> AnyRow:
    row = db.execute(select(traps).where(traps.c.name == name)).first() if name.isprintable() else None
    if row is None:
        raise NotFoundError(f"No trap is named '{name}'.")
    return row


def state_of(row: AnyRow) -> State | None:
    return State.model_validate_json(row.state) if row.state else None


def roles_of(db: Connection, row: AnyRow) -> dict[str, str]:
    """Every label that the trap knows or has caught. What the trap says of a role holds."""
    caught = select(totals.c.label, totals.c.role).where(totals.c.trap == row.name, totals.c.caught > 0)
    state = state_of(row)
    return dict(db.execute(caught).all()) | (state.roles if state else {})


def retire(db: Connection, name: str) -> None:
    """Take a trap off the Today page until it is heard again. Its counts stay."""
    db.execute(update(traps).where(traps.c.name == find(db, name).name).values(retired=True))
