"""Insects counted by eye: a CSV of path,label,count."""

import re
from dataclasses import dataclass
from pathlib import Path

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.labels import label_key
from trapwatch_core.tables import read_table


@dataclass(frozen=True)
class Count:
    path: Path
    label: str
    count: int


def read_counts(source: Path) -> list[Count]:
    """From a CSV, or a folder's labels.csv. None if there is no such table, or it has no `count` column."""
    file = source / "labels.csv" if source.is_dir() else source
    if not file.is_file() or file.suffix.lower() in (".json", ".xml"):
        return []
    rows = read_table(file, ["path", "label"])
    if not any("count" in row.cells for row in rows):
        return []
    counts: dict[tuple[Path, str], Count] = {}
    for row in rows:
        if not row["path"] or not row["label"]:
            raise TrapwatchError(f"{row.place}: needs both a path and a label")
        # A spreadsheet may write 12.0, but 1.000 could be a thousand.
        if not (number := re.fullmatch(r"([0-9]{1,9})([.,]00?)?", row["count"])):
            raise TrapwatchError(
                f"{row.place}: the count '{row['count']}' is not a whole number of 0 or more"
            )
        if not row.photo.is_file():
            raise TrapwatchError(f"{row.place}: there is no file {row.photo}")
        key = (row.photo.resolve(), label_key(row["label"]))
        if key in counts:
            raise TrapwatchError(f"{row.place}: {row['label']} on {row['path']} is counted a second time")
        counts[key] = Count(key[0], row["label"], int(number[1]))
    return list(counts.values())
