"""`trapwatch doctor`: checks a trap's set-up, and says what to fix."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from trapwatch.trap_flags import add_trap_flags, settings_from, unwind_on_stop


def add_arguments(parser: ArgumentParser) -> None:
    add_trap_flags(parser)
    parser.add_argument(
        "--preview",
        type=Path,
        default=Path("trapwatch-preview.annotated.jpg"),
        metavar="FILE",
        help="where to save what the trap sees (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object per check")


def run(args: Namespace) -> int:
    from trapwatch_edge.tools.doctor import examine

    unwind_on_stop()
    has_failed = False
    for finding in examine(settings_from(args), args.preview):
        has_failed |= finding.status == "failed"
        fix = f"\n{'':21}fix: {finding.fix}" if finding.fix else ""
        line = f"{finding.status:<9}{finding.check:<12}{finding.detail}{fix}"
        print(json.dumps(finding._asdict()) if args.json else line, flush=True)
    return int(has_failed)
