"""Mode `whole-frame`: a close-up frame is itself named. An insect that stays is counted once."""

import base64
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import ClassVar

import numpy as np
from PIL import Image
from pydantic import BaseModel
from scipy.ndimage import maximum_filter, minimum_filter

from trapwatch_core.arrays import Pixels
from trapwatch_core.model.bundle import UNKNOWN
from trapwatch_edge.tracking.state import Label

_SIDE = 48  # of the picture that frames are compared by
_NOTICED = 0.08  # the least difference that is a change, as a share of the brightness
_ANOTHER_SCENE = 0.15  # with more than this share of it changed


class Scene(BaseModel):
    """The last frame that was named."""

    key: ClassVar[str] = "whole_frame"

    picture: str = ""  # its three planes, in base64
    label: str | None = None  # None for debris
    last_seen: dict[str, datetime] = {}  # each label in this scene


def step(
    scene: Scene, pixels: Pixels, time: datetime, visit_gap: timedelta, classify: Callable[[], Label]
) -> tuple[Scene, Label | None]:
    """The scene after this frame, and the label of a new catch if there is one."""
    planes = np.asarray(Image.fromarray(pixels).resize((_SIDE, _SIDE), Image.Resampling.BOX)).transpose(
        2, 0, 1
    )
    changed, caught = _share_changed(planes, scene), None
    if changed:
        label = classify()
        recent = {name: seen for name, seen in scene.last_seen.items() if time - seen <= visit_gap}
        scene = Scene(
            picture=base64.b64encode(planes.tobytes()).decode(),
            label=None if label.role == "debris" else label.label,
            last_seen={} if changed > _ANOTHER_SCENE else recent,
        )
        # A moment's doubt about a visitor is not another visitor.
        if scene.label and not (
            scene.label in scene.last_seen or (scene.label == UNKNOWN and scene.last_seen)
        ):
            caught = label
    if scene.label:
        scene = scene.model_copy(update={"last_seen": scene.last_seen | {scene.label: time}})
    return scene, caught


def _share_changed(planes: Pixels, scene: Scene) -> float:
    """Beyond what other light and a pixel of shake explain."""
    if not scene.picture:
        return 1
    now = planes + 8.0
    before = np.frombuffer(base64.b64decode(scene.picture), np.uint8).reshape(planes.shape) + 8.0
    before *= np.median(now / before, axis=(1, 2), keepdims=True).clip(0.5, 2)
    beyond = [
        np.maximum(one - maximum_filter(other, (1, 3, 3)), minimum_filter(other, (1, 3, 3)) - one)
        for one, other in ((now, before), (before, now))
    ]
    return float((np.max(beyond, axis=(0, 1)) > _NOTICED * np.quantile(now.max(axis=0), 0.95)).mean())
