"""trapwatch beside Ultralytics YOLO11n and YOLO26n, from JPEG file to boxes and to names: `make benchmark`.

Both sides get the cores that this process may use; narrow them with taskset. Arguments name the peers to
time, such as "YOLO26n, OpenVINO INT8"; the default is all.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from daemon_frame import CALM, Card, Timing, arrivals, time_frames
from shared import REPOSITORY, RUNS, data_folder, median_ms, print_table
from trapwatch import Photo, Recogniser
from trapwatch_core.data.frames import Frame, read_frames
from trapwatch_core.vision.boxes import Found
from trapwatch_core.vision.photos import photos_in
from trapwatch_core.vision.scoring import score_finder

PEER, PEER_BIN = RUNS / "peer", REPOSITORY / ".venv-peer" / "bin"
OFFLINE = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(PEER), "CI": "true"}
JOBS = {"find": "Find", "name": "Find and name", "large": "18 MP, find and name"}


def run_peer(*command: object) -> None:
    with (PEER / "log.txt").open("w") as log:
        subprocess.run(
            list(map(str, command)), cwd=PEER, env=os.environ | OFFLINE, stdout=log, stderr=log, check=True
        )


def ask_peer(cards: dict[str, list[Path]], scored: list[Frame], recogniser: Recogniser, *sides: str) -> dict:
    def boxes(card: Path) -> list[list[int]]:
        return (recogniser.find(Photo.open(card)).boxes + np.array([0, 0, 1, 1])).astype(int).tolist()

    job = {size: {str(card): boxes(card) for card in own} for size, own in cards.items()}
    PEER.mkdir(parents=True, exist_ok=True)
    (PEER / "job.json").write_text(json.dumps(job | {"scored": [str(frame.path) for frame in scored]}))
    run_peer(PEER_BIN / "python", REPOSITORY / "benchmarks" / "peer.py", "job.json", "answer.json", *sides)
    return json.loads((PEER / "answer.json").read_text())


def time_ours(
    cards: dict[str, list[Path]], days: list[list[bytes]], recogniser: Recogniser
) -> dict[str, float]:
    timing = Timing()
    for jpegs in days:
        time_frames(jpegs, recogniser, timing, clock=time.perf_counter)
    return {
        "find": median_ms(lambda card: recogniser.find(Photo.open(card)), cards["cards"], 1),
        "name": median_ms(recogniser.detect, cards["cards"], 1),
        "large": median_ms(recogniser.detect, cards["large"], 1),
        "frame": statistics.median(timing.frame),
        "decode": statistics.median(timing.decode),
    }


def compare(frames: list[Frame], recogniser: Recogniser) -> None:
    """The sides take turns, and each keeps its best round: a shared machine's speed drifts."""
    cards = {
        "cards": [frame.path for frame in frames[::2]],
        "large": photos_in(data_folder() / "cards-4tu" / "test"),
    }
    days = [arrivals(Card(frame.path), CALM) for frame in frames if len(frame.boxes) > 40][:3]
    insects = np.mean([len(recogniser.detect(card)) for card in cards["cards"]])
    print(f"{len(cards['cards'])} cards of 3 MP, {insects:.0f} insects on average")
    peers, rounds = ask_peer(cards, frames, recogniser, *sys.argv[1:]), [time_ours(cards, days, recogniser)]
    fastest = sorted(peers, key=lambda side: peers[side]["times"]["name"])[:2]
    for _ in range(2):
        for side, again in ask_peer(cards, [], recogniser, *fastest).items():
            peers[side]["times"] = {
                job: min(ms, again["times"][job]) for job, ms in peers[side]["times"].items()
            }
        rounds.append(time_ours(cards, days, recogniser))
    ours = {job: min(one[job] for one in rounds) for job in rounds[0]}
    best = {job: min(peer["times"][job] for peer in peers.values()) for job in JOBS}

    def ap50(found: list[Found]) -> str:
        return (
            f"{score_finder(found, [frame.boxes for frame in frames], 0.5).ap50:.3f}"
            if found
            else "untrained"
        )

    rows = []
    for side, peer in peers.items():
        arrays = (np.reshape(own, (-1, 6)) for own in peer.get("found", []))
        rows.append(
            [
                side,
                ap50([Found(a[:, :4], a[:, 4]) for a in arrays]),
                *(f"{peer['times'][job]:.1f}" for job in JOBS),
            ]
        )
    own = ap50([recogniser.find(Photo.open(frame.path), 0.02) for frame in frames])
    rows.append(["trapwatch", own, *(f"{ours[job]:.1f} ({best[job] / ours[job]:.1f}x)" for job in JOBS)])
    with Recogniser("starter-fast", "onnxruntime") as fast:
        rounds = [time_ours(cards, days[:1], fast) for _ in range(3)]
        own = ap50([fast.find(Photo.open(frame.path), 0.02) for frame in frames])
    times = {job: min(one[job] for one in rounds) for job in JOBS}
    rows.append(["starter-fast", own, *(f"{times[job]:.1f} ({best[job] / times[job]:.1f}x)" for job in JOBS)])
    print_table(["Median per card, ms", "AP50", *JOBS.values()], rows)
    frame = f"{ours['frame']:.1f} ms, {best['name'] / ours['frame']:.1f}x the peer"
    print(f"\nA daemon frame with 0 to 2 new insects: {frame}; its JPEG decode takes {ours['decode']:.1f} ms")
    whole_process(
        cards["cards"][0], [peers[fastest[0]]["path"], Path(peers[fastest[0]]["path"]).with_name("model.pt")]
    )


def whole_process(card: Path, peer_models: list[object]) -> None:
    commands = {
        "trapwatch --help": [sys.executable, "-m", "trapwatch", "--help"],
        "trapwatch detect": [sys.executable, "-m", "trapwatch", "detect", card],
    }
    for model in peer_models:
        options = [f"model={model}", f"source={card}", "imgsz=1024,768", "save=False"]
        commands[f"yolo predict {Path(str(model)).name}"] = [PEER_BIN / "yolo", "detect", "predict", *options]
    rows = (
        [name, f"{median_ms(lambda one: run_peer(*one), [command]):.0f}"]
        for name, command in commands.items()
    )
    print_table(["Whole process", "ms"], rows)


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
    upright = [frame for frame in read_frames(data_folder() / "cards-spohf" / "test") if frame.height == 2048]
    print(f"{len(os.sched_getaffinity(0))} cores")
    with Recogniser(backend="onnxruntime") as starter, tempfile.TemporaryDirectory() as scratch:
        compare(upright, starter)
        usual = sorted(upright, key=lambda frame: len(frame.boxes))[len(upright) * 3 // 4]
        other_inputs(usual.path, starter, Path(scratch))
