"""`trapwatch bench`: times a bundle on this device."""

import json
import platform
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from trapwatch.arguments import add_model_flags, positive
from trapwatch.main import report


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "photos", nargs="*", type=Path, metavar="PHOTO_OR_FOLDER", help="default: a drawn card of 3 MP"
    )
    parser.add_argument("--frames", type=positive, default=100, metavar="N", help="to time (default: 100)")
    add_model_flags(parser)


def run(args: Namespace) -> int:
    from trapwatch_core.errors import TrapwatchError
    from trapwatch_core.model.bundle import Bundle
    from trapwatch_core.vision.photos import Photo, expand_folders
    from trapwatch_edge.inference.recogniser import Recogniser
    from trapwatch_edge.tools.bench import agreement, drawn_card, measure

    bundle = Bundle.open(args.model)
    paths = expand_folders(args.photos)[: args.frames]
    for path in paths:
        Photo.open(path)  # says what is wrong with it
    photos = {str(path): path.read_bytes() for path in paths} or drawn_card()
    has_gpu = args.backend == "tensorrt" or (args.backend == "auto" and find_spec("tensorrt"))
    if not args.json:
        print(f"{bundle.id} on {_device()}, with {len(paths) or 'one drawn'} photo{'s' * (len(paths) > 1)}")
    on_cpu = None
    for backend in ("onnxruntime", "tensorrt") if has_gpu else ("onnxruntime",):
        try:
            with Recogniser(bundle, backend, args.threads) as recogniser:
                timing, seen = measure(recogniser, photos, args.frames)
        except TrapwatchError as error:
            report(error)
            return 1
        on_cpu = on_cpu or seen
        row = {
            "model": bundle.id,
            "device": _device(),
            **asdict(timing),
            "agreement": agreement(seen, on_cpu),
        }
        print(json.dumps(row) if args.json else _table(row), flush=True)
    return 0


def _device() -> str:
    board = Path("/proc/device-tree/model")
    return board.read_text().rstrip("\0") if board.exists() else platform.machine()


def _table(row: dict[str, Any]) -> str:
    lines = [f"\n{row['backend']:<14}{'median ms':>10}{'p99 ms':>10}"]
    lines += [
        f"  {stage:<12}{ms['median']:>10.1f}{ms['p99']:>10.1f}" for stage, ms in row["milliseconds"].items()
    ]
    facts = {
        "throughput": f"{row['frames_per_second']:.1f} frames/s, over {row['frames']} frames",
        "finds": f"{row['insects_per_frame']:g} a frame",
        "memory": f"{row['peak_memory_mb']:.0f} MB at its peak",
        "power": f"{row['watts']} W, {row['joules_per_frame']} J a frame" if row["watts"] else "not reported",
        "agreement": "nothing found" if row["agreement"] is None else f"{row['agreement']:.1%} with the CPU",
    }
    return "\n".join(lines + [f"  {name:<12}{fact}" for name, fact in facts.items()])
