"""`trapwatch teach`: labelled photos in, a bundle and its report out."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    summary = "class folders, a CSV of path,label, or frames with boxes"
    parser.add_argument("data", nargs="+", type=Path, metavar="DATA", help=summary)
    parser.add_argument("--out", type=Path, required=True, metavar="M", help="the .trapmodel file to write")
    summary = "add the classes to this bundle, or to the 'starter', instead of starting anew"
    parser.add_argument("--base", type=Path, metavar="M", help=summary)
    parser.add_argument("--classes", type=Path, metavar="CSV", help="label,role")
    summary = "give a label another name"
    parser.add_argument("--rename", action="append", default=[], metavar="OLD=NEW", help=summary)
    parser.add_argument("--credit", action="append", default=[], metavar="TEXT", help="whose data it is")


def run(args: Namespace) -> int:
    from trapwatch_edge.tools.teaching.teach import teach

    verdict = teach(args.data, args.out, args.base, args.classes, args.rename, args.credit)
    print(*verdict.summary(), f"Wrote {args.out} and {args.out.with_suffix('.html')}", sep="\n")
    return 0
