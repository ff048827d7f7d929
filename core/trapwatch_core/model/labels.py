"""The one rule for when two spellings are the same label."""

import re
from collections.abc import Collection


def label_key(label: str) -> str:
    """Equal for labels that differ only in case, spaces or underscores."""
    return re.sub(r"[\s_]+", "", label).casefold()


def known_spelling(label: str, known: Collection[str]) -> str | None:
    """How `known` spells this label, if it has it. An exact match goes first."""
    if label in known:
        return label
    return next((other for other in known if label_key(other) == label_key(label)), None)
