"""Mode `visits`: insects land on a sheet or a platform, walk about and leave. Each stay is one catch."""

from datetime import datetime

import numpy as np

from trapwatch_core.arrays import Array
from trapwatch_core.protocol.windows import parse_window
from trapwatch_edge.counting.marks import COUNTED, FAINT, SUSPECT, Pairing
from trapwatch_edge.counting.mode import Caught, Following
from trapwatch_edge.seeing.lookout import Look, NoLook
from trapwatch_edge.seeing.motion import Motion
from trapwatch_edge.seeing.shot import Shot

_GONE_AFTER = 3  # looks without it, however far apart they are
_WALK = 3.0  # body sizes; further than this, only an insect that looks the same is the same
_ANY_DISTANCE = 1e4
_SAME_SHADE = 0.15
_STALE_SECONDS = 3600  # frames further apart than this say nothing about where an insect went


class Visits(Following):
    def see(self, shot: Shot) -> list[Caught]:
        self._liner = self._liner or self._liner_at(shot.time)
        surface, gap = self._surface, parse_window(self._settings.visit_gap).total_seconds()
        elapsed = (shot.time - (shot.previous or shot.time)).total_seconds()
        # With frames this far apart, a whole visit may show in only one.
        caught = self._count_suspects() if elapsed > gap else []
        marks = surface.marks
        has_left = (marks["missed"] >= _GONE_AFTER) & (shot.time.timestamp() - marks["lost_at"] > gap)
        self._forget(has_left | self._judge.have_gone(surface))

        wanted = self._judge.wants_to_see(surface, searched=COUNTED)
        look = self._lookout.look_at_changes(shot, surface.marks["box"], wanted)
        if look is NoLook.TOO_MUCH_CHANGED:
            look = self._lookout.look_at_all(shot)
            surface.move(Motion.similarity(shot.frame_size / surface.facts.frame_size))
        elif look is NoLook.NOTHING_CHANGED:
            return caught + self._pass_frame()
        surface.move(look.motion)
        marks, pairing = surface.marks, self._judge.pair(surface, look)
        just_missed = (marks["missed"] == 0) & look.covers(marks["box"]) & (elapsed < _STALE_SECONDS)
        lately_missed = (marks["missed"] > 0) & (shot.time.timestamp() - marks["lost_at"] <= gap)
        self._pair_moved(pairing, (marks["state"] != FAINT) & (just_missed | lately_missed), look, shot)
        return caught + self._keep(self._judge.update(surface, shot, look, pairing))

    def change_liner(self, time: datetime) -> list[Caught]:
        """Those that sit on the sheet are still on the same visit."""
        self._ledger.liners.forget(self._liner)
        self._liner = self._ledger.liners.put_in(time, "commanded")
        return self._keep([])

    def _pair_moved(self, pairing: Pairing, missing: Array, look: Look, shot: Shot) -> None:
        marks = self._surface.marks
        strong = self._judge.strong(look) & look.covers(look.found.boxes)
        pairing.pair_moved(missing, strong, _WALK)
        # One that flies in from elsewhere on the sheet. A suspect that did so was only passing.
        for index in np.flatnonzero(strong & pairing.free):
            is_alike = np.abs(marks["shade"] - shot.sketch.shade_of(look.found.boxes[index])) < _SAME_SHADE
            only = np.arange(len(strong)) == index
            pairing.pair_moved(missing & is_alike & (marks["state"] != SUSPECT), only, _ANY_DISTANCE)
