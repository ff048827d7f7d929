"""Scores a run or a bundle on a user's data. It is here because it needs torch and the trap's code."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from trapwatch_core.data.examples import Labelled, read_pictures
from trapwatch_core.data.frames import frames_to_judge
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import Bundle, is_run
from trapwatch_core.vision.photos import Photo
from trapwatch_core.vision.scoring import FinderScore, score_finder
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_train import runs
from trapwatch_train.evaluation.outcome import Outcome, examples_to_judge
from trapwatch_train.finder.model import load_finder
from trapwatch_train.finder.rcnn import load_rcnn
from trapwatch_train.kinds import kind_of, load_run
from trapwatch_train.loop import device


def is_finder(source: Path) -> bool:
    return is_run(source) and kind_of(source).exported_as in ("finder", None)


def judge_finder(run: Path, data: Path) -> FinderScore:
    frames = frames_to_judge(data)
    if not frames:
        raise TrapwatchError(f"{data}: found no frames with COCO, CVAT, YOLO, VOC or LabelMe boxes")
    if runs.kind_of(run) == "rcnn":
        rcnn, min_score = load_rcnn(run)
        found = [rcnn.find(Photo.open(frame.path)) for frame in frames]
    else:
        finder = load_finder(run)
        found, min_score = finder.find_all(frames), finder.min_score
    return score_finder(found, [frame.boxes for frame in frames], min_score)


def judge_naming(source: Path, data: Path, rename: Mapping[str, str], with_text: bool) -> Outcome:
    if is_run(source):
        model, result = load_run(source)
        model.network.to(device())
        roles = {one.label: one.role for one in model.classes}
        examples = examples_to_judge(data, list(roles), rename, result.training)
        photos = Labelled(examples, read_pictures(examples, model.side, model.full_detail))
        return Outcome(
            roles, photos, model.predict(photos.pictures, photos.texts if with_text else ()), result.curves
        )
    bundle = Bundle.open(source)
    part = bundle.manifest.classifier
    examples = examples_to_judge(data, list(part.roles), rename)
    photos = Labelled(examples, read_pictures(examples, part.side, part.full_detail))
    with Recogniser(bundle) as recogniser:
        namings = recogniser.name_crops(photos.pictures, photos.texts if with_text else ())
    return Outcome(part.roles, photos, np.array([list(naming.scores.values()) for naming in namings]))
