"""What one frame costs a sticky trap, from JPEG to catches: `python benchmarks/daemon_frame.py`.

Times are CPU time on one thread. The durable commit is timed apart, by the wall clock.
"""

import secrets
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from shared import REPOSITORY, data_folder, print_table
from trapwatch_core.protocol.rules import RuleSettings
from trapwatch_core.vision.photos import Photo, photos_in
from trapwatch_edge.capture.sources import Frame
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.pipeline import Pipeline
from trapwatch_edge.storage import Ledger, open_ledger
from trapwatch_edge.tracking.state import LinerPutIn
from trapwatch_edge.trap_settings import TrapSettings

sys.path.append(str(REPOSITORY / "tests"))
from daemon.stand_ins import caught
from daemon.timelapse import BREEZY, CALM, Card, Weather

START = datetime(2024, 7, 1, tzinfo=timezone.utc)
SETTLING = 10  # frames in which the trap gets to know the card; they are not timed
RULES = [RuleSettings(label="whitefly", count=20, window="7d"), RuleSettings(type="first", role="pest")]


@dataclass
class Timing:
    """Milliseconds, for each frame."""

    frame: list[float] = field(default_factory=list)  # without the commit
    commit: list[float] = field(default_factory=list)
    decode: list[float] = field(default_factory=list)  # of the same JPEG at full size, and nothing else
    state: list[float] = field(default_factory=list)
    caught: int = 0
    on_card: int = 0


def arrivals(
    card: Card, weather: Weather, each_frame: Sequence[int] = (0, 1, 2), frames: int = 18
) -> list[bytes]:
    """SETTLING frames of a card that lacks its last insects, and then `frames` in which those arrive."""
    new = np.resize(each_frame, frames)
    counts = (len(card.boxes) - new.sum() + np.cumsum([0] * SETTLING + new.tolist())).clip(0).tolist()
    scenes = {count: card.with_insects(count) for count in set(counts)}
    return [card.photograph(scenes[count], weather)[0] for count in counts]


def crowded(card: Card, insects: int = 1800) -> Card:
    """The same card, covered with nearly so many copies of its smaller insects."""
    height, width = card.full.shape[:2]
    small = card.boxes[(card.boxes[:, 2:] - card.boxes[:, :2]).max(axis=1) <= 40]
    spacing = int((height * width / insects) ** 0.5) - 1
    places = [(x, y) for y in range(2, height - 42, spacing) for x in range(2, width - 42, spacing)]
    source, boxes = card.full, []
    card.full = np.empty_like(source)
    card.full[:] = np.median([source[y0, x0] for x0, y0, _, _ in small], axis=0)
    for (x, y), (x0, y0, x1, y1) in zip(places, np.resize(small, (len(places), 4)), strict=True):
        card.full[y : y + y1 - y0, x : x + x1 - x0] = source[y0:y1, x0:x1]
        boxes.append([x, y, x + x1 - x0, y + y1 - y0])
    card.boxes = np.random.default_rng(0).permutation(boxes)
    return card


def add_seasons(ledger: Ledger, seasons: int = 10, weeks: int = 26, catches: int = 400) -> None:
    """A liner a week, up to the day before START."""
    crop, labels = secrets.token_urlsafe(1200), ("whitefly", "Macrolophus", "other insect")
    with ledger.transaction():
        for week in (52 * season + week for season in range(seasons) for week in range(weeks)):
            since = START - timedelta(weeks=52 * (seasons - 1) + weeks - week, days=1)
            ledger.liners.put_in(LinerPutIn(week + 1, since, "changed"))
            for number in range(catches):
                when = since + timedelta(weeks=number / catches)
                ledger.catches.add(caught(f"{week}-{number}", when, labels[number % 3], week + 1, crop))


def time_frames(
    jpegs: Sequence[bytes],
    recogniser: Recogniser,
    timing: Timing | None = None,
    prepare: Callable[[Ledger], None] | None = None,
    clock: Callable[[], float] = time.process_time,
    **settings: object,
) -> Timing:
    """Show these frames to a new trap. Give `time.perf_counter` as the clock for more than one thread."""
    timing = timing or Timing()
    with tempfile.TemporaryDirectory() as folder, open_ledger(Path(folder), "benchmark") as ledger:
        if prepare:
            prepare(ledger)
        transaction, commit = ledger.transaction, [0.0, 0.0]
        ledger.transaction = partial(_with_timed_commit, transaction, commit, clock)
        trap = Pipeline(TrapSettings.model_validate({"rules": RULES, **settings}), recogniser, ledger)
        for number, jpeg in enumerate(jpegs):
            load = partial(Photo.from_bytes, jpeg, "frame")
            frame = Frame("frame", START + timedelta(minutes=10 * number), str(number), load)
            start = clock()
            change = trap.look_at(frame)
            took = clock() - start
            if number >= SETTLING:
                timing.frame.append(1000 * (took - commit[0]))
                timing.commit.append(1000 * commit[1])
                timing.decode.append(_ms(lambda load=load: load().pixels(), clock))
                timing.state.append(_ms(lambda: trap.state(0), clock))
                timing.caught += change.total()
        timing.on_card = max(timing.on_card, sum(trap.state(0).on_liner.values()))
    return timing


@contextmanager
def _with_timed_commit(
    transaction: Callable[[], AbstractContextManager[object]], took: list[float], clock: Callable[[], float]
) -> Iterator[None]:
    with transaction():
        yield
        start = clock(), time.perf_counter()
    took[:] = clock() - start[0], time.perf_counter() - start[1]


def _ms(work: Callable[[], object], clock: Callable[[], float]) -> float:
    start = clock()
    work()
    return 1000 * (clock() - start)


def row(name: str, timing: Timing) -> list[object]:
    frame, decode = statistics.median(timing.frame), statistics.median(timing.decode)
    others = (
        statistics.mean(timing.frame),
        decode,
        frame / decode,
        *map(statistics.median, (timing.commit, timing.state)),
    )
    return [name, timing.on_card, timing.caught, *(f"{value:.1f}" for value in (frame, *others))]


def main(split: str = "test") -> None:
    cv2.setNumThreads(1)
    paths = photos_in(data_folder() / "cards-spohf" / split)
    cards = [card for path in paths[:: len(paths) // 6] if len((card := Card(path)).boxes) > 40][:4]
    calm = [arrivals(card, CALM) for card in cards]
    cases = {
        "0 to 2 new": (calm, {}),
        "None new": ([arrivals(card, CALM, [0]) for card in cards[:2]], {}),
        "2 new": ([arrivals(card, CALM, [2]) for card in cards[:2]], {}),
        "0 to 2 new, shaken": ([arrivals(card, BREEZY) for card in cards], {}),
        "0 to 2 new, one card": (calm[:1], {}),
        "The same, after ten seasons": (calm[:1], {"prepare": add_seasons}),
        "0 to 2 new, crowded": ([arrivals(crowded(cards[0]), CALM)], {}),
    }
    rows = []
    with Recogniser(threads=1) as starter:
        for name, (runs, options) in cases.items():
            timing = Timing()
            for jpegs in runs:
                time_frames(jpegs, starter, timing, **options)
            rows.append(row(name, timing))
    times = ["Median, ms", "Mean, ms", "Decode, ms", "Median / decode", "Commit, ms", "State, ms"]
    print_table(["3 MP frames", "On the card, at most", "Caught", *times], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
