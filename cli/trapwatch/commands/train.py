"""`trapwatch train`: trains one model into a run folder."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path

from trapwatch.arguments import positive


def _absolute(text: str) -> Path:
    """Settings are saved with the run, and must hold from any folder."""
    return Path(text).resolve()


def add_arguments(parser: ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", required=True, metavar="MODEL")

    def add_kind(name: str, summary: str) -> ArgumentParser:
        # A flag that is not given stays absent, so the default lives in the model's settings alone.
        kind = kinds.add_parser(name, help=summary, description=summary, argument_default=SUPPRESS)
        kind.add_argument("data", nargs="+", type=_absolute, metavar="DATA")
        kind.add_argument("--out", type=Path, required=True, metavar="RUN", help="give it again to resume")
        kind.add_argument("--steps", type=positive, metavar="N", help="default: to suit the data")
        kind.add_argument("--batch-size", type=positive, metavar="N")
        kind.add_argument("--learning-rate", type=float, metavar="RATE")
        kind.add_argument("--seed", type=int, metavar="N")
        kind.add_argument(
            "--credit", dest="credits", action="append", metavar="TEXT", help="whose data it is"
        )
        return kind

    def add_partly_boxed(kind: ArgumentParser) -> None:
        summary = "more frames, in which only some kinds of insect have boxes"
        kind.add_argument("--partly-boxed", action="append", type=_absolute, metavar="DATA", help=summary)

    finder = add_kind("finder", "learn to find insects, from frames with COCO or YOLO boxes")
    add_partly_boxed(finder)
    finder.add_argument(
        "--paste", action="append", type=_absolute, metavar="CROPS", help="insects to paste in"
    )
    start = finder.add_mutually_exclusive_group()
    start.add_argument(
        "--base", type=_absolute, metavar="M", help="bundle to fine-tune (default: the starter)"
    )
    start.add_argument("--from-scratch", action="store_true")

    classifier = add_kind("classifier", "learn to name crops, from class folders, a CSV or frames with boxes")
    add_partly_boxed(classifier)
    classifier.add_argument("--classes", type=_absolute, metavar="CSV", help="label,role for each class")
    classifier.add_argument("--rename", action="append", metavar="OLD=NEW", help="give a label another name")
    classifier.add_argument("--backbone", metavar="NAME", help="a timm model, or 'plain' for the fastest")
    classifier.add_argument("--side", type=positive, metavar="PIXELS", help="default: to suit the crops")
    summary = "bundle or run whose false finds teach debris (default: the starter)"
    classifier.add_argument("--finder", type=_absolute, metavar="M", help=summary)


def run(args: Namespace) -> int:
    from trapwatch_train.runs import parse

    given = {key: value for key, value in vars(args).items() if key not in ("command", "out")}
    if args.kind == "finder":
        from trapwatch_train.finder.training import FinderSettings, train_finder

        train_finder(parse(FinderSettings, given), args.out)
    else:
        from trapwatch_train.classifier.training import ClassifierSettings, train_classifier

        train_classifier(parse(ClassifierSettings, given), args.out)
    print(f"Trained. Next: trapwatch export {args.out} --out NAME.trapmodel")
    return 0
