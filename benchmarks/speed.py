"""trapwatch beside Ultralytics YOLO11n, from JPEG file to boxes and to names: `make benchmark`.

Both sides get the cores that this process may use; narrow them with taskset.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from shared import REPOSITORY, RUNS, data_folder, median_ms, print_table
from trapwatch import Photo, Recogniser
from trapwatch_core.photos import photos_in


def time_peer(cards: list[Path], recogniser: Recogniser) -> dict[str, dict[str, float]]:
    boxes = {
        str(card): (recogniser.find(Photo.open(card)).boxes + np.array([0, 0, 1, 1])).astype(int).tolist()
        for card in cards
    }
    folder = RUNS / "peer"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "job.json").write_text(json.dumps(boxes))
    command = [
        REPOSITORY / ".venv-peer/bin/python",
        REPOSITORY / "benchmarks/peer.py",
        "job.json",
        "answer.json",
    ]
    offline = {
        "YOLO_OFFLINE": "true",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_CONFIG_DIR": str(folder),
        "CI": "true",
    }
    with (folder / "log.txt").open("w") as log:
        subprocess.run(command, cwd=folder, env=os.environ | offline, stdout=log, stderr=log, check=True)
    return json.loads((folder / "answer.json").read_text())


def time_ours(cards: list[Path], recogniser: Recogniser) -> dict[str, dict[str, float]]:
    def find(verify: bool) -> float:
        return median_ms(lambda card: recogniser.find(Photo.open(card), verify=verify), cards, 1)

    whole = {"find": find(verify=True), "name": median_ms(recogniser.detect, cards, 1)}
    return {"trapwatch": whole, "trapwatch, first look alone": {"find": find(verify=False)}}


def compare(cards: list[Path], recogniser: Recogniser) -> None:
    """The sides take turns, and each keeps its best round: a shared machine's speed drifts."""
    insects = np.mean([len(recogniser.detect(card)) for card in cards])
    print(f"{len(cards)} cards of 3 MP, {insects:.0f} insects on average")
    rounds = [time_peer(cards, recogniser) | time_ours(cards, recogniser) for _ in range(3)]
    best = {
        side: {job: min(r[side][job] for r in rounds) for job in jobs} for side, jobs in rounds[0].items()
    }

    def cell(side: str, job: str) -> str:
        if job not in best[side]:
            return ""
        peer = min(times[job] for name, times in best.items() if name.startswith("YOLO"))
        return f"{best[side][job]:.1f}" + (
            "" if side.startswith("YOLO") else f" ({peer / best[side][job]:.1f}x)"
        )

    rows = ([side, cell(side, "find"), cell(side, "name")] for side in best)
    print_table(["Median per card", "Find, ms", "Find and name, ms"], rows)


def other_inputs(card: Path, recogniser: Recogniser, folder: Path) -> None:
    Image.new("RGB", (2048, 1536), (240, 215, 0)).save(folder / "empty.jpg")
    Image.fromarray(np.tile(Photo.open(card).pixels(), (4, 4, 1))).save(folder / "crowded.jpg")
    inputs = {
        "Empty card, 3 MP": folder / "empty.jpg",
        "Field card, 3 MP": card,
        "Greenhouse card, 18 MP": photos_in(data_folder() / "cards-4tu" / "test")[0],
        "16 field cards in one frame, 50 MP": folder / "crowded.jpg",
    }

    def command(path: Path) -> None:
        subprocess.run([sys.executable, "-m", "trapwatch", "detect", path], check=True, capture_output=True)

    rows = (
        [
            name,
            len(recogniser.detect(path)),
            *(f"{median_ms(way, [path], 5):.0f}" for way in (recogniser.detect, command)),
        ]
        for name, path in inputs.items()
    )
    print_table(["Input", "Insects", "Python API, ms", "`trapwatch detect`, ms"], rows)


if __name__ == "__main__":
    # Upright cards only, so that the peer's fixed input shape wastes nothing on padding.
    photos = photos_in(data_folder() / "cards-spohf" / "test")
    upright = [path for path in photos if Photo.open(path).height == 2048]
    print(f"{len(os.sched_getaffinity(0))} cores")
    with Recogniser(backend="onnxruntime") as starter, tempfile.TemporaryDirectory() as scratch:
        compare(upright, starter)
        other_inputs(
            sorted(upright, key=lambda card: len(starter.detect(card)))[len(upright) * 3 // 4],
            starter,
            Path(scratch),
        )
