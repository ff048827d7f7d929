"""The page that comes with a taught bundle: how it does through the trap's own code, and what would help."""

import statistics
import timeit
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader

from trapwatch_core.arrays import Pixels
from trapwatch_core.model.bundle import UNKNOWN, Bundle
from trapwatch_core.model.labels import label_key
from trapwatch_core.model.onnx_runtime import OnnxRuntimeBackend
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_train.data.examples import Example, read_pictures
from trapwatch_train.evaluation.metrics import interval
from trapwatch_train.evaluation.report import thumbnail_address

FEWEST_PER_CLASS = 8  # unseen photos, for a recall to be shown
FEWEST_IN_ALL = 20
FEWEST_BYCATCH = 100
_ENOUGH_TO_LEARN = 30
_GOOD_RECALL = 0.85


@dataclass(frozen=True)
class Share:
    count: int
    total: int

    def __str__(self) -> str:
        low, high = interval(self.count, self.total)
        return f"{self.count / self.total:.0%} ({self.count} of {self.total}; likely {low:.0%} to {high:.0%})"


@dataclass(frozen=True)
class ClassVerdict:
    label: str
    role: str
    learnt_from: int
    recall: Share

    @property
    def can_judge(self) -> bool:
        return self.recall.total >= FEWEST_PER_CLASS

    @property
    def needs_photos(self) -> bool:
        is_weak = not self.can_judge or self.recall.count < _GOOD_RECALL * self.recall.total
        return self.learnt_from > 0 and (is_weak or self.learnt_from < _ENOUGH_TO_LEARN)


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
    is_test_split: bool
    right: Share
    unknown: int
    false_pests: Share  # among bycatch and debris
    classes: list[ClassVerdict]
    look_alikes: list[LookAlike]
    milliseconds: float
    precision: str

    def summary(self) -> list[str]:
        total, bycatch = self.right.total, self.false_pests.total
        if total < FEWEST_IN_ALL:
            lines = [f"Too few photos to judge it: that takes {FEWEST_IN_ALL} that it has not learnt from."]
        else:
            lines = [
                f"Named right: {self.right} of the photos it has not learnt from. Unknown: {self.unknown}."
            ]
        if bycatch < FEWEST_BYCATCH:
            lines.append(
                f"False pests per 1,000 bycatch: not known. It takes {FEWEST_BYCATCH} such photos of a class "
                f"with the role 'other' or 'debris', and there are {bycatch}."
            )
        else:
            count = self.false_pests.count
            most = 1000 * interval(count, bycatch)[1]
            lines.append(
                f"False pests per 1,000 bycatch: {1000 * count / bycatch:.0f} (likely under {most:.0f})."
            )
        if needy := [one.label for one in self.classes if one.needs_photos]:
            lines.append(f"Needs more photos: {', '.join(needy)}.")
        return lines


def judge_bundle(
    bundle: Bundle, training: list[Example], unseen: list[Example], is_test_split: bool
) -> Verdict:
    """An `unknown` counts as wrong, except for bycatch."""
    part = bundle.manifest.classifier
    labels = {label_key(label): label for label in part.roles}
    truth = [labels[label_key(one.label)] for one in unseen]
    crops = read_pictures(unseen, part.side, part.full_detail)
    with Recogniser(bundle, OnnxRuntimeBackend.name) as recogniser:
        answers = [naming.label for naming in recogniser.name_crops(crops)]
        blank = [np.zeros((part.side, part.side, 3), np.uint8)]
        seconds = statistics.median(timeit.repeat(lambda: recogniser.name_crops(blank), number=1, repeat=15))
    pairs = list(zip(truth, answers, strict=True))
    is_right = [told == own or (told == UNKNOWN and part.roles[own] == "other") for own, told in pairs]
    right, seen = Counter(own for own, ok in zip(truth, is_right, strict=True) if ok), Counter(truth)
    learnt = Counter(one.label for one in training)
    on_bycatch = [told for own, told in pairs if part.roles[own] in ("other", "debris")]

    def look_alike(pair: tuple[str, str], count: int) -> LookAlike:
        mistaken = [crop for crop, one in zip(crops, pairs, strict=True) if one == pair]
        genuine = read_pictures([one for one in training if one.label == pair[1]][:3], part.side)
        return LookAlike(*pair, count, mistaken[:3], genuine)

    confusions = Counter((own, told) for own, told in pairs if told not in (own, UNKNOWN))
    return Verdict(
        bundle=bundle,
        is_test_split=is_test_split,
        right=Share(sum(is_right), len(truth)),
        unknown=answers.count(UNKNOWN),
        false_pests=Share(sum(part.roles.get(told) == "pest" for told in on_bycatch), len(on_bycatch)),
        classes=[
            ClassVerdict(x, role, learnt[x], Share(right[x], seen[x])) for x, role in part.roles.items()
        ],
        look_alikes=[look_alike(*confusion) for confusion in confusions.most_common(4)],
        milliseconds=1000 * seconds,
        precision=next(one for one in OnnxRuntimeBackend.precisions if one in part.graphs),
    )


def write_lesson_report(verdict: Verdict, out: Path) -> None:
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    templates.filters["address"] = thumbnail_address
    out.write_text(templates.get_template("lesson_report.html").render(verdict=verdict), "utf-8")
