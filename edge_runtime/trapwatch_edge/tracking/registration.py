"""Lays a known liner onto a frame, and weighs the evidence that it is the same one.

A fit starts from a guess (the card has not moved, or is upside down) or from two insects that are
alike. It grows by the matches that chance explains least, and each match narrows the search for the next.
Landmarks help to place the card, but cards of one make share them: only insects can say which card it is.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.spatial import cKDTree

from trapwatch_core.arrays import Array, Floats
from trapwatch_core.vision.boxes import sizes
from trapwatch_edge.tracking.appearance import TURNS, Picture, look_again, same_colour, similarity
from trapwatch_edge.tracking.geometry import Motion, move, move_tracks, neighbours, turn_and_shift, xy
from trapwatch_edge.tracking.parameters import Parameters
from trapwatch_edge.tracking.state import Liner, Tracks

_MOST_KNOWN, _MOST_SEEN, _SEEDS = 40, 300, 16
# How far a start may be off, in frame sizes: shift (2), zoom, turn, stretch (2), tilt (2).
_FIXED = np.array([1, 1, 1, 1, 1, 1, 1, 1]) * 0.0005
_SHAKEN = np.array([0.015, 0.015, 0.01, 0.015, 0.003, 0.003, 0.005, 0.005])
_BY_HAND = np.array([0.002, 0.002, 0.2, 0.15, 0.08, 0.08, 0.12, 0.12])
_IN_PLACE = 3.0  # the most evidence that one insect gives by its place alone
_DRAGGING_SIZE = 0.025  # of the frame's; smaller insects stay where they land


@dataclass(frozen=True)
class Fit:
    motion: Motion
    quality: float  # for choosing between fits
    evidence: float  # that it is this very liner
    expected: int  # of its insects, those that should be in view
    found: int
    placed: int  # of those, the ones that a find shows where they should be
    is_same_make: bool  # by its landmarks
    is_unlike: bool  # most of those that should be in view are not


@dataclass(frozen=True)
class _Start:
    motion: Motion
    spread: Floats
    origin: complex  # what it turns about
    prior: float  # in place of the evidence that the first match gives by its place


def register(liner: Liner, insects: Array, seen: Tracks, picture: Picture, parameters: Parameters) -> Fit:
    """`insects` marks the tracks that identify the liner. `seen` holds the frame's finds and landmarks."""
    matcher = _Matcher(liner, insects, seen, picture, parameters)
    fits = []
    for start in matcher.starts():
        fits.append(fit := matcher.grow(start))
        is_clear = fit.evidence > min(2 + 3 * max(fit.expected, 1), 25) and fit.placed >= 0.8 * fit.expected
        if is_clear or not insects.any():
            break
    return max(fits, key=lambda fit: (fit.evidence >= parameters.same_liner, fit.quality))


def standing_still(before: tuple[float, float], after: tuple[int, int]) -> Motion:
    return turn_and_shift(complex(math.sqrt(math.prod(after) / math.prod(before))))


def _evidence_of(likeness: Floats) -> Floats:
    return np.asarray(3 * np.log(0.3 / np.maximum(1 - likeness, 0.025)).clip(-1))


def _chance_of_finding(found: int, expected: int) -> float:
    """As a log, on the same liner. Nearly all are found as a rule, but a cover may hide any share."""
    usual = 0.85**found * 0.15 ** (expected - found)
    return math.log(0.8 * usual + 0.2 / (expected + 1) / math.comb(expected, found))


class _Matcher:
    def __init__(
        self, liner: Liner, insects: Array, seen: Tracks, picture: Picture, parameters: Parameters
    ) -> None:
        tracks = liner.tracks
        best = np.lexsort((-tracks["radius"], tracks["misses"] > 0, ~insects))[:_MOST_KNOWN]
        best = best[insects[best] | (tracks["misses"][best] == 0)]
        self.known = np.concatenate([tracks[best], liner.landmarks])
        self.is_insect = np.r_[insects[best], np.zeros(len(liner.landmarks), bool)]
        self.seen = seen[np.argsort(-seen["radius"])[:_MOST_SEEN]]
        self.all_insects, self.all_finds = tracks["point"][insects], seen["point"][seen["score"] >= 1]
        self.tree = cKDTree(xy(self.seen["point"]))
        self.liner, self.picture, self.parameters = liner, picture, parameters
        self.side = math.sqrt(math.prod(picture.size))

    @cached_property
    def similarity(self) -> Floats:
        return similarity(self.known, self.seen, all_pairs=True)

    @cached_property
    def likeness(self) -> Floats:
        """The evidence from appearance, by known, seen and turn. It is worth less among look-alikes."""
        evidence = _evidence_of(maximum_filter1d(self.similarity, 3, mode="wrap"))
        is_pair = (self.is_insect[:, None] & (self.seen["score"] > 0))[..., None]
        odds = np.exp(evidence) * is_pair
        rivals = (odds.sum(0) + odds.sum(1, keepdims=True) - 2 * odds) / np.maximum(
            is_pair.sum(0) + is_pair.sum(1, keepdims=True) - 2, 1
        )
        return np.asarray(evidence - np.log(np.maximum(rivals, 1)).clip(max=evidence.clip(0)))

    def starts(self) -> Iterator[_Start]:
        before, after = complex(*self.liner.size), complex(*self.picture.size)
        still = standing_still(self.liner.size, self.picture.size)
        yield _Start(still, _SHAKEN, after / 2, 0)
        yield _Start(still, _FIXED, after / 2, _IN_PLACE)
        yield _Start(turn_and_shift(-1, after) @ still, 2 * _SHAKEN, after / 2, -0.5)
        if before != after:  # stretched, or cut about its middle
            zooms = after.real / before.real, after.imag / before.imag
            yield _Start(np.diag([*zooms, 1]), _SHAKEN, after / 2, 0)
            for zoom in sorted({*zooms, 1}):
                yield _Start(turn_and_shift(zoom, (after - zoom * before) / 2), _SHAKEN, after / 2, 0)
        if not len(self.seen):
            return
        is_peak = self.similarity == maximum_filter1d(self.similarity, 7, mode="wrap")
        zoom = self.seen["radius"] / self.known["radius"][:, None]
        prior = -2 - math.log(max((self.seen["score"] >= 1).sum(), 1)) - 2 * np.log(zoom / still[0, 0]) ** 2
        promise = np.where(is_peak & self.is_insect[:, None, None], self.likeness + prior[..., None], -np.inf)
        guesses = []
        for index in np.argsort(-promise, axis=None)[: min(_SEEDS, np.isfinite(promise).sum())]:
            i, j, k = np.unravel_index(index, promise.shape)
            guesses.append((i, j, zoom[i, j] * np.exp(2j * np.pi * k / TURNS)))
        for i, j, turn in guesses[:2] + self._alike_by_neighbours() + guesses[2:]:
            there = self.seen["point"][j]
            motion = turn_and_shift(turn, there - turn * self.known["point"][i])
            yield _Start(motion, _BY_HAND, there, prior[i, j])

    def _alike_by_neighbours(self) -> list[tuple[int, int, complex]]:
        """Known and seen insects whose neighbours lie alike, and the turn. This works among look-alikes."""
        known, seen = np.flatnonzero(self.is_insect), np.flatnonzero(self.seen["score"] >= 1)
        if min(len(known), len(seen)) < 4:
            return []
        before = neighbours(self.known["point"][known], self.all_insects)
        after = neighbours(self.seen["point"][seen], self.all_finds)
        turns = after[:, 2] / before[:, None, 2]
        error = abs(before[:, None] * turns[..., None] - after).sum(axis=2) / abs(after[:, 2])
        i, j = np.unravel_index(np.argsort(error, axis=None)[: _SEEDS // 2], error.shape)
        return list(zip(known[i], seen[j], turns[i, j], strict=True))

    def grow(self, start: _Start) -> Fit:
        known, seen, motion = self.known, self.seen, start.motion
        partner, by_place, by_look = np.full(len(known), -1), np.zeros(len(known)), np.zeros(len(known))
        covariance, first = np.diag(start.spread**2), None
        while len(seen) and (partner < 0).any():
            j, place, look = self._best_matches(motion, covariance, start.origin)
            gain = np.where((partner < 0) & ~np.isin(j, partner), place + look, 0)
            new = np.argsort(-gain)[: max(2 * (partner >= 0).sum(), 1)]
            new = new[np.sort(np.unique(j[new], return_index=True)[1])]
            if not len(new := new[gain[new] > 1]):
                break
            first = new[0] if first is None else first
            partner[new], by_place[new], by_look[new] = j[new], place[new], look[new]
            motion, covariance = self._refit(motion, partner, start)
        if first is not None:
            by_place[first] = 0
        return self._weigh(motion, partner, by_place, by_look, start)

    def _effects(self, points: Array, origin: complex) -> Array:
        """How each of the eight freedoms moves each point."""
        z = (points - origin) / self.side
        one = np.ones_like(z)
        return np.stack([one, 1j * one, z, 1j * z, z.conj(), 1j * z.conj(), -z * z.real, -z * z.imag], 1)

    def _noise(self, radius: Floats) -> Floats:
        """The variance of a point's place, in square frame sizes."""
        return np.asarray((0.0012 + 0.1 * radius / self.side) ** 2)

    def _best_matches(self, motion: Motion, covariance: Array, origin: complex) -> tuple[Array, Array, Array]:
        """For each known spot: its likeliest partner, and the evidence from place and from appearance."""
        points, turn = move(motion, self.known["point"])
        effects, radius = self._effects(points, origin), self.known["radius"] * abs(turn)
        variance = (self._noise(radius) + ((effects @ covariance) * effects.conj()).real.sum(1) / 2)[:, None]
        distance, j = self.tree.query(xy(points), list(range(1, min(len(self.seen), 6) + 1)))
        distance = distance / self.side
        density = np.maximum(len(self.seen), (j.shape[1] - 2) / (np.pi * distance[:, -1:] ** 2 + 1e-6))
        # By chance an insect would have to meet a find, and landmarks do not make that likelier.
        is_find = self.seen["score"] > 0
        density = density * np.where(self.is_insect[:, None] & is_find[j], is_find.mean(), 1)
        place = -np.log(2 * np.pi * variance * density) - distance**2 / (2 * variance)
        rows, angle = np.arange(len(j)), np.rint(np.angle(turn) / (2 * np.pi) * TURNS).astype(int) % TURNS
        look = self.likeness[rows[:, None], j, angle[:, None]]
        look = look - np.minimum(4 * np.log(self.seen["radius"][j] / radius[:, None]) ** 2, 4)
        look = np.where(self.is_insect[:, None], look, look.clip(-2, 1))
        best = (place + look).argmax(axis=1)
        return j[rows, best], place[rows, best], look[rows, best]

    def _refit(self, motion: Motion, partner: Array, start: _Start) -> tuple[Motion, Array]:
        """One step of damped least squares, so that few matches give the simplest motion that fits them."""
        points, _ = move(motion, self.known["point"][partner >= 0])
        targets = self.seen[partner[partner >= 0]]
        effects = self._effects(points, start.origin)
        weighted = effects.conj().T / self._noise(targets["radius"])
        covariance = np.linalg.inv((weighted @ effects).real + np.diag(start.spread**-2))
        x, y, zoom, turn, a, b, g, h = covariance @ (weighted @ (targets["point"] - points)).real / self.side
        correction = np.array([[1 + zoom + a, b - turn, x], [b + turn, 1 + zoom - a, y], [g, h, 1]])
        there = turn_and_shift(1 / self.side, -start.origin / self.side)
        return np.linalg.inv(there) @ correction @ there @ motion, covariance

    def _weigh(self, motion: Motion, partner: Array, by_place: Array, by_look: Array, start: _Start) -> Fit:
        points, _ = move(motion, self.known["point"])
        is_bare = same_colour(
            self.picture.colour_at(points), self.known["colour"], self.parameters.same_colour
        )
        is_found = partner >= 0
        for index in np.flatnonzero(self.is_insect & ~is_found).tolist() if len(self.seen) else ():
            if (look := self._dragged(index, points[index], partner)) > 0:
                is_found[index], by_look[index] = True, look
        # The pixels still show an insect that has faded, or that seems unlike only for its new box.
        is_few = self.is_insect.sum() < 3
        doubted = np.flatnonzero(self.is_insect & np.where(is_found, is_few, is_bare))
        if start.spread is not _FIXED and is_found.sum() < 3:
            doubted = doubted[is_found[doubted]]
        if len(doubted):
            looks = _evidence_of(look_again(move_tracks(motion, self.known[doubted]), self.picture)[1]) - 1
            better = looks > np.where(is_found[doubted], by_look[doubted], 0)
            is_found[doubted[better]], by_look[doubted[better]] = True, looks[better]
        is_expected = is_found | (is_bare & self.picture.shows(points))

        expected, marks = (int((is_expected & which).sum()) for which in (self.is_insect, ~self.is_insect))
        found, marks_found = (int((is_found & which).sum()) for which in (self.is_insect, ~self.is_insect))
        card = (by_place + by_look)[~self.is_insect].sum() - math.log(math.comb(marks, marks_found))
        most = 1.5 if start.spread is _BY_HAND else 4  # a rough fit misses landmarks that are there
        card = max(card - 2, 0) - np.clip(0.7 * (marks - 4 * marks_found), 0, most) * self.picture.clarity
        chance = _chance_of_finding(found, expected)
        if found == 1 and (card > 0 or start.spread is _FIXED):
            # An exact place makes up for others that are hidden, but cannot alone prove the liner.
            chance, by_place[self.is_insect] = min(chance + 7, 0), 0
        if start.spread is _BY_HAND:  # or a fit could do without the insects by moving them out of view
            chance -= min(1.5 * (self.is_insect.sum() - expected), 6)
        chance -= min(expected - found, max(len(self.all_finds) - found, 0))  # some gone just as others came
        insects = (by_place + by_look)[self.is_insect].sum() + chance
        quality = insects + card + start.prior
        evidence = min(quality, insects + _IN_PLACE)
        placed = int((self.is_insect & (partner >= 0)).sum())
        return Fit(
            motion, quality, evidence if found else -math.inf, expected, found, placed, card > 6, card < -2
        )

    def _dragged(self, index: int, point: complex, partner: Array) -> float:
        """The evidence that a large insect has pulled itself a few lengths through the glue."""
        radius, size = self.known["radius"][index], sizes(self.known["box"][index])
        is_near = abs(self.seen["point"] - point) < self.parameters.slide * size
        is_near &= (self.seen["score"] >= 1) & (np.abs(np.log(self.seen["radius"] / radius)) < 0.4)
        is_near[partner[partner >= 0]] = False
        if size < _DRAGGING_SIZE * self.side or not is_near.any():
            return 0
        return float(self.likeness[index, is_near].max() - 0.5)
