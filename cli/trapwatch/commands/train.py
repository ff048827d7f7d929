"""`trapwatch train`: trains one model into a run folder."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path

from trapwatch.arguments import (
    absolute,
    add_label_flags,
    add_partly_boxed,
    add_run_flags,
    add_side,
    add_student_flags,
    bundle_or_run,
    positive,
)


def add_arguments(parser: ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", required=True, metavar="MODEL")

    def add_kind(name: str, summary: str) -> ArgumentParser:
        # A flag that is not given stays absent, so the default lives in the model's settings alone.
        kind = kinds.add_parser(name, help=summary, description=summary, argument_default=SUPPRESS)
        kind.add_argument("data", nargs="+", type=absolute, metavar="DATA")
        add_run_flags(kind)
        return kind

    finder = add_kind("finder", "learn to find insects, from frames with boxes")
    add_partly_boxed(finder)
    finder.add_argument(
        "--paste", action="append", type=absolute, metavar="CROPS", help="insects to paste in"
    )
    start = finder.add_mutually_exclusive_group()
    start.add_argument(
        "--base", type=bundle_or_run, metavar="M", help="bundle or run to fine-tune (default: the starter)"
    )
    start.add_argument("--from-scratch", action="store_true", help="start from the pretrained backbone alone")

    def add_naming_kind(name: str, summary: str) -> ArgumentParser:
        kind = add_kind(name, f"{summary}, from class folders, a CSV or frames with boxes")
        add_label_flags(kind)
        return kind

    def add_paper_flags(kind: ArgumentParser) -> None:
        add_side(kind)
        kind.add_argument("--recipe", choices=["paper"], help="start from the paper's settings")
        kind.add_argument("--epochs", type=positive, metavar="N")
        kind.add_argument("--trainable-blocks", type=int, metavar="N", help="counted from the backbone's end")
        kind.add_argument("--text-model", metavar="NAME", help="a Hugging Face name, or a folder")

    add_kind("rcnn", "train Faster R-CNN on ResNet-18 to find insects, for the workstation")

    summary = "fit the embedder that `teach` uses; examples of the data's classes go with it"
    embedder = kinds.add_parser("embedder", help=summary, description=summary, argument_default=SUPPRESS)
    embedder.add_argument("data", nargs="+", type=absolute, metavar="DATA")
    embedder.add_argument("--out", type=Path, required=True, metavar="RUN")
    embedder.add_argument(
        "--unlabelled", action="append", type=absolute, metavar="DATA", help="only to learn from"
    )
    embedder.add_argument("--rename", action="append", metavar="OLD=NEW")
    embedder.add_argument("--credit", dest="credits", action="append", metavar="TEXT")

    add_student_flags(add_naming_kind("classifier", "train the trap's small classifier"))

    mmfgt = add_naming_kind("mmfgt", "train the fine-grained image and text transformer")
    add_paper_flags(mmfgt)
    mmfgt.add_argument(
        "--backbone", dest="backbones", action="append", metavar="NAME", help="a timm or SigLIP model"
    )
    mmfgt.add_argument("--crops", type=int, choices=[1, 2], help="2 also looks at the middle, enlarged")
    mmfgt.add_argument("--parts", choices=["none", "only", "beside"], help="what the last block sees")
    mmfgt.add_argument(
        "--description-attention", action="store_true", help="image parts attend to descriptions"
    )
    mmfgt.add_argument(
        "--unlabelled", action="append", type=absolute, metavar="PHOTOS", help="to self-supervise on"
    )
    mmfgt.add_argument("--self-supervised-steps", type=int, metavar="N")
    mmfgt.add_argument("--self-supervised-rate", type=float, metavar="RATE")
    mmfgt.add_argument("--region-matching", action="store_true", help="add EsViT's loss to self-supervision")
    mmfgt.add_argument("--views", type=positive, metavar="N", help="cached views of each photo")
    mmfgt.add_argument("--cache", type=absolute, metavar="DIR", help="share frozen features between runs")

    fusion = add_naming_kind("fusion", "train ResNet and a text model, and fuse their scores")
    add_paper_flags(fusion)
    fusion.add_argument("--backbone", metavar="NAME", help="a timm model")
    fusion.add_argument("--fuser", choices=["weighted-average", "linear-regression", "random-forest"])


def run(args: Namespace) -> int:
    from trapwatch_train.kinds import train

    train({key: value for key, value in vars(args).items() if key not in ("command", "out")}, args.out)
    if args.kind == "rcnn":
        print(f"Trained. Next: trapwatch evaluate {args.out} DATA")
    else:
        ending = "npz" if args.kind == "embedder" else "trapmodel"
        print(f"Trained. Next: trapwatch export {args.out} --out NAME.{ending}")
    return 0
