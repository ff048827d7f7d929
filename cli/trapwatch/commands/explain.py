"""`trapwatch explain`: draws an MMFGT model's attention and selected parts on photos."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from trapwatch.batch import for_each, picture_paths


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="RUN")
    parser.add_argument("photos", nargs="+", type=Path, metavar="PHOTO_OR_FOLDER")
    parser.add_argument("--save", type=Path, required=True, metavar="DIR", help="write the pictures here")


def run(args: Namespace) -> int:
    from trapwatch_core.errors import TrapwatchError
    from trapwatch_core.vision.crops import whole_photo
    from trapwatch_core.vision.photos import Photo, expand_folders
    from trapwatch_train.kinds import load_run
    from trapwatch_train.mmfgt.overlay import overlay
    from trapwatch_train.mmfgt.parts import PartTransformer

    model, _ = load_run(args.model)
    towers = [part for part in model.network.modules() if isinstance(part, PartTransformer)]
    if not towers:
        raise TrapwatchError(f"{args.model}: only MMFGT on a vision transformer has attention to show")
    paths = expand_folders(args.photos)
    pictures = picture_paths(paths, args.save)

    def explain(path: Path) -> None:
        picture = whole_photo(Photo.open(path), model.side)
        pictures[path].parent.mkdir(parents=True, exist_ok=True)
        overlay(towers, picture).save(pictures[path], quality=90)
        print(pictures[path], flush=True)

    return for_each(paths, explain)
