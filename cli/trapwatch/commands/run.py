"""`trapwatch run`: the daemon."""

import argparse
import signal
import sys
from pathlib import Path

from trapwatch.main import report

_FLAGS = {
    "source": ("S", "a folder of photos or a video, replayed in capture order"),
    "broker": ("mqtt://HOST:PORT", "where to publish; without one, messages wait in the outbox"),
    "trap_id": ("ID", "this trap's name in topics (default: made up once, and kept in the state)"),
    "state_dir": ("DIR", "where the ledger is kept (default: ~/.local/state/trapwatch/ID)"),
    "model": ("M", "a .trapmodel bundle (default: the starter bundle)"),
    "mode": ("MODE", "sticky: frames of one liner (default); cards: each photo is another card"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="trap.toml", help="settings; flags override them")
    for key, (metavar, summary) in _FLAGS.items():
        parser.add_argument(f"--{key.replace('_', '-')}", metavar=metavar, help=summary)


def run(args: argparse.Namespace) -> int:
    from trapwatch_edge.daemon import frames_of, run_daemon
    from trapwatch_edge.recogniser import Recogniser
    from trapwatch_edge.settings import load_settings

    # A service manager's stop then unwinds like Ctrl-C: the frame in hand is rolled back, and we sign off.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    settings = load_settings(args.config, {key: getattr(args, key) for key in _FLAGS})
    frames = frames_of(settings)
    model = Path(settings.model) if settings.model else None
    with Recogniser(model, settings.backend, settings.threads) as recogniser:
        outcome = run_daemon(settings, frames, recogniser, report)
    print(outcome)
    return outcome.exit_code
