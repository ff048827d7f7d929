"""`trapwatch classify`: names the insect in each crop or close-up."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from trapwatch.arguments import add_model_flags
from trapwatch.batch import for_each


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "photos", nargs="+", type=Path, metavar="PHOTO_OR_FOLDER", help="or a CSV of path[,text]"
    )
    add_model_flags(parser)


def run(args: Namespace) -> int:
    from trapwatch_core.photos import expand_folders
    from trapwatch_core.tables import read_table
    from trapwatch_edge.recogniser import Recogniser

    paths = []
    for source in expand_folders(args.photos):
        is_table = source.suffix.lower() in (".csv", ".tsv")
        paths += [row.photo for row in read_table(source, ["path"])] if is_table else [source]

    def classify(path: Path) -> None:
        naming = recogniser.classify(path)
        if args.json:
            scores = {label: round(score, 6) for label, score in naming.scores.items()}
            answer = {"label": naming.label, "confidence": round(naming.confidence, 6), "scores": scores}
            print(json.dumps({"path": str(path), **answer}), flush=True)
        else:
            print(f"{path}: {naming.label} ({naming.confidence:.0%})", flush=True)

    with Recogniser(args.model, args.backend, args.threads) as recogniser:
        return for_each(paths, classify)
