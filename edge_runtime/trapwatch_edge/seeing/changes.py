"""Where two sketches of one card differ, by more than light, noise and a pixel of shake explain."""

import numpy as np

from trapwatch_core.arrays import Array, Pixels

NOTICED = 0.08  # the least difference that is a change, as a share of the brightness
_BLOCK, _SAMPLED = 32, 8  # light is measured in blocks of this side, on every eighth pixel
_ONE = 64  # a gain of 1, in whole numbers
_MAX_GAIN = 2.0


def lit_like(planes: Pixels, model: Pixels) -> Pixels:
    """`planes` in the light of `model`. A median for each block, so that an insect does not sway it."""
    gains = (_ONE * _gains(planes, model) + 0.5).astype(np.uint16).repeat(_BLOCK, 2)[..., : planes.shape[2]]
    lit = gains.repeat(_BLOCK, 1)[:, : planes.shape[1]]
    lit *= planes
    lit //= _ONE
    return np.asarray(lit.clip(np.uint16(0), np.uint16(255), out=lit), np.uint8)


def _gains(planes: Pixels, model: Pixels) -> Array:
    each = _BLOCK // _SAMPLED
    rows, columns = (-(-side // _BLOCK) for side in planes.shape[1:])
    y, x = (
        np.minimum(np.arange(blocks * each) * _SAMPLED + _SAMPLED // 2, side - 1)
        for blocks, side in zip((rows, columns), planes.shape[1:], strict=True)
    )
    # Yellow has next to no blue, and a ratio of two such values would be all noise.
    wanted, given = (picture.take(y, 1).take(x, 2) + np.float32(8) for picture in (model, planes))
    blocks = (
        (wanted / given).reshape(3, rows, each, columns, each).swapaxes(2, 3).reshape(3, rows, columns, -1)
    )
    return np.asarray(np.sort(blocks)[..., each**2 // 2].clip(1 / _MAX_GAIN, _MAX_GAIN))


def smoothed(planes: Pixels) -> Pixels:
    """The mean of each two by two. Without it, a thin line is darker or lighter with every shake."""
    line = planes.ravel()  # as one long line, which is far faster
    for reach in (1, planes.shape[2]):
        halves = line >> 1
        line = np.empty_like(halves)
        np.add(halves[:-reach], halves[reach:], out=line[:-reach])
        line[-reach:] = 2 * halves[-reach:]
    return line.reshape(planes.shape)


def differing(a: Pixels, b: Pixels, by: int, slack: float = 0) -> Array:
    """The x and y of each value that lies this far outside the range of its nine neighbours in the other.

    `slack` widens each range by that share of it.
    """
    height, width = a.shape[1:]
    one, other = a.ravel(), b.ravel()
    gap = np.maximum(one, other)
    gap -= np.minimum(one, other)
    places = np.flatnonzero(gap > by)
    y, x = divmod(places % (height * width), width)
    is_inside = (x > 0) & (x < width - 1) & (y > 0) & (y < height - 1)
    around = places[is_inside] + (width * np.array([[-1], [0], [1]]) + [-1, 0, 1]).reshape(9, 1)
    nine, other_nine = one.take(around), other.take(around)
    is_beyond = _is_beyond(nine[4], other_nine, by, slack) | _is_beyond(other_nine[4], nine, by, slack)
    return np.asarray(np.column_stack([x, y])[is_inside][is_beyond])


def _is_beyond(values: Array, neighbours: Array, by: int, slack: float) -> Array:
    lowest, highest = neighbours.min(axis=0).astype(np.float32), neighbours.max(axis=0)
    return np.asarray(
        np.maximum(values - highest.astype(np.float32), lowest - values) > by + slack * (highest - lowest)
    )
