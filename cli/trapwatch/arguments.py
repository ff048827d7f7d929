"""Flags and value checks that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path


def add_model_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--model", type=Path, metavar="M", help="a .trapmodel file (default: the starter)")
    parser.add_argument("--backend", choices=("auto", "onnxruntime", "tensorrt"), default="auto")
    parser.add_argument("--threads", type=positive, metavar="N", help="CPU threads (default: all, up to 8)")
    parser.add_argument("--json", action="store_true", help="print one JSON object per line")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number of at least 1, got '{text}'")
    return int(text)


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise ArgumentTypeError(f"expected a number from 0 to 1, got '{text}'")
    return float(text)
