"""`trapwatch caption`: describes photos, blind to their labels."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from trapwatch.arguments import positive


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="class folders, a CSV, or a folder of photos")
    parser.add_argument("--out", type=Path, required=True, metavar="CSV", help="give it again to resume")
    model = "HuggingFaceTB/SmolVLM-256M-Instruct"
    parser.add_argument("--model", default=model, metavar="NAME", help=f"LLaVA-style (default: {model})")
    parser.add_argument("--prompt", default="Describe the animal in this picture.", metavar="TEXT")
    parser.add_argument("--max-tokens", type=positive, default=64, metavar="N")


def run(args: Namespace) -> int:
    from trapwatch_train.captions import Captioner, write_captions

    left_out = write_captions(args.data, args.out, Captioner(args.model, args.prompt, args.max_tokens))
    print(f"Wrote {args.out}. Its text is model-written.")
    return 1 if left_out else 0
