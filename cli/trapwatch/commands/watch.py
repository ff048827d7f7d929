"""`trapwatch watch`: prints what traps publish."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--broker", required=True, metavar="mqtt://HOST:PORT", help="where the traps publish")
    parser.add_argument(
        "--topic-prefix", metavar="PREFIX", help="as in the traps' settings (default: trapwatch)"
    )
    parser.add_argument("--json", action="store_true", help="print every message, one JSON object per line")


def run(args: argparse.Namespace) -> int:
    from trapwatch_edge.broker import BrokerAddress
    from trapwatch_edge.settings import load_settings
    from trapwatch_edge.subscriber import Narrator, as_json, listen

    settings = load_settings(None, {"broker": args.broker, "topic_prefix": args.topic_prefix})
    put_into_line = as_json if args.json else Narrator().describe
    for message in listen(BrokerAddress.parse(args.broker), settings.topic_prefix):
        if line := put_into_line(message):
            print(line, flush=True)
    return 0
