"""The reviewed crops as a zip that, unpacked, is the DATA of `trapwatch teach`."""

import hashlib
import io
import re
from typing import IO
from zipfile import ZipFile

from PIL import Image
from sqlalchemy import Connection, select

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import UNKNOWN
from trapwatch_core.tables import csv_text
from trapwatch_hub import traps
from trapwatch_hub.exports.selection import Selection
from trapwatch_hub.review.similar import insect_in
from trapwatch_hub.schema import catches, crops

_PLAIN_NAME = re.compile(r"[^\W_](?:[\w -]{0,48}[^\W_])?")
# Windows keeps some names for devices, and training takes others for splits.
_RESERVED = re.compile(r"con|prn|aux|nul|com\d|lpt\d|train\w*|val\w*|test\w*|images|labels", re.IGNORECASE)
_MARK = " "  # keeps a spreadsheet from running a label, and training strips it again


def write_crops(db: Connection, selection: Selection, file: IO[bytes]) -> None:
    rows = [("path", "label", "group")]
    roles: dict[str, str] = {}
    # A person who leaves a crop as unknown has not named a class.
    reviewed = catches.c.review.is_not(None), catches.c.label != UNKNOWN
    with ZipFile(file, "w") as archive:
        for trap in selection.traps(db):
            roles_here = traps.roles_of(db, trap)
            query = (
                select(catches, crops.c.jpeg, crops.c.box.label("inner"))
                .join(crops)
                .where(selection.catches_of(trap), *reviewed)
            )
            for catch in db.execute(query):
                liner = _digest(repr((catch.trap, catch.epoch, catch.liner)))
                path = f"{_folder_for(catch.label)}/{liner}-{catch.number}.jpg"
                archive.writestr(path, _without_margin(catch.jpeg, catch.inner))
                rows.append((path, catch.label, f"liner-{liner}"))
                # Where traps disagree, a pest anywhere stays a pest: the others override it already.
                if roles.get(catch.label) != "pest":
                    roles[catch.label] = roles_here.get(catch.label, catch.role)
        if not roles:
            raise TrapwatchError("No reviewed crops match. Confirm or relabel some on the Review page first.")
        archive.writestr("labels.csv", csv_text(rows, _MARK))
        archive.writestr("classes.csv", csv_text([("label", "role"), *sorted(roles.items())], _MARK))


def _without_margin(jpeg: bytes, box: list[int] | None) -> bytes:
    """As a classifier's crops are cut."""
    if not box or (pixels := insect_in(jpeg, box)) is None:
        return jpeg
    Image.fromarray(pixels).save(cut := io.BytesIO(), "JPEG", quality=97, subsampling=0)
    return cut.getvalue()


def _folder_for(label: str) -> str:
    if _PLAIN_NAME.fullmatch(label) and not _RESERVED.fullmatch(label):
        return label
    return f"class-{_digest(label)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]
