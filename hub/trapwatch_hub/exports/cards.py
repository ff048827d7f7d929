"""The fully checked cards as COCO, which is the DATA of `trapwatch train finder`."""

import json
from typing import IO
from zipfile import ZipFile
from zoneinfo import ZoneInfo

from sqlalchemy import Connection

from trapwatch_core.errors import TrapwatchError
from trapwatch_hub.exports.selection import Selection
from trapwatch_hub.review import cards
from trapwatch_hub.tallies import DEBRIS


def write_cards(db: Connection, selection: Selection, file: IO[bytes]) -> None:
    images, notes, categories = [], list[object](), dict[str, int]()
    with ZipFile(file, "w") as archive:
        for trap in selection.traps(db):
            for photo in cards.checked(db, trap.name):
                if (
                    not selection.first
                    <= photo.time.astimezone(ZoneInfo(trap.timezone)).date()
                    <= selection.last
                ):
                    continue
                card, name = cards.card(db, photo.number), f"card-{photo.number}.jpg"
                archive.writestr(name, cards.jpeg_of(db, photo.number) or b"")
                size = card.facts.width, card.facts.height
                images.append({"id": photo.number, "file_name": name, "width": size[0], "height": size[1]})
                for insect in card.insects:
                    x0, y0, x1, y1 = (
                        min(max(at, 0), most) for at, most in zip(insect.box, size * 2, strict=True)
                    )
                    if insect.role != DEBRIS and x1 > x0 and y1 > y0:
                        note = {
                            "id": len(notes) + 1,
                            "image_id": photo.number,
                            "iscrowd": 0,
                            "area": (x1 - x0) * (y1 - y0),
                        }
                        category = categories.setdefault(insect.label, len(categories) + 1)
                        notes.append(note | {"category_id": category, "bbox": [x0, y0, x1 - x0, y1 - y0]})
        if not images:
            raise TrapwatchError("No checked cards match. Mark one as fully checked on its page first.")
        names = [{"id": number, "name": label} for label, number in categories.items()]
        archive.writestr(
            "annotations.json", json.dumps({"images": images, "annotations": notes, "categories": names})
        )
