"""`trapwatch demo`: the whole chain on this machine."""

import argparse
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple

from trapwatch.main import report
from trapwatch.trap_flags import unwind_on_stop

if TYPE_CHECKING:
    from trapwatch_core.protocol.broker import BrokerAddress
    from trapwatch_hub.database import Database

_LESSON = """The model does not know the red beetles on its card. To teach it:
  1. Review: choose the Live trap, select a beetle, and press Show similar.
  2. Select a dozen beetles, press Other, and name them as a pest. Confirm some of the flies too.
  3. On the Live trap's page, set a threshold of 25 for your pest.
  4. Models: press Teach, tick the Live trap and roll out. It renames the other beetles, and alerts.
  5. Press "Back to its own" to undo that.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "photos",
        nargs="?",
        type=Path,
        metavar="PHOTOS",
        help="a folder with one photo per card (default: a simulated card)",
    )
    parser.add_argument(
        "--serve", action="store_true", help="then serve the hub, with more simulated traps, until Ctrl-C"
    )
    parser.add_argument("--port", type=int, default=0, metavar="N", help="of that hub (default: a free one)")


def run(args: argparse.Namespace) -> int:
    from trapwatch_core.protocol.embedded_broker import embedded_broker
    from trapwatch_core.protocol.messages import list_counts
    from trapwatch_core.protocol.rules import RuleSettings
    from trapwatch_edge.daemon import frames_of, run_daemon
    from trapwatch_edge.inference.recogniser import Recogniser
    from trapwatch_edge.settings import Settings, load_settings
    from trapwatch_edge.tools.demo.chain import run_chain
    from trapwatch_edge.tools.demo.farm import Farm
    from trapwatch_edge.tools.demo.simulated_camera import SimulatedCamera

    if args.photos:
        settings = load_settings(None, {"trap_id": "demo", "mode": "cards", "source": str(args.photos)})
        camera, frames = None, frames_of(settings)
        print(f"Each photo in {args.photos} is counted as another card. A pest alerts at its first catch.")
    else:
        rule = RuleSettings(label="whitefly", count=5, window="7d")
        settings = Settings(trap_id="demo", rules=[rule])
        camera = SimulatedCamera(with_beetles=args.serve)
        frames = camera.frames()
        print("The camera is simulated: drawn insects arrive on a drawn card. The model, the daemon and MQTT")
        print(f"are real. The threshold is {rule.count} whiteflies in 7 days.")
    print(flush=True)
    unwind_on_stop()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="trapwatch-demo-")))
        address = stack.enter_context(embedded_broker())
        hub = _serve_hub(stack, folder, address, args.port) if args.serve else None
        own = {"broker": str(address), "state_dir": str(folder / "trap"), "hub_key": hub and hub.key}
        settings = settings.model_copy(update=own)
        recogniser = stack.enter_context(Recogniser())
        outcome = run_chain(settings, frames, recogniser, report)
        if camera:
            print(f"Drawn on the simulated card: {list_counts(camera.drawn)}")
        if hub:
            from trapwatch_hub.demo import furnish

            stack.enter_context((farm := Farm(hub.key)).reporting_to(address))
            furnish(hub.database)
            print(
                f"\nThe hub shows this one as 'Live trap', beside {len(farm.traps)} with a simulated history."
            )
            print(_LESSON if camera else "")
            print(f"Open {hub.url} (Ctrl-C stops it, and nothing is kept)", flush=True)
            logging.getLogger("trapwatch_edge").setLevel(logging.WARNING)
            with suppress(KeyboardInterrupt):  # the trap stays up, to take the hub's corrections
                run_daemon(settings, _no_more_frames(), recogniser, report)
    return outcome.exit_code


class _Hub(NamedTuple):
    url: str
    database: "Database"
    key: str


def _serve_hub(stack: ExitStack, folder: Path, address: "BrokerAddress", port: int) -> _Hub:
    from trapwatch_core.protocol.listening import LOOPBACK, listen
    from trapwatch_hub.database import Database
    from trapwatch_hub.demo import printing_webhook
    from trapwatch_hub.intake.collector import Source
    from trapwatch_hub.orders import public_key
    from trapwatch_hub.server import Options, running_hub

    listener, location = stack.enter_context(listen(LOOPBACK, port)), str(folder / "hub.db")
    options = Options(destinations=stack.enter_context(printing_webhook(folder)))
    url = stack.enter_context(running_hub(location, Source(address), listener, options))
    database = stack.enter_context(closing(Database(location)))
    with database.reading() as db:
        return _Hub(url, database, public_key(db))


def _no_more_frames() -> Iterator[None]:
    while True:
        time.sleep(0.1)
        yield None
