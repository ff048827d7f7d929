"""What holds for the whole farm."""

from sqlalchemy import Connection, select

from trapwatch_core.model.labels import LabelEdits
from trapwatch_hub.database import upsert
from trapwatch_hub.schema import settings


def read(db: Connection, name: str) -> str | None:
    value: str | None = db.scalar(select(settings.c.value).where(settings.c.name == name))
    return value


def write(db: Connection, name: str, value: str) -> None:
    upsert(db, settings, [{"name": name, "value": value}])


def label_edits(db: Connection) -> LabelEdits:
    return LabelEdits.model_validate_json(read(db, LabelEdits.key) or "{}")
