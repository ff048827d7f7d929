"""The bundles that the hub has, in pieces of the size in which they travel."""

import base64
from functools import cache
from typing import Any

from sqlalchemy import Connection, insert, select

from trapwatch_core.model.bundle import FAST_STARTER, STARTER, Bundle, Manifest, checksum
from trapwatch_core.protocol.messages import PIECE_BYTES, ModelPiece, Wanted
from trapwatch_core.protocol.orders import ModelOrder
from trapwatch_hub import commands
from trapwatch_hub.database import AnyRow, utc_now
from trapwatch_hub.schema import model_pieces, models
from trapwatch_hub.traps import NotFoundError

_PIECES_AT_ONCE = 4  # more would hold up a trap's other traffic on a slow link
_OUTLINE = [column for column in models.c if column is not models.c.answers]


@cache
def shipped() -> dict[str, str]:
    """The names of the bundles in the package, by id."""
    return {Bundle.open(name).id: name for name in (STARTER.stem, FAST_STARTER)}


def add(db: Connection, bundle: Bundle, **more: Any) -> str:
    """Returns its id."""
    if db.scalar(select(models.c.number).where(models.c.id == bundle.id)):
        return bundle.id
    manifest = bundle.manifest.model_dump_json().encode()
    for content in (manifest, *bundle.files.values()):
        file = checksum(content)
        if not db.scalar(select(model_pieces.c.file).where(model_pieces.c.file == file).limit(1)):
            starts = range(0, len(content), PIECE_BYTES)
            db.execute(
                insert(model_pieces),
                [{"file": file, "start": at, "data": content[at : at + PIECE_BYTES]} for at in starts],
            )
    needed = manifest, *(bundle.files[name] for name in bundle.manifest.files_to_run())
    row = {
        "id": bundle.id,
        "time": utc_now(),
        "manifest": checksum(manifest),
        "roles": bundle.manifest.classifier.roles,
    }
    db.execute(insert(models).values(**row, sizes={checksum(x): len(x) for x in needed}, **more))
    return bundle.id


def find(db: Connection, model_id: str) -> AnyRow:
    """A bundle of the package is stored when it is first used, so it outlasts an upgrade."""
    if model_id in shipped().values() or model_id in shipped():
        name = shipped().get(model_id, model_id)
        model_id = next(id for id in shipped() if shipped()[id] == name)
        if not db.scalar(select(models.c.number).where(models.c.id == model_id)):
            add(db, Bundle.open(name))
    row = (
        db.execute(select(*_OUTLINE).where(models.c.id == model_id)).first()
        if model_id.isprintable()
        else None
    )
    if row is None:
        raise NotFoundError(f"The hub has no model '{model_id}'.")
    return row


def latest(db: Connection) -> list[AnyRow]:
    return list(db.execute(select(*_OUTLINE).order_by(models.c.number.desc())))


def order_for(model: AnyRow) -> ModelOrder:
    return ModelOrder(id=model.id, manifest=model.manifest, sizes=model.sizes)


def open_bundle(db: Connection, model: AnyRow) -> Bundle:
    def read(file: str) -> bytes:
        return b"".join(
            db.scalars(
                select(model_pieces.c.data).where(model_pieces.c.file == file).order_by(model_pieces.c.start)
            )
        )

    manifest = Manifest.model_validate_json(read(model.manifest))
    names = manifest.finder.file_names() + manifest.classifier.file_names()
    return Bundle.checked(manifest, {name: read(manifest.checksums[name]) for name in names}, model.id)


def pieces_for(db: Connection, trap: str, wanted: Wanted) -> list[ModelPiece]:
    """A power cut can leave a trap with part of a piece, so the first may be cut short."""
    piece = model_pieces.c
    query = select(piece.start, piece.data).where(
        piece.file == wanted.file, piece.start > wanted.offset - PIECE_BYTES
    )
    rows = db.execute(query.order_by(piece.start).limit(_PIECES_AT_ONCE)).all()
    return [
        commands.new(
            ModelPiece,
            trap,
            file=wanted.file,
            offset=max(start, wanted.offset),
            data=base64.b64encode(data[max(wanted.offset - start, 0) :]),
            is_last=start == rows[-1].start,
        )
        for start, data in rows
    ]
