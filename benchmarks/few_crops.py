"""`teach` from a few real crops a class, judged on other cards, beside a linear probe on DINOv2-small."""

import time
from collections.abc import Iterable
from functools import cache

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from shared import RUNS, data_folder, print_table, write_examples
from trapwatch import Recogniser
from trapwatch_core.crops import to_squares
from trapwatch_export.teaching import TeachSettings, teach
from trapwatch_train.data.examples import Example, read_examples, read_pictures
from trapwatch_train.mmfgt.settings import DINOV2_SMALL
from trapwatch_train.pretrained import Normalise, timm_backbone

FOLDER = RUNS / "teaching" / "crops"
TAXA = ["Macrolophus", "Nesidiocoris", "whitefly"]


@cache
def boxed(name: str) -> tuple[Example, ...]:
    """The insects that people boxed on the test cards, which no crop of crops-4tu comes from."""
    return tuple(one for one in read_examples([data_folder() / name]) if one.split == "test")


@cache
def probe_features(examples: tuple[Example, ...]) -> np.ndarray:
    dino = timm_backbone(DINOV2_SMALL, True, num_classes=0, img_size=224).eval()
    squares = torch.from_numpy(to_squares(read_pictures(examples, 224), 224))
    with torch.no_grad():
        return torch.cat([dino(Normalise(dino)(batch)) for batch in squares.split(8)]).numpy()


def one_draw(per_class: int, seed: int) -> list[float]:
    """Errors of the probe, errors of ours, unknowns, false pests per 1,000 bycatch, and minutes."""
    crops, random, test = (
        read_examples([data_folder() / "crops-4tu"]),
        np.random.default_rng(seed),
        boxed("cards-4tu"),
    )
    by_class = [[one for one in crops if one.label == taxon] for taxon in TAXA]
    chosen = tuple(own[index] for own in by_class for index in random.permutation(len(own))[:per_class])
    truth = np.array([one.label for one in test])
    probe = LogisticRegression(max_iter=1000).fit(probe_features(chosen), [one.label for one in chosen])

    bundle, start = FOLDER / f"{per_class}-{seed}.trapmodel", time.perf_counter()
    if not bundle.exists():
        table = write_examples(chosen, bundle.with_suffix(".csv"))
        (FOLDER / "classes.csv").write_text("label,role\nMacrolophus,beneficial\nNesidiocoris,beneficial\n")
        teach(TeachSettings(data=[table]), bundle)
    minutes = (time.perf_counter() - start) / 60
    with Recogniser(bundle) as ours:
        namings, bycatch = (ours.name_crops(read_pictures(own, 128)) for own in (test, boxed("cards-spohf")))
    return [
        (probe.predict(probe_features(test)) != truth).sum(),
        (np.array([max(one.scores, key=one.scores.get) for one in namings]) != truth).sum(),
        sum(one.label == "unknown" for one in namings),
        1000 * np.mean([one.label == "whitefly" for one in bycatch]),
        minutes,
    ]


def crops(seeds: Iterable[int] = range(2)) -> None:
    rows = ([size, *np.mean([one_draw(size, seed) for seed in seeds], axis=0).round(1)] for size in (5, 20))
    header = ["Crops a class", "Probe's errors", "Our errors", "Unknown", "False pests per 1,000", "Minutes"]
    print_table(header, rows)
