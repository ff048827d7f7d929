"""`trapwatch evaluate`: scores a model on photos that it has not learnt from."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="RUN_OR_BUNDLE")
    parser.add_argument("data", type=Path, metavar="DATA", help="its test split is used, if it has one")
    parser.add_argument("--out", type=Path, default=Path("report.html"), metavar="HTML")
    parser.add_argument("--no-text", action="store_true", help="judge on the photos alone, as on a trap")
    parser.add_argument(
        "--rename", action="append", default=[], metavar="OLD=NEW", help="a label of the data"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object per line")


def run(args: Namespace) -> int:
    from trapwatch_export import judging
    from trapwatch_train.data.examples import renaming
    from trapwatch_train.evaluation.report import write_report

    if judging.is_finder(args.model):
        score = judging.judge_finder(args.model, args.data)
        line = f"AP50 {score.ap50:.3f}, recall {score.recall:.3f}, precision {score.precision:.3f}"
        print(json.dumps(asdict(score)) if args.json else f"{line}, count error {score.count_error:.1%}")
        return 0
    outcome = judging.judge_naming(args.model, args.data, renaming(args.rename), not args.no_text)
    write_report(outcome, f"{args.model.resolve().name} on {args.data.resolve().name}", args.out)
    for task, m in outcome.metrics().items():
        line = f"{task}: {m.accuracy:.1%} of {m.photos} right ({m.accuracy_low:.1%} to {m.accuracy_high:.1%})"
        print(json.dumps({"task": task, **asdict(m)}) if args.json else f"{line}, F1 {m.f1:.3f}")
    if not args.json:
        print(f"Wrote {args.out}")
    return 0
