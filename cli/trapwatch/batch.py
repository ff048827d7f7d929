"""Works through many photos, so that one bad photo does not stop the rest."""

from collections.abc import Callable, Iterable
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
