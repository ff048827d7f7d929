"""Scores a bundle on the test cards, through the trap's own code: `python benchmarks/accuracy.py [M]`."""

import sys
from collections import Counter
from collections.abc import Iterator

import cv2
import numpy as np

from shared import data_folder, print_table
from trapwatch import Photo, Recogniser
from trapwatch_core.arrays import Pixels
from trapwatch_core.vision.boxes import Found, centres
from trapwatch_core.vision.crops import cut_crops
from trapwatch_core.vision.photos import photos_in
from trapwatch_train.augment import card_colour, transplant
from trapwatch_train.data.frames import Frame, read_frames
from trapwatch_train.finder.model import WEAKEST_SCORE
from trapwatch_train.finder.scoring import hits, score_finder

TAXA = ("whitefly", "Macrolophus", "Nesidiocoris")


def detected(recogniser: Recogniser, photo: Photo) -> Found:
    insects = recogniser.detect(photo, WEAKEST_SCORE)
    return Found(np.reshape([one.box for one in insects], (-1, 4)), np.array([one.score for one in insects]))


def finding(recogniser: Recogniser, sets: dict[str, list[Frame]]) -> Iterator[list[object]]:
    for name, frames in sets.items():
        photos, truth = [Photo.open(frame.path) for frame in frames], [frame.boxes for frame in frames]
        for stage, found in {
            "first look alone": [recogniser.find(photo, WEAKEST_SCORE, verify=False) for photo in photos],
            "finder": [recogniser.find(photo, WEAKEST_SCORE) for photo in photos],
            "`detect`": [detected(recogniser, photo) for photo in photos],
        }.items():
            s = score_finder(found, truth, recogniser.min_score)
            yield [
                f"{name}, {stage}",
                f"{s.ap50:.3f}",
                f"{s.recall:.3f}",
                f"{s.precision:.3f}",
                f"{s.count_error:.1%}",
            ]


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
    field, backlit, greenhouse = (
        read_frames(data_folder() / f"cards-{name}" / "test") for name in ("spohf", "stickypi", "4tu")
    )
    with Recogniser(*sys.argv[1:2]) as model:
        scores = finding(model, {"cards-spohf": field, "cards-stickypi": backlit})
        print_table(["Test cards", "AP50", "Recall", "Precision", "Count error"], scores)
        print_table(["Check", "Result"], naming(model, greenhouse, field))
        print_table(
            ["Crops", "Named as the boxed taxon", "Bycatch named as a taxon, per 1,000"],
            shortcuts(model, greenhouse, field),
        )
