"""The `trapwatch` command. Only the chosen command's module is imported, so that it starts fast."""

import argparse
import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence

COMMANDS = {
    "demo": "run the whole chain on this machine, with an embedded broker",
    "detect": "find and name the insects in photos",
    "classify": "name the insect in each crop or close-up",
    "run": "watch a trap, count each insect once and publish over MQTT",
    "watch": "print what traps publish",
    "hub": "store what traps publish, and serve the dashboard",
    "doctor": "check a trap's set-up, and say what to fix",
    "bench": "time a bundle on this device",
    "teach": "turn labelled photos into a checked bundle",
    "train": "train a model",
    "distill": "train a small classifier on what large ones have learnt",
    "caption": "describe photos, blind to their labels",
    "evaluate": "score a model, and write a report",
    "explain": "show where an MMFGT model looks",
    "export": "turn training runs into a checked bundle",
}
EXTRA_THAT_INSTALLS = {
    "amqtt": "demo",
    "cv2": "video",
    "tokenizers": "text",
    **dict.fromkeys(
        ("alembic", "apprise", "fastapi", "fastapi_offline", "jinja2", "starlette", "sqlalchemy", "uvicorn"),
        "hub",
    ),
    "pg8000": "postgres",
    **dict.fromkeys(
        (
            "matplotlib",
            "onnx",
            "safetensors",
            "sklearn",
            "transformers",
            "torch",
            "torchvision",
            "tqdm",
        ),
        "train",
    ),
}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="trapwatch", description="Counts the insects on a camera trap.")
    if "--version" in argv:  # looking it up would slow down every start
        from importlib.metadata import version

        parser.add_argument("--version", action="version", version=f"trapwatch {version('trapwatch')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if argv and argv[0] == name:
            command = importlib.import_module(f"trapwatch.commands.{name}")
            command.add_arguments(subparser)
            subparser.set_defaults(command=command)
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(sys.argv[1:] if argv is None else argv)
    from trapwatch_core.errors import TrapwatchError

    if isinstance(sys.stdout, io.TextIOWrapper):  # a name in another script must not stop a batch
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    for package in ("trapwatch", "trapwatch_hub", "trapwatch_edge", "trapwatch_export", "trapwatch_train"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        return int(args.command.run(args))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `trapwatch detect --json | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except ModuleNotFoundError as error:
        if error.name not in EXTRA_THAT_INSTALLS:
            raise
        extra = EXTRA_THAT_INSTALLS[error.name]
        report(f"this needs the '{extra}' extra: run pip install '.[{extra}]' in the trapwatch folder")
    except TrapwatchError as error:
        report(error)
    except MemoryError:
        report("out of memory")
    except OSError as error:
        report(f"{error.filename}: {error.strerror}" if error.filename else error)
    return 1


def report(problem: object) -> None:
    print(f"trapwatch: {' '.join(str(problem).splitlines())}", file=sys.stderr)
