"""Does the finder's doubt predict its errors? `python benchmarks/doubt.py [M]`, on the test frames."""

import sys

import cv2
import numpy as np
from sklearn.metrics import roc_auc_score

from accuracy import SETS
from shared import data_folder, print_table
from trapwatch import Photo, Recogniser
from trapwatch_core.data.frames import read_frames
from trapwatch_core.vision.doubt import doubt
from trapwatch_core.vision.scoring import hits

BAD = 0.35  # missed and false insects, over the true and the counted together
CHANGES = {
    "as taken": lambda rgb: rgb,
    "blurred": lambda rgb: cv2.GaussianBlur(rgb, (0, 0), 2.5),
    "dark": lambda rgb: cv2.addWeighted(
        rgb, 0.2, np.random.default_rng(0).integers(0, 256, rgb.shape, np.uint8), 0.06, -7
    ),
    "washed out": lambda rgb: cv2.convertScaleAbs(rgb, alpha=0.8, beta=140),
}


def measure(recogniser: Recogniser) -> np.ndarray:
    """For each picture with five insects or more: is it as taken, doubt, warned, errors, count error."""
    rows = []
    for name in SETS.keys() - {"traps-mcphail"}:  # its bycatch has no boxes
        for frame in [f for f in read_frames(data_folder() / name / "test") if len(f.boxes) >= 5][:15]:
            rgb, true = Photo.open(frame.path).pixels(), len(frame.boxes)
            for change, apply in CHANGES.items():
                found = recogniser.find(Photo.from_array(apply(rgb)), 0.1)
                counted = found[found.scores >= recogniser.min_score]
                errors = 1 - 2 * hits(counted, frame.boxes, 0.3).sum() / (true + len(counted))
                signal = doubt(found.scores, recogniser.min_score), recogniser.is_unsure(found)
                rows.append((change == "as taken", *signal, errors, abs(len(counted) - true) / true))
    return np.array(rows, float)


def summary(name: str, rows: np.ndarray) -> list[object]:
    _, doubts, warned, errors, count_errors = rows.T
    bad, warned = errors > BAD, warned > 0
    return [
        f"{name} ({len(rows)})",
        f"{roc_auc_score(bad, doubts):.2f}",
        *(f"{bad[chosen].sum()} of {chosen.sum()}" for chosen in (warned, ~warned)),
        f"{roc_auc_score(count_errors > 0.25, doubts):.2f}",
    ]


if __name__ == "__main__":
    with Recogniser(*sys.argv[1:2]) as model:
        table = measure(model)
    header = ["Pictures", "AUROC for bad", "Bad, with a warning", "Bad, without", "AUROC for a count 25% off"]
    print_table(header, [summary("All", table), summary("As taken", table[table[:, 0] > 0])])
