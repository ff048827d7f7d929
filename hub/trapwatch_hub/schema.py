"""The tables. A change here needs a migration: see docs/hub.md.

What a trap reports is keyed by its name. Whoever writes about a trap first locks its row in `traps`.
"""

from datetime import datetime, timezone
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Date,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    text,
)

# Named constraints, so that a migration can refer to them on either database.
metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


class Utc(TypeDecorator[datetime]):
    """SQLite keeps no zone, so every time goes in as UTC and comes out marked so."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(timezone.utc)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(timezone.utc) if value.tzinfo else value.replace(tzinfo=timezone.utc)


_Serial = BigInteger().with_variant(Integer, "sqlite")  # SQLite numbers only INTEGER keys by itself


def _number() -> Column[int]:
    return Column("number", _Serial, primary_key=True)


def _trap(primary_key: bool = False) -> Column[str]:
    return Column("trap", Text, ForeignKey("traps.name"), nullable=False, primary_key=primary_key)


def _required(**types: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in types.items()]


def _events(name: str, *more: Any) -> Table:
    """A table of one kind of message, stored once by its id. `number` is the hub's own."""
    stamp = _required(id=Text, epoch=Text, seq=BigInteger, time=Utc)
    return Table(name, metadata, _number(), _trap(), *stamp, *more, UniqueConstraint("id", "trap"))


# One row, whose random id names this database's session at the broker.
identity = Table("identity", metadata, Column("id", Text, primary_key=True))

# What holds for the whole farm: the signing key, and the edits of its labels.
settings = Table("settings", metadata, Column("name", Text, primary_key=True), *_required(value=Text))

traps = Table(
    "traps",
    metadata,
    Column("name", Text, primary_key=True),
    *_required(timezone=Text, last_heard=Utc, retired=Boolean),
    Column("online", Boolean),  # null until it says
    Column("epoch", Text),  # its present ledger
    Column("state", Text),  # its latest state, as JSON
    Column("state_time", Utc),
    *_required(state_seq=BigInteger),  # that state's last_seq, or 0
)

# Each computer that has sent a state under a trap's name. Two at a time is a mistake in their settings.
senders = Table(
    "senders",
    metadata,
    _trap(primary_key=True),
    Column("client", Text, primary_key=True),
    *_required(host=Text, first_heard=Utc, last_heard=Utc),
    *_required(state_time=Utc, last_seq=BigInteger, raised=JSON),  # from its latest state
)

snapshots = Table(
    "snapshots",
    metadata,
    _trap(primary_key=True),
    *_required(time=Utc, width=BigInteger, height=BigInteger, boxes=JSON, jpeg=LargeBinary),
)

epochs = Table(
    "epochs",
    metadata,
    _trap(primary_key=True),
    Column("name", Text, primary_key=True),
    *_required(ordinal=Integer, first_heard=Utc),  # 1 for a trap's first ledger, in the order heard
    *_required(last_seq=BigInteger, missing=JSON),  # [[first, last], ...] of seq, in order
    Column("ask_at", Utc),  # when to ask for what is missing; null for never
    *_required(asks=Integer),
)

catches = _events(
    "catches",
    *_required(liner=BigInteger, box=JSON),
    Column("arrived_after", Utc),
    # The model's own answer, which never changes.
    *_required(model=Text, model_label=Text, model_role=Text, confidence=Double),
    # The label that holds now, and the review that gave it, if a person did.
    *_required(label=Text, role=Text, version=BigInteger),
    Column("review", BigInteger, ForeignKey("reviews.number")),
    Index(None, "trap", "time"),
    Index(None, "label", "number"),
    Index(
        None, "review", sqlite_where=text("review IS NOT NULL"), postgresql_where=text("review IS NOT NULL")
    ),
)

crops = Table(
    "crops",
    metadata,
    Column("catch", _Serial, ForeignKey("catches.number"), primary_key=True, autoincrement=False),
    *_required(jpeg=LargeBinary),
    Column("box", JSON),  # of the insect in it; null if it has no margin
)

# For the latest crops only. `number` lets a hub load those that it has not got yet.
embeddings = Table(
    "embeddings",
    metadata,
    _number(),
    Column("catch", BigInteger, ForeignKey("catches.number"), nullable=False, unique=True),
    *_required(vector=LargeBinary),
)

# The catches that a person added. `place` is the `added` of their corrections.
additions = Table(
    "additions",
    metadata,
    Column("catch", _Serial, ForeignKey("catches.number"), primary_key=True, autoincrement=False),
    *_required(place=JSON),
)

photos = Table(
    "photos",
    metadata,
    _number(),
    _trap(),
    *_required(file=Text, epoch=Text, liner=BigInteger, time=Utc, size=BigInteger),
    Column("checked", Utc),  # when a person said that every insect on it has the right label
    *_required(facts=Text, jpeg=LargeBinary),
    UniqueConstraint("trap", "file"),
)

photo_pieces = Table(
    "photo_pieces",
    metadata,
    _trap(primary_key=True),
    Column("file", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    *_required(time=Utc, size=BigInteger, data=LargeBinary),
)

# `catch` is an id and no foreign key, since a revision can arrive before its catch.
# `version` is that of the correction that it answers, and 0 for the trap's own.
revisions = _events(
    "revisions", *_required(catch=Text, label=Text, role=Text, version=BigInteger), Index(None, "catch")
)

observations = _events(
    "observations",
    *_required(start=Utc, end=Utc, model=Text),
    Column("blind", Text),
    Index(None, "trap", "start"),
)

alerts = _events(
    "alerts",
    *_required(type=Text, rule=Text, state=Text, message=Text),
    Column("label", Text),
    Column("role", Text),
    *_required(count=BigInteger, threshold=BigInteger, window=Text),
    Index(None, "trap", "epoch", "seq"),
)

liners = _events("liners", *_required(liner=BigInteger, reason=Text), Index(None, "trap", "time"))

# One press of a key, on one or more catches.
reviews = Table(
    "reviews",
    metadata,
    _number(),
    *_required(time=Utc),
    Column("undone", Utc),
    Column("request", Text),  # the sender's name for it, so that it can be sent again
    Index(None, "request", unique=True),
)

verdicts = Table(
    "verdicts",
    metadata,
    Column("review", BigInteger, ForeignKey("reviews.number"), primary_key=True),
    Column("catch", BigInteger, ForeignKey("catches.number"), primary_key=True),
    *_required(label=Text, role=Text, label_before=Text, role_before=Text),
    Column("review_before", BigInteger, ForeignKey("reviews.number")),
)

# A command is deleted once its trap has answered it.
commands = Table(
    "commands",
    metadata,
    _number(),
    _trap(),
    *_required(id=Text, action=Text, time=Utc, payload=Text, send_at=Utc, sends=Integer),
    Index(None, "trap", "number"),
)

set_aside = Table(
    "set_aside",
    metadata,
    Column("digest", Text, primary_key=True),
    *_required(time=Utc, topic=Text, reason=Text, size=BigInteger, payload=LargeBinary),
)

models = Table(
    "models",
    metadata,
    _number(),
    Column("id", Text, nullable=False, unique=True),
    *_required(time=Utc, manifest=Text, sizes=JSON, roles=JSON),  # the first two as in a ModelOrder
    Column("base", Text),  # the id of the model that this hub taught it from
    Column("report", Text),  # a Comparison, as JSON
    Column("answers", JSON),  # by catch that it learnt from: its label when that card was held back
)

# Models share the files that they have in common.
model_pieces = Table(
    "model_pieces",
    metadata,
    Column("file", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    *_required(data=LargeBinary),
)

teachings = Table(
    "teachings",
    metadata,
    _number(),
    *_required(alive=Utc, step=Text, steps_done=Integer, ended=Boolean),
    Column("problem", Text),
    Column("model", Text),
)

# The latest that was signed for each trap. A model of null is the one in the trap's own settings.
orders = Table(
    "orders",
    metadata,
    _trap(primary_key=True),
    *_required(serial=BigInteger, text=Text, signature=Text),
    Column("model", Text),
    Column("previous", Text),
)

trap_details = Table(
    "trap_details", metadata, _trap(primary_key=True), *_required(display_name=Text, block=Text, crop=Text)
)

# In both, one of `trap` and `block` is null.
thresholds = Table(
    "thresholds", metadata, _number(), Column("trap", Text), Column("block", Text), *_required(rule=JSON)
)
treatments = Table(
    "treatments",
    metadata,
    _number(),
    Column("trap", Text),
    Column("block", Text),
    *_required(day=Date, kind=Text, text=Text),
)

# `key` is a digest of the URL, which stays in its file. No `blocks` means all.
destinations = Table(
    "destinations",
    metadata,
    Column("key", Text, primary_key=True),
    *_required(kinds=JSON, blocks=JSON, seen=Utc, send_at=Utc, tries=Integer),
    Column("last_sent", Utc),
)

# A sent one is kept for a while, since its `key` stops it from being made again.
notices = Table(
    "notices",
    metadata,
    _number(),
    *_required(destination=Text, key=Text, made=Utc, time=Utc, kind=Text, title=Text, body=Text, link=Text),
    Column("trap", Text),
    Column("sent", Utc),
    UniqueConstraint("destination", "key"),
    Index(None, "sent"),
)

# Sums of the tables above, kept in the same transactions, so that no page adds up catches.
# Days are the trap's own. Debris is in none of them.
totals = Table(
    "totals",
    metadata,
    _trap(primary_key=True),
    Column("label", Text, primary_key=True),
    *_required(role=Text, caught=BigInteger),
    sqlite_with_rowid=False,
)

daily_counts = Table(
    "daily_counts",
    metadata,
    _trap(primary_key=True),
    Column("label", Text, primary_key=True),
    Column("day", Date, primary_key=True),
    Column("model", Text, primary_key=True),
    *_required(caught=BigInteger, of_unknown_age=BigInteger),
    sqlite_with_rowid=False,
)

# A day with no row was not observed.
daily_effort = Table(
    "daily_effort",
    metadata,
    _trap(primary_key=True),
    Column("day", Date, primary_key=True),
    Column("model", Text, primary_key=True),
    *_required(seconds=Double),
    Column("photos", Integer, nullable=False, server_default="1"),  # 0 on a day between two photos
    sqlite_with_rowid=False,
)
