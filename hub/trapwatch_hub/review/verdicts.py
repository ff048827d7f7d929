"""Changes the label of catches: by a trap's revision, by a person's review, or by undoing one."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Connection, and_, bindparam, insert, select, true, update

from trapwatch_core.model.bundle import Role
from trapwatch_core.model.labels import label_key
from trapwatch_core.protocol.messages import PERSON, Correct
from trapwatch_hub import commands, traps
from trapwatch_hub.database import AnyRow, among, insert_missing, utc_now
from trapwatch_hub.review.labels import Spelling
from trapwatch_hub.schema import additions, catches, reviews, revisions, verdicts
from trapwatch_hub.settings import label_edits
from trapwatch_hub.tallies import Tally
from trapwatch_hub.wording import Name


class Verdict(BaseModel):
    """To confirm a catch, give the label that it has."""

    catch: int = Field(ge=1, lt=2**63, description="The catch's `number`")
    label: Name
    role: Role | None = Field(default=None, description="Needed for a label that the farm does not know")
    version: int | None = Field(
        default=None,
        description="The catch's, as you saw it. If someone has reviewed it since, theirs stands",
    )


class Reviewed(BaseModel):
    """A catch as it is now."""

    catch: int
    label: str
    role: str
    version: int
    review: int | None


class Outcome(BaseModel):
    review: int
    verdicts: list[Reviewed]
    conflicts: list[Reviewed] = Field(description="Left as they are, since someone else was first")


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
    accepted, insisted, edits = [], [], label_edits(db)
    for row in {row.number: row for row in db.execute(query) if row.trap in zones}.values():
        label, role = edits.apply(row.new_label, row.new_role)
        agrees = label_key(label) == label_key(row.label)
        if row.review and not agrees and row.new_version == row.version:
            # The trap used this version first, and so has ignored the person's correction.
            insisted.append(_Change(row, row.label, row.role, row.version + 1, row.review))
        else:
            review = row.review if agrees else None
            accepted.append(_Change(row, label, role, row.new_version, review))
    _apply(db, accepted + insisted, zones)
    _tell_traps(db, insisted)


def review(db: Connection, given: Sequence[Verdict], request: str | None = None) -> Outcome:
    """A `request` that has come before changes nothing, and gets the same answer."""
    wanted = {verdict.catch: verdict for verdict in given}
    rows, zones = _locked(db, catches.c.number.in_(wanted))
    if strangers := wanted.keys() - {row.number for row in rows}:
        raise traps.NotFoundError(f"No catch has the number {min(strangers)}.")
    number = db.scalar(select(reviews.c.number).where(reviews.c.request == request)) if request else None
    if number is None:
        new = insert(reviews).values(time=utc_now(), request=request)
        number = db.execute(new.returning(reviews.c.number)).scalar_one()
        spelling, changes = Spelling(db), []
        for row in rows:
            if (verdict := wanted[row.number]).version in (None, row.version):
                label, role = spelling.of(verdict.label, verdict.role, row.trap, {row.label: row.role})
                changes.append(_Change(row, label, role, row.version + 1, number))
        record = [
            {"review": number, "catch": row.number, "label": label, "role": role}
            | {"label_before": row.label, "role_before": row.role, "review_before": row.review}
            for row, label, role, *_ in changes
        ]
        insert_missing(db, verdicts, record)
        _apply(db, changes, zones)
        _tell_traps(db, changes)
    now = as_they_are(db, wanted)
    mine, theirs = ([one for one in now if (one.review == number) == is_mine] for is_mine in (True, False))
    return Outcome(review=number, verdicts=mine, conflicts=theirs)


def as_they_are(db: Connection, numbers: Collection[int]) -> list[Reviewed]:
    query = select(catches.c.number.label("catch"), *catches.c["label", "role", "version", "review"])
    rows = db.execute(query.where(catches.c.number.in_(numbers)).order_by(catches.c.number))
    return [Reviewed.model_validate(row) for row in rows.mappings()]


def undo(db: Connection, number: int, only: int | None = None) -> list[int]:
    """Returns the catches that were put back. One that was reviewed again since is left alone."""
    if not db.execute(update(reviews).where(reviews.c.number == number).values(undone=utc_now())).rowcount:
        raise traps.NotFoundError(f"No review has the number {number}.")
    rows, zones = _locked(db, and_(catches.c.review == number, catches.c.number == only if only else true()))
    before = {row.catch: row for row in db.execute(select(verdicts).where(verdicts.c.review == number))}
    changes, edits = [], label_edits(db)
    for row in rows:
        was = before[row.number]
        changes.append(
            _Change(row, *edits.apply(was.label_before, was.role_before), row.version + 1, was.review_before)
        )
    _apply(db, changes, zones)
    _tell_traps(db, changes)
    return [row.number for row in rows]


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
    added = [change.catch.number for change in changes if change.catch.model == PERSON]
    places = (
        dict(
            db.execute(select(additions.c.catch, additions.c.place).where(additions.c.catch.in_(added))).all()
        )
        if added
        else {}
    )
    corrections = []
    for catch, label, role, version, _ in changes:
        fields = {"catch": catch.id, "label": label, "role": role, "version": version}
        fields["added"] = places.get(catch.number)
        corrections.append(
            commands.new(Correct, catch.trap, id=commands.correction_id(catch.id, version), **fields)
        )
    commands.queue(db, corrections)
