"""`trapwatch hub`: stores what traps publish, and serves the dashboard."""

import argparse
import gc
import os
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from trapwatch.broker_flags import add_broker_flags, broker_from
from trapwatch.trap_flags import unwind_on_stop

if TYPE_CHECKING:
    from trapwatch_core.protocol.listening import Certificate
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
    parser.add_argument(
        "--tls-cert", metavar="FILE", help="a PEM certificate, for the pages and an embedded broker"
    )
    parser.add_argument("--tls-key", metavar="FILE", help="its key (default: it is in that file too)")
    parser.add_argument(
        "--notify-file", type=Path, metavar="FILE", help="one Apprise URL a line, to send alerts to"
    )
    parser.add_argument("--url", help="where people reach the pages, for links in messages")
    summary = "for photos and unreviewed crops; the oldest go first (default: 20)"
    parser.add_argument("--picture-quota-gb", type=float, default=20, metavar="GB", help=summary)
    add_broker_flags(parser)
    embedded = parser.add_argument_group(f"with --broker {_EMBEDDED}, the hub runs a broker of its own")
    embedded.add_argument("--broker-host", default="127.0.0.1", metavar="HOST", help="(default: %(default)s)")
    embedded.add_argument("--broker-port", type=int, metavar="N", help="(default: 1883, or 8883 with TLS)")


def run(args: argparse.Namespace) -> int:
    from trapwatch_core.errors import TrapwatchError
    from trapwatch_core.protocol.broker import read_password
    from trapwatch_core.protocol.listening import Certificate, listen
    from trapwatch_hub.database import default_location
    from trapwatch_hub.notifications.destinations import read_file
    from trapwatch_hub.server import Options, running_hub

    password = read_password(args.page_password_file, _PASSWORD_VARIABLE)
    if args.page_password_file and not (password or "").strip():
        raise TrapwatchError("the file of --page-password-file is empty: put the pages' password in it")
    if args.tls_key and not args.tls_cert:
        raise TrapwatchError("--tls-key needs --tls-cert")
    if not args.picture_quota_gb > 0:
        raise TrapwatchError("--picture-quota-gb must be more than 0")
    if args.url and not args.url.startswith(("http://", "https://")):
        raise TrapwatchError("--url starts with http:// or https://")
    if certificate := args.tls_cert and Certificate(args.tls_cert, args.tls_key):
        certificate.context()
    destinations = read_file(args.notify_file) if args.notify_file else ()
    options = Options(password, certificate, args.url, destinations, args.picture_quota_gb)
    advice = f"give --page-password-file, or set {_PASSWORD_VARIABLE}"
    location = args.db or os.environ.get(_DB_VARIABLE) or default_location()
    unwind_on_stop()
    with ExitStack() as stack:
        listener = stack.enter_context(listen(args.host, args.port, password, advice))
        source = _source(args, certificate, stack)
        url = stack.enter_context(running_hub(location, source, listener, options))
        gc.freeze()  # else a quarter of a page's time goes on scanning the imports for garbage
        gc.set_threshold(20_000)
        print(f"The hub is at {url} and listens to {source.for_traps or source.address}", flush=True)
        while True:
            time.sleep(1)


def _source(args: argparse.Namespace, certificate: "Certificate | None", stack: ExitStack) -> "Source":
    from trapwatch_core.errors import TrapwatchError
    from trapwatch_core.protocol.broker import BrokerAddress, read_password
    from trapwatch_core.protocol.embedded_broker import embedded_broker
    from trapwatch_hub.intake.collector import Source

    if args.broker != _EMBEDDED:
        return Source(*broker_from(args), share=args.share)
    if args.share:
        raise TrapwatchError("--share needs a broker with MQTT 5, such as mosquitto")
    password = read_password(args.password_file)
    if args.password_file and not (password or "").strip():
        raise TrapwatchError("the file of --password-file is empty: put the traps' password in it")
    if certificate and args.broker_port == 0:
        raise TrapwatchError("with --tls-cert, --broker-port cannot be 0")
    port = (8883 if certificate else 1883) if args.broker_port is None else args.broker_port
    address = stack.enter_context(embedded_broker(args.broker_host, port, password, certificate))
    args.broker, args.username = str(address), args.username or ("hub" if password else None)
    for_traps = BrokerAddress(args.broker_host, port or address.port, bool(certificate))
    return Source(*broker_from(args), for_traps=for_traps)
