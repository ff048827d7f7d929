"""Changes the label of catches: by a trap's revision, by a person's review, or by undoing one."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field, field_validator
from sqlalchemy import ColumnElement, Connection, and_, bindparam, insert, select, update

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import Role
from trapwatch_core.model.labels import known_spelling, label_key
from trapwatch_core.protocol.messages import Correct
from trapwatch_hub import commands, traps
from trapwatch_hub.database import AnyRow, among, utc_now
from trapwatch_hub.schema import catches, reviews, revisions, verdicts
from trapwatch_hub.tallies import DEBRIS, Tally


class Verdict(BaseModel):
    """To confirm a catch, give the label that it has."""

    catch: int = Field(ge=1, lt=2**63, description="The catch's `number`")
    label: str = Field(min_length=1, max_length=100)
    role: Role | None = Field(default=None, description="Needed for a label that the trap does not know")

    @field_validator("label")
    @classmethod
    def _is_readable(cls, label: str) -> str:
        if not label.strip() or not " ".join(label.split()).isprintable():
            raise ValueError("a label is printable text")
        return label


class _Change(NamedTuple):
    catch: AnyRow  # as it is before
    label: str
    role: str
    version: int
    review: int | None


def apply_revisions(db: Connection, catch_ids: Collection[str], zones: Mapping[str, ZoneInfo]) -> None:
    """Give each of these catches its highest revision. Call it when either has arrived."""
    revised = [revisions.c[name].label(f"new_{name}") for name in ("label", "role", "version")]
    query = (
        select(catches, *revised)
        .join(revisions, and_(revisions.c.catch == catches.c.id, revisions.c.trap == catches.c.trap))
        .where(among(db, revisions.c.catch, catch_ids), revisions.c.version >= catches.c.version)
        .order_by(revisions.c.version, revisions.c.seq)
    )
    accepted, insisted = [], []
    for row in {row.number: row for row in db.execute(query) if row.trap in zones}.values():
        agrees = label_key(row.new_label) == label_key(row.label)
        if row.review and not agrees and row.new_version == row.version:
            # The trap used this version first, and so has ignored the person's correction.
            insisted.append(_Change(row, row.label, row.role, row.version + 1, row.review))
        else:
            review = row.review if agrees else None
            accepted.append(_Change(row, row.new_label, row.new_role, row.new_version, review))
    _apply(db, accepted + insisted, zones)
    _tell_traps(db, insisted)


def review(db: Connection, given: Sequence[Verdict]) -> tuple[int, list[Verdict]]:
    """Returns the review's number, and the verdicts as the traps spell them."""
    wanted = {verdict.catch: verdict for verdict in given}
    rows, zones = _locked(db, catches.c.number.in_(wanted))
    if strangers := wanted.keys() - {row.number for row in rows}:
        raise traps.NotFoundError(f"No catch has the number {min(strangers)}.")
    number = db.execute(insert(reviews).values(time=utc_now()).returning(reviews.c.number)).scalar_one()
    roles = {name: traps.roles_of(db, traps.find(db, name)) for name in zones}
    changes = [
        _Change(row, *_as_known(wanted[row.number], row, roles[row.trap]), row.version + 1, number)
        for row in rows
    ]
    record = [
        {"review": number, "catch": row.number, "label": label, "role": role}
        | {"label_before": row.label, "role_before": row.role, "review_before": row.review}
        for row, label, role, *_ in changes
    ]
    db.execute(insert(verdicts), record)
    _apply(db, changes, zones)
    _tell_traps(db, changes)
    return number, [Verdict.model_validate(row) for row in record]


def undo(db: Connection, number: int) -> list[int]:
    """Returns the catches that were put back. One that was reviewed again since is left alone."""
    if not db.execute(update(reviews).where(reviews.c.number == number).values(undone=utc_now())).rowcount:
        raise traps.NotFoundError(f"No review has the number {number}.")
    rows, zones = _locked(db, catches.c.review == number)
    before = {row.catch: row for row in db.execute(select(verdicts).where(verdicts.c.review == number))}
    changes = []
    for row in rows:
        was = before[row.number]
        changes.append(_Change(row, was.label_before, was.role_before, row.version + 1, was.review_before))
    _apply(db, changes, zones)
    _tell_traps(db, changes)
    return [row.number for row in rows]


def _as_known(verdict: Verdict, catch: AnyRow, roles: Mapping[str, str]) -> tuple[str, str]:
    """The label and role. "Whitefly " must not start a second count beside "whitefly"."""
    known = {DEBRIS: DEBRIS, catch.label: catch.role, **roles}
    if label := known_spelling(verdict.label, known):
        return label, known[label]
    if verdict.role is None:
        raise TrapwatchError(f"'{verdict.label}' is new to the trap '{catch.trap}', so it needs a role.")
    return " ".join(verdict.label.split()), verdict.role


def _locked(db: Connection, chosen: ColumnElement[bool]) -> tuple[list[AnyRow], dict[str, ZoneInfo]]:
    names = db.scalars(select(catches.c.trap).where(chosen).distinct()).all()
    zones = traps.zones_of(traps.lock(db, names))
    return list(db.execute(select(catches).where(chosen).order_by(catches.c.number))), zones


def _apply(db: Connection, changes: Sequence[_Change], zones: Mapping[str, ZoneInfo]) -> None:
    tally, rows = Tally(zones), []
    for catch, label, role, version, review in changes:
        tally.count(catch, catch.label, catch.role, -1)
        tally.count(catch, label, role)
        rows.append(
            {"catch": catch.number, "label": label, "role": role, "version": version, "review": review}
        )
    if rows:
        db.execute(update(catches).where(catches.c.number == bindparam("catch")), rows)
    tally.write(db)


def _tell_traps(db: Connection, changes: Sequence[_Change]) -> None:
    corrections = []
    for catch, label, role, version, _ in changes:
        fields = {"catch": catch.id, "label": label, "role": role, "version": version}
        corrections.append(
            commands.new(Correct, catch.trap, id=commands.correction_id(catch.id, version), **fields)
        )
    commands.queue(db, corrections)
