"""`trapwatch demo`: the whole chain on this machine."""

import argparse
from pathlib import Path

from trapwatch.main import report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "photos",
        nargs="?",
        type=Path,
        metavar="PHOTOS",
        help="a folder with one photo per card (default: a simulated card)",
    )


def run(args: argparse.Namespace) -> int:
    from trapwatch_core.messages import list_counts
    from trapwatch_edge.daemon import frames_of
    from trapwatch_edge.demo.chain import run_chain
    from trapwatch_edge.demo.simulated_camera import SimulatedCamera
    from trapwatch_edge.recogniser import Recogniser
    from trapwatch_edge.settings import Settings, load_settings
    from trapwatch_edge.trap_settings import RuleSettings

    if args.photos:
        settings = load_settings(None, {"trap_id": "demo", "mode": "cards", "source": str(args.photos)})
        camera, frames = None, frames_of(settings)
        print(f"Each photo in {args.photos} is counted as another card. A pest alerts at its first catch.")
    else:
        rule = RuleSettings(label="whitefly", count=5, window="7d")
        settings = Settings(trap_id="demo", rules=[rule])
        camera = SimulatedCamera()
        frames = camera.frames()
        print("The camera is simulated: drawn insects arrive on a drawn card. The model, the daemon and MQTT")
        print(f"are real. The threshold is {rule.count} whiteflies in 7 days.")
    print(flush=True)
    with Recogniser() as recogniser:
        outcome = run_chain(settings, frames, recogniser, report)
    if camera:
        print(f"Drawn on the simulated card: {list_counts(camera.drawn)}")
    return outcome.exit_code
