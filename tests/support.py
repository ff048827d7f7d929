"""What tests in several folders share."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parent.parent


def need(present, what_is_missing):
    """Skip a test that lacks a part, except in CI, where nothing may be missing."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(what_is_missing)


def trapwatch(*arguments, timeout=120, **options):
    """Run the command as a user would. It may fail, but never with a traceback."""
    command = [sys.executable, "-m", "trapwatch", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result


def assert_builds_in_tensorrt(rtx, bundle):
    """Every graph of a bundle, through the product's own builder."""
    from trapwatch_edge.inference.engines import build_engine
    from trapwatch_edge.inference.naming import classifier_shapes
    from trapwatch_edge.inference.recogniser import FINDER_SHAPES, VERIFIER_SHAPES

    finder, classifier = bundle.manifest.finder, bundle.manifest.classifier
    for part, shapes in (
        (finder, FINDER_SHAPES),
        (finder.verifier, VERIFIER_SHAPES),
        *((part, classifier_shapes(part)) for part in classifier.with_bases()),
    ):
        for name in part.graphs.values() if part else ():
            if b"DynamicQuantizeLinear" in bundle.files[name]:
                continue  # MMFGT's INT8 graph is for the CPU alone
            assert len(build_engine(rtx, rtx.Logger(rtx.Logger.ERROR), bundle.files[name], shapes)) > 1000


def json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def unpack_released(name, target):
    """A file as an earlier release wrote it."""
    target.write_bytes(gzip.decompress((REPOSITORY / "tests" / "released" / f"{name}.gz").read_bytes()))
    return target
