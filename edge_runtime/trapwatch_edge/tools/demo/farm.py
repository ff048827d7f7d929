"""Simulated traps with six weeks behind them, each with its own story, for the hub to show."""

import base64
import io
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from random import Random

import numpy as np
from PIL import Image

from trapwatch_core.protocol import messages as m
from trapwatch_core.protocol.broker import BrokerAddress
from trapwatch_core.protocol.mqtt import Connection, Publication, connect
from trapwatch_edge.tools.demo.drawing import draw_bug, draw_card, draw_flake, draw_fly, draw_whitefly
from trapwatch_edge.tools.demo.simulated_trap import SimulatedTrap, publication_of

_DAYS, _LOOKS_A_DAY, _LINER_DAYS = 42, 3, 16
_WIDTH, _HEIGHT = 1280, 960
_CROP_SIDE, _ZOOM = 96, 4
_HEARTBEAT_SECONDS = 60
# What is really on the card when the pretend model gives a label. It is not always right.
_DRAWN_AS = {
    "whitefly": [draw_whitefly] * 15 + [draw_flake],
    "Macrolophus": [draw_bug] * 8,
    "other insect": [draw_fly] * 8,
    "unknown": [draw_fly, draw_bug, draw_flake] * 3,
}


@dataclass(frozen=True)
class _Story:
    name: str
    whiteflies: Sequence[float]  # a day, at even steps through the weeks
    gap: range = range(0)  # days on which it could not see
    why: str = "dark"
    offline: bool = False  # from the start of the gap
    liner_due: bool = False


_STORIES = (
    _Story("Tomatoes east", (1, 1, 2, 2, 4, 9), gap=range(15, 19)),
    _Story("Cucumbers", (2, 7, 8, 3, 5, 6.5)),
    _Story("Tomatoes west", (1, 1, 0.5, 0.5, 0.5, 4.5)),
    _Story("Peppers", (1, 2, 2, 1, 1, 1), gap=range(39, _DAYS), why="blurred"),
    _Story("Nursery", (0.5, 1, 1, 1, 1, 1), gap=range(37, _DAYS), offline=True),
    _Story("Aubergines", (2, 2, 2, 2, 2, 1), liner_due=True),
    _Story("Strawberries", (3, 6, 7, 3, 2, 0.5)),
)


class Farm:
    def __init__(self, key: str, seed: int = 3) -> None:
        """`key` is the hub's."""
        self._key = key
        self._random = Random(seed)
        self._card = draw_card(_WIDTH, _HEIGHT, self._random)
        self._looks = {
            label: [self._look(draw(self._random, _ZOOM)) for draw in kinds]
            for label, kinds in _DRAWN_AS.items()
        }
        self._sprites: dict[str, Image.Image] = {}  # by catch
        self.traps = {story.name: self._live_through(story) for story in _STORIES}
        self._online = [self.traps[story.name] for story in _STORIES if not story.offline]

    @contextmanager
    def reporting_to(self, address: BrokerAddress) -> Iterator[None]:
        """Publishes the history, and then answers commands."""
        stop = threading.Event()
        with closing(connect(address, "simulated-farm")) as connection:
            for trap in self.traps.values():
                word = m.ONLINE if trap in self._online else m.OFFLINE
                messages = [*trap.events, trap.state(), self._snapshot(trap)]
                messages += [x for back in (4, 2, 0) for x in self._photo(trap, timedelta(days=back))]
                _publish(connection, [*map(publication_of, messages), trap.availability(word)])
            for trap in self._online:
                connection.subscribe(m.topic_for(m.DEFAULT_PREFIX, trap.name, m.Command.kind))
            answering = threading.Thread(target=self._answer, args=(connection, stop), daemon=True)
            answering.start()
            try:
                yield
            finally:
                stop.set()
                answering.join()

    def _answer(self, connection: Connection, stop: threading.Event) -> None:
        heartbeat = time.monotonic() + _HEARTBEAT_SECONDS
        while not stop.is_set():
            answers: list[m.Message] = []
            if (message := connection.receive(0.2)) and message.topic.endswith(f"/{m.Command.kind}"):
                command = m.COMMANDS.validate_json(message.payload)
                if isinstance(command, m.Transfer):
                    continue
                trap = self.traps[command.trap]
                answers += [*trap.obey(command), trap.state()]
                if isinstance(command, m.TakeSnapshot | m.LinerChanged):
                    answers.append(self._snapshot(trap, command.time))
                elif isinstance(command, m.TakePhoto):
                    answers += self._photo(trap, timedelta(0))
            elif time.monotonic() > heartbeat:
                heartbeat += _HEARTBEAT_SECONDS
                answers += [trap.state() for trap in self._online]
            _publish(connection, [publication_of(answer) for answer in answers])

    def _live_through(self, story: _Story) -> SimulatedTrap:
        trap = SimulatedTrap(story.name, threshold=30, zone="Europe/Amsterdam", key=self._key)
        arrivals = np.random.default_rng(self._random.getrandbits(32))
        step = timedelta(days=1) / _LOOKS_A_DAY
        began = datetime.now(timezone.utc) - timedelta(days=_DAYS, minutes=self._random.randint(1, 9))
        for look in range(_DAYS * _LOOKS_A_DAY):
            day, start = look / _LOOKS_A_DAY, began + look * step
            blind = story.why if int(day) in story.gap else None
            if blind and story.offline:
                break
            if day % _LINER_DAYS == 0 and not (story.liner_due and trap.liner > 1):
                trap.change_liner(start)
            whiteflies = np.interp(day, np.linspace(0, _DAYS, len(story.whiteflies)), story.whiteflies)
            rates = {"whitefly": whiteflies, "Macrolophus": 0.7, "other insect": 1.2, "unknown": 0.25}
            for label, rate in rates.items():
                for _ in range(0 if blind else arrivals.poisson(rate / _LOOKS_A_DAY)):
                    self._land(trap, label, start + step)
            trap.watch(start, start + step, blind)
        trap.service = ["liner-due"] if story.liner_due else []
        return trap

    def _look(self, large: Image.Image) -> tuple[Image.Image, str]:
        """The sprite as it lies on the card, and its close-up."""
        sprite = large.crop(large.getchannel("A").getbbox())
        side = max(sprite.size) + 8
        crop = self._card.resize((side, side))
        crop.paste(sprite, ((side - sprite.width) // 2, (side - sprite.height) // 2), sprite)
        return sprite.reduce(_ZOOM), _as_jpeg(crop.resize((_CROP_SIDE, _CROP_SIDE)))

    def _land(self, trap: SimulatedTrap, label: str, time: datetime) -> None:
        sprite, crop = self._random.choice(self._looks[label])
        x, y = self._random.randint(20, _WIDTH - 100), self._random.randint(20, _HEIGHT - 100)
        confidence = self._random.uniform(*((0.3, 0.6) if label == "unknown" else (0.75, 0.99)))
        box = x, y, x + sprite.width, y + sprite.height
        self._sprites[trap.catch(time, label, box=box, crop=crop, confidence=round(confidence, 3)).id] = (
            sprite
        )

    def _picture(self, trap: SimulatedTrap, time: datetime) -> str:
        card = self._card.copy()
        for catch in trap.catches.values():
            if catch.liner == trap.liner and catch.time <= time and (sprite := self._sprites.get(catch.id)):
                card.paste(sprite, catch.box[:2], sprite)
        return _as_jpeg(card)

    def _photo(self, trap: SimulatedTrap, ago: timedelta) -> list[m.PhotoPiece]:
        time = trap.events[-1].time - ago
        return trap.photo(time, base64.b64decode(self._picture(trap, time)), _WIDTH, _HEIGHT)

    def _snapshot(self, trap: SimulatedTrap, time: datetime | None = None) -> m.Snapshot:
        boxes = [
            m.LabelledBox(box=catch.box, label=catch.label, role=catch.role, catch=catch.id)
            for catch in trap.counted()
            if catch.liner == trap.liner
        ]
        time = time or trap.events[-1].time
        return m.Snapshot(
            trap=trap.name,
            time=time,
            image=self._picture(trap, time),
            width=_WIDTH,
            height=_HEIGHT,
            boxes=boxes,
        )


def _publish(connection: Connection, publications: Sequence[Publication]) -> None:
    list(connection.publish(publications))


def _as_jpeg(image: Image.Image) -> str:
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=85)
    return base64.b64encode(jpeg.getvalue()).decode()
