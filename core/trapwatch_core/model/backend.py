"""What the recogniser asks of a runtime."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from trapwatch_core.arrays import Array
from trapwatch_core.model.bundle import Precision

Shape = tuple[int, ...]
# Named inputs in, the graph's one output out. Safe from any thread; the result is the caller's to keep.
Runner = Callable[[dict[str, Array]], Array]


@dataclass(frozen=True)
class ShapeRange:
    """The shapes that one input will take."""

    least: Shape
    usual: Shape
    most: Shape


class Backend(Protocol):
    name: str
    precisions: tuple[Precision, ...]  # best first

    def load(self, graph: bytes, shapes: dict[str, ShapeRange]) -> Runner:
        """Both this and its runner report a failure as TrapwatchError."""

    def close(self) -> None: ...
