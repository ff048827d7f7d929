"""A camera over a card on which drawn insects arrive. Only the pictures are made up."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from random import Random

import numpy as np

from trapwatch_edge.capture.sources import Frame
from trapwatch_edge.tools.demo.drawing import Point, draw_beetle, draw_card, draw_fly, draw_whitefly

_WIDTH, _HEIGHT = 2048, 1536
_SHAKE = 6  # pixels each way
_ELBOW_ROOM = 90
_INTERVAL = timedelta(minutes=10)  # between the frames' dates; they are shown faster
# Whiteflies and flies that land before each frame.
_ARRIVALS = ((0, 2), (1, 1), (2, 0), (0, 0), (3, 1), (2, 1), (4, 0), (0, 0), (3, 1), (0, 0))
_BEETLES = 30
_KINDS = ("whitefly", draw_whitefly), ("fly", draw_fly), ("beetle", draw_beetle)


class SimulatedCamera:
    def __init__(self, seconds_per_frame: float = 0.6, seed: int = 1, with_beetles: bool = False) -> None:
        """The beetles are a pest to teach. They land at the end, with more flies to tell them from."""
        self._arrivals = [(*counts, 0) for counts in _ARRIVALS] + [
            (0, 14, _BEETLES),
            (0, 0, 0),
        ] * with_beetles
        self._seconds_per_frame = seconds_per_frame
        self._random = Random(seed)
        self._card = draw_card(_WIDTH + 2 * _SHAKE, _HEIGHT + 2 * _SHAKE, self._random)
        self._taken: list[Point] = []
        self.drawn: Counter[str] = Counter()

    def frames(self) -> Iterator[Frame]:
        start = datetime.now(timezone.utc) - len(self._arrivals) * _INTERVAL
        for number, counts in enumerate(self._arrivals, start=1):
            due = time.monotonic() + self._seconds_per_frame
            for name, draw in [
                kind for kind, count in zip(_KINDS, counts, strict=True) for _ in range(count)
            ]:
                sprite = draw(self._random)
                x, y = self._free_spot()
                self._card.paste(sprite, (x - sprite.width // 2, y - sprite.height // 2), sprite)
                self.drawn[name] += 1
            yield self._capture(f"simulated frame {number}", start + number * _INTERVAL)
            time.sleep(max(0, due - time.monotonic()))

    def _free_spot(self) -> tuple[int, int]:
        while True:
            x, y = (self._random.randint(_ELBOW_ROOM, side - _ELBOW_ROOM) for side in (_WIDTH, _HEIGHT))
            if all(math.dist((x, y), other) > _ELBOW_ROOM for other in self._taken):
                self._taken.append((x, y))
                return x, y

    def _capture(self, name: str, taken: datetime) -> Frame:
        """With the shake, changing light and sensor noise that make counting once a real task."""
        x, y = (self._random.randint(0, 2 * _SHAKE) for _ in range(2))
        view = np.asarray(self._card.crop((x, y, x + _WIDTH, y + _HEIGHT)), np.float32)
        noise = np.random.default_rng(self._random.getrandbits(32)).integers(
            -3, 4, (_HEIGHT, _WIDTH, 1), np.int8
        )
        rgb = (view * self._random.uniform(0.94, 1.03) + noise).clip(0, 255).astype(np.uint8)
        return Frame.from_pixels(name, taken, rgb)
