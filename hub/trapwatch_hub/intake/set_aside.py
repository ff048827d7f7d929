"""Messages that could not be stored, kept for a person to see and for a newer hub to read."""

import hashlib
import logging
from collections.abc import Sequence

from sqlalchemy import Connection, LargeBinary, delete, func, select

from trapwatch_core.protocol.messages import MAX_PAYLOAD_BYTES
from trapwatch_hub.database import AnyRow, upsert, utc_now
from trapwatch_hub.intake.reading import Delivery
from trapwatch_hub.schema import set_aside

log = logging.getLogger(__name__)
MOST_KEPT = 1000
_EXCERPT = 400


def add(db: Connection, refused: Sequence[tuple[Delivery, str]]) -> None:
    rows = {}
    for (topic, payload, _), reason in refused:
        digest = hashlib.sha256(topic.encode() + b"\0" + payload).hexdigest()
        kept = payload if len(payload) <= MAX_PAYLOAD_BYTES else payload[:_EXCERPT]
        rows[digest] = {"digest": digest, "time": utc_now(), "size": len(payload), "payload": kept}
        rows[digest] |= {"topic": _printable(topic), "reason": _printable(reason)}
        log.warning("set aside a message on %(topic)s: %(reason)s", rows[digest])
    if rows:
        upsert(db, set_aside, [rows[digest] for digest in sorted(rows)])
        oldest = select(set_aside.c.digest).order_by(set_aside.c.time.desc()).offset(MOST_KEPT)
        db.execute(delete(set_aside).where(set_aside.c.digest.in_(oldest)))


def take(db: Connection, digest: str) -> Delivery | None:
    """Remove one and return it, unless it was cut short."""
    whole = set_aside.c.digest == digest, set_aside.c.size <= MAX_PAYLOAD_BYTES
    row = db.execute(
        delete(set_aside).where(*whole).returning(set_aside.c.topic, set_aside.c.payload)
    ).first()
    return Delivery(row.topic, row.payload, retained=True) if row else None


def latest(db: Connection, limit: int) -> list[AnyRow]:
    excerpt = func.substr(set_aside.c.payload, 1, _EXCERPT, type_=LargeBinary).label(
        "excerpt"
    )  # null if empty
    query = select(set_aside.c.time, set_aside.c.topic, set_aside.c.reason, set_aside.c.size, excerpt)
    return list(db.execute(query.order_by(set_aside.c.time.desc()).limit(limit)))


def count(db: Connection) -> int:
    return db.execute(select(func.count()).select_from(set_aside)).scalar_one()


def clear(db: Connection) -> None:
    db.execute(delete(set_aside))


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text[:_EXCERPT])
