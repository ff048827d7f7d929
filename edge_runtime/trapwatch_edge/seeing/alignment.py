"""Measures shake from the pixels of two sketches, and undoes it. Larger moves are left to registration."""

from functools import cached_property

import numpy as np

from trapwatch_core.arrays import Array, Pixels
from trapwatch_edge.seeing.motion import Motion, Points

_TILE = 48
_REACH = 12  # the largest shift looked for, in the sketch's pixels
_AGREEING = 0.7  # pixels
_ENOUGH_TILES = 3
_BLOCK = 64
_SECTORS = 3  # across and down; each gives one tile


class Aligner:
    """Finds the most detailed tiles of one picture again in others."""

    def __init__(self, planes: Pixels) -> None:
        self._planes = planes

    def motion_to(self, planes: Pixels) -> Motion | None:
        if min(planes.shape[1:]) < _SECTORS * _TILE:
            return None
        match = self._match(planes)
        before = np.array([complex(x, y) for y, x in self._corners]) + _TILE / 2 * (1 + 1j)
        # Blank tiles match nowhere, and must not outvote the others.
        is_found = match.max(axis=(1, 2)) > self._good_match
        return _similarity(before[is_found], (before + _peaks(match))[is_found])

    def _match(self, planes: Pixels) -> Array:
        """How well each tile fits, at each shift."""
        match = np.fft.irfft2(np.fft.rfft2(self._tiles(planes)) * self._spectra)
        shifts = np.arange(-_REACH - 1, _REACH + 2)
        return np.asarray(match[:, shifts[:, None], shifts])

    @cached_property
    def _good_match(self) -> Array:
        return np.asarray(np.maximum(0.3 * self._match(self._planes).max(axis=(1, 2)), 1))

    @cached_property
    def _corners(self) -> list[tuple[int, int]]:
        rows, columns = (side // _TILE for side in self._planes.shape[1:])
        grey = _grey(self._planes[:, : rows * _TILE : 2, : columns * _TILE : 2])
        # Detail in both directions, since a straight line cannot show a shift along itself.
        down, across = (
            np.square(np.gradient(grey, axis=axis)).reshape(rows, _TILE // 2, columns, -1).sum(axis=(1, 3))
            for axis in (0, 1)
        )
        detail = np.minimum(down, across)
        best = [
            max(((y, x) for y in ys for x in xs), key=lambda tile: detail[tile])
            for ys in np.array_split(np.arange(rows), _SECTORS)
            for xs in np.array_split(np.arange(columns), _SECTORS)
        ]
        return [(int(y) * _TILE, int(x) * _TILE) for y, x in best]

    @cached_property
    def _spectra(self) -> Array:
        """Weighted toward fine detail, which the light changes least, and toward each tile's middle."""
        tiles = self._tiles(self._planes)
        fade = np.hanning(_TILE)
        spectra = np.fft.rfft2((tiles - tiles.mean(axis=(1, 2), keepdims=True)) * np.outer(fade, fade))
        frequency = np.hypot(np.fft.fftfreq(_TILE)[:, None], np.fft.rfftfreq(_TILE))
        return np.asarray(spectra.conj() * np.minimum(frequency, 0.2) ** 2, np.complex64)

    def _tiles(self, planes: Pixels) -> Array:
        return _grey(np.stack([planes[:, y : y + _TILE, x : x + _TILE] for y, x in self._corners], axis=1))


def undo(motion: Motion, planes: Pixels, fill: Pixels) -> Pixels:
    """`planes` as it was before a small motion. What has left the picture is taken from `fill`.

    Each block is shifted by whole pixels, which is close enough and five times as fast as a true warp.
    """
    height, width = planes.shape[1:]
    corners = np.add.outer(1j * np.arange(0, height, _BLOCK), np.arange(0, width, _BLOCK)).ravel()
    middles = corners + _BLOCK / 2 * (1 + 1j)
    moved = fill.copy()
    for corner, shift in zip(
        corners.tolist(), np.round(motion.move(middles) - middles).tolist(), strict=True
    ):
        x, y, dx, dy = int(corner.real), int(corner.imag), int(shift.real), int(shift.imag)
        x0, x1 = max(x, -dx), min(x + _BLOCK, width, width - dx)
        y0, y1 = max(y, -dy), min(y + _BLOCK, height, height - dy)
        if x0 < x1 and y0 < y1:
            moved[:, y0:y1, x0:x1] = planes[:, y0 + dy : y1 + dy, x0 + dx : x1 + dx]
    return moved


def _grey(planes: Array) -> Array:
    """With blue, the only colour in which a white insect differs from a yellow card."""
    return np.asarray(planes[1].astype(np.float32) + planes[2])


def _peaks(match: Array) -> Points:
    """Each tile's best shift, to a fraction of a pixel."""
    tiles = np.arange(len(match))
    y, x = np.add(divmod(match[:, 1:-1, 1:-1].reshape(len(match), -1).argmax(axis=1), 2 * _REACH + 1), 1)

    def fraction(before: Array, after: Array) -> Array:
        bend = np.maximum(2 * match[tiles, y, x] - before - after, 1e-6)
        return np.asarray(((after - before) / (2 * bend)).clip(-0.5, 0.5))

    across = x + fraction(match[tiles, y, x - 1], match[tiles, y, x + 1])
    down = y + fraction(match[tiles, y - 1, x], match[tiles, y + 1, x])
    return np.asarray(across + 1j * down - (_REACH + 1) * (1 + 1j))


def _similarity(before: Points, after: Points) -> Motion | None:
    """Every two tiles propose a motion, and the one that most agree with is fitted to those."""
    if len(before) < _ENOUGH_TILES:
        return None
    i, j = np.triu_indices(len(before), 1)
    turns = (after[j] - after[i]) / (before[j] - before[i])
    agree = np.abs(after[i, None] + turns[:, None] * (before - before[i, None]) - after) < _AGREEING
    chosen = agree[agree.sum(axis=1).argmax()]
    if chosen.sum() < _ENOUGH_TILES:
        return None
    before, after = before[chosen], after[chosen]
    spread = before - before.mean()
    turn = complex(np.vdot(spread, after) / np.vdot(spread, spread))
    return Motion.similarity(turn, complex(after.mean() - turn * before.mean()))
