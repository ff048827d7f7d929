"""The region of the latest frame with its boxes, small enough for one message."""

from datetime import datetime

from trapwatch_core.protocol.messages import MAX_PAYLOAD_BYTES, LabelledBox, Snapshot
from trapwatch_edge.capture.region import Region, small_jpeg

_SIDES = (800, 560, 400, 280, 200)
_TOPIC_BYTES = 2048
_ORDER = {"pest": 0, "beneficial": 1}


def snapshot_of(trap: str, time: datetime, region: Region, boxes: list[LabelledBox]) -> Snapshot:
    """If it is too large the picture shrinks, and only then do boxes go, those of bycatch first."""
    boxes = sorted(boxes, key=lambda box: _ORDER.get(box.role, 2))
    sides, pixels, (width, height) = list(_SIDES), region.in_black_frame(), region.frame_size
    while True:
        image = small_jpeg(pixels, sides[0])
        snapshot = Snapshot(trap=trap, time=time, image=image, width=width, height=height, boxes=boxes)
        if len(snapshot.to_json().encode()) <= MAX_PAYLOAD_BYTES - _TOPIC_BYTES:
            return snapshot
        if len(sides) > 1:
            del sides[0]
        else:
            boxes = boxes[: len(boxes) * 3 // 4]
