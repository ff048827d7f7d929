"""Takes marks from faint to suspect to counted, for the modes that follow insects from frame to frame.

A score near the threshold crosses it sooner or later by noise alone, and the count would creep up for
as long as the liner hangs. So a mark has a trial of a few frames. After that it is counted only if its
pixels change, or if it scores far above the threshold.
"""

import math
import statistics
from datetime import datetime

import numpy as np

from trapwatch_core.arrays import Array, Floats
from trapwatch_core.vision.boxes import Found
from trapwatch_edge.counting.marks import COUNTED, FAINT, SUSPECT, Pairing, may_repeat, new_marks
from trapwatch_edge.counting.naming import Model
from trapwatch_edge.counting.past import Past
from trapwatch_edge.counting.surface import Surface
from trapwatch_edge.seeing.lookout import Look
from trapwatch_edge.seeing.shot import Shot
from trapwatch_edge.storage.suspects import Find, Suspects

FAINT_SHARE = 0.4  # candidates down to this share of the threshold are followed
_TRIAL = 8  # frames
_NEAR = 0.6  # of the threshold; a mark on trial that scored less is not looked at again for its own sake
_SLACK = 0.03  # over the threshold after the first look, since each look is another chance for noise
_DEBRIS_VOTES = 2  # namings as debris that end a trial
_RISE = 0.15  # over its best score, for something to have landed on a faint mark
_FAR_ABOVE = 0.4  # of the way from the threshold to 1
_STILL_THERE = 0.8  # of the threshold, in the frame that confirms a suspect
_CLEARER, _MURKIER = 0.05, -0.08  # the typical change in score, beyond noise
_SCORE_NOISE = 0.1
_WITNESSES = 5  # insects, to show that a frame is clearer than all before
_SEARCHED_FOR = 3  # looks after a mark has gone missing, even where nothing changes
_WAIT_FOR_SUSPECT = 10  # frames
_FORGET_FAINT_AFTER = 30  # looks without it
_FOLLOW = 0.3  # how far a mark goes toward its detection, so that one odd box does not drag it away


class Judge:
    def __init__(self, model: Model, suspects: Suspects) -> None:
        self._model = model
        self._suspects = suspects

    def wants_to_see(self, surface: Surface, searched: int = SUSPECT) -> Array:
        """The marks that need another look: those on trial, and those in that state that are missing."""
        marks, facts = surface.marks, surface.facts
        is_young = (facts.age - marks["born"] < _TRIAL) | (facts.age < facts.retrial_until)
        on_trial = (is_young & (marks["best"] >= _NEAR * self._model.min_score)) | (marks["streak"] > 0)
        is_missing = (marks["missed"] > 0) & (marks["missed"] < _SEARCHED_FOR)
        named = (marks["state"] == SUSPECT) | (marks["state"] == searched)
        return np.asarray(((marks["state"] == FAINT) & on_trial) | (named & is_missing))

    def pair(self, surface: Surface, look: Look) -> Pairing:
        """`surface` must have been moved to the frame."""
        marks = surface.marks
        pairing, near = Pairing(marks["box"], look.found.boxes), look.reaches(marks["box"])
        is_named = marks["state"] != FAINT
        pairing.pair_in_place(near & is_named, near & ~is_named, self.strong(look))
        return pairing

    def strong(self, look: Look) -> Array:
        return look.found.scores >= self._model.min_score

    def update(self, surface: Surface, shot: Shot, look: Look, pairing: Pairing) -> list[Find]:
        """Bring the marks up to this frame. Returns the finds that it confirms."""
        marks, facts = surface.marks, surface.facts
        if not facts.age:
            facts.first_seen, facts.absent_at = shot.time, shot.previous
        in_spots = look.covers(look.found.boxes)
        paired = np.flatnonzero(pairing.partner >= 0)
        looked = look.covers(marks["box"])
        looked[paired] |= in_spots[pairing.partner[paired]]
        paired = paired[looked[paired]]
        boxes, scores = marks["box"].copy(), np.zeros(len(marks))
        boxes[paired], scores[paired] = (
            look.found.boxes[pairing.partner[paired]],
            look.found.scores[pairing.partner[paired]],
        )
        is_clear = self._weigh_frame(surface, scores)

        # The dirt that a passer-by sat on must not confirm it.
        enough = np.maximum(_STILL_THERE * self._model.min_score, marks["best"] / 2)
        is_found = (scores > 0) & ((marks["state"] != SUSPECT) | (scores >= enough))
        self._suspects.lose_sight_of(marks["id"][surface.suspects_in_view() & looked & ~is_found].tolist())
        marks["lost_at"][looked & (marks["missed"] == 0)] = (shot.previous or shot.time).timestamp()
        marks["missed"] = np.where(is_found, 0, marks["missed"] + looked)
        confirmed = self.confirm(surface)
        follow = np.where(pairing.moved | (marks["state"] == FAINT), 1, _FOLLOW) * is_found
        marks["box"] += follow[:, None] * (boxes - marks["box"])

        fresh = look.found[pairing.free & in_spots]
        surface.marks = np.concatenate([marks, new_marks(fresh, facts.age)])
        scores, looked = np.append(scores, fresh.scores), np.append(looked, np.ones(len(fresh), bool))
        self._try_faint(surface, shot, look, scores, looked)
        _remember_frame(surface, shot, is_clear)
        return confirmed

    def confirm(self, surface: Surface) -> list[Find]:
        """Count the suspects that are in view."""
        which = surface.suspects_in_view()
        surface.marks["state"][which] = COUNTED
        return self._suspects.take(surface.marks["id"][which].tolist())

    def forget(self, surface: Surface, which: Array) -> None:
        if which.any():
            self._suspects.take(surface.marks["id"][which & (surface.marks["state"] == SUSPECT)].tolist())
            surface.marks = surface.marks[~which]

    def have_gone(self, surface: Surface) -> Array:
        """The marks to forget before a frame, lest a second passer-by on one spot confirm the first."""
        marks = surface.marks
        has_passed = (marks["missed"] > 0) & (surface.facts.age - marks["born"] > _WAIT_FOR_SUSPECT)
        has_faded = marks["missed"] > _FORGET_FAINT_AFTER
        return np.where(marks["state"] == FAINT, has_faded, (marks["state"] == SUSPECT) & has_passed)

    def _weigh_frame(self, surface: Surface, scores: Floats) -> bool:
        """Whether the frame is about as clear as usual. One clearer than all before reopens the trials."""
        marks, facts = surface.marks, surface.facts
        known = (scores > 0) & (marks["state"] != FAINT)
        if facts.model != self._model.recogniser.model_id:  # two models' scores cannot be compared
            facts.model = self._model.recogniser.model_id
            marks["usual"][known] = scores[known]
        elif known.sum() >= _WITNESSES and _typical((scores - marks["best"])[known]) > _CLEARER:
            facts.retrial_until = facts.age + _TRIAL
        is_clear = _typical((scores - marks["usual"])[known]) > _MURKIER
        marks["usual"][known] += 0.1 * (scores - marks["usual"])[known]
        counted = marks["state"] == COUNTED
        marks["best"][counted] = np.maximum(marks["best"], scores)[counted]
        return is_clear

    def _try_faint(self, surface: Surface, shot: Shot, look: Look, scores: Floats, looked: Array) -> None:
        marks = surface.marks
        faint = looked & (marks["state"] == FAINT)
        is_strong = scores >= self._model.min_score + _SLACK * (marks["best"] > 0)
        marks["streak"][faint & ~is_strong] = 0
        named = marks["box"][marks["state"] != FAINT]
        absent_at = {}  # by the index of each mark that is to be named
        for index in np.flatnonzero(faint & is_strong).tolist():
            mark, score = marks[index], scores[index]
            is_repeat = may_repeat(mark["box"], named)
            is_sudden = mark["born"] == surface.facts.age and not mark["best"] and not mark["streak"]
            if is_sudden and look.spots is not None and not is_repeat and self._is_far_above(score, 0):
                absent_at[index] = shot.previous  # a clear insect, where the pixels have just changed
                continue
            needed = self._streak_needed(surface, shot, mark, score, is_repeat)
            mark["streak"] = mark["streak"] + 1 if needed else 0
            if needed and mark["streak"] >= needed:
                absent_at[index] = surface.last_without(shot, mark["box"], is_sudden)
        weak = faint & ~is_strong
        marks["best"][weak] = np.maximum(marks["best"], scores)[weak]
        if absent_at:
            self._name(surface, shot, look, scores, absent_at)

    def _streak_needed(self, surface: Surface, shot: Shot, mark: Array, score: float, is_repeat: bool) -> int:
        """In how many looks in a row a faint mark must score like this to be a suspect. 0: never."""
        facts, is_dismissed = surface.facts, mark["debris"] >= _DEBRIS_VOTES
        if facts.age < facts.retrial_until and not is_dismissed:
            return 2 if is_repeat else 1
        is_on_trial = facts.age - mark["born"] < _TRIAL and not is_dismissed
        has_a_chance = is_on_trial or score >= mark["best"] + _RISE
        if has_a_chance and not surface.has_shown(shot, mark["box"], _TRIAL):
            # The edge of a shadow can make old dirt look new, but seldom in two frames running.
            return 1 if is_on_trial and not is_repeat else 2
        return 2 if self._is_far_above(score, float(mark["best"])) and not is_repeat else 0

    def _is_far_above(self, score: float, best: float) -> bool:
        bar = max(self._model.min_score, best)
        return bool(score >= bar + _FAR_ABOVE * (1 - bar))

    def _name(
        self, surface: Surface, shot: Shot, look: Look, scores: Floats, absent_at: dict[int, datetime | None]
    ) -> None:
        """These marks become suspects, unless they are debris."""
        chosen = list(absent_at)
        finds = self._model.name(look.window, Found(surface.marks["box"][chosen], scores[chosen]), shot.time)
        for index, find in zip(chosen, finds, strict=True):
            mark = surface.marks[index]
            mark["debris"] += find is None
            mark["streak"] = not find and mark["debris"] < _DEBRIS_VOTES  # so that it gets another look
            if not mark["streak"]:
                mark["best"] = mark["usual"] = scores[index]
            if find:
                mark["state"], mark["born"] = SUSPECT, surface.facts.age
                mark["contrast"] = shot.sketch.contrast_in(mark["box"])
                mark["shade"] = shot.sketch.shade_of(mark["box"])
                find.mark, find.arrived_after = int(mark["id"]), absent_at[index]
        self._suspects.add(filter(None, finds))


def is_trying(surface: Surface) -> bool:
    """Whether the surface's age still decides anything."""
    latest = max([surface.marks["born"].max(initial=0), *(past.age for past in surface.pasts)])
    return bool(surface.facts.age <= max(latest + _TRIAL, surface.facts.retrial_until))


def _remember_frame(surface: Surface, shot: Shot, is_clear: bool) -> None:
    facts = surface.facts
    if not surface.pasts or facts.age - surface.pasts[-1].age >= _TRIAL:
        surface.pasts = [*surface.pasts[-1:], Past.of(shot, facts.age)]
    facts.frame_size, facts.colour = shot.frame_size, shot.sketch.colour.tolist()
    facts.age += is_clear


def _typical(changes: Floats) -> float:
    """The median, less what noise can do to so few."""
    if not len(changes):
        return 0.0
    median, noise = statistics.median(changes.tolist()), _SCORE_NOISE / math.sqrt(len(changes))
    return math.copysign(max(abs(median) - noise, 0), median)
