"""How a taught bundle does on photos that it has not learnt from, by the trap's own decision."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trapwatch_core.arrays import Pixels
from trapwatch_core.data.examples import Example, Labelled
from trapwatch_core.model.bundle import SPECIES, UNKNOWN, Bundle
from trapwatch_core.model.fitting import BOXED, FEWEST_BYCATCH, SHIPPED, Fitted, Rows
from trapwatch_core.model.onnx_runtime import OnnxRuntimeBackend
from trapwatch_core.vision.scoring import interval
from trapwatch_edge.inference.naming import Naming, decide_by_head
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.tools.teaching.lesson import Lesson, gather

_GOOD = 0.8  # of both recall and precision, to alert on a class
_FEWEST = 10  # photos of a class, to tell


@dataclass(frozen=True)
class Share:
    count: int
    total: int

    def __str__(self) -> str:
        if not self.total:
            return "not known"
        low, high = interval(self.count, self.total)
        return f"{self.count / self.total:.0%} ({self.count} of {self.total}; likely {low:.0%} to {high:.0%})"

    @property
    def is_poor(self) -> bool:
        return self.count < _GOOD * self.total


@dataclass(frozen=True)
class ClassVerdict:
    label: str
    role: str
    learnt_from: int
    recall: Share
    precision: Share
    has_bycatch: bool

    @property
    def advice(self) -> str:
        if self.role not in SPECIES:
            return ""
        if self.recall.is_poor or self.precision.is_poor:
            return "not good enough to alert on"
        if self.recall.total < _FEWEST:
            return "too few photos to tell whether to alert on"
        return (
            "good enough to alert on"
            if self.has_bycatch
            else "named well, but not checked against your bycatch"
        )


@dataclass(frozen=True)
class LookAlike:
    label: str
    taken_for: str
    count: int
    mistaken: list[Pixels]
    genuine: list[Pixels]  # of the class that they were taken for


@dataclass(frozen=True)
class Verdict:
    bundle: Bundle
    method: str
    right: Share
    unknown: int
    false_pests: Share  # among the user's bycatch
    classes: list[ClassVerdict]
    lost: dict[str, Share]  # by old class: its examples that a new class now takes
    look_alikes: list[LookAlike]
    answers: dict[Path, str]  # for each crop that was judged

    def summary(self) -> list[str]:
        lines = [f"Named right: {self.right}. Unknown: {self.unknown}. {self.method}"]
        if (bycatch := self.false_pests).total >= FEWEST_BYCATCH:
            lines.append(f"False pests per 1,000 bycatch: {1000 * bycatch.count / bycatch.total:.0f}.")
        else:
            lines.append(
                "False pests: not known. Add bycatch from your own trap as a class 'other', or give frames."
            )
        return lines + self.remarks()

    def remarks(self) -> list[str]:
        lines = []
        for advice in dict.fromkeys(one.advice for one in self.classes if one.advice):
            labels = [one.label for one in self.classes if one.advice == advice]
            lines.append(f"{advice.capitalize()}: {', '.join(labels)}.")
        losses = [f"{share.count / share.total:.1%} of {x}" for x, share in self.lost.items() if share.count]
        if losses or any(share.total for share in self.lost.values()):
            lines.append(
                f"The new classes take {', '.join(losses) or 'none of the examples of the old ones'}."
            )
        return lines


def judge(
    bundle: Bundle,
    lesson: Lesson,
    base_answers: list[Naming] | None,
    plain: Rows,
    fitted: Fitted,
    test: list[Example],
    old_labels: list[str],
) -> Verdict:
    """On the test split if there is one, and else by cross-validation. `plain` starts with the lesson."""
    part, learnt = bundle.manifest.classifier, lesson.photos[np.flatnonzero(lesson.origins == BOXED)]
    count = len(lesson.photos)
    # An old example is taken to have been named rightly by the base, so that only what changes shows.
    before: list[Naming | None] = [None] * len(plain.labels)
    if base_answers:
        before = [*base_answers, *(Naming(label, 1, {}) for label in plain.labels[count:])]
    crossed = [
        None if np.isnan(row[0]) else decide_by_head(part, row, base).label
        for row, base in zip(fitted.scores, before, strict=True)
    ]
    method = "By cross-validation, with each card's crops on one side."
    if one_card := [label for label in fitted.one_card if label in part.roles]:
        method += f" All of {', '.join(one_card)} came from one card, so expect less on the next."
    answers = crossed[:count]
    if test:
        with Recogniser(bundle, OnnxRuntimeBackend.name) as recogniser:
            lesson, method = gather(test, recogniser), "On the test split."
            answers = [naming.label for naming in recogniser.name_crops(lesson.photos.pictures)]
    if any(one.box for one in lesson.photos.examples):
        method += " On frames, an insect that the finder misses is wrong, and a find with no box is bycatch."

    judged = np.flatnonzero([answer is not None for answer in answers])
    photos, is_boxed = lesson.photos[judged], lesson.origins[judged] == BOXED
    truth = np.array([one.label for one in photos.examples], object)
    told = np.array([answers[index] if lesson.is_found[index] else "" for index in judged], object)
    is_bycatch = ~is_boxed | np.array([part.roles.get(label) not in SPECIES for label in truth], bool)
    told_roles = np.array([part.roles.get(label, "other") for label in told], object)
    is_right = (told == truth) | (is_bycatch & (told == UNKNOWN))
    learnt_from = Counter(one.label for one in learnt.examples)

    def share(among: np.ndarray, which: np.ndarray) -> Share:
        return Share(int((among & which).sum()), int(among.sum()))

    has_bycatch = is_bycatch.sum() >= FEWEST_BYCATCH
    classes = [
        ClassVerdict(
            x,
            part.roles[x],
            n,
            share(is_boxed & (truth == x), is_right),
            share(told == x, is_right),
            has_bycatch,
        )
        for x, n in sorted(learnt_from.items())
    ]
    old, is_taken = (
        plain[np.arange(count, len(crossed))],
        np.isin(np.array(crossed[count:], str), [*learnt_from]),
    )
    is_taken &= np.array(crossed[count:], str) != old.labels
    counted = [
        x for x in old_labels if x not in learnt_from or (old.origins[old.labels == x] == SHIPPED).any()
    ]
    return Verdict(
        bundle,
        method,
        right=share(is_boxed, is_right),
        unknown=int((is_boxed & (told == UNKNOWN)).sum()),
        false_pests=share(is_bycatch, told_roles == "pest"),
        classes=classes,
        lost={label: share(old.labels == label, is_taken) for label in counted},
        look_alikes=_look_alikes(photos, told.tolist(), learnt),
        answers={one.path: label for one, label in zip(photos.examples, told, strict=True) if not one.box},
    )


def _look_alikes(photos: Labelled, told: list[str], learnt: Labelled) -> list[LookAlike]:
    pairs = [(one.label, answer) for one, answer in zip(photos.examples, told, strict=True)]
    labels = [one.label for one in learnt.examples]
    confusions = Counter(pair for pair in pairs if pair[1] != pair[0] and pair[1] in labels)
    return [
        LookAlike(
            *pair,
            count,
            [crop for crop, one in zip(photos.pictures, pairs, strict=True) if one == pair][:3],
            [crop for crop, label in zip(learnt.pictures, labels, strict=True) if label == pair[1]][:3],
        )
        for pair, count in confusions.most_common(4)
    ]
