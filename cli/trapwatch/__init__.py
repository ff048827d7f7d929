"""Finds, names and counts the insects on a camera trap.

from trapwatch import Recogniser

for insect in Recogniser().detect("card.jpg"):
    print(insect.label, insect.box)
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trapwatch_core.errors import TrapwatchError
    from trapwatch_core.vision.photos import Photo
    from trapwatch_edge.inference.naming import Naming
    from trapwatch_edge.inference.recogniser import Insect, Recogniser

__all__ = ["Insect", "Naming", "Photo", "Recogniser", "TrapwatchError"]
_HOMES = {"Photo": "trapwatch_core.vision.photos", "TrapwatchError": "trapwatch_core.errors"}


def __getattr__(name: str) -> object:
    """Imports on first use, so that `trapwatch --help` loads no numpy."""
    if name not in __all__:
        raise AttributeError(f"module 'trapwatch' has no attribute '{name}'")
    return getattr(import_module(_HOMES.get(name, "trapwatch_edge.inference.recogniser")), name)
