"""What teachers make of the student's own augmented views.

A teacher costs a hundred times as much as its student, so it sees a fixed set of views once, and the
student sees them many times.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from trapwatch_core.data.classes import Class
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.files import write_atomically
from trapwatch_core.model.labels import label_key
from trapwatch_train.classifier.views import View, Views
from trapwatch_train.loop import Batch, device, drawn_batches, inference_batch, is_leader, mixed_precision
from trapwatch_train.naming.model import NamingModel

_PER_FILE = 64  # all that a kill can cost


def check_teacher(teacher: NamingModel, classes: list[Class]) -> None:
    keys = {label_key(one.label) for one in classes}
    if strangers := [one.label for one in teacher.classes if label_key(one.label) not in keys]:
        raise TrapwatchError(f"a teacher knows {', '.join(strangers)}, of which the data has no photo")


def take_lessons(
    teachers: Sequence[NamingModel], views: Views, classes: list[Class], count: int, seed: int, folder: Path
) -> Batch:
    """`count` views, with the classes they may be, and the teachers' features and probabilities.

    The probabilities are all zero for a view that no teacher can judge.
    """
    folder.mkdir(exist_ok=True)
    files = [folder / f"{number}.safetensors" for number in range(-(-count // _PER_FILE))]
    missing = [number for number, file in enumerate(files) if not file.exists()]
    drawn = drawn_batches(lambda random: views.draw(random, _PER_FILE), (seed, _PER_FILE), missing)
    for number, batch in zip(
        missing, tqdm(drawn, "lessons", disable=not is_leader(), mininterval=2), strict=True
    ):
        answers, features = zip(*(_ask(teacher, batch, classes) for teacher in teachers), strict=True)
        lesson = {
            **views.as_batch(batch),
            "probabilities": functional.normalize(torch.stack(answers).sum(0), p=1),
            "features": torch.cat(features, 1).bfloat16(),
        }
        write_atomically(files[number], save(lesson))
    parts = [load_file(file) for file in files]
    lessons = {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
    lessons["features"] -= lessons["features"].mean(0)  # what all views share teaches nothing
    return lessons


def _ask(teacher: NamingModel, views: list[View], classes: list[Class]) -> tuple[Tensor, Tensor]:
    """A teacher that reads text gets each photo's own, which is how it reaches a student that reads none."""
    network: Any = teacher.network.to(device()).eval()
    answers = []
    step = inference_batch()
    with torch.no_grad(), mixed_precision():
        for start in range(0, len(views), step):
            some = views[start : start + step]
            inputs = teacher.input([view.pixels for view in some], [view.text for view in some])
            if "tokens" in inputs:
                length = max(inputs["token_mask"].sum(1).max(), 1)
                inputs |= {name: inputs[name][:, :length] for name in ("tokens", "token_mask")}
            answers.append(
                network.with_features(*(torch.tensor(a, device=device()) for a in inputs.values()))
            )
    own, features = (torch.cat(column).float().cpu() for column in zip(*answers, strict=True))

    numbers = {label_key(one.label): number for number, one in enumerate(classes)}
    known = [numbers[label_key(one.label)] for one in teacher.classes]
    probabilities = torch.zeros(len(views), len(classes))
    probabilities[:, known] = own
    knows_bycatch = any(one.role == "other" for one in teacher.classes)
    for row, view in zip(probabilities, views, strict=True):
        # Unlabelled crops are mostly bycatch: a teacher with no class for that would call them pests.
        can_judge = knows_bycatch if view.allowed.all() else not np.delete(view.allowed, known).any()
        row *= bool(can_judge)
    return probabilities, functional.normalize(features)
