"""The one rule for when two spellings are the same label."""

import re
from collections.abc import Collection, Mapping, Sequence

from trapwatch_core.errors import TrapwatchError


def label_key(label: str) -> str:
    """Equal for labels that differ only in case, spaces or underscores."""
    return re.sub(r"[\s_]+", "", label).casefold()


def known_spelling(label: str, known: Collection[str]) -> str | None:
    """How `known` spells this label, if it has it. An exact match goes first."""
    if label in known:
        return label
    return next((other for other in known if label_key(other) == label_key(label)), None)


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
