"""`trapwatch classify`: names the insect in each crop or close-up."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from trapwatch.arguments import add_model_flags
from trapwatch.batch import for_each


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "photos", nargs="*", type=Path, metavar="PHOTO_OR_FOLDER", help="or a CSV of path[,text]"
    )
    parser.add_argument("--text", default="", metavar="T", help="what was seen, for a model that reads text")
    add_model_flags(parser)


def run(args: Namespace) -> int:
    from trapwatch_core.errors import TrapwatchError
    from trapwatch_core.tables import read_table
    from trapwatch_core.vision.photos import expand_folders
    from trapwatch_edge.inference.recogniser import Recogniser

    if not args.photos and not args.text.strip():
        raise TrapwatchError("nothing to classify: give a photo, a folder, a CSV or --text")
    jobs: list[tuple[Path | None, str]] = [] if args.photos else [(None, args.text)]
    for source in expand_folders(args.photos):
        if source.suffix.lower() in (".csv", ".tsv"):
            if not (rows := read_table(source, ["path"])):
                raise TrapwatchError(f"{source}: has no rows under its header")
            jobs += [(row.photo if row["path"] else None, row["text"] or args.text) for row in rows]
        else:
            jobs.append((source, args.text))

    def classify(job: tuple[Path | None, str]) -> None:
        path, text = job
        naming = recogniser.classify(path, text)
        if args.json:
            scores = {label: round(score, 6) for label, score in naming.scores.items()}
            answer = {"label": naming.label, "confidence": round(naming.confidence, 6), "scores": scores}
            print(json.dumps({"path": path and str(path), **answer}), flush=True)
        else:
            print(f"{path or text}: {naming.label} ({naming.confidence:.0%})", flush=True)

    with Recogniser(args.model, args.backend, args.threads) as recogniser:
        if args.text and not recogniser.reads_text:
            raise TrapwatchError(f"the model {recogniser.model_id} reads no text: leave out --text")
        return for_each(jobs, classify)
