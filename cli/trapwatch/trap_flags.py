"""What `run` and `doctor` share: a trap's settings, from a file and from flags."""

import signal
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trapwatch_edge.settings import Settings

_FLAGS = {
    "source": (
        "S",
        "picamera2, csi:0, usb:0, rtsp://..., gstreamer:PIPELINE, watch:FOLDER; a folder or video to replay",
    ),
    "broker": ("URL", "mqtt://HOST:PORT, or mqtts:// for TLS; without one, messages wait in the outbox"),
    "trap_id": ("ID", "this trap's name in topics (default: made up once, and kept in the state)"),
    "state_dir": ("DIR", "where the ledger is kept (default: ~/.local/state/trapwatch/ID)"),
    "model": ("M", "a .trapmodel bundle (default: the starter bundle)"),
    "mode": ("MODE", "sticky (default), visits, cards or whole-frame"),
}


def add_trap_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="trap.toml", help="settings; flags override them")
    for key, (metavar, summary) in _FLAGS.items():
        parser.add_argument(f"--{key.replace('_', '-')}", metavar=metavar, help=summary)


def settings_from(args: Namespace) -> "Settings":
    from trapwatch_edge.settings import load_settings

    return load_settings(args.config, {key: getattr(args, key) for key in _FLAGS})


def unwind_on_stop() -> None:
    """Stop as on Ctrl-C: the frame in hand is rolled back, the lamp goes off, and the trap signs off."""
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
