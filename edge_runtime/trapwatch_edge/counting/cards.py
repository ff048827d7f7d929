"""Mode `cards`: each photo is another card, so everything on it is new."""

from datetime import datetime

from trapwatch_core.protocol.messages import LabelledBox
from trapwatch_edge.counting.mode import Caught, Mode
from trapwatch_edge.seeing.shot import Shot
from trapwatch_edge.storage.suspects import Find


class Cards(Mode):
    _finds: tuple[Find, ...] = ()

    def see(self, shot: Shot) -> list[Caught]:
        found = shot.view.find(self._model.recogniser, self._model.min_score)
        self._finds = tuple(filter(None, self._model.name(shot.view, found, shot.time)))
        liner = self._ledger.liners.put_in(shot.time, "changed")
        return [Caught(find, liner) for find in self._finds]

    def change_liner(self, time: datetime) -> list[Caught]:
        """The next photo does that anyway."""
        return []

    def boxes(self) -> list[LabelledBox]:
        return [LabelledBox(box=find.box, label=find.label, role=find.role) for find in self._finds]
