"""`trapwatch evaluate`: scores a model on photos that it has not learnt from."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="RUN_OR_BUNDLE", help="or 'starter'")
    summary = "frames with boxes, a CSV of path,label,count, or crops; its test split is used, if it has one"
    parser.add_argument("data", type=Path, metavar="DATA", help=summary)
    parser.add_argument("--out", type=Path, default=Path("report.html"), metavar="HTML")
    parser.add_argument("--no-text", action="store_true", help="judge on the photos alone, as on a trap")
    parser.add_argument("--crops", action="store_true", help="judge only the naming of the boxed insects")
    parser.add_argument(
        "--rename", action="append", default=[], metavar="OLD=NEW", help="a label of the data"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object per line")


def run(args: Namespace) -> int:
    from trapwatch_core.model.bundle import is_run

    title = f"{args.model.absolute().name} on {args.data.resolve().name}"
    if is_run(args.model) or args.crops or not _judge_frames(args, title):
        _judge_parts(args, title)
    return 0


def _judge_frames(args: Namespace, title: str) -> bool:
    """As the trap runs a bundle. Returns False if the data are crops."""
    from trapwatch_core.data.counts import read_counts
    from trapwatch_core.data.frames import frames_to_judge
    from trapwatch_core.model.labels import renaming
    from trapwatch_edge.inference.recogniser import Recogniser
    from trapwatch_edge.tools.evaluation import comparison, report

    frames = frames_to_judge(args.data)
    counts = [] if frames else read_counts(args.data)
    if not frames and not counts:
        return False
    with Recogniser(args.model) as recogniser:
        if frames:
            compared = comparison.compare_boxes(recogniser, frames, renaming(args.rename))
        else:
            compared = comparison.compare_counts(recogniser, counts, renaming(args.rename))
    report.write_report(compared, recogniser.roles, title, args.out)
    tallies = comparison.totals(compared)
    if args.json:
        for label, tally in tallies.items():
            print(json.dumps({"label": label, "frames": len(compared), **report.figures(tally)}))
        return True
    rows = report.table(tallies)
    width = max(len(row[0]) for row in rows)
    for label, *cells, error in rows:
        print(label.ljust(width), *(cell.rjust(8) for cell in cells), error.rjust(12))
    print(f"Wrote {args.out}, with the worst of {len(compared)} frames")
    return True


def _judge_parts(args: Namespace, title: str) -> None:
    """A finder alone, or a classifier alone."""
    from trapwatch_core.model.labels import renaming
    from trapwatch_export import judging
    from trapwatch_train.evaluation.report import write_report

    if judging.is_finder(args.model):
        score = judging.judge_finder(args.model, args.data)
        line = f"AP50 {score.ap50:.3f}, recall {score.recall:.3f}, precision {score.precision:.3f}"
        print(json.dumps(asdict(score)) if args.json else f"{line}, count error {score.count_error:.1%}")
        return
    outcome = judging.judge_naming(args.model, args.data, renaming(args.rename), not args.no_text)
    write_report(outcome, title, args.out)
    for task, m in outcome.metrics().items():
        line = f"{task}: {m.accuracy:.1%} of {m.photos} right ({m.accuracy_low:.1%} to {m.accuracy_high:.1%})"
        print(json.dumps({"task": task, **asdict(m)}) if args.json else f"{line}, F1 {m.f1:.3f}")
    if not args.json:
        print(f"Wrote {args.out}")
