"""Keeps the pictures within a quota. Counts, reviewed crops and checked photos are never pruned."""

from datetime import timedelta

from sqlalchemy import Connection, delete, func, select

from trapwatch_hub.database import Database, utc_now
from trapwatch_hub.notifications.notices import KEPT
from trapwatch_hub.schema import catches, crops, destinations, notices, photo_pieces, photos

_STEP = 5000  # catches in one transaction, so that storing never waits long
_UNFINISHED = timedelta(days=30)


def prune(database: Database, quota_bytes: float) -> None:
    """Photos and crops have half each."""
    with database.reading() as db:
        spare = _spare_photos(db, quota_bytes / 2)
    for number in spare:
        with database.writing() as db:
            db.execute(delete(photos).where(photos.c.number == number, photos.c.checked.is_(None)))
    _prune_crops(database, quota_bytes / 2)
    with database.writing() as db:
        now = utc_now()
        db.execute(delete(photo_pieces).where(photo_pieces.c.time < now - _UNFINISHED))
        db.execute(delete(destinations).where(destinations.c.seen < now - KEPT))
        is_orphan = notices.c.destination.not_in(select(destinations.c.key))
        db.execute(delete(notices).where((notices.c.sent < now - KEPT) | is_orphan))


def _spare_photos(db: Connection, room: float) -> list[int]:
    """The oldest go first, and the last photo of each liner only after all the others."""
    query = select(*photos.c["number", "trap", "epoch", "liner", "size"]).where(photos.c.checked.is_(None))
    rows = db.execute(query.order_by(photos.c.time)).all()
    lasts = set({(row.trap, row.epoch, row.liner): row.number for row in rows}.values())
    excess, spare = sum(row.size for row in rows) - room, []
    for row in sorted(rows, key=lambda row: row.number in lasts):
        if excess > 0:
            excess -= row.size
            spare.append(row.number)
    return spare


def _prune_crops(database: Database, room: float) -> None:
    is_unreviewed = (
        select(catches.c.review).where(catches.c.number == crops.c.catch).scalar_subquery().is_(None)
    )
    sizes = (
        select(crops.c.catch, func.length(crops.c.jpeg)).where(is_unreviewed).order_by(crops.c.catch.desc())
    )
    before = 2**62
    while True:
        with database.reading() as db:
            rows = db.execute(sizes.where(crops.c.catch < before).limit(_STEP)).all()
        if not rows:
            return
        spare = [catch for catch, size in rows if (room := room - size) < 0]
        before = rows[-1].catch
        if spare:
            with database.writing() as db:
                db.execute(delete(crops).where(crops.c.catch.between(before, spare[0]), is_unreviewed))
