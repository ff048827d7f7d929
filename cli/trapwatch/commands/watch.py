"""`trapwatch watch`: prints what traps publish."""

import argparse

from trapwatch.broker_flags import add_broker_flags, broker_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_broker_flags(parser)
    parser.add_argument("--json", action="store_true", help="print every message, one JSON object per line")


def run(args: argparse.Namespace) -> int:
    from trapwatch_edge.mqtt.subscriber import Narrator, as_json, listen

    address, login, prefix = broker_from(args)
    put_into_line = as_json if args.json else Narrator().describe
    for message in listen(address, prefix, login):
        if line := put_into_line(message):
            print(line, flush=True)
    return 0
