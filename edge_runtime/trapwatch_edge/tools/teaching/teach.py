"""Every step of `trapwatch teach`."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trapwatch_core.data.classes import Class, read_classes
from trapwatch_core.data.examples import Example, read_examples
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import FORMAT, SPECIES, Bundle, ClassifierPart, HeadPart, Role
from trapwatch_core.model.embedder import BYCATCH, DEBRIS, SIDES, ShippedEmbedder
from trapwatch_core.model.fitting import BOXED, SHIPPED, UNBOXED, Fitted, Rows, fit
from trapwatch_core.model.labels import known_spelling, renaming
from trapwatch_core.model.onnx_runtime import OnnxRuntimeBackend
from trapwatch_edge.inference.naming import Naming
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.tools.teaching.judging import Verdict, judge
from trapwatch_edge.tools.teaching.lesson import Lesson, embed, gather
from trapwatch_edge.tools.teaching.report import write_report

log = logging.getLogger(__name__)

_LARGER_SIDE_GAIN = 0.02  # in accuracy, to be worth two or three times the work


@dataclass(frozen=True)
class _Start:
    """What is kept of the bundle that is added to."""

    base: ClassifierPart | None = None  # which goes on naming its own classes
    earlier: ClassifierPart | None = None  # a head on this same embedder, which is fitted again


def teach(
    data: Sequence[Path],
    out: Path,
    base: Path | str | None = None,
    classes: Path | None = None,
    rename: Sequence[str] = (),
    credits: Sequence[str] = (),
    on_step: Callable[[str], None] = lambda step: None,
) -> Verdict:
    """Writes the bundle, and its report beside it."""
    if out.is_dir() or out.suffix.lower() == ".html":
        raise TrapwatchError(f"{out}: --out takes the bundle's file name, such as my.trapmodel")
    donor, shipped = Bundle.open(base), ShippedEmbedder.open()
    examples = read_examples(data, renaming(rename))
    start = _start_from(donor, shipped) if base or len({one.label for one in examples}) == 1 else _Start()
    old_roles = donor.manifest.classifier.roles if start.base or start.earlier else {}
    examples = [replace(one, label=known_spelling(one.label, old_roles) or one.label) for one in examples]
    training, test = (
        [one for one in examples if (one.split == "test") == is_test] for is_test in (False, True)
    )
    roles = _roles(training, test, old_roles, data, classes)

    on_step("Asking the model that is added to")
    with Recogniser(_with_classifier(donor, start.base), OnnxRuntimeBackend.name) as before:
        lesson = gather(training, before)
        answers = before.name_crops(lesson.photos.pictures) if start.base else None
    taught = _taught(lesson, answers, roles, start)
    on_step("Describing the crops, and fitting")
    rows, side, fitted = _fit_best(lesson, shipped, donor, start, roles, list(taught))

    files: dict[str, bytes] = {}

    def stored(name: str, content: bytes) -> str:
        files[name := _file_name(name, content)] = content
        return name

    head = HeadPart(
        weights=stored("head.npy", fitted.head.to_bytes()),
        examples=stored("examples.npz", rows[rows.origins != SHIPPED].to_bytes()),
        labels=fitted.labels,
        taught=taught,
        min_score=fitted.min_score,
        sharpness=fitted.sharpness,
    )
    part = ClassifierPart(
        graphs={"float32": stored("embedder.onnx", shipped.graph)},
        roles=roles,
        side=side,
        full_detail=True,
        min_confidence=0,
        head=head,
        base=start.base,
        credits=[*dict.fromkeys([*(start.earlier or shipped).credits, *credits])],
    )
    bundle = _with_classifier(Bundle(donor.manifest, donor.files | files), part)
    bundle = Bundle(bundle.manifest.model_copy(update={"name": out.stem, "format": FORMAT}), bundle.files)
    bundle.save(out)
    verdict = judge(Bundle.open(out), lesson, answers, rows[rows.is_plain], fitted, test, list(old_roles))
    write_report(verdict, out.with_suffix(".html"))
    return verdict


def _file_name(name: str, content: bytes) -> str:
    """Marked by its content, so that it cannot clash with a file of the base."""
    return name.replace(".", f"-{hashlib.sha256(content).hexdigest()[:8]}.")


def _start_from(bundle: Bundle, shipped: ShippedEmbedder) -> _Start:
    part = bundle.manifest.classifier
    log.info("Adding to %s, which knows %s", bundle.manifest.name, ", ".join(part.roles))
    if part.head and part.graphs.get("float32") == _file_name("embedder.onnx", shipped.graph):
        return _Start(part.base, part)
    return _Start(part)


def _with_classifier(bundle: Bundle, part: ClassifierPart | None) -> Bundle:
    manifest = bundle.manifest.model_copy(update={"classifier": part or bundle.manifest.classifier})
    names = manifest.finder.file_names() + manifest.classifier.file_names()
    return Bundle(manifest, {name: bundle.files[name] for name in names})


def _roles(
    training: list[Example],
    test: list[Example],
    old: dict[str, Role],
    data: Sequence[Path],
    named: Path | None,
) -> dict[str, Role]:
    if not training:
        raise TrapwatchError(f"{data[0]}: every photo is in the test split, which is never trained on")
    labels = [*old, *sorted({one.label for one in training} - set(old))]
    if untaught := sorted({one.label for one in test} - set(labels)):
        raise TrapwatchError(f"class '{untaught[0]}' has no training photo")
    earlier = [Class(label=label, role=role) for label, role in old.items()]
    roles = {one.label: one.role for one in read_classes(labels, data, named, earlier)}
    return (
        roles
        if old or "debris" in roles.values() or known_spelling(DEBRIS, roles)
        else {**roles, DEBRIS: "debris"}
    )


def _taught(
    lesson: Lesson, answers: list[Naming] | None, roles: dict[str, Role], start: _Start
) -> dict[str, list[str]]:
    """A class may take an insect from a species of the base only if the base mistook its photos for that."""
    earlier = start.earlier.head.taught if start.earlier and start.earlier.head else {}
    taught = {label: set(earlier.get(label, ())) for label in (earlier if start.base else roles)}
    for index in np.flatnonzero(lesson.origins == BOXED):
        taken = taught.setdefault(lesson.photos.examples[index].label, set())
        if answers and roles.get(answers[index].label) in SPECIES:
            taken.add(answers[index].label)
    return {label: sorted(taken) for label, taken in taught.items()}


def _fit_best(
    lesson: Lesson,
    shipped: ShippedEmbedder,
    donor: Bundle,
    start: _Start,
    roles: dict[str, Role],
    taught: list[str],
) -> tuple[Rows, int, Fitted]:
    """The rows start with the lesson's, in its order."""
    names = {label: known_spelling(label, roles) for label in np.unique(shipped.labels).tolist()}
    for label, role in ((BYCATCH, "other"), (DEBRIS, "debris")):
        own = [] if start.base else [name for name in roles if roles[name] == role]
        # A user's pest may have such a name, so an example that has no class gets one that none can have.
        is_free = names[label] and roles[str(names[label])] == role
        names[label] = names[label] if is_free else next(iter(own), f" {label}")
    if not start.base:  # the user's species may be these under another name, or others under this one
        names = {label: names[label] for label in (BYCATCH, DEBRIS)}
    origins = zip(lesson.photos.examples, lesson.origins, strict=True)
    labels = [str(names[BYCATCH]) if origin == UNBOXED else one.label for one, origin in origins]
    kept = np.flatnonzero([bool(names.get(label)) for label in shipped.labels])
    known = np.array([names[label] for label in shipped.labels[kept]])
    species = [label for label in taught if roles[label] in SPECIES]
    embedder, trials = OnnxRuntimeBackend().load(shipped.graph, {}), []
    for side in [start.earlier.side] if start.earlier else lesson.sides():
        rows = embed(lesson, labels, embedder, side)
        if start.earlier and start.earlier.head:
            rows += Rows.from_bytes(donor.files[start.earlier.head.examples])
        embeddings, ones = shipped.embeddings[SIDES.index(side), kept], np.ones(len(kept), bool)
        rows += Rows(embeddings, known, kept, ones, ones * SHIPPED)
        trials.append((rows, side, fit(rows, species)))
    return max(trials, key=lambda trial: trial[2].accuracy - _LARGER_SIDE_GAIN * (trial[1] > SIDES[0]))
