"""Labelled photos in, checked bundle out: every step and every choice of `trapwatch teach`."""

import hashlib
import logging
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from trapwatch_core.data.frames import Frame, read_frames
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import Bundle
from trapwatch_core.model.labels import label_key, renaming
from trapwatch_core.vision.scoring import hits, score_finder
from trapwatch_export.adding import add_classes
from trapwatch_export.bundling import export_bundle
from trapwatch_export.lesson_report import Verdict, judge_bundle, write_lesson_report
from trapwatch_train import runs
from trapwatch_train.classifier.mining import as_found
from trapwatch_train.classifier.settings import ClassifierSettings
from trapwatch_train.classifier.training import LARGEST_SIDE, side_for, train_classifier
from trapwatch_train.data.classes import Class, read_classes
from trapwatch_train.data.examples import Example, Labelled, read_examples, read_pictures
from trapwatch_train.finder.model import Finder, load_finder
from trapwatch_train.finder.partly_boxed import is_partly_boxed
from trapwatch_train.finder.training import FinderSettings, load_data, train_finder
from trapwatch_train.mmfgt.settings import DINOV2_SMALL, MmfgtSettings
from trapwatch_train.mmfgt.training import largest_affordable, train_mmfgt
from trapwatch_train.naming.run import NamingResult, NamingSettings, load_labelled

log = logging.getLogger(__name__)

_FEWEST_TO_SPARE = 15  # photos of a typical class; with fewer, all are needed for learning
_FINDER_GAIN = 0.02  # on held-back frames, for a fine-tuned finder to replace the shipped one
_GOOD_FINDER = 0.9


class TeachSettings(NamingSettings):
    kind: str = "teach"
    base: Path | None = None  # a bundle to add classes to
    unlabelled: list[Path] = []
    teacher: str | None = None  # a timm model; default: to suit the photos and the hardware
    steps: int | None = None


def teach(settings: TeachSettings, out: Path, keep_runs: bool = False) -> Verdict:
    """Writes the bundle and its report. The runs lie in a folder beside them until the bundle is there."""
    if out.is_dir() or out.suffix.lower() == ".html":
        raise TrapwatchError(f"{out}: --out takes the bundle's file name, such as my.trapmodel")
    out.parent.mkdir(parents=True, exist_ok=True)
    examples = read_examples(settings.data, renaming(settings.rename))
    counts = np.unique([one.label for one in examples if one.split != "test"], return_counts=True)[1]
    if not len(counts):
        raise TrapwatchError(
            f"{settings.data[0]}: every photo is in the test split, which is never trained on"
        )
    if np.median(counts) < _FEWEST_TO_SPARE:
        settings = settings.model_copy(update={"hold_back": 0})
    frames = {source: own for source in settings.data if (own := read_frames(source))}

    if settings.base or (len(counts) == 1 and not frames):
        training, held_back = _add_to_base(settings, out)
    else:
        work = out.with_name(out.name + ".runs")
        # Other photos or flags get a folder of their own, so that nothing stale is ever resumed.
        stamps = [(one, one.path.stat().st_size) for one in examples]
        folder = work / hashlib.sha256(repr((settings, stamps)).encode()).hexdigest()[:8]
        training, held_back = _train_anew(settings, examples, frames, folder, out)
        if not keep_runs:
            shutil.rmtree(folder)
            if not any(work.iterdir()):
                work.rmdir()
    test = [one for one in examples if one.split == "test"]
    verdict = judge_bundle(Bundle.open(out), training, test or held_back, is_test_split=bool(test))
    write_lesson_report(verdict, out.with_suffix(".html"))
    return verdict


def _add_to_base(settings: TeachSettings, out: Path) -> tuple[list[Example], list[Example]]:
    base = Bundle.open(settings.base)
    part = base.manifest.classifier
    log.info("Adding to %s, which knows %s", base.manifest.name, ", ".join(part.roles))
    training, held_back = load_labelled(settings.data, settings, part.side)
    spelling = {label_key(label): label for label in part.roles}

    def respelt(labelled: Labelled) -> list[Example]:
        return [
            replace(one, label=spelling.get(label_key(one.label), one.label)) for one in labelled.examples
        ]

    examples = respelt(training)
    if any(one.box for one in examples):
        examples += as_found(examples, load_finder(settings.base), keep_missed=False)
    old = [Class(label=label, role=role) for label, role in part.roles.items()]
    new = sorted({one.label for one in examples} - set(part.roles))
    classes = read_classes([*part.roles, *new], settings.data, settings.classes, old)
    photos = Labelled(examples, read_pictures(examples, part.side))
    add_classes(base, photos, classes, settings.credits, out.stem).save(out)
    return respelt(training), respelt(held_back)


def _train_anew(
    settings: TeachSettings, examples: list[Example], frames: dict[Path, list[Frame]], work: Path, out: Path
) -> tuple[list[Example], list[Example]]:
    shared = settings.model_dump(include=set(NamingSettings.model_fields) - {"kind"})
    finder, teacher, student = work / "finder", work / "teacher", work / "student"
    base = load_finder(None)
    learnt = {source: [frame for frame in own if frame.split != "test"] for source, own in frames.items()}
    partly_boxed = [source for source, own in learnt.items() if is_partly_boxed(own, base)]
    whole = [source for source in settings.data if source not in partly_boxed]
    has_own_finder = bool(frames) and _finder_improves(
        FinderSettings(
            data=[source for source in whole if source in frames],
            partly_boxed=partly_boxed,
            **settings.model_dump(include={"seed", "credits", "steps"}),
        ),
        base,
        finder,
    )

    usable = [one for one in examples if one.split != "test"]
    side = side_for(read_pictures(usable[:: max(len(usable) // 200, 1)], LARGEST_SIDE))
    teachers = [teacher] if len({one.label for one in usable}) > 1 else []
    if teachers and not runs.has_ended(teacher):
        log.info("Training the teacher")
        train_mmfgt(MmfgtSettings.model_validate(shared | _teacher_for(settings, usable, side)), teacher)
    if not runs.has_ended(student):
        log.info("Training the trap's classifier")
        own = {
            "data": whole,
            "partly_boxed": partly_boxed,
            "finder": finder if has_own_finder else None,
            "teachers": teachers,
            "unlabelled": settings.unlabelled,
            "side": side,
            "steps": settings.steps,
        }
        train_classifier(ClassifierSettings.model_validate(shared | own), student)
    log.info("Exporting, and checking each precision")
    export_bundle([student, finder] if has_own_finder else [student], out)
    result = runs.read_result(student, NamingResult)
    return [one for one in result.training if one in set(examples)], result.held_back


def _teacher_for(settings: TeachSettings, examples: list[Example], side: int) -> dict[str, object]:
    """A small crop has little more to show at a larger size, so its teacher can be quick."""
    if side < LARGEST_SIDE:
        backbone, teacher_side = DINOV2_SMALL, 112
    else:  # it must also see the student's views, and leave most of the time to the student
        backbone, teacher_side = largest_affordable(3 * len(examples) + 1500, 224), 224
    views = int(np.clip(300 // len(examples), 1, 4))
    choice: dict[str, object] = {
        "backbones": [settings.teacher or backbone],
        "side": teacher_side,
        "views": views,
    }
    if not any(one.text for one in examples):  # class descriptions alone do not change its answer to a photo
        choice["text_model"] = None
    return choice


def _finder_improves(settings: FinderSettings, base: Finder, run: Path) -> bool:
    judges = load_data(settings).held_back
    if not judges:
        log.info("Too few frames to tell whether fine-tuning helps the finder, so it stays as it is")
        return False

    def score(finder: Finder) -> float:
        found = finder.find_all(judges)
        if settings.data:
            return score_finder(found, [frame.boxes for frame in judges], finder.min_score).ap50
        # With no box on the bycatch only misses can be counted, and such boxes tend to be loose.
        sure = [one[one.scores >= finder.min_score] for one in found]
        right = sum(hits(one, frame.boxes, 0.15).sum() for one, frame in zip(sure, judges, strict=True))
        return float(right / max(sum(len(frame.boxes) for frame in judges), 1))

    before = score(base)
    if before >= _GOOD_FINDER:
        log.info("The shipped finder scores %.2f on held-back frames, so it stays", before)
        return False
    if not runs.has_ended(run):
        log.info("Fine-tuning the finder")
        train_finder(settings, run)
    after = score(load_finder(run))
    helps = after >= before + _FINDER_GAIN
    log.info(
        "Finder on held-back frames: %.2f shipped, %.2f fine-tuned: %s",
        before,
        after,
        "kept" if helps else "not kept",
    )
    return helps
