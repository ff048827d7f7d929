"""Compares what a bundle counts on whole frames with a person's boxes or counts."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trapwatch_core.arrays import Array, Boxes
from trapwatch_core.data.counts import Count
from trapwatch_core.data.frames import Frame
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.labels import known_spelling, label_key, new_names
from trapwatch_core.vision.scoring import matches
from trapwatch_edge.inference.recogniser import Insect, Recogniser

log = logging.getLogger(__name__)

ALL = "all insects"
_WORDS_FOR_ALL = {"all", "allinsects", "insect", "insects", "total"}
MIN_IOU = 0.2  # people often draw a small insect's box twice as wide as the insect


@dataclass(frozen=True)
class Tally:
    """Of one label, on one frame or on all. Without boxes, it is not known which insects were found."""

    true: int
    counted: int
    error: int  # how far each frame's count is off, summed
    found: int | None

    def __add__(self, other: "Tally") -> "Tally":
        found = None if self.found is None or other.found is None else self.found + other.found
        return Tally(self.true + other.true, self.counted + other.counted, self.error + other.error, found)

    @property
    def missed(self) -> int | None:
        return None if self.found is None else self.true - self.found

    @property
    def false(self) -> int | None:
        return None if self.found is None else self.counted - self.found

    @property
    def count_error(self) -> float | None:
        return self.error / self.true if self.true else None


@dataclass(frozen=True)
class Compared:
    path: Path
    insects: list[Insect]
    tallies: dict[str, Tally]  # by label
    truth: Frame | None = None

    @property
    def mistakes(self) -> int:
        return sum(
            t.error if t.found is None else t.true + t.counted - 2 * t.found for t in self.tallies.values()
        )


def totals(frames: Sequence[Compared]) -> dict[str, Tally]:
    first, *rest = frames
    return {label: sum((frame.tallies[label] for frame in rest), one) for label, one in first.tallies.items()}


def compare_boxes(recogniser: Recogniser, frames: list[Frame], rename: Mapping[str, str]) -> list[Compared]:
    """A species is found if it is also named rightly. For `ALL`, any name will do."""
    names = _bundle_names({label for frame in frames for label in frame.labels}, recogniser, rename)
    if strangers := sorted(set(names.values()) - {ALL, *recogniser.roles}):
        log.warning(
            "The bundle has no label %s: those insects count only under '%s'", _listed(strangers), ALL
        )
    species = [
        label for label, role in recogniser.roles.items() if label in names.values() and role != "debris"
    ]
    if species:  # whoever boxed one of the bundle's species would have boxed its pests
        species += [
            label for label, role in recogniser.roles.items() if role == "pest" and label not in species
        ]
    compared = []
    for frame in frames:
        labels = np.array([names[label] for label in frame.labels], object)
        is_insect = np.array([recogniser.roles.get(label) != "debris" for label in labels], bool)
        truth = Frame(frame.path, frame.width, frame.height, frame.boxes[is_insect], tuple(labels[is_insect]))
        insects, tallies = recogniser.detect(frame.path), {}
        for label in (*species, ALL):
            boxes = truth.boxes if label == ALL else frame.boxes[labels == label]
            named = _named(insects, label)
            found = int((matched(named, boxes) >= 0).sum())
            tallies[label] = Tally(len(boxes), len(named), abs(len(named) - len(boxes)), found)
        compared.append(Compared(frame.path, insects, tallies, truth))
    return compared


def compare_counts(recogniser: Recogniser, counts: list[Count], rename: Mapping[str, str]) -> list[Compared]:
    """A label that has no row for some photo was not seen on it."""
    names = _bundle_names({one.label for one in counts}, recogniser, rename)
    known = [label for label, role in recogniser.roles.items() if role != "debris"]
    if strangers := sorted(set(names.values()) - {ALL, *known}):
        raise TrapwatchError(
            f"the bundle does not count {_listed(strangers)}, only {_listed(known)}; "
            f"use --rename '{strangers[0]}=LABEL', or --rename '{strangers[0]}=all' for insects of any kind"
        )
    by_photo: dict[Path, Counter[str]] = defaultdict(Counter)
    for one in counts:
        by_photo[one.path][names[one.label]] += one.count
    compared = []
    for path, true in by_photo.items():
        insects = recogniser.detect(path)
        counted = {label: len(_named(insects, label)) for label in (*known, ALL) if label in names.values()}
        tallies = {label: Tally(true[label], n, abs(n - true[label]), None) for label, n in counted.items()}
        compared.append(Compared(path, insects, tallies))
    return compared


def matched(insects: Sequence[Insect], truth: Boxes) -> Array:
    """For each insect, the index of its true box, or -1."""
    return matches(np.reshape([insect.box for insect in insects], (-1, 4)), truth, MIN_IOU)


def _named(insects: list[Insect], label: str) -> list[Insect]:
    return [insect for insect in insects if label in (ALL, insect.label)]


def _bundle_names(labels: set[str], recogniser: Recogniser, rename: Mapping[str, str]) -> dict[str, str]:
    """Each label of the data, as the bundle spells it if it has it."""
    return {
        label: known_spelling(name, recogniser.roles) or (ALL if label_key(name) in _WORDS_FOR_ALL else name)
        for label, name in new_names(labels, rename).items()
    }


def _listed(labels: Sequence[str]) -> str:
    return ", ".join(f"'{label}'" for label in labels)
