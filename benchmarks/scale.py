"""Time and memory on our data sets and on ten times as much: `python benchmarks/scale.py`.

The commands stop after two steps of training, which leaves the work that depends on the size of the data.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from shared import data_folder, print_table
from trapwatch import Photo
from trapwatch_core.data.examples import read_source
from trapwatch_train.augment import any_side_up, part_of

TWO_STEPS = ["--steps", "2"]


def photos(folder: Path, times: int) -> None:
    """Windows on the agri12 photos, so that they are not all near-duplicates of each other."""
    random = np.random.default_rng(0)
    for number, example in enumerate(read_source(data_folder() / "agri12")):
        (folder / example.label).mkdir(parents=True, exist_ok=True)
        pixels = Photo.open(example.path).pixels(2)
        for copy in range(times):
            window = any_side_up(random, part_of(random, pixels, 0.5))
            Image.fromarray(window).save(folder / example.label / f"{number}-{copy}.jpg")


def cards(folder: Path, times: int) -> None:
    """The training cards of cards-spohf, with their boxes. A byte at the end makes each copy a new frame."""
    source = data_folder() / "cards-spohf" / "train"
    boxes = next(source.glob("*.json")).read_text()
    for copy in range(times):
        (folder / str(copy)).mkdir(parents=True)
        (folder / str(copy) / "boxes.json").write_text(boxes)
        for name in (image["file_name"] for image in json.loads(boxes)["images"]):
            (folder / str(copy) / name).write_bytes((source / name).read_bytes() + bytes([copy]))


def cost(*arguments: object) -> str:
    command = [sys.executable, "-m", "trapwatch", *map(str, arguments)]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            raise SystemExit(log.read()[-2000:].decode())
    return f"{usage.ru_utime + usage.ru_stime:.0f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def costs(times: int) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        photos(work / "photos", times)
        cards(work / "cards", times)
        commands = {
            "`detect`, 114 cards": ["detect", work / "cards"],
            "`run --mode cards`, the same": [
                *("run", "--mode", "cards", "--source", work / "cards", "--state-dir", work / "state")
            ],
            "`train finder`, the same": [
                *("train", "finder", work / "cards", *TWO_STEPS, "--out", work / "finder")
            ],
            "`train classifier`, 5,493 photos": [
                *("train", "classifier", work / "photos", *TWO_STEPS, "--side", 64, "--out", work / "named")
            ],
        }
        return {name: cost(*command) for name, command in commands.items()}


if __name__ == "__main__":
    once, tenfold = costs(1), costs(10)
    print_table(["CPU time and peak memory", "Once", "Ten times"], ([x, once[x], tenfold[x]] for x in once))
