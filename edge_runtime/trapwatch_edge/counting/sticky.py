"""Mode `sticky`: insects stay where they land, until the liner is changed."""

import logging
from datetime import datetime

import numpy as np

from trapwatch_core.protocol.messages import LabelledBox
from trapwatch_core.vision.boxes import areas
from trapwatch_edge.counting.marks import COUNTED, FAINT, SUSPECT, Pairing
from trapwatch_edge.counting.mode import CannotSeeError, Caught, Following
from trapwatch_edge.counting.naming import Model
from trapwatch_edge.counting.recognition import ENOUGH_TO_MISS, find_again, find_earlier, find_newcomer
from trapwatch_edge.counting.registration import Pattern
from trapwatch_edge.counting.surface import Surface
from trapwatch_edge.seeing.lookout import Look, NoLook
from trapwatch_edge.seeing.shot import Shot
from trapwatch_edge.storage import Ledger
from trapwatch_edge.storage.liners import NEWCOMER
from trapwatch_edge.trap_settings import TrapSettings

log = logging.getLogger(__name__)

_SLIDE = 2.0  # how far an insect struggles in the glue between frames, in body sizes


class Sticky(Following):
    """A frame that shows some other card makes that a newcomer. A second frame makes it the liner."""

    def __init__(self, settings: TrapSettings, model: Model, ledger: Ledger) -> None:
        super().__init__(settings, model, ledger)
        self._newcomer = ledger.liners.surface(NEWCOMER)

    def see(self, shot: Shot) -> list[Caught]:
        self._liner = self._liner or self._liner_at(shot.time)
        self._forget(self._judge.have_gone(self._surface))
        caught = self._see_changes(shot)
        if caught is not None:
            return caught
        try:
            return self._see_all(shot)
        except CannotSeeError:
            self._lookout.forget()
            raise

    def finish(self) -> list[Caught]:
        return self._settle_newcomer() + self._count_suspects()

    def change_liner(self, time: datetime) -> list[Caught]:
        self._lookout.forget()
        return self._switch_to(self._take_newcomer() or Surface(), time, "commanded")

    def covered(self) -> float:
        return float(areas(self._surface.marks["box"]) @ (self._surface.marks["state"] == COUNTED))

    def boxes(self) -> list[LabelledBox]:
        return self._boxes_on(self._newcomer or self._surface)

    def _see_changes(self, shot: Shot) -> list[Caught] | None:
        """None if the whole frame must be looked at."""
        surface, marks = self._surface, self._surface.marks
        look = self._lookout.look_at_changes(shot, marks["box"], self._judge.wants_to_see(surface))
        if look is NoLook.TOO_MUCH_CHANGED:
            return None
        if look is NoLook.NOTHING_CHANGED:
            return self._pass_frame()
        surface.move(look.motion)
        pairing = self._pair(surface, look)
        # Stuck insects do not leave, so this may be a bump or another liner.
        is_lost = (marks["missed"] == 0) & (pairing.partner < 0) & look.covers(marks["box"])
        if (is_lost & surface.solid()).any():
            surface.move(look.motion.reversed())
            return None
        return self._keep(self._judge.update(surface, shot, look, pairing))

    def _see_all(self, shot: Shot) -> list[Caught]:
        look = self._lookout.look_at_all(shot)
        seen = Pattern(look.found.boxes, self._judge.strong(look), shot.frame_size)
        caught: list[Caught] = []
        if motion := find_again(self._surface, seen, shot):
            self._surface.move(motion)
            self._drop_newcomer()
            pairing = self._pair(self._surface, look)
            # Before counting most of a frame, make sure that it is not a liner that was out for a while.
            is_mostly_new = 2 * (pairing.free & seen.solid).sum() > seen.solid.sum()
            if not (is_mostly_new and (earlier := self._find_earlier(seen))):
                return self._keep(self._judge.update(self._surface, shot, look, pairing))
            earlier[1].marks = np.concatenate([earlier[1].marks, self._surface.marks])
            self._ledger.liners.forget(self._liner)
            self._put_back(*earlier, shot.time)
        elif self._newcomer and (motion := find_newcomer(self._newcomer, seen, shot)):
            self._newcomer.move(motion)
            caught = self._accept_newcomer(self._newcomer)
        elif earlier := self._find_earlier(seen):
            self._drop_newcomer()
            caught = self._take_out()
            self._put_back(*earlier, shot.time)
        else:
            return self._meet_newcomer(shot, look)
        return caught + self._keep(
            self._judge.update(self._surface, shot, look, self._pair(self._surface, look))
        )

    def _pair(self, surface: Surface, look: Look) -> Pairing:
        marks, pairing = surface.marks, self._judge.pair(surface, look)
        if pairing.free.any() and (pairing.partner < 0).any():
            may_have_slid = (marks["state"] != FAINT) & (marks["missed"] <= 2) & look.covers(marks["box"])
            pairing.pair_moved(may_have_slid, self._judge.strong(look), _SLIDE)
        return pairing

    # Liners come and go

    def _find_earlier(self, seen: Pattern) -> tuple[int, Surface] | None:
        for turn, number in enumerate(self._ledger.liners.recent()[1:]):
            # After a change that was commanded too early, the same liner is the likeliest thing to see.
            is_likely = turn == 0 and not self._surface.solid().any()
            surface = self._ledger.liners.surface(number)
            if surface and (motion := find_earlier(surface, seen, is_likely)):
                surface.move(motion)
                return number, surface
        return None

    def _put_back(self, number: int, surface: Surface, time: datetime) -> None:
        self._ledger.liners.put_back(number, time)
        self._liner, self._surface = number, surface

    def _meet_newcomer(self, shot: Shot, look: Look) -> list[Caught]:
        if not self._judge.strong(look).any() and not self._surface.has_colour(shot.sketch.colour):
            raise CannotSeeError("the liner is hidden")
        caught = self._settle_newcomer()
        self._newcomer = newcomer = Surface()
        self._judge.update(newcomer, shot, look, self._pair(newcomer, look))
        self._ledger.liners.keep(NEWCOMER, newcomer)
        self._lookout.forget()
        return caught

    def _settle_newcomer(self) -> list[Caught]:
        """It will not be seen again. Count it if it looked like a liner, and not like a leaf or a hand."""
        newcomer = self._newcomer
        if newcomer and (
            newcomer.suspects_in_view().sum() >= ENOUGH_TO_MISS
            or (newcomer.suspects_in_view().any() and self._surface.has_colour(newcomer.facts.colour))
        ):
            return self._accept_newcomer(newcomer) + self._count_suspects()
        self._drop_newcomer()
        return []

    def _accept_newcomer(self, newcomer: Surface) -> list[Caught]:
        assert newcomer.facts.first_seen
        self._take_newcomer()
        caught = self._switch_to(newcomer, newcomer.facts.first_seen, "changed")
        log.info("the liner was changed; this is liner %d", self._liner)
        return caught

    def _take_out(self) -> list[Caught]:
        finds = self._judge.confirm(self._surface)
        self._judge.forget(self._surface, self._surface.marks["state"] == SUSPECT)
        return self._keep(finds)

    def _switch_to(self, surface: Surface, time: datetime, reason: str) -> list[Caught]:
        caught = self._take_out() if self._liner else []
        self._liner, self._surface = self._ledger.liners.put_in(time, reason), surface
        return caught + self._keep([])

    def _take_newcomer(self) -> Surface | None:
        newcomer, self._newcomer = self._newcomer, None
        if newcomer:
            self._ledger.liners.forget(NEWCOMER)
        return newcomer

    def _drop_newcomer(self) -> None:
        if newcomer := self._take_newcomer():
            self._judge.forget(newcomer, np.ones(len(newcomer.marks), bool))
