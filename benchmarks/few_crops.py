"""`teach` from a few real crops a class, judged on other cards, beside a linear probe on DINOv2-small."""

import time
from functools import cache
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from shared import RUNS, data_folder, print_table, write_examples
from trapwatch import Recogniser
from trapwatch_core.model.bundle import UNKNOWN
from trapwatch_core.vision.crops import to_squares
from trapwatch_export.teaching import TeachSettings, teach
from trapwatch_train.data.examples import Example, read_examples, read_pictures
from trapwatch_train.mmfgt.settings import DINOV2_SMALL
from trapwatch_train.pretrained import Normalise, timm_backbone

FOLDER = RUNS / "teaching" / "crops"
TAXA = ["Macrolophus", "Nesidiocoris", "whitefly"]
SAME_CARDS = {"1016", "1048", "1058"}  # other photos of cards that cards-4tu shows


@cache
def boxed(name: str, split: str) -> tuple[Example, ...]:
    """The insects that people boxed on these cards."""
    return tuple(one for one in read_examples([data_folder() / name]) if one.split == split)


@cache
def probe_features(examples: tuple[Example, ...]) -> np.ndarray:
    dino = timm_backbone(DINOV2_SMALL, True, num_classes=0, img_size=224).eval()
    squares = torch.from_numpy(to_squares(read_pictures(examples, 224), 224))
    with torch.no_grad():
        return torch.cat([dino(Normalise(dino)(batch)) for batch in squares.split(8)]).numpy()


def draw(per_class: int, seed: int) -> tuple[Example, ...]:
    """Crops from none of the cards that are judged."""
    judged = {one.group for one in boxed("cards-4tu", "train")} | SAME_CARDS
    crops = [one for one in read_examples([data_folder() / "crops-4tu"]) if one.group not in judged]
    by_class = [[one for one in crops if one.label == taxon] for taxon in TAXA]
    random = np.random.default_rng(seed)
    return tuple(own[index] for own in by_class for index in random.permutation(len(own))[:per_class])


def one_draw(per_class: int, seed: int) -> dict[str, float]:
    chosen, bundle = draw(per_class, seed), FOLDER / f"{per_class}-{seed}.trapmodel"
    if not bundle.exists():
        start = time.perf_counter()
        teach(TeachSettings(data=[write_examples(chosen, bundle.with_suffix(".csv"))]), bundle)
        print(f"teach took {(time.perf_counter() - start) / 60:.1f} minutes for {len(chosen)} crops")
    probe = LogisticRegression(max_iter=1000).fit(probe_features(chosen), [one.label for one in chosen])
    figures = {}
    with Recogniser(bundle) as ours:
        for split in ("test", "train"):
            insects = boxed("cards-4tu", split)
            truth, namings = (
                np.array([one.label for one in insects]),
                ours.name_crops(read_pictures(insects, 128)),
            )
            guesses = [max(one.scores, key=one.scores.get) for one in namings]
            figures |= {
                f"Probe's errors, {split}": (probe.predict(probe_features(insects)) != truth).sum(),
                f"Our errors, {split}": (guesses != truth).sum(),
                f"Unknown, {split}": sum(one.label == UNKNOWN for one in namings),
            }
        bycatch = [one.label for one in ours.name_crops(read_pictures(boxed("cards-spohf", "test"), 128))]
    return figures | {
        "Bycatch named whitefly, per 1,000": 1000 * bycatch.count("whitefly") / len(bycatch),
        "Bycatch named at all, per 1,000": 1000 - 1000 * bycatch.count(UNKNOWN) / len(bycatch),
    }


def crops() -> None:
    """The draws that settings were chosen on have lower seeds."""
    few, more = ([one_draw(size, seed) for seed in range(10, 14)] for size in (5, 20))
    rows = ([key, *(f"{np.mean([one[key] for one in own]):.1f}" for own in (few, more))] for key in few[0])
    print_table(["Mean of four draws", "5 crops a class", "20 crops a class"], rows)


def adding_on_cards() -> None:
    """A bundle of two taxa, from 20 crops each, gets the third from five. Judged on all ten cards."""
    insects = boxed("cards-4tu", "train") + boxed("cards-4tu", "test")
    truth, pictures = np.array([one.label for one in insects]), read_pictures(insects, 128)

    def named_right(bundle: Path) -> dict[str, int]:
        with Recogniser(bundle) as recogniser:
            told = np.array([one.label for one in recogniser.name_crops(pictures)])
        return {taxon: (told[truth == taxon] == taxon).sum() for taxon in TAXA}

    def row(new: str) -> list[str]:
        base, more = FOLDER / f"without-{new}.trapmodel", FOLDER / f"with-{new}.trapmodel"
        old, five = [x for x in draw(20, 10) if x.label != new], [x for x in draw(5, 10) if x.label == new]
        if not base.exists():
            teach(TeachSettings(data=[write_examples(old, base.with_suffix(".csv"))]), base)
        teach(TeachSettings(data=[write_examples(five, more.with_suffix(".csv"))], base=base), more)
        before, after = named_right(base), named_right(more)
        return [new, *(f"{before[x]} to {after[x]} of {(truth == x).sum()}" for x in TAXA)]

    print_table(["Added", *TAXA], map(row, ["whitefly", "Nesidiocoris"]))
