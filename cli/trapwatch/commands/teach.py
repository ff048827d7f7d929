"""`trapwatch teach`: labelled photos in, checked bundle out."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path

from trapwatch.arguments import absolute, add_label_flags, bundle_or_run, positive


def add_arguments(parser: ArgumentParser) -> None:
    parser.argument_default = SUPPRESS
    summary = "class folders, a CSV of path,label, or frames with boxes"
    parser.add_argument("data", nargs="+", type=absolute, metavar="DATA", help=summary)
    summary = "the .trapmodel file to write; give it again to resume"
    parser.add_argument("--out", type=Path, required=True, metavar="M", help=summary)
    summary = "add the classes to this bundle, or to the 'starter', instead of starting anew"
    parser.add_argument("--base", type=bundle_or_run, metavar="M", help=summary)
    add_label_flags(parser)
    summary = "crops from the trap with no label, to learn from too"
    parser.add_argument("--unlabelled", action="append", type=absolute, metavar="CROPS", help=summary)
    parser.add_argument("--credit", dest="credits", action="append", metavar="TEXT", help="whose data it is")
    parser.add_argument("--teacher", metavar="NAME", help="a timm vision transformer (default: a DINOv2)")
    parser.add_argument("--steps", type=positive, metavar="N", help="default: to suit the data")
    parser.add_argument("--seed", type=int, metavar="N")
    parser.add_argument("--keep-runs", action="store_true", default=False, help="leave them in M.runs")


def run(args: Namespace) -> int:
    from trapwatch_export.teaching import TeachSettings, teach
    from trapwatch_train.runs import parse

    fields = {key: value for key, value in vars(args).items() if key not in ("command", "out", "keep_runs")}
    verdict = teach(parse(TeachSettings, fields), args.out, args.keep_runs)
    print(*verdict.summary(), f"Wrote {args.out} and {args.out.with_suffix('.html')}", sep="\n")
    return 0
