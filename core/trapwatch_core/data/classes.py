"""What each class is to a grower, from `classes.csv`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import cast, get_args

from pydantic import BaseModel, ConfigDict

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import Role
from trapwatch_core.model.labels import label_key
from trapwatch_core.tables import Row, read_table

log = logging.getLogger(__name__)

_ROLE_BY_NAME: dict[str, Role] = {
    "other": "other",
    "otherinsect": "other",
    "unknown": "other",
    "debris": "debris",
}


class Class(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    label: str
    role: Role
    description: str = ""


def read_classes(
    labels: Sequence[str], sources: Sequence[Path], named: Path | None, earlier: Sequence[Class] = ()
) -> list[Class]:
    """One entry for each label, from the named file or else those that lie with the data, or `earlier`."""
    known = {label_key(label): label for label in labels}
    given: dict[str, Class] = {}
    for row in _rows(sources, named):
        key = label_key(row["label"])
        role = row["role"].lower() or _ROLE_BY_NAME.get(key, "pest")
        if role not in get_args(Role):
            raise TrapwatchError(f"{row.place}: the role '{row['role']}' is not {', '.join(get_args(Role))}")
        if key not in known:
            log.warning("%s: no photo has the label '%s'", row.place, row["label"])
        elif key in given and given[key].role != role:
            raise TrapwatchError(f"{row.place}: '{row['label']}' already has the role {given[key].role}")
        else:
            given[key] = Class(label=known[key], role=cast(Role, role), description=row["description"])
    given = {label_key(one.label): one for one in earlier} | given
    classes = [
        given.get(key) or Class(label=known[key], role=_ROLE_BY_NAME.get(key, "pest")) for key in known
    ]
    log.info("Roles: %s", ", ".join(f"{one.label} = {one.role}" for one in classes))
    return classes


def described_classes(sources: Sequence[Path], named: Path | None) -> list[str]:
    return [row["label"] for row in _rows(sources, named) if row["label"] and row["description"]]


def _rows(sources: Sequence[Path], named: Path | None) -> list[Row]:
    beside = [(source if source.is_dir() else source.parent) / "classes.csv" for source in sources]
    files = [named] if named else filter(Path.is_file, beside)
    return [row for file in files for row in read_table(file, ["label", "role"])]
