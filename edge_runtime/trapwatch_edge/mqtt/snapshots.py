"""The latest frame with its boxes, small enough for one message."""

from trapwatch_core.protocol.messages import MAX_PAYLOAD_BYTES, LabelledBox, Snapshot
from trapwatch_edge.seeing.shot import Glimpse
from trapwatch_edge.seeing.thumbnails import small_jpeg

_SIDES = (800, 560, 400, 280, 200)
_TOPIC_BYTES = 2048
_ORDER = {"pest": 0, "beneficial": 1}


def snapshot_of(trap: str, frame: Glimpse, boxes: list[LabelledBox]) -> Snapshot:
    """If it is too large the picture shrinks, and only then do boxes go, those of bycatch first."""
    boxes = sorted(boxes, key=lambda box: _ORDER.get(box.role, 2))
    sides = list(_SIDES)
    while True:
        image = small_jpeg(frame.pixels, sides[0])
        snapshot = Snapshot(
            trap=trap, time=frame.time, image=image, width=frame.width, height=frame.height, boxes=boxes
        )
        if len(snapshot.to_json().encode()) <= MAX_PAYLOAD_BYTES - _TOPIC_BYTES:
            return snapshot
        if len(sides) > 1:
            del sides[0]
        else:
            boxes = boxes[: len(boxes) * 3 // 4]
