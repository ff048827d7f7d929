"""Puts photos together from their pieces, and tells each trap which have come."""

import base64
import io
from collections.abc import Sequence

from PIL import Image
from sqlalchemy import ColumnElement, Connection, and_, delete, func, insert, select

from trapwatch_core.model.bundle import checksum
from trapwatch_core.protocol.card_photo import CardPhoto
from trapwatch_core.protocol.messages import PhotoPiece, PhotoReceipt, State
from trapwatch_core.vision.photos import MAX_PIXELS
from trapwatch_hub import commands
from trapwatch_hub.database import utc_now
from trapwatch_hub.intake import set_aside
from trapwatch_hub.intake.reading import Delivery, check_fits
from trapwatch_hub.schema import photo_pieces, photos


def store_pieces(
    db: Connection, pieces: Sequence[tuple[Delivery, PhotoPiece]], states: Sequence[State]
) -> list[PhotoReceipt]:
    """Returns what to tell the traps."""
    receipts: dict[tuple[str, str], int | None] = {}
    for _, piece in pieces:
        own = _pieces_of(piece.trap, piece.file)
        if not _has_photo(db, piece.trap, piece.file) and not db.scalar(
            select(func.count()).where(own, photo_pieces.c.start == piece.offset)
        ):
            row = {"trap": piece.trap, "file": piece.file, "start": piece.offset, "size": piece.size}
            db.execute(insert(photo_pieces).values(**row, time=utc_now(), data=base64.b64decode(piece.data)))
    for (trap, file), (delivery, piece) in {
        (x.trap, x.file): (delivery, x) for delivery, x in pieces
    }.items():
        if _received(db, trap, file) >= piece.size:
            receipts[trap, file] = None
            try:
                _assemble(db, trap, file)
            except (ValueError, OSError) as error:
                set_aside.add(db, [(delivery, f"the last piece of a photo that cannot be read: {error}")])
    for state in states:
        for file in state.photos_sent[:100]:
            if (state.trap, file) not in receipts:
                receipts[state.trap, file] = (
                    None if _has_photo(db, state.trap, file) else _received(db, state.trap, file)
                )
    return [
        commands.new(PhotoReceipt, trap, file=file, resend_from=at) for (trap, file), at in receipts.items()
    ]


def _pieces_of(trap: str, file: str) -> ColumnElement[bool]:
    return and_(photo_pieces.c.trap == trap, photo_pieces.c.file == file)


def _has_photo(db: Connection, trap: str, file: str) -> bool:
    return bool(db.scalar(select(photos.c.number).where(photos.c.trap == trap, photos.c.file == file)))


def _received(db: Connection, trap: str, file: str) -> int:
    """The bytes before the first gap."""
    query = select(photo_pieces.c.start, func.length(photo_pieces.c.data)).where(_pieces_of(trap, file))
    received = 0
    for start, length in sorted(db.execute(query).all()):
        if start == received:
            received += length
    return received


def _assemble(db: Connection, trap: str, file: str) -> None:
    taken = db.execute(
        delete(photo_pieces).where(_pieces_of(trap, file)).returning(*photo_pieces.c["start", "data"])
    )
    content = b"".join(data for _, data in sorted(taken.all()))
    if checksum(content) != file:
        raise ValueError("it does not match its checksum")
    photo = CardPhoto.from_bytes(content)
    facts = photo.facts
    check_fits(vars(facts).items())
    size = Image.open(io.BytesIO(photo.jpeg), formats=["JPEG"]).size
    if size != (facts.width, facts.height) or facts.width * facts.height > MAX_PIXELS:
        raise ValueError("it is not of the size that it says")
    row = facts.model_dump(include={"epoch", "liner", "time"}) | {"trap": trap, "file": file}
    db.execute(
        insert(photos).values(**row, size=len(photo.jpeg), facts=facts.model_dump_json(), jpeg=photo.jpeg)
    )
