"""`trapwatch export`: turns training runs into a checked bundle."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="a finder's run, a classifier's, or both"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="M", help="the .trapmodel file to write")
    parser.add_argument("--base", type=Path, metavar="M", help="gives the other part (default: the starter)")


def run(args: Namespace) -> int:
    from trapwatch_export.bundling import export_bundle

    export_bundle(args.runs, args.out, args.base)
    print(f"Wrote {args.out} ({args.out.stat().st_size / 1e6:.1f} MB)")
    return 0
