"""`trapwatch detect`: finds and names the insects in photos."""

import json
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from trapwatch.arguments import add_model_flags, fraction
from trapwatch.batch import for_each, picture_paths


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("photos", nargs="+", type=Path, metavar="PHOTO_OR_FOLDER")
    parser.add_argument("--min-score", type=fraction, metavar="S", help="default: the bundle's own")
    parser.add_argument("--save", type=Path, metavar="DIR", help="write annotated pictures here")
    add_model_flags(parser).add_argument("--csv", action="store_true", help="print path,label,count")


def run(args: Namespace) -> int:
    from trapwatch_core.tables import csv_text
    from trapwatch_core.vision.photos import Photo, expand_folders
    from trapwatch_edge.inference.annotate import annotate
    from trapwatch_edge.inference.recogniser import Recogniser

    paths = expand_folders(args.photos)
    pictures = picture_paths(paths, args.save) if args.save else {}

    def print_csv(rows: list[tuple[object, ...]]) -> None:
        print(csv_text(rows).replace("\r\n", "\n"), end="", flush=True)

    def detect(path: Path) -> None:
        photo = Photo.open(path)
        insects = recogniser.detect(photo, args.min_score)
        counts = dict(Counter(insect.label for insect in insects).most_common())
        if args.json:
            rows = [
                {
                    "box": [round(value, 1) for value in insect.box],
                    "score": round(insect.score, 4),
                    "label": insect.label,
                    "confidence": round(insect.confidence, 4),
                }
                for insect in insects
            ]
            frame = {"path": str(path), "width": photo.width, "height": photo.height}
            print(json.dumps({**frame, "insects": rows, "counts": counts}), flush=True)
        elif args.csv:  # zeros too, so that an empty card differs from one that could not be read
            labels = [label for label, role in recogniser.roles.items() if role != "debris"]
            print_csv([(str(path), label, counts.get(label, 0)) for label in labels])
        else:
            summary = ", ".join(f"{count} {label}" for label, count in counts.items())
            print(f"{path}: {summary or 'no insects'}", flush=True)
        if args.save:
            pictures[path].parent.mkdir(parents=True, exist_ok=True)
            annotate(photo, insects, recogniser.roles).save(pictures[path], quality=90)

    with Recogniser(args.model, args.backend, args.threads) as recogniser:
        if args.csv:
            print_csv([("path", "label", "count")])
        return for_each(paths, detect)
