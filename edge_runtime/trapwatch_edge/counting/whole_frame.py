"""Mode `whole-frame`: a close-up camera, whose frame is itself named."""

import base64
from datetime import datetime

import numpy as np
from PIL import Image
from pydantic import BaseModel

from trapwatch_core.arrays import Pixels
from trapwatch_core.model.bundle import UNKNOWN
from trapwatch_core.protocol.messages import LabelledBox
from trapwatch_core.protocol.windows import parse_window
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.counting.mode import Caught, Mode
from trapwatch_edge.seeing import changes
from trapwatch_edge.seeing.shot import Shot
from trapwatch_edge.seeing.thumbnails import CROP_SIDE, small_jpeg
from trapwatch_edge.seeing.window import decoded_shrink

_SIDE = 48  # of the picture that frames are compared by
_ANOTHER_SCENE = 0.15  # with more than this share of it changed


class CloseUp(BaseModel):
    """The last frame that was named."""

    picture: str = ""  # in base64
    label: str | None = None  # None for debris
    last_seen: dict[str, datetime] = {}  # each label in this scene


class WholeFrame(Mode):
    """An insect that stays, or moves about in the same scene, is counted once."""

    _box: LabelledBox | None = None

    def see(self, shot: Shot) -> list[Caught]:
        liner, last, picture = self._liner_at(shot.time), self._ledger.note(CloseUp), _picture_of(shot)
        changed = _share_changed(picture, last, shot)
        caught = []
        if changed > _ANOTHER_SCENE:
            last.last_seen = {}
        if changed:
            gap = parse_window(self._settings.visit_gap)
            last.last_seen = {name: time for name, time in last.last_seen.items() if shot.time - time <= gap}
            pixels = shot.view.photo.pixels(decoded_shrink(shot.photo))
            photo = shot.photo if shot.view.photo is shot.photo else Photo.from_array(pixels)
            naming = self._model.recogniser.classify(photo)
            last.picture = base64.b64encode(picture.tobytes()).decode()
            last.label, self._box = None, None
            if not self._model.is_debris(naming):
                find = self._model.find(
                    naming, np.array(shot.edges), shot.time, small_jpeg(pixels, CROP_SIDE)
                )
                find.arrived_after = shot.previous
                last.label, self._box = (
                    find.label,
                    LabelledBox(box=find.box, label=find.label, role=find.role),
                )
                # A moment's doubt about a visitor is not another visitor.
                if not (find.label in last.last_seen or (find.label == UNKNOWN and last.last_seen)):
                    caught.append(Caught(find, liner))
        if last.label:
            last.last_seen[last.label] = shot.time
        self._ledger.keep(last)
        return caught

    def boxes(self) -> list[LabelledBox]:
        return [self._box] if self._box else []


def _picture_of(shot: Shot) -> Pixels:
    images = (Image.fromarray(plane) for plane in shot.sketch.planes)
    return np.stack([np.asarray(image.resize((_SIDE, _SIDE), Image.Resampling.BOX)) for image in images])


def _share_changed(picture: Pixels, last: CloseUp, shot: Shot) -> float:
    if not last.picture:
        return 1
    before = np.frombuffer(base64.b64decode(last.picture), np.uint8).reshape(picture.shape)
    noticed = int(changes.NOTICED * shot.sketch.brightness)
    places = changes.differing(changes.lit_like(before, picture), picture, noticed)
    return len(np.unique(places, axis=0)) / _SIDE**2
