"""Rules that are set in the hub, for a trap or a block."""

from sqlalchemy import Connection, delete, insert, select, update

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.labels import known_spelling
from trapwatch_core.protocol.rules import RuleSettings
from trapwatch_core.protocol.windows import parse_window
from trapwatch_hub import orders, traps
from trapwatch_hub.database import AnyRow
from trapwatch_hub.farm import blocks
from trapwatch_hub.farm.blocks import Place
from trapwatch_hub.review import labels
from trapwatch_hub.schema import thresholds
from trapwatch_hub.settings import label_edits
from trapwatch_hub.tallies import DEBRIS

_LABEL_KEYS = {"label", "beneficial"}


def of(db: Connection, trap: str | None, block: str | None) -> list[AnyRow]:
    return list(
        db.execute(
            select(thresholds).where(blocks.about(thresholds, trap, block)).order_by(thresholds.c.number)
        )
    )


def put(db: Connection, place: Place, rule: RuleSettings) -> int:
    """It replaces the one of that place with the same type, subject and window."""
    owner, fields, roles = (
        place.checked(db),
        rule.model_dump(exclude_unset=True, exclude_none=True),
        labels.known(db),
    )
    for key in fields.keys() & _LABEL_KEYS:
        label = known_spelling(fields[key], roles)
        if label is None or roles[label] == DEBRIS:
            raise TrapwatchError(f"No trap counts '{fields[key]}'. Label one such insect first.")
        fields[key] = label
    for row in of(db, **owner):
        is_as_long = parse_window(row.rule.get("window", "7d")) == parse_window(rule.window)
        if is_as_long and orders.subject_of(row.rule) == orders.subject_of(fields):
            db.execute(delete(thresholds).where(thresholds.c.number == row.number))
    row = db.execute(insert(thresholds).values(**owner, rule=fields).returning(thresholds)).one()
    _tell_traps(db, row)
    return int(row.number)


def remove(db: Connection, number: int) -> None:
    row = db.execute(delete(thresholds).where(thresholds.c.number == number).returning(thresholds)).first()
    if row is None:
        raise traps.NotFoundError("That threshold has been removed already.")
    _tell_traps(db, row)


def follow_labels(db: Connection) -> None:
    """A label keeps its thresholds, unless it is removed, or merged into one that has its own."""
    edits, rows, changed = label_edits(db), db.execute(select(thresholds)).all(), []
    taken = {(row.trap, row.block, orders.subject_of(row.rule)) for row in rows}
    for row in rows:
        rule = row.rule | {key: edits.name_of(row.rule[key]) for key in row.rule.keys() & _LABEL_KEYS}
        if renamed := {key: rule[key] for key in rule if rule[key] != row.rule[key]}:
            subject = orders.subject_of(rule)
            is_taken = subject != orders.subject_of(row.rule) and (row.trap, row.block, subject) in taken
            is_gone = is_taken or not labels.FIXED.keys().isdisjoint(renamed.values())
            change = delete(thresholds) if is_gone else update(thresholds).values(rule=rule)
            db.execute(change.where(thresholds.c.number == row.number))
            changed.append(row)
    for row in changed:
        _tell_traps(db, row)


def _tell_traps(db: Connection, row: AnyRow) -> None:
    orders.issue(db, [row.trap] if row.trap else blocks.members(db, row.block))
