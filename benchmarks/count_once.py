"""Does the trap count each insect once? Time-lapses of real cards: `python benchmarks/count_once.py`.

Insects are painted out of a card and come back in stages. Each catch is then put back on the card and
matched with what one `detect` of the untouched card finds. In `events`, cards with a few insects go through
mishaps, and the count must be exact. Choose thresholds with `--split train`.
"""

import argparse
import json
import sqlite3
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import partial
from itertools import chain, product
from pathlib import Path

import cv2
import numpy as np

from shared import REPOSITORY, data_folder, print_table
from trapwatch_core.arrays import Array, Boxes
from trapwatch_core.model.bundle import Bundle
from trapwatch_core.vision.boxes import centres, iou
from trapwatch_core.vision.photos import Photo, photos_in
from trapwatch_edge.capture.sources import Frame
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.pipeline import Pipeline
from trapwatch_edge.storage import open_ledger
from trapwatch_edge.tracking.geometry import pair
from trapwatch_edge.trap_settings import TrapSettings

sys.path.append(str(REPOSITORY / "tests"))
from daemon.events import EVENTS, EmptiedCard, make_series
from daemon.timelapse import BREEZY, CALM, ROUGH, Card, Weather

WEATHERS = {"calm": CALM, "breezy": BREEZY, "rough": ROUGH}
START, INTERVAL = datetime(2024, 7, 1, tzinfo=timezone.utc), timedelta(minutes=10)
SHARES = [0.3, 0.3, 0.45, 0.45, 0.6, 0.6, 0.75, 0.75, 0.9, 0.9] + [1] * 8
BUMP = (70, -45, 3)  # pixels, pixels and degrees
FEW = (1, 2, 3, 5, 12)  # insects in a series
MIDDLE = np.s_[260:1380, 560:2240]  # of a greenhouse card at half size: no edge, and hardly a speck


@dataclass(frozen=True)
class Take:
    jpeg: bytes
    matrix: Array  # from the card to the frame
    before: str = ""  # "restart" or "swap"


def season(card: Card, weather: Weather) -> Iterator[Take]:
    """Arrivals in six stages, with all that can happen to a trap in between."""
    pixels, there = card.full, None
    for step, share in enumerate(SHARES):
        if share != there:
            pixels, there = card.with_insects(round(share * len(card.boxes))), share
        scene = card.with_passer_by(pixels) if step in (3, 7, 12) else pixels
        bump = BUMP if 5 <= step < 9 else (0, 0, 0)
        if step == 4:
            yield Take(*card.photograph(scene // 8, weather))
        if step == 10:
            yield Take(*card.photograph(cv2.GaussianBlur(scene, (0, 0), 7), weather))
        yield Take(*card.photograph(scene, weather, bump), before={3: "swap", 7: "restart"}.get(step, ""))


def quiet(card: Card, weather: Weather, frames: int) -> Iterator[Take]:
    for step in range(frames):
        scene = card.with_passer_by(card.full) if step % 25 == 12 else card.full
        yield Take(*card.photograph(scene, weather), before="restart" if step % 100 == 50 else "")


@dataclass(frozen=True)
class Result:
    boxes: Boxes  # of the catches, on the card
    frames: Array  # in which each was first seen
    confirmed: list[int]  # the change in the total at each frame
    liners: int
    revisions: int


def count(takes: Iterable[Take], models: list[Recogniser], **settings: object) -> Result:
    """It starts with the first model, and swaps to the last."""
    matrices, confirmed, model = [], [], models[0]
    with tempfile.TemporaryDirectory() as folder, open_ledger(Path(folder), "benchmark") as ledger:
        start = partial(Pipeline, TrapSettings.model_validate(settings), ledger=ledger)
        trap = start(model)
        for number, take in enumerate(takes):
            if take.before == "swap":
                trap.swap(model := models[-1])
            if take.before == "restart":
                trap = start(model)
            load = partial(Photo.from_bytes, take.jpeg, "frame")
            caught = trap.look_at(Frame("frame", START + number * INTERVAL, str(number), load))
            confirmed.append(caught.total() if caught else 0)
            matrices.append(cv2.invertAffineTransform(take.matrix))
        confirmed.append(trap.finish().total())
        liners = trap.state(0).liner
        with closing(sqlite3.connect(Path(folder) / "ledger.sqlite")) as database:
            rows = database.execute("SELECT payload FROM catches JOIN outbox USING (seq) WHERE label NOTNULL")
            catches = [json.loads(payload) for (payload,) in rows]
            (revisions,) = database.execute("SELECT count(*) FROM outbox WHERE kind = 'revision'").fetchone()
    times = [datetime.fromisoformat(catch["time"].replace("Z", "+00:00")) for catch in catches]
    frames = np.array([(time - START) // INTERVAL for time in times], int)
    boxes = np.array([catch["box"] for catch in catches], float).reshape(-1, 4)
    for box, frame in zip(boxes, frames, strict=True):
        box += np.tile(matrices[frame] @ [*centres(box), 1] - centres(box), 2)
    return Result(boxes, frames, confirmed, liners or 0, revisions)


def match(expected: Boxes, boxes: Boxes) -> tuple[Array, Array]:
    return pair(expected, boxes, reach=0.75, size_ratio=3)


def score(reference: Boxes, caught: Boxes) -> Counter[str]:
    """A catch with no partner is a double if it is on another catch, and otherwise an extra."""
    _, matched = match(reference, caught)
    kept, doubles = matched.tolist(), 0
    for index in np.setdiff1d(np.arange(len(caught)), matched):
        others, middle = caught[kept], centres(caught[index])
        is_inside = ((others[:, :2] < middle) & (middle < others[:, 2:])).all(axis=1)
        doubles += bool((is_inside | (iou(caught[index], others) > 0.3)).any())
        kept.append(index)
    missed, extra = len(reference) - len(matched), len(caught) - len(matched) - doubles
    return Counter(found=len(reference), caught=len(caught), missed=missed, double=doubles, extra=extra)


def detected(photo: Photo, model: Recogniser) -> Boxes:
    return np.array([insect.box for insect in model.detect(photo)]).reshape(-1, 4)


def report_seasons(paths: list[Path], models: list[Recogniser]) -> None:
    sums = {name: Counter[str]() for name in WEATHERS}
    for seed, path in enumerate(paths):
        card, reference = Card(path, seed), detected(Photo.open(path), models[-1])
        for name, weather in WEATHERS.items():
            result = count(season(card, weather), models)
            sums[name].update(score(reference, result.boxes))
            sums[name].update(
                liners=result.liners - 1,
                revisions=result.revisions,
                labelled=len(card.boxes),
                real=len(match(card.boxes.astype(float), result.boxes)[0]),
                real_found=len(match(card.boxes.astype(float), reference)[0]),
            )
    print(f"\n{len(paths)} cards; `detect` finds {sums['calm']['found']}", end=" ")
    print(f"and with them {sums['calm']['real_found']} of the {sums['calm']['labelled']} labelled insects")
    header = ["Weather", "Caught", "Missed", "Double", "Against `detect`", "Missed + double", "Extra"]
    header += ["Labelled", "False liners", "Revisions"]
    rows = (
        [
            *(name, n["caught"], n["missed"], n["double"]),
            f"{n['caught'] / n['found'] - 1:+.1%}",
            *(f"{part / n['found']:.1%}" for part in (n["missed"] + n["double"], n["extra"])),
            *(n["real"], n["liners"], n["revisions"]),
        ]
        for name, n in sums.items()
    )
    print_table(header, rows)


def report_quiet(paths: list[Path], models: list[Recogniser], frames: int) -> None:
    rows = []
    for seed, (path, name) in enumerate(zip(paths, [*WEATHERS] * len(paths), strict=False)):
        card = Card(path, seed)
        takes = list(season(card, WEATHERS[name]))
        result = count(chain(takes, quiet(card, WEATHERS[name], frames)), models)
        before, added = sum(result.confirmed[: len(takes)]), sum(result.confirmed[len(takes) :])
        rows.append([path.name, name, before, added, (result.frames >= len(takes)).sum()])
    header = [
        "Card",
        "Weather",
        "Caught before",
        f"Added by {frames} frames with no arrival",
        "First seen in them",
    ]
    print_table(header, rows)


def report_events(field: list[Path], greenhouse: list[Path], model: Recogniser, draws: int) -> None:
    """Half the series are on field cards, with print and dirt, and half on nearly blank greenhouse cards."""
    kinds = [
        [EmptiedCard(path, model) for path in field],
        [EmptiedCard(path, model, 0.5, MIDDLE) for path in greenhouse],
    ]
    supplies = [[insect for card in cards for insect in card.insects] for cards in kinds]
    sums: dict[object, Counter[str]] = defaultdict(Counter)
    for seed, (event, insects, draw) in enumerate(product(EVENTS, FEW, range(draws))):
        series = make_series(event, insects, kinds[draw % 2], supplies[draw % 2], seed)
        with tempfile.TemporaryDirectory() as folder, open_ledger(Path(folder), "benchmark") as ledger:
            trap = Pipeline(TrapSettings(), model, ledger)
            for frame in series.frames:
                trap.look_at(frame)
            trap.finish()
            total, liners = sum(trap.state(0).totals.values()), trap.state(0).liner
            liners = max(liners or 0, ledger.liners.load().last_number)
        if (total, liners) != (series.insects, series.liners):
            print(
                f"{event.__name__}, seed {seed}: {total} for {series.insects}, on {liners} liners", flush=True
            )
        for key in (event.__name__, f"{insects} insects", "all"):
            sums[key].update(series=1, exact=total == series.insects, false=liners > series.liners)
    rows = (
        [key, n["series"], n["exact"], n["false"]]
        for key, n in sorted(sums.items(), key=lambda row: row[1]["series"])
    )
    print_table(["Event", "Series", "Counted exactly", "False liner changes"], rows)


def report_liner_changes(paths: list[Path], model: Recogniser) -> None:
    """The cards one after another in one trap, two frames of each."""
    cards = (Card(path, seed) for seed, path in enumerate(paths))
    result = count((Take(*card.photograph(card.full, BREEZY)) for card in cards for _ in range(2)), [model])
    found = sum(len(detected(Photo.open(path), model)) for path in paths)
    print_table(
        ["Cards in turn", "Liners", "`detect` finds", "Caught"],
        [[len(paths), result.liners, found, len(result.boxes)]],
    )


def int8_starter() -> Bundle:
    """Another model to swap from: the starter with its quantised finder."""
    starter = Bundle.open(None)
    finder = starter.manifest.finder
    finder = finder.model_copy(update={"graphs": {"float32": finder.graphs["int8"]}})
    return Bundle(starter.manifest.model_copy(update={"name": "int8", "finder": finder}), starter.files)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["seasons", "quiet", "changes", "events"])
    parser.add_argument("--split", choices=["train", "test"], default="test")
    parser.add_argument("--cards", type=int, default=30, help="at most this many")
    parser.add_argument("--quiet-cards", type=int, default=3)
    parser.add_argument("--quiet-frames", type=int, default=500)
    parser.add_argument("--draws", type=int, default=4, help="series for each event and number of insects")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    field, greenhouse = (
        photos_in(data_folder() / name / options.split) for name in ("cards-spohf", "cards-4tu")
    )

    def some(paths: list[Path], count: int) -> list[Path]:
        return paths[:: max(len(paths) // count, 1)][:count]

    with Recogniser(int8_starter(), threads=1) as first, Recogniser(threads=1) as starter:
        if "seasons" in options.parts:
            report_seasons(some(field, options.cards), [first, starter])
        if "quiet" in options.parts:
            report_quiet(some(field, options.quiet_cards), [first, starter], options.quiet_frames)
        if "changes" in options.parts:
            report_liner_changes(some(field, options.cards), starter)
        if "events" in options.parts:
            report_events(some(field, 8), greenhouse, starter, options.draws)


if __name__ == "__main__":
    main()
