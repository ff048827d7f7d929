"""Works through many photos, so that one bad photo does not stop the rest."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from trapwatch.main import report

Item = TypeVar("Item")


def for_each(items: Iterable[Item], handle: Callable[[Item], None]) -> int:
    """Returns the exit code: 1 if any photo was bad."""
    from trapwatch_core.errors import PhotoError

    exit_code = 0
    for item in items:
        try:
            handle(item)
        except PhotoError as error:
            report(error)
            exit_code = 1
    return exit_code


def picture_paths(photos: list[Path], folder: Path) -> dict[Path, Path]:
    """Subfolders are kept, and a suffix is added, so that no picture replaces a photo or another picture."""
    from trapwatch_core.vision.photos import ANNOTATED_SUFFIX

    full = {photo: Path(os.path.normpath(photo.absolute())) for photo in photos}
    root = os.path.commonpath([path.parent for path in full.values()])
    stems = Counter(path.with_suffix("") for path in full.values())
    pictures = {}
    for photo, path in full.items():
        name = path.stem if stems[path.with_suffix("")] == 1 else path.name
        pictures[photo] = folder / path.parent.relative_to(root) / (name + ANNOTATED_SUFFIX)
    return pictures
