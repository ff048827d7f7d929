"""Finds and names insects with a bundle, on the best backend present."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from trapwatch_core.arrays import Boxes, Floats, Pixels
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.backend import Backend, Runner, ShapeRange
from trapwatch_core.model.bundle import UNKNOWN, Bundle, ClassifierPart, Part, Role
from trapwatch_core.model.classifier_input import ClassifierInput, input_shapes
from trapwatch_core.model.onnx_runtime import OnnxRuntimeBackend
from trapwatch_core.vision import doubt, format_1
from trapwatch_core.vision.boxes import Found
from trapwatch_core.vision.crops import cut_crops, whole_photo
from trapwatch_core.vision.finding import find_insects, first_shrink, main_shrink
from trapwatch_core.vision.heatmap import SIDE_MULTIPLE
from trapwatch_core.vision.photos import Photo
from trapwatch_core.vision.tiles import MAX_TILE
from trapwatch_edge.inference.tensor_rt import TensorRtBackend

log = logging.getLogger(__name__)

FINDER_SHAPES = {
    "pixels": ShapeRange((1, SIDE_MULTIPLE, SIDE_MULTIPLE, 3), (1, 768, 1024, 3), (1, MAX_TILE, MAX_TILE, 3))
}
_CLOSE_UP = (format_1.SIDE, format_1.SIDE, 3)
VERIFIER_SHAPES = {"pixels": ShapeRange((1, *_CLOSE_UP), (128, *_CLOSE_UP), (format_1.BATCH, *_CLOSE_UP))}
_SURE_DEBRIS = 0.8
_PIXELS_PER_BATCH = 300_000  # keeps a batch's activations in the CPU's cache


def classifier_shapes(part: ClassifierPart) -> dict[str, ShapeRange]:
    most = _batch_size(part)
    shapes = input_shapes(part.side, part.tokenizer is not None)
    return {name: ShapeRange((1, *one), (-(-most // 4), *one), (most, *one)) for name, one in shapes.items()}


def _batch_size(part: ClassifierPart) -> int:
    return max(_PIXELS_PER_BATCH // part.side**2, 1)


@dataclass(frozen=True)
class Naming:
    label: str
    confidence: float
    scores: dict[str, float]


@dataclass(frozen=True)
class Insect:
    box: tuple[float, float, float, float]  # x0, y0, x1, y1 in the upright photo's pixels
    score: float  # that it is an insect
    label: str
    confidence: float  # in the label


class Recogniser:
    """A loaded bundle. Close it, or use it in a `with` block."""

    def __init__(
        self, model: Bundle | Path | str | None = None, backend: str = "auto", threads: int | None = None
    ) -> None:
        """`model` is a bundle, its path or its name. `backend` is auto, onnxruntime or tensorrt."""
        bundle = model if isinstance(model, Bundle) else Bundle.open(model)
        self.model_id = bundle.id
        self._finder = bundle.manifest.finder
        self.min_score = self._finder.min_score
        self._classifier = bundle.manifest.classifier
        tokenizer = self._classifier.tokenizer
        self._input = ClassifierInput(
            self._classifier.side, bundle.files[tokenizer].decode() if tokenizer else None
        )
        self.reads_text = tokenizer is not None
        self.roles: dict[str, Role] = {UNKNOWN: "other", **self._classifier.roles}
        if backend not in ("auto", "onnxruntime", "tensorrt"):
            raise TrapwatchError(f"unknown backend '{backend}': choose auto, onnxruntime or tensorrt")
        if backend == "tensorrt" or (backend == "auto" and find_spec("tensorrt")):
            try:
                self._load(bundle, TensorRtBackend())
                return
            except TrapwatchError as error:
                if backend == "tensorrt":
                    raise
                log.warning("Running on the CPU, because %s", error)
        self._load(bundle, OnnxRuntimeBackend(threads))

    def _load(self, bundle: Bundle, backend: Backend) -> None:
        def load(part: Part, shapes: dict[str, ShapeRange]) -> Runner:
            for precision in backend.precisions:
                if precision in part.graphs:
                    return backend.load(bundle.files[part.graphs[precision]], shapes)
            raise TrapwatchError(f"the bundle has no graph that {backend.name} can run")

        with ExitStack() as on_failure:
            on_failure.callback(backend.close)
            self._find = load(self._finder, FINDER_SHAPES)
            self._verify = load(self._finder.verifier, VERIFIER_SHAPES) if self._finder.verifier else None
            self._classify = load(self._classifier, classifier_shapes(self._classifier))
            on_failure.pop_all()
        self._backend = backend
        self.backend_name = backend.name

    def detect(self, photo: Photo | Path | str, min_score: float | None = None) -> list[Insect]:
        """Every insect in a frame, named, the surest first. Debris is left out."""
        photo = _opened(photo)
        least = self.min_score if min_score is None else min_score
        found = self.find(photo, min(least, self.min_score - doubt.MARGIN))
        if self.is_unsure(found):
            log.warning("%s: %s", photo.name, doubt.WARNING)
        found = found[found.scores >= least]
        rows = zip(found.boxes.tolist(), found.scores.tolist(), self.name(photo, found), strict=True)
        return [
            Insect(tuple(box), score, naming.label, naming.confidence)
            for box, score, naming in rows
            if self.roles[naming.label] != "debris"
        ]

    def classify(self, photo: Photo | Path | str | None, text: str = "") -> Naming:
        """Name a crop or close-up of one insect. A model that reads text can also do with that alone."""
        crop = None if photo is None else whole_photo(_opened(photo), self._classifier.side)
        return self.name_crops([crop], [text])[0]

    def find(self, photo: Photo, min_score: float | None = None, verify: bool = True) -> Found:
        """Boxes and scores. Without `verify` it is faster, and misses small insects."""

        def network(tile: Pixels) -> Floats:
            return self._find({"pixels": tile})

        if second := self._verify:
            verifier = (lambda crops: second({"pixels": crops})) if verify else None
            return format_1.find_and_verify(network, photo, self.min_score, min_score, verifier)
        least = self.min_score if min_score is None else min_score
        return find_insects(network, photo, least, fast=self._finder.fast or not verify)

    def is_unsure(self, found: Found) -> bool:
        """Whether a picture is too hard to trust. Give it finds down to 0.1 below `min_score`, or lower."""
        return doubt.doubt(found.scores, self.min_score) > doubt.MOST_DOUBT

    def search_shrink(self, photo: Photo) -> int:
        """The size at which `find` does most of its work."""
        return (
            first_shrink(photo.width, photo.height) if self._verify else main_shrink(photo, self._finder.fast)
        )

    def name(self, photo: Photo, found: Found) -> list[Naming]:
        rows = self.class_scores(photo, found.boxes)
        return [self.decide(row, score) for row, score in zip(rows, found.scores.tolist(), strict=True)]

    def class_scores(self, photo: Photo, boxes: Boxes) -> list[list[float]]:
        """The classifier's output for each box. `decide` turns one, or a mean of several, into a label."""
        return list(self._scores(cut_crops(photo, boxes, self._classifier.full_detail))) if len(boxes) else []

    def name_crops(self, crops: Sequence[Pixels | None], texts: Sequence[str] = ()) -> list[Naming]:
        return [self.decide(row, insect_score=None) for row in self._scores(crops, texts)]

    def _scores(self, crops: Sequence[Pixels | None], texts: Sequence[str] = ()) -> Iterator[list[float]]:
        step = _batch_size(self._classifier)
        width = len(self._classifier.roles) + (self._classifier.min_familiarity is not None)
        for start in range(0, len(crops), step):
            scores = self._classify(self._input(crops[start : start + step], texts[start : start + step]))
            if scores.shape[1:] != (width,) or not np.isfinite(scores).all():
                raise TrapwatchError("damaged bundle: the classifier does not give one score for each label")
            yield from scores.tolist()

    def decide(self, row: list[float], insect_score: float | None) -> Naming:
        """Doubtful debris would be a lost count, and a doubtful pest a needless spray. Bycatch is neither.

        `insect_score` is the finder's, or None for a crop that no finder has seen.
        """
        scores = dict(zip(self._classifier.roles, row, strict=False))
        best = max(scores, key=scores.__getitem__)
        least = self._classifier.min_familiarity
        if least is not None and row[-1] < least:
            is_sure = False
        elif self.roles[best] == "debris":
            # The finder knows more kinds of trap than the classifier, which takes some moths for scraps.
            is_overruled = not self._verify and (insect_score or 0) >= self.min_score + doubt.MARGIN
            is_sure = scores[best] >= _SURE_DEBRIS and not is_overruled
        else:  # to be a species, it must be an insect at all
            confidence = scores[best] * (1 if insect_score is None else insect_score)
            is_sure = self.roles[best] == "other" or confidence >= self._classifier.min_confidence
        return Naming(best if is_sure else UNKNOWN, scores[best], scores)

    def close(self) -> None:
        self._backend.close()

    def __enter__(self) -> "Recogniser":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _opened(photo: Photo | Path | str) -> Photo:
    return photo if isinstance(photo, Photo) else Photo.open(photo)
