"""`trapwatch hub`: stores what traps publish, and serves the dashboard."""

import argparse
import gc
import os
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from trapwatch.broker_flags import add_broker_flags, broker_from
from trapwatch.trap_flags import unwind_on_stop

if TYPE_CHECKING:
    from trapwatch_hub.intake.collector import Source

_EMBEDDED = "embedded"
_PASSWORD_VARIABLE, _DB_VARIABLE = "TRAPWATCH_HUB_PASSWORD", "TRAPWATCH_DB"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--db",
        metavar="URL",
        help=f"an SQLite file, or postgresql://USER@HOST/NAME (default: the variable {_DB_VARIABLE}, "
        "else ~/.local/share/trapwatch/hub.db)",
    )
    parser.add_argument("--host", default="127.0.0.1", help="where the pages listen (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8080, metavar="N", help="(default: %(default)s)")
    parser.add_argument(
        "--page-password-file",
        metavar="FILE",
        help=f"holds the pages' password (default: the variable {_PASSWORD_VARIABLE})",
    )
    parser.add_argument(
        "--share", metavar="NAME", help="this hub's own name among several that share a database and a broker"
    )
    add_broker_flags(parser)
    embedded = parser.add_argument_group(f"with --broker {_EMBEDDED}, the hub runs a broker of its own")
    embedded.add_argument("--broker-host", default="127.0.0.1", metavar="HOST", help="(default: %(default)s)")
    embedded.add_argument("--broker-port", type=int, default=1883, metavar="N", help="(default: %(default)s)")


def run(args: argparse.Namespace) -> int:
    from trapwatch_core.protocol.broker import read_password
    from trapwatch_core.protocol.listening import listen
    from trapwatch_hub.database import default_location
    from trapwatch_hub.server import running_hub

    password = read_password(args.page_password_file, _PASSWORD_VARIABLE)
    advice = f"give --page-password-file, or set {_PASSWORD_VARIABLE}"
    location = args.db or os.environ.get(_DB_VARIABLE) or default_location()
    unwind_on_stop()
    with ExitStack() as stack:
        listener = stack.enter_context(listen(args.host, args.port, password, advice))
        source = _source(args, stack)
        url = stack.enter_context(running_hub(location, source, listener, password))
        gc.freeze()  # else a quarter of a page's time goes on scanning the imports for garbage
        gc.set_threshold(20_000)
        print(f"The hub is at {url} and listens to {source.address}", flush=True)
        while True:
            time.sleep(1)


def _source(args: argparse.Namespace, stack: ExitStack) -> "Source":
    from trapwatch_core.errors import TrapwatchError
    from trapwatch_core.protocol.broker import read_password
    from trapwatch_core.protocol.embedded_broker import embedded_broker
    from trapwatch_hub.intake.collector import Source

    if args.broker == _EMBEDDED:
        if args.share:
            raise TrapwatchError("--share needs a broker with MQTT 5, such as mosquitto")
        password = read_password(args.password_file)
        args.broker = str(stack.enter_context(embedded_broker(args.broker_host, args.broker_port, password)))
        args.username = args.username or "hub"
    return Source(*broker_from(args), share=args.share)
