"""Finds and names insects with a bundle, on the best backend present."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from trapwatch_core.arrays import Boxes, Floats, Pixels
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.backend import Backend, Runner, ShapeRange
from trapwatch_core.model.bundle import UNKNOWN, Bundle, Part, Role
from trapwatch_core.model.onnx_runtime import OnnxRuntimeBackend
from trapwatch_core.vision import doubt, format_1
from trapwatch_core.vision.boxes import Found
from trapwatch_core.vision.crops import cut_crops, whole_photo
from trapwatch_core.vision.finding import find_insects, first_shrink, main_shrink
from trapwatch_core.vision.heatmap import SIDE_MULTIPLE
from trapwatch_core.vision.photos import Photo, PhotoSource
from trapwatch_core.vision.tiles import MAX_TILE
from trapwatch_edge.inference.naming import Classifier, Naming
from trapwatch_edge.inference.tensor_rt import TensorRtBackend

log = logging.getLogger(__name__)

FINDER_SHAPES = {
    "pixels": ShapeRange((1, SIDE_MULTIPLE, SIDE_MULTIPLE, 3), (1, 768, 1024, 3), (1, MAX_TILE, MAX_TILE, 3))
}
_CLOSE_UP = (format_1.SIDE, format_1.SIDE, 3)
VERIFIER_SHAPES = {"pixels": ShapeRange((1, *_CLOSE_UP), (128, *_CLOSE_UP), (format_1.BATCH, *_CLOSE_UP))}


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
        self._part = bundle.manifest.classifier
        self._side = max(part.side for part in self._part.with_bases())
        self.reads_text = any(part.tokenizer for part in self._part.with_bases())
        self.roles: dict[str, Role] = {UNKNOWN: "other", **self._part.roles}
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
            self._classifier = Classifier(self._part, bundle.files, load)
            if isinstance(backend, TensorRtBackend):  # an engine can load, and still not run
                self._find({"pixels": np.zeros(FINDER_SHAPES["pixels"].least, np.uint8)})
            on_failure.pop_all()
        self._backend = backend
        self.backend_name = backend.name

    def detect(self, photo: PhotoSource, min_score: float | None = None) -> list[Insect]:
        """Every insect in a frame, named, the surest first. Debris is left out."""
        photo = Photo.of(photo)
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

    def classify(self, photo: PhotoSource | None, text: str = "") -> Naming:
        """Name a crop or close-up of one insect. A model that reads text can also do with that alone."""
        crop = None if photo is None else whole_photo(Photo.of(photo), self._side)
        return self.name_crops([crop], [text])[0]

    def find(self, photo: PhotoSource, min_score: float | None = None, verify: bool = True) -> Found:
        """Boxes and scores. Without `verify` it is faster, and misses small insects."""
        photo = Photo.of(photo)

        def network(tile: Pixels) -> Floats:
            return self._find({"pixels": tile})

        if second := self._verify:
            verifier = (lambda crops: second({"pixels": crops})) if verify else None
            return format_1.find_and_verify(network, photo, self.min_score, min_score, verifier)
        least = self.min_score if min_score is None else min_score
        return find_insects(network, photo, least, fast=not verify, distilled=self._finder.fast)

    def is_unsure(self, found: Found) -> bool:
        """Whether a picture is too hard to trust. Give it finds down to 0.1 below `min_score`, or lower."""
        return doubt.doubt(found.scores, self.min_score) > doubt.MOST_DOUBT

    def search_shrink(self, photo: Photo) -> int:
        """The size at which `find` does most of its work."""
        return (
            first_shrink(photo.width, photo.height)
            if self._verify
            else main_shrink(photo, distilled=self._finder.fast)
        )

    def name(self, photo: Photo, found: Found) -> list[Naming]:
        rows = self.class_scores(photo, found.boxes)
        return [self.decide(row, score) for row, score in zip(rows, found.scores.tolist(), strict=True)]

    def class_scores(self, photo: Photo, boxes: Boxes) -> list[list[float]]:
        """The classifier's output for each box. `decide` turns one, or a mean of several, into a label."""
        return self._classifier.scores(partial(cut_crops, photo, boxes)) if len(boxes) else []

    def name_crops(self, crops: Sequence[Pixels | None], texts: Sequence[str] = ()) -> list[Naming]:
        return [self.decide(row, None) for row in self._classifier.scores(lambda _: crops, texts)]

    def decide(self, row: list[float], insect_score: float | None) -> Naming:
        """`insect_score` is the finder's, or None for a crop that no finder has seen."""
        # The finder knows more kinds of trap than the classifier, which takes some moths for scraps.
        may_be_debris = bool(self._verify) or (insect_score or 0) < self.min_score + doubt.MARGIN
        return self._classifier.decide(row, 1 if insect_score is None else insect_score, may_be_debris)

    def close(self) -> None:
        self._backend.close()

    def __enter__(self) -> "Recogniser":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
