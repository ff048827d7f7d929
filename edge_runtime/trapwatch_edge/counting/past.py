"""An earlier sketch of a liner. It tells an arrival from dirt that the finder has only now taken for one."""

import secrets
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import simplejpeg
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import BaseModel

from trapwatch_core.arrays import Boxes, Pixels
from trapwatch_edge.seeing.changes import differing
from trapwatch_edge.seeing.motion import Motion
from trapwatch_edge.seeing.shot import Shot
from trapwatch_edge.seeing.sketch import Sketch, contrast

_MARGIN = 2  # around a box, in the sketch's pixels
_SEARCH = 2  # registration may be off by this many
_SAME = 0.3  # the largest difference, as a share of the contrast, that still shows the same thing


class Place(BaseModel):
    """All about a Past but its pixels, for the ledger."""

    id: int
    time: datetime
    age: int  # of the surface at that time
    from_frame: list[list[float]]


@dataclass
class Past:
    id: int
    time: datetime
    age: int  # of the surface at that time
    from_frame: Motion  # from where the marks are now to `planes`
    planes: Pixels

    @classmethod
    def of(cls, shot: Shot, age: int) -> "Past":
        return cls(secrets.randbits(62), shot.time, age, shot.sketch.to_frame.reversed(), shot.sketch.planes)

    @classmethod
    def restored(cls, place: Place, jpeg: bytes) -> "Past":
        stacked = simplejpeg.decode_jpeg(jpeg, "gray")
        planes = stacked.reshape(3, -1, stacked.shape[1])
        return cls(place.id, place.time, place.age, Motion(np.array(place.from_frame)), planes)

    def place(self) -> Place:
        return Place(id=self.id, time=self.time, age=self.age, from_frame=self.from_frame.matrix.tolist())

    def jpeg(self) -> bytes:
        """The three planes under each other, so that colour keeps its detail."""
        return bytes(simplejpeg.encode_jpeg(self.planes.reshape(-1, self.planes.shape[2], 1), 85, "gray"))

    def shows(self, sketch: Sketch, box: Boxes) -> bool:
        """Whether what is in the box now was there then. In doubt it was not, lest a catch be lost."""
        now = np.ascontiguousarray(sketch.patch(box, _MARGIN))
        around = self._around(sketch, box)
        if around is None or min(now.shape[1:]) < 3:
            return False
        middle = around[:, _SEARCH:-_SEARCH, _SEARCH:-_SEARCH]
        gain = (
            ((now.mean(axis=(1, 2)) + 8) / (middle.mean(axis=(1, 2)) + 8)).clip(0.4, 2.5).astype(np.float32)
        )
        shifted = sliding_window_view(around * gain[:, None, None], now.shape)[0]
        errors = np.abs(shifted - now).sum(axis=(2, 3, 4))
        then = shifted[divmod(int(errors.argmin()), errors.shape[1])].clip(0, 255).astype(np.uint8)
        return contrast(now) > 0 and not len(differing(now, then, int(_SAME * contrast(now))))

    def _around(self, sketch: Sketch, box: Boxes) -> Pixels | None:
        """The same place, a little wider, and turned as the frame is now."""
        y, x = (
            np.arange(span.start - _SEARCH, span.stop + _SEARCH) + 0.5
            for span in sketch.place_of(box, _MARGIN)
        )
        points = sketch.to_frame.then(self.from_frame).move((x + 1j * y[:, None]).ravel())
        height, width = self.planes.shape[1:]
        middle = points.mean()
        if not (0 <= middle.real < width and 0 <= middle.imag < height):
            return None
        rows, columns = (
            points.imag.clip(0, height - 1).astype(int),
            points.real.clip(0, width - 1).astype(int),
        )
        return self.planes[:, rows, columns].reshape(3, len(y), len(x))
