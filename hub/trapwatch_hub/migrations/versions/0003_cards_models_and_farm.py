"""Photos of cards, models and roll-outs, blocks, treatments and notifications."""

from datetime import timedelta, timezone
from typing import Any
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_TIME = sa.DateTime(timezone=True)
_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _required(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in types.items()]


def _optional(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in types.items()]


def _table(name: str, key: str, *parts: Any) -> None:
    op.create_table(name, *parts, sa.PrimaryKeyConstraint(*key.split()))


def _to(column: str, target: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], [target])


def upgrade() -> None:
    text, big, blob, json = sa.Text, sa.BigInteger, sa.LargeBinary, sa.JSON
    op.add_column("crops", sa.Column("box", json))
    op.add_column("reviews", sa.Column("request", text))
    op.create_index("ix_reviews_request", "reviews", ["request"], unique=True)
    op.add_column("daily_effort", sa.Column("photos", sa.Integer, nullable=False, server_default="1"))
    _mark_days_between_photos()

    _table("settings", "name", *_required(name=text, value=text))
    _table(
        "embeddings",
        "number",
        *_required(number=_SERIAL, catch=big, vector=blob),
        _to("catch", "catches.number"),
        sa.UniqueConstraint("catch"),
    )
    _table(
        "additions",
        "catch",
        sa.Column("catch", _SERIAL, nullable=False, autoincrement=False),
        *_required(place=json),
        _to("catch", "catches.number"),
    )
    _table(
        "photos",
        "number",
        *_required(number=_SERIAL, trap=text, file=text, epoch=text, liner=big, time=_TIME, size=big),
        *_optional(checked=_TIME),
        *_required(facts=text, jpeg=blob),
        _to("trap", "traps.name"),
        sa.UniqueConstraint("trap", "file"),
    )
    _table(
        "photo_pieces",
        "trap file start",
        *_required(trap=text, file=text, start=big, time=_TIME, size=big, data=blob),
        _to("trap", "traps.name"),
    )
    _table(
        "models",
        "number",
        *_required(number=_SERIAL, id=text, time=_TIME, manifest=text, sizes=json, roles=json),
        *_optional(base=text, report=text, answers=json),
        sa.UniqueConstraint("id"),
    )
    _table("model_pieces", "file start", *_required(file=text, start=big, data=blob))
    _table(
        "teachings",
        "number",
        *_required(number=_SERIAL, alive=_TIME, step=text, steps_done=sa.Integer, ended=sa.Boolean),
        *_optional(problem=text, model=text),
    )
    _table(
        "orders",
        "trap",
        *_required(trap=text, serial=big, text=text, signature=text),
        *_optional(model=text, previous=text),
        _to("trap", "traps.name"),
    )
    _table(
        "trap_details",
        "trap",
        *_required(trap=text, display_name=text, block=text, crop=text),
        _to("trap", "traps.name"),
    )
    for name, more in (
        ("thresholds", {"rule": json}),
        ("treatments", {"day": sa.Date, "kind": text, "text": text}),
    ):
        _table(
            name, "number", *_required(number=_SERIAL), *_optional(trap=text, block=text), *_required(**more)
        )
    _table(
        "destinations",
        "key",
        *_required(key=text, kinds=json, blocks=json, seen=_TIME, send_at=_TIME, tries=sa.Integer),
        *_optional(last_sent=_TIME),
    )
    _table(
        "notices",
        "number",
        *_required(number=_SERIAL, destination=text, key=text, made=_TIME, time=_TIME),
        *_required(kind=text, title=text, body=text, link=text),
        *_optional(trap=text, sent=_TIME),
        sa.UniqueConstraint("destination", "key"),
    )
    op.create_index("ix_notices_sent", "notices", ["sent"])


def _mark_days_between_photos() -> None:
    """A span has a photo at each end, and none between if it is longer than a day."""
    db, day = op.get_bind(), timedelta(days=1)
    is_long = (
        'julianday("end") - julianday(start) > 1'
        if db.dialect.name == "sqlite"
        else "\"end\" - start > interval '1 day'"
    )
    query = f'SELECT trap, timezone, start, "end" FROM observations JOIN traps ON name = trap WHERE {is_long}'
    effort = sa.table("daily_effort", sa.column("trap"), sa.column("day", sa.Date), sa.column("photos"))
    for trap, zone, *ends in db.execute(sa.text(query).columns(start=_TIME, end=_TIME)).all():
        first, last = (
            x.replace(tzinfo=x.tzinfo or timezone.utc).astimezone(ZoneInfo(zone)).date() for x in ends
        )
        between = effort.c.trap == trap, effort.c.day.between(first + day, last - day)
        db.execute(effort.update().where(*between).values(photos=0))
