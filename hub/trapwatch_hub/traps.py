"""The row that stands for each trap."""

from collections.abc import Collection, Iterable
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, func, select, update

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.labels import LabelEdits
from trapwatch_core.protocol.messages import State
from trapwatch_hub.database import AnyRow, among, rows_of
from trapwatch_hub.schema import totals, trap_details, traps
from trapwatch_hub.settings import label_edits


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


def model_roles(state: State | None, edits: LabelEdits) -> dict[str, str]:
    """Of the labels that the trap's model can give. An older trap does not say which those are."""
    if state is None:
        return {}
    labels = state.roles if state.model_labels is None else state.model_labels
    return edits.apply_to_roles({label: state.roles.get(label, "other") for label in labels})


def roles_of(db: Connection, row: AnyRow) -> dict[str, str]:
    """Every label that the trap's model can give, or that one of its catches has."""
    caught = select(totals.c.label, totals.c.role).where(totals.c.trap == row.name, totals.c.caught > 0)
    return dict(db.execute(caught).all()) | model_roles(state_of(row), label_edits(db))


def names(db: Connection) -> list[str]:
    return sorted(db.scalars(select(traps.c.name)))


def titles(db: Connection) -> list[tuple[str, str]]:
    """Each trap's name, and what it is shown as."""
    rows = rows_of(db, select(traps.c.name, trap_details.c.display_name).outerjoin(trap_details))
    return sorted(((name, title or name) for name, title in rows), key=lambda one: one[1])


def usual_zone(db: Connection) -> ZoneInfo:
    """The one that most traps have, which stands for the farm's."""
    query = select(traps.c.timezone).where(~traps.c.retired).group_by(traps.c.timezone)
    return ZoneInfo(db.scalar(query.order_by(func.count().desc(), traps.c.timezone).limit(1)) or "UTC")


def retire(db: Connection, name: str, retired: bool = True) -> None:
    """Take a trap off the Today page until it is heard again. Its counts stay."""
    db.execute(update(traps).where(traps.c.name == find(db, name).name).values(retired=retired))
