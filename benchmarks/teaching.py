"""What `teach` achieves: `python benchmarks/teaching.py [EXPERIMENT...]`.

Every figure is from the written bundle, at its default decision. With TRAPWATCH_SPLIT=train, other draws are
judged on training photos: choose settings that way.
"""

import logging
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from shared import RUNS, data_folder, print_table, run_experiments, write_examples
from trapwatch import Recogniser
from trapwatch_core.data.examples import Example, read_examples, read_pictures
from trapwatch_core.data.frames import read_frames
from trapwatch_core.model.bundle import UNKNOWN
from trapwatch_edge.tools.evaluation.comparison import compare_boxes, totals
from trapwatch_edge.tools.teaching.teach import teach

FOLDER = RUNS / "teaching"
SPLIT = os.environ.get("TRAPWATCH_SPLIT", "test")
SEEDS = range(10, 14) if SPLIT == "test" else range(3, 7)
TAXA = ["Macrolophus", "Nesidiocoris", "whitefly"]
SAME_CARDS = {"1016", "1048", "1058"}  # other photos of cards that cards-4tu shows


@cache
def examples(name: str, split: str | None = None) -> list[Example]:
    return [one for one in read_examples([data_folder() / name]) if split in (None, one.split)]


def draw(among: Sequence[Example], per_class: int, seed: int) -> list[Example]:
    random, by_class = np.random.default_rng(seed), defaultdict(list)
    for one in among:
        by_class[one.label].append(one)
    return [own[index] for own in by_class.values() for index in random.permutation(len(own))[:per_class]]


def greenhouse_crops(per_class: int, seed: int) -> list[Example]:
    """From none of the cards that are judged."""
    judged = {one.group for one in examples("cards-4tu")} | SAME_CARDS
    return draw([one for one in examples("crops-4tu") if one.group not in judged], per_class, seed)


def taught(photos: Sequence[Example], name: str = "bundle", base: Path | str | None = None) -> Recogniser:
    bundle = FOLDER / f"{name}.trapmodel"
    unsplit = [replace(one, split=None, text="") for one in photos]
    teach([write_examples(unsplit, bundle.with_suffix(".csv"))], bundle, base)
    return Recogniser(bundle)


def named(model: Recogniser, photos: Sequence[Example]) -> np.ndarray:
    return np.array([naming.label for naming in model.name_crops(read_pictures(photos, 192))])


def labels(photos: Sequence[Example]) -> np.ndarray:
    return np.array([one.label for one in photos])


def print_means(title: str, columns: dict[str, Callable[[int], dict[str, float]]]) -> None:
    results = {name: [measure(seed) for seed in SEEDS] for name, measure in columns.items()}
    keys = next(iter(results.values()))[0]
    rows = ([key, *(f"{np.mean([x[key] for x in own]):.1f}" for own in results.values())] for key in keys)
    print_table([f"{title}, mean of {len(SEEDS)} draws", *columns], rows)


def speed() -> None:
    rows = []
    for name, photos in (
        ("200 trap crops", greenhouse_crops(100, 0)[:200]),
        ("200 close-ups", draw(examples("crops-flies"), 40, 0)),
    ):
        table, start = write_examples(photos, FOLDER / "timed.csv"), time.perf_counter()
        command = [sys.executable, "-m", "trapwatch", "teach", table, "--out", FOLDER / "timed.trapmodel"]
        subprocess.run(command, check=True, capture_output=True)
        rows.append([name, f"{time.perf_counter() - start:.1f}"])
    print_table(["`trapwatch teach` on", "Seconds"], rows)


def greenhouse() -> None:
    insects = examples("cards-4tu", SPLIT)
    frames = [frame for frame in read_frames(data_folder() / "cards-4tu") if frame.split == SPLIT]

    def measure(per_class: int, seed: int) -> dict[str, float]:
        model = taught(greenhouse_crops(per_class, seed))
        told, on_frames = named(model, insects), totals(compare_boxes(model, frames, {}))
        figures = {
            f"Wrong or `unknown`, of {len(insects)}": (told != labels(insects)).sum(),
            "Of those, `unknown`": (told == UNKNOWN).sum(),
            "Recall through `detect`, % of `classify`'s": 100
            * sum(on_frames[taxon].found for taxon in TAXA if taxon in on_frames)
            / (told == labels(insects)).sum(),
        }
        for name in ("cards-spohf", "unseen-white-liner", "traps-mcphail"):
            told = named(model, examples(name, SPLIT)[:800])
            figures[f"Insects of `{name}` named as a taught species, per 1,000"] = (
                1000 * np.isin(told, TAXA).mean()
            )
        return figures

    print_means("Greenhouse", {f"{n} crops a class": lambda seed, n=n: measure(n, seed) for n in (5, 20)})


def moths() -> None:
    """It has no splits, so settings are chosen on every other species."""
    everything = examples("crops-moths")
    species = sorted(set(labels(everything)))[:: 1 if SPLIT == "test" else 2]
    photos = [one for one in everything if one.label in species]

    def measure(seed: int) -> dict[str, float]:
        chosen = draw(photos, 5, seed)
        rest = sorted(set(photos) - set(chosen), key=lambda one: one.path)
        return {"Named right, %": 100 * (named(taught(chosen), rest) == labels(rest)).mean()}

    print_means("Moths", {f"{len(species)} species, 5 photos each": measure})


def olive_fly() -> None:
    """Whole frames until they hold 20 flies, or those flies as crops, join the starter."""
    everything = read_frames(data_folder() / "traps-mcphail")
    training = [frame for frame in everything if frame.split == "train"]
    judged = [frame for frame in everything if frame.split == "test"] if SPLIT == "test" else training[-60:]

    def measure(as_crops: bool, seed: int) -> dict[str, float]:
        folder, count = FOLDER / f"olive-{seed}-{as_crops}", 0
        (folder / "olive fly").mkdir(parents=True, exist_ok=True)
        (folder / "classes.txt").write_text("olive fly\n")
        for index in np.random.default_rng(seed).permutation(len(training) - 100):
            frame = training[index]
            if count + len(frame.boxes) > 20:
                continue
            count, photo = count + len(frame.boxes), Image.open(frame.path)
            if as_crops:
                for number, box in enumerate(frame.boxes.round().tolist()):
                    photo.crop(box).save(folder / "olive fly" / f"{index}_{number}.png")
            else:
                photo.save(folder / f"{index}.png")
                corners = frame.boxes / (photo.size * 2)
                rows = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
                np.savetxt(folder / f"{index}.txt", rows, "0 %f %f %f %f")
        teach([folder], FOLDER / "olive.trapmodel", "starter")
        model = Recogniser(FOLDER / "olive.trapmodel")
        tally = totals(compare_boxes(model, judged, {}))["olive fly"]
        flies = [Example(frame.path, "", box=tuple(box)) for frame in judged for box in frame.boxes.tolist()]
        return {
            "F1 on whole frames, %": 200 * tally.found / (tally.true + tally.counted),
            "Counted, % of the true number": 100 * tally.counted / tally.true,
            "Recall through `detect`, % of `classify`'s": 100
            * tally.found
            / (named(model, flies) == "olive fly").sum(),
        }

    print_means(
        "Olive fly",
        {
            "20 boxed on frames": lambda seed: measure(False, seed),
            "20 crops": lambda seed: measure(True, seed),
        },
    )


def strangers() -> None:
    """Four of the twelve groups of agri12 are left out, and 30 photos of each other one are taught."""
    training = examples("agri12", "train")
    judged = examples("agri12", "test") if SPLIT == "test" else training[::10]

    def measure(seed: int) -> dict[str, float]:
        known = np.random.default_rng(seed).permutation(sorted(set(labels(training))))[:8]
        model = taught(draw([one for one in training if one.label in known and one not in judged], 30, seed))
        is_unknown, is_known = named(model, judged) == UNKNOWN, np.isin(labels(judged), known)
        return {
            "Known, and named, %": 100 - 100 * is_unknown[is_known].mean(),
            "Left out, and `unknown`, %": 100 * is_unknown[~is_known].mean(),
        }

    print_means("Strangers", {"agri12": measure})


def tomato8() -> None:
    photos = examples("tomato8", "test")
    right = named(taught(examples("tomato8", "train")), photos) == labels(photos)
    print_table(["All of tomato8", "Named right"], [[f"{len(photos)} test photos", f"{right.mean():.1%}"]])


def adding() -> None:
    insects = examples("cards-4tu", SPLIT)
    truth = labels(insects)
    bycatch = [replace(one, label="other insect") for one in examples("cards-spohf", SPLIT)[:800]]

    def third_taxon(new: str, seed: int) -> dict[str, float]:
        old = [one for one in greenhouse_crops(20, seed) if one.label != new]
        five = [one for one in greenhouse_crops(5, seed) if one.label == new]
        before = named(taught(old, "base"), insects) == truth
        after = named(taught(five, "added", FOLDER / "base.trapmodel"), insects) == truth
        anew = named(taught(old + five), insects) == truth
        loss = before[truth != new].mean() - after[truth != new].mean()
        return {
            "Old classes lose, points": 100 * loss,
            "New one named, %": 100 * after[truth == new].mean(),
            "The same, taught anew": 100 * anew[truth == new].mean(),
        }

    def to_the_starter(new: str, seed: int) -> dict[str, float]:
        own = [one for one in examples("tomato8", "train") if one.label == new]
        model, starter = taught(five := draw(own, 5, seed), base="starter"), Recogniser()
        losses = [
            np.subtract(*((named(m, old) == labels(old)).mean() for m in (starter, model)))
            for old in (insects, bycatch)
        ]
        rest = [x for x in examples("tomato8", SPLIT) if x.label == new and x not in five]
        return {
            "Old classes lose, points": 100 * max(losses),
            "New one named, %": 100 * (named(model, rest) == new).mean(),
        }

    print_means("Five crops of a third taxon", {x: lambda seed, x=x: third_taxon(x, seed) for x in TAXA[1:]})
    pests = ["Zeugodacus cucurbitae", "Tetranychus urticae"]
    print_means("Five photos join the starter", {x: lambda seed, x=x: to_the_starter(x, seed) for x in pests})


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    FOLDER.mkdir(parents=True, exist_ok=True)
    run_experiments(speed, greenhouse, moths, olive_fly, strangers, tomato8, adding)
