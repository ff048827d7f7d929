"""What the four modes of counting have in common."""

from abc import ABC, abstractmethod
from datetime import datetime
from typing import NamedTuple

from trapwatch_core.arrays import Array
from trapwatch_core.protocol.messages import LabelledBox
from trapwatch_edge.counting.judge import FAINT_SHARE, Judge, is_trying
from trapwatch_edge.counting.marks import COUNTED, SUSPECT
from trapwatch_edge.counting.naming import Model
from trapwatch_edge.counting.surface import Surface
from trapwatch_edge.seeing.lookout import Lookout
from trapwatch_edge.seeing.shot import Shot
from trapwatch_edge.storage import Ledger
from trapwatch_edge.storage.suspects import Find
from trapwatch_edge.trap_settings import TrapSettings


class Caught(NamedTuple):
    find: Find
    liner: int


class CannotSeeError(Exception):
    """The frame tells nothing about the liner. Raised before any mark is changed by it."""


class Mode(ABC):
    """Works inside the caller's transaction. If that fails, make a new one: the ledger has it all."""

    def __init__(self, settings: TrapSettings, model: Model, ledger: Ledger) -> None:
        self._settings = settings
        self._model = model
        self._ledger = ledger

    @abstractmethod
    def see(self, shot: Shot) -> list[Caught]: ...

    @abstractmethod
    def boxes(self) -> list[LabelledBox]:
        """The insects in the last frame."""

    def finish(self) -> list[Caught]:
        """No frame will follow."""
        return []

    def change_liner(self, time: datetime) -> list[Caught]:
        self._ledger.liners.put_in(time, "commanded")
        return []

    def covered(self) -> float:
        """The square pixels of the liner that insects take up."""
        return 0

    def _liner_at(self, time: datetime) -> int:
        current = self._ledger.liners.current()
        return current.number if current else self._ledger.liners.put_in(time, "first")


class Following(Mode):
    """A mode that keeps marks, and follows them from frame to frame."""

    def __init__(self, settings: TrapSettings, model: Model, ledger: Ledger) -> None:
        super().__init__(settings, model, ledger)
        self._judge = Judge(model, ledger.suspects)
        self._lookout = Lookout(model.recogniser, FAINT_SHARE * model.min_score, settings.full_look_every)
        current = ledger.liners.current()
        self._liner = current.number if current else 0
        self._surface = (current and ledger.liners.surface(current.number)) or Surface()

    def finish(self) -> list[Caught]:
        return self._count_suspects()

    def boxes(self) -> list[LabelledBox]:
        return self._boxes_on(self._surface)

    def _boxes_on(self, surface: Surface) -> list[LabelledBox]:
        roles, boxes = {**self._ledger.catches.roles(), **self._model.roles}, []
        label_of = {COUNTED: self._ledger.catches.label_of, SUSPECT: self._ledger.suspects.label_of}
        for mark in surface.marks[surface.marks["missed"] == 0]:
            if mark["state"] in label_of and (label := label_of[mark["state"]](int(mark["id"]))):
                box = mark["box"].round().astype(int).tolist()
                boxes.append(LabelledBox(box=box, label=label, role=roles.get(label, "other")))
        return boxes

    def _forget(self, which: Array) -> None:
        if which.any():
            self._judge.forget(self._surface, which)
            self._keep([])

    def _pass_frame(self) -> list[Caught]:
        """Nothing has changed, so the suspects are still there. After the trials, nothing is written."""
        self._surface.facts.age += 1
        finds = self._judge.confirm(self._surface)
        return self._keep(finds) if finds or is_trying(self._surface) else []

    def _count_suspects(self) -> list[Caught]:
        finds = self._judge.confirm(self._surface)
        return self._keep(finds) if finds else []

    def _keep(self, finds: list[Find]) -> list[Caught]:
        """Write the surface to the ledger, and give the finds its liner."""
        self._ledger.liners.keep(self._liner, self._surface)
        return [Caught(find, self._liner) for find in finds]
