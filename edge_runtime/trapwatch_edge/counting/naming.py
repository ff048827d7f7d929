"""Names boxes, and gives each all that its catch will need."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from trapwatch_core.arrays import Boxes
from trapwatch_core.vision.boxes import Found
from trapwatch_edge.inference.recogniser import Naming, Recogniser
from trapwatch_edge.seeing.thumbnails import thumbnail
from trapwatch_edge.seeing.window import Window
from trapwatch_edge.storage.suspects import Find


@dataclass(frozen=True)
class Model:
    """A recogniser as this trap has set it."""

    recogniser: Recogniser
    roles: Mapping[str, str]
    min_score: float

    def name(self, window: Window, found: Found, time: datetime) -> list[Find | None]:
        """None for debris."""
        local = window.local(found.boxes)
        namings = self.recogniser.name(window.photo, Found(local, found.scores))
        return [
            None if self.is_debris(naming) else self.find(naming, box, time, thumbnail(window.photo, cut))
            for naming, box, cut in zip(namings, found.boxes, local, strict=True)
        ]

    def is_debris(self, naming: Naming) -> bool:
        return self.roles[naming.label] == "debris"

    def find(self, naming: Naming, box: Boxes, time: datetime, crop: str) -> Find:
        x0, y0, x1, y1 = (round(edge) for edge in box.tolist())
        return Find(
            time=time,
            label=naming.label,
            role=self.roles[naming.label],
            confidence=round(float(naming.confidence), 3),
            box=(x0, y0, x1, y1),
            model=self.recogniser.model_id,
            crop=crop,
        )
