"""`trapwatch run`: the daemon."""

import argparse

from trapwatch.main import report
from trapwatch.trap_flags import add_trap_flags, settings_from, unwind_on_stop


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_trap_flags(parser)


def run(args: argparse.Namespace) -> int:
    from trapwatch_edge.daemon import frames_of, run_daemon
    from trapwatch_edge.updates.model import load_at_start

    unwind_on_stop()
    settings = settings_from(args)
    frames = frames_of(settings)
    with load_at_start(settings) as recogniser:
        outcome = run_daemon(settings, frames, recogniser, report, args.config)
    print(outcome)
    return outcome.exit_code
