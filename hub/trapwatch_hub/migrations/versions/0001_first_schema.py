"""The first schema. A released migration is never edited."""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table("identity", sa.Column("id", sa.Text(), nullable=False), sa.PrimaryKeyConstraint("id"))
    op.create_table(
        "reviews",
        sa.Column("number", _SERIAL, nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("undone", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("number"),
    )
    op.create_table(
        "set_aside",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("topic", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "traps",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("timezone", sa.Text(), nullable=False),
        sa.Column("last_heard", sa.DateTime(timezone=True), nullable=False),
        sa.Column("retired", sa.Boolean(), nullable=False),
        sa.Column("online", sa.Boolean(), nullable=True),
        sa.Column("epoch", sa.Text(), nullable=True),
        sa.Column("state", sa.Text(), nullable=True),
        sa.Column("state_time", sa.DateTime(timezone=True), nullable=True),
        sa.Column("state_seq", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "alerts",
        sa.Column("number", _SERIAL, nullable=False),
        sa.Column("trap", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("epoch", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("rule", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=True),
        sa.Column("role", sa.Text(), nullable=True),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.Column("threshold", sa.BigInteger(), nullable=False),
        sa.Column("window", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["trap"], ["traps.name"]),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id", "trap"),
    )
    op.create_index(op.f("ix_alerts_trap_epoch_seq"), "alerts", ["trap", "epoch", "seq"], unique=False)
    op.create_table(
        "catches",
        sa.Column("number", _SERIAL, nullable=False),
        sa.Column("trap", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("epoch", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("liner", sa.BigInteger(), nullable=False),
        sa.Column("box", sa.JSON(), nullable=False),
        sa.Column("arrived_after", sa.DateTime(timezone=True), nullable=True),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("model_label", sa.Text(), nullable=False),
        sa.Column("model_role", sa.Text(), nullable=False),
        sa.Column("confidence", sa.Double(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("review", sa.BigInteger(), nullable=True),
        sa.ForeignKeyConstraint(["review"], ["reviews.number"]),
        sa.ForeignKeyConstraint(["trap"], ["traps.name"]),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id", "trap"),
    )
    op.create_index(op.f("ix_catches_label_number"), "catches", ["label", "number"], unique=False)
    op.create_index(
        op.f("ix_catches_review"),
        "catches",
        ["review"],
        unique=False,
        sqlite_where=sa.text("review IS NOT NULL"),
        postgresql_where=sa.text("review IS NOT NULL"),
    )
    op.create_index(op.f("ix_catches_trap_time"), "catches", ["trap", "time"], unique=False)
    op.create_table(
        "commands",
        sa.Column("number", _SERIAL, nullable=False),
        sa.Column("trap", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("payload", sa.Text(), nullable=False),
        sa.Column("send_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("sends", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["trap"], ["traps.name"]),
        sa.PrimaryKeyConstraint("number"),
    )
    op.create_index(op.f("ix_commands_trap_number"), "commands", ["trap", "number"], unique=False)
    op.create_table(
        "daily_counts",
        sa.Column("trap", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("caught", sa.BigInteger(), nullable=False),
        sa.Column("of_unknown_age", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["trap"], ["traps.name"]),
        sa.PrimaryKeyConstraint("trap", "label", "day", "model"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "daily_effort",
        sa.Column("trap", sa.Text(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["trap"], ["traps.name"]),
        sa.PrimaryKeyConstraint("trap", "day", "model"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "epochs",
        sa.Column("trap", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("ordinal", sa.Integer(), nullable=False),
        sa.Column("first_heard", sa.DateTime(timezone=True), nullable=False),
        sa.Column("last_seq", sa.BigInteger(), nullable=False),
        sa.Column("missing", sa.JSON(), nullable=False),
        sa.Column("ask_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("asks", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["trap"], ["traps.name"]),
        sa.PrimaryKeyConstraint("trap", "name"),
    )
    op.create_table(
        "liners",
        sa.Column("number", _SERIAL, nullable=False),
        sa.Column("trap", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("epoch", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("liner", sa.BigInteger(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["trap"], ["traps.name"]),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id", "trap"),
    )
    op.create_index(op.f("ix_liners_trap_time"), "liners", ["trap", "time"], unique=False)
    op.create_table(
        "observations",
        sa.Column("number", _SERIAL, nullable=False),
        sa.Column("trap", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("epoch", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("start", sa.DateTime(timezone=True), nullable=False),
        sa.Column("end", sa.DateTime(timezone=True), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("blind", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["trap"], ["traps.name"]),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id", "trap"),
    )
    op.create_index(op.f("ix_observations_trap_start"), "observations", ["trap", "start"], unique=False)
    op.create_table(
        "revisions",
        sa.Column("number", _SERIAL, nullable=False),
        sa.Column("trap", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("epoch", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("catch", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["trap"], ["traps.name"]),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id", "trap"),
    )
    op.create_index(op.f("ix_revisions_catch"), "revisions", ["catch"], unique=False)
    op.create_table(
        "snapshots",
        sa.Column("trap", sa.Text(), nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("width", sa.BigInteger(), nullable=False),
        sa.Column("height", sa.BigInteger(), nullable=False),
        sa.Column("boxes", sa.JSON(), nullable=False),
        sa.Column("jpeg", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["trap"], ["traps.name"]),
        sa.PrimaryKeyConstraint("trap"),
    )
    op.create_table(
        "totals",
        sa.Column("trap", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("caught", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["trap"], ["traps.name"]),
        sa.PrimaryKeyConstraint("trap", "label"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "crops",
        sa.Column("catch", _SERIAL, autoincrement=False, nullable=False),
        sa.Column("jpeg", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["catch"], ["catches.number"]),
        sa.PrimaryKeyConstraint("catch"),
    )
    op.create_table(
        "verdicts",
        sa.Column("review", sa.BigInteger(), nullable=False),
        sa.Column("catch", sa.BigInteger(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("label_before", sa.Text(), nullable=False),
        sa.Column("role_before", sa.Text(), nullable=False),
        sa.Column("review_before", sa.BigInteger(), nullable=True),
        sa.ForeignKeyConstraint(["catch"], ["catches.number"]),
        sa.ForeignKeyConstraint(["review"], ["reviews.number"]),
        sa.ForeignKeyConstraint(["review_before"], ["reviews.number"]),
        sa.PrimaryKeyConstraint("review", "catch"),
    )
    op.bulk_insert(sa.table("identity", sa.column("id")), [{"id": uuid.uuid4().hex}])
