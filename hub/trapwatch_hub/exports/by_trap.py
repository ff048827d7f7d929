"""The report's spreadsheet: one row for each trap, and one column for each week."""

from datetime import date
from typing import IO

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from trapwatch_core.model.labels import known_spelling, label_key
from trapwatch_core.tables import csv_text
from trapwatch_hub import overview
from trapwatch_hub.database import utc_now
from trapwatch_hub.exports.selection import LATEST
from trapwatch_hub.farm.report import in_use, weeks_of
from trapwatch_hub.review.labels import known
from trapwatch_hub.settings import label_edits
from trapwatch_hub.summary import WEEK
from trapwatch_hub.tallies import monday_of
from trapwatch_hub.traps import NotFoundError
from trapwatch_hub.wording import Line


class Sheet(BaseModel):
    block: Line = Field(default="", description="Default: the whole farm")
    label: Line = Field(default="", description="Default: all pests together")
    week: date | None = Field(
        default=None, ge=date(1970, 1, 1), le=LATEST, description="A day in the last week"
    )
    weeks: int = Field(default=12, ge=1, le=106)


def write_by_trap(db: Connection, sheet: Sheet, file: IO[bytes]) -> None:
    chosen, last = in_use(db, sheet.block), monday_of(sheet.week or utc_now().date())
    label = sheet.label and known_spelling(label_edits(db).name_of(sheet.label), known(db))
    if label is None:
        raise NotFoundError(f"No label is named '{sheet.label}'.")
    weeks = {
        monday: weeks_of(db, chosen, monday)
        for monday in (last - back * WEEK for back in reversed(range(sheet.weeks)))
    }
    rows: list[list[object]] = [
        ["trap", "name", "block", "crop", "counted", *(f"week of {x}" for x in weeks)]
    ]
    for trap in sorted(overview.summarise(db, utc_now(), chosen), key=lambda one: (one.block, one.title)):
        labels = [
            x
            for x, role in trap.roles.items()
            if (label_key(x) == label_key(label) if label else role == "pest")
        ]
        counts = (week[trap.name].count(labels) for week in weeks.values())
        rows.append([trap.name, trap.title, trap.block, trap.row.crop, label or "all pests", *counts])
    file.write(csv_text(rows).encode("utf-8-sig"))
