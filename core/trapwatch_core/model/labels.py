"""The one rule for when two spellings are the same label."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar, Literal

from pydantic import BaseModel

from trapwatch_core.errors import TrapwatchError


def label_key(label: str) -> str:
    """Equal for labels that differ only in case, spaces, underscores or how an accent was typed."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", label)).casefold()


def known_spelling(label: str, known: Collection[str]) -> str | None:
    """How `known` spells this label, if it has it. An exact match goes first."""
    if label in known:
        return label
    return next((other for other in known if label_key(other) == label_key(label)), None)


class LabelEdits(BaseModel):
    """What a farm has made of its labels in the hub. It holds for every model."""

    key: ClassVar[str] = "label_edits"

    version: int = 0
    names: dict[str, str] = {}  # by `label_key` of the name before
    roles: dict[str, Literal["pest", "beneficial", "other", "debris"]] = {}  # by the name now

    def name_of(self, label: str) -> str:
        return self.names.get(label_key(label), label) if self.names else label

    def apply(self, label: str, role: str) -> tuple[str, str]:
        name = self.name_of(label)
        return name, self.roles.get(name, role)

    def apply_to_roles(self, roles: Mapping[str, str]) -> dict[str, str]:
        return dict(self.apply(label, role) for label, role in roles.items())


def renaming(pairs: Sequence[str]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise TrapwatchError("--rename takes OLD=NEW")
    return dict(pair.split("=", 1) for pair in pairs)


def new_names(labels: Collection[str], rename: Mapping[str, str]) -> dict[str, str]:
    """What each label is called after renaming."""
    if strangers := [old for old in rename if not known_spelling(old, labels)]:
        raise TrapwatchError(f"cannot rename '{strangers[0]}': the data has no such label")
    by_key = {label_key(old): new for old, new in rename.items()}
    return {label: by_key.get(label_key(label), label) for label in labels}
