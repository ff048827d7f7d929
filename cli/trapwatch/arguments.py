"""Flags and value checks that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError, _MutuallyExclusiveGroup
from pathlib import Path


def add_model_flags(parser: ArgumentParser) -> _MutuallyExclusiveGroup:
    """Returns the group of output formats."""
    summary = "a .trapmodel file, 'starter' (the default) or 'starter-fast'"
    parser.add_argument("--model", type=Path, metavar="M", help=summary)
    parser.add_argument("--backend", choices=("auto", "onnxruntime", "tensorrt"), default="auto")
    parser.add_argument("--threads", type=positive, metavar="N", help="CPU threads (default: all, up to 8)")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print one JSON object per line")
    return formats


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number of at least 1, got '{text}'")
    return int(text)


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise ArgumentTypeError(f"expected a number from 0 to 1, got '{text}'")
    return float(text)


def absolute(text: str) -> Path:
    """Settings are saved with a run, and must hold from any folder."""
    return Path(text).resolve()


def bundle_or_run(text: str) -> Path:
    """Absolute, unless it is the name of a bundle in the package."""
    from trapwatch_core.model.bundle import is_shipped

    return Path(text) if is_shipped(text) else absolute(text)


def add_run_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="RUN", help="give it again to resume")
    parser.add_argument("--steps", type=positive, metavar="N", help="default: to suit the data")
    parser.add_argument("--batch-size", type=positive, metavar="N")
    parser.add_argument("--learning-rate", type=float, metavar="RATE")
    parser.add_argument("--seed", type=int, metavar="N")
    parser.add_argument("--credit", dest="credits", action="append", metavar="TEXT", help="whose data it is")


def add_label_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--classes", type=absolute, metavar="CSV", help="label,role[,description]")
    parser.add_argument("--rename", action="append", metavar="OLD=NEW", help="give a label another name")
    parser.add_argument("--hold-back", type=fraction, metavar="SHARE", help="to judge on (default: 0.15)")


def add_partly_boxed(parser: ArgumentParser) -> None:
    summary = "more frames, in which only some kinds of insect have boxes"
    parser.add_argument("--partly-boxed", action="append", type=absolute, metavar="DATA", help=summary)


def add_side(parser: ArgumentParser) -> None:
    parser.add_argument("--side", type=positive, metavar="PIXELS", help="of the network's input")


def add_student_flags(parser: ArgumentParser) -> None:
    add_side(parser)
    add_partly_boxed(parser)
    parser.add_argument("--backbone", metavar="NAME", help="a timm model, or 'plain' for the fastest")
    summary = "bundle or run whose false finds teach debris (default: the starter)"
    parser.add_argument("--finder", type=bundle_or_run, metavar="M", help=summary)
