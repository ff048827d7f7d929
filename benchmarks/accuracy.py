"""Scores a bundle on the test frames, through the trap's own code: `python benchmarks/accuracy.py [M]`."""

import sys
from collections import Counter
from collections.abc import Iterator
from itertools import chain

import cv2
import numpy as np

from shared import data_folder, print_table
from trapwatch import Photo, Recogniser
from trapwatch_core.arrays import Pixels
from trapwatch_core.data.frames import Frame, read_frames
from trapwatch_core.vision.boxes import Found, centres, iou, sizes
from trapwatch_core.vision.crops import cut_crops
from trapwatch_core.vision.photos import photos_in
from trapwatch_core.vision.scoring import WEAKEST_SCORE, hits, score_finder
from trapwatch_train.augment import card_colour, transplant

TAXA = ("whitefly", "Macrolophus", "Nesidiocoris")
# The IoU that makes a match. It is lower where the boxes are loose, or drawn by another rule.
SETS = {"cards-spohf": 0.5, "cards-stickypi": 0.5} | dict.fromkeys(
    ("traps-mcphail", "unseen-light-tray", "unseen-white-liner", "unseen-platform"), 0.3
)


def detected(recogniser: Recogniser, photo: Photo) -> Found:
    insects = recogniser.detect(photo, WEAKEST_SCORE)
    return Found(np.reshape([one.box for one in insects], (-1, 4)), np.array([one.score for one in insects]))


def finding(recogniser: Recogniser) -> Iterator[list[object]]:
    for name, min_iou in SETS.items():
        frames = read_frames(data_folder() / name / "test")
        found = [detected(recogniser, Photo.open(frame.path)) for frame in frames]
        score = score_finder(found, [frame.boxes for frame in frames], recogniser.min_score, min_iou)
        large = [frame.boxes[sizes(frame.boxes) >= 10] for frame in frames]
        figures = (
            score.ap50,
            score_finder(found, large, recogniser.min_score, min_iou).recall,
            score.precision,
            recall_at(0.9, found, frames, min_iou),
        )
        yield [name, min_iou, *(f"{figure:.3f}" for figure in figures), f"{score.count_error:.1%}"]


def recall_at(precision: float, found: list[Found], frames: list[Frame], min_iou: float) -> float:
    right = np.concatenate(
        [hits(one, frame.boxes, min_iou) for one, frame in zip(found, frames, strict=True)]
    )
    right = right[np.argsort(-Found.join(found).scores)].cumsum()
    is_precise = right >= precision * np.arange(1, len(right) + 1)
    return right[is_precise].max(initial=0) / sum(len(frame.boxes) for frame in frames)


def steadiness(recogniser: Recogniser, field: list[Frame]) -> Iterator[list[object]]:
    """Finds within 0.1 of the threshold, when the frame moves 3 px down and across."""
    changes, crossed, counted = [], 0, 0
    for frame in field[::3]:
        pixels = Photo.open(frame.path).pixels()
        before, after = (
            recogniser.find(Photo.from_array(one), 0) for one in (pixels, np.roll(pixels, 3, (0, 1)))
        )
        before = before[before.scores >= recogniser.min_score - 0.1]
        again = ((iou(before.boxes[:, None] + 3, after.boxes) >= 0.3) * after.scores).max(axis=1, initial=0)
        changes += np.abs(again - before.scores)[before.scores <= recogniser.min_score + 0.1].tolist()
        crossed += ((again >= recogniser.min_score) != (before.scores >= recogniser.min_score)).sum()
        counted += (before.scores >= recogniser.min_score).sum()
    change = f"{np.mean(changes):.3f}, {np.quantile(changes, 0.9):.3f}"
    yield ["cards-spohf, 3 px shift: score change near the threshold (mean, 90th percentile)", change]
    yield ["cards-spohf, 3 px shift: finds that cross the threshold", f"{crossed} per {counted} counted"]


def debris(recogniser: Recogniser) -> Iterator[list[object]]:
    """The drawn glints that the classifier learns from were modelled on every other glare crop."""
    glare, dirt = (photos_in(data_folder() / "crops-debris" / kind) for kind in ("glue_glare", "dirt"))
    for name, paths in {"glare, seen": glare[::2], "glare, unseen": glare[1::2], "dirt": dirt}.items():
        named = sum(recogniser.classify(path).label in TAXA for path in paths)
        yield [f"crops-debris ({name}): named as one of the three", f"{named} of {len(paths)}"]
    tiles = [cv2.resize(Photo.open(path).pixels(), (128, 128)) for path in glare]
    card = np.vstack([np.hstack(tiles[start : start + 9]) for start in range(0, 72, 9)])
    counts = Counter(insect.label for insect in recogniser.detect(Photo.from_array(card)))
    yield ["crops-debris: counted on a card tiled with the 72 glare crops", dict(counts)]


def naming(recogniser: Recogniser, greenhouse: list[Frame], field: list[Frame]) -> Iterator[list[object]]:
    errors = whiteflies = 0
    for frame in greenhouse:
        counts = Counter(insect.label for insect in recogniser.detect(frame.path))
        errors += sum(abs(counts[taxon] - frame.labels.count(taxon)) for taxon in TAXA)
        found = recogniser.find(Photo.open(frame.path))
        whiteflies += hits(found, frame.boxes[np.equal(frame.labels, "whitefly")], min_iou=0.2).sum()
    truth = Counter(label for frame in greenhouse for label in frame.labels)
    yield [
        "cards-4tu: count error over the three taxa",
        f"{errors} of {truth.total()} ({errors / truth.total():.1%})",
    ]
    yield [
        "cards-4tu: whiteflies found (IoU 0.2: the boxes are loose)",
        f"{whiteflies} of {truth['whitefly']}",
    ]
    labels = [insect.label for frame in field for insect in recogniser.detect(frame.path)]
    yield [
        "cards-spohf: named as one of the three",
        f"{sum(label in TAXA for label in labels)} of {len(labels)}",
    ]

    change = 0
    for frame in field:
        doubled = cv2.resize(Photo.open(frame.path).pixels(), None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
        change += abs(len(recogniser.detect(Photo.from_array(doubled))) - len(recogniser.detect(frame.path)))
    yield ["cards-spohf: change in count when enlarged twice", f"{change / len(labels):.1%}"]
    moths = [len(recogniser.detect(path)) for path in photos_in(data_folder() / "sequences" / "light-trap")]
    yield ["Light trap: insects in each frame", " ".join(map(str, moths))]
    yield [
        "Light trap: empty sheet",
        len(recogniser.detect(data_folder() / "sequences" / "empty-light-trap.jpg")),
    ]


def crops_of(frames: list[Frame], margin: float = 1, shift: float = 0) -> list[Pixels]:
    """Each box, grown by `margin`. With a `shift`, the card beside it instead."""
    crops = []
    for frame in frames:
        middles, halves = centres(frame.boxes), (frame.boxes[:, 2:] - frame.boxes[:, :2]) / 2
        middles = middles + shift * halves * np.sign(np.array([frame.width, frame.height]) / 2 - middles)
        boxes = np.hstack([middles - margin * halves, middles + margin * halves])
        crops += cut_crops(Photo.open(frame.path), boxes, full_detail=False)
    return crops


def moved(crops: list[Pixels], cards: list[Pixels]) -> list[Pixels]:
    bare = sorted(
        (card for card in cards if card_colour(card) @ (1, 0, -1) > 120),
        key=lambda card: card.std((0, 1)).sum(),
    )
    bare = bare[: len(bare) // 2]
    return [
        transplant(crop, card_colour(crop), cv2.resize(bare[index % len(bare)], crop.shape[1::-1]))
        for index, crop in enumerate(crops)
    ]


def shortcuts(recogniser: Recogniser, greenhouse: list[Frame], field: list[Frame]) -> Iterator[list[object]]:
    """Changes everything but the insect, and then the insect alone."""
    truth = [label for frame in greenhouse for label in frame.labels]
    cards = crops_of(greenhouse, shift=3), crops_of(field, shift=3)
    for change, (taxa, bycatch) in {
        "As boxed": (crops_of(greenhouse), crops_of(field)),
        "Margins swapped: taxa tight, bycatch loose": (crops_of(greenhouse, 0.7), crops_of(field, 1.5)),
        "Cards swapped": (moved(crops_of(greenhouse), cards[1]), moved(crops_of(field), cards[0])),
        "Both swapped": (moved(crops_of(greenhouse, 0.7), cards[1]), moved(crops_of(field, 1.5), cards[0])),
        "The card beside each insect": cards,
    }.items():
        right = sum(one.label == label for one, label in zip(recogniser.name_crops(taxa), truth, strict=True))
        wrong = sum(one.label in TAXA for one in recogniser.name_crops(bycatch))
        yield [change, f"{right} of {len(truth)}", f"{1000 * wrong / len(bycatch):.1f}"]


if __name__ == "__main__":
    field, greenhouse = (read_frames(data_folder() / f"cards-{name}" / "test") for name in ("spohf", "4tu"))
    with Recogniser(*sys.argv[1:2]) as model:
        header = ["Test frames", "IoU", "AP", "Recall", "Precision", "Recall at precision 0.9", "Count error"]
        print_table(header, finding(model))
        print_table(
            ["Check", "Result"],
            chain(steadiness(model, field), debris(model), naming(model, greenhouse, field)),
        )
        print_table(
            ["Crops", "Named as the boxed taxon", "Bycatch named as a taxon, per 1,000"],
            shortcuts(model, greenhouse, field),
        )
