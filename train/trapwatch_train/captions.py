"""Describes photos with a vision-language model that sees their pixels, and never a name or label."""

import csv
import logging
import os
import shutil
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from tqdm import tqdm

from trapwatch_core.arrays import Pixels
from trapwatch_core.data.examples import Example, read_source
from trapwatch_core.errors import PhotoError, TrapwatchError
from trapwatch_core.tables import read_table
from trapwatch_core.vision.crops import whole_photo
from trapwatch_core.vision.photos import Photo, photos_in
from trapwatch_train.loop import device, half_type

log = logging.getLogger(__name__)

COLUMNS = ("path", "label", "split", "text", "group")


class Captioner:
    def __init__(self, name: str, prompt: str, max_tokens: int) -> None:
        self.name, self.prompt, self.max_tokens = name, prompt, max_tokens

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        import transformers

        transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        try:
            processor = transformers.AutoProcessor.from_pretrained(self.name)  # type: ignore[no-untyped-call]
            model: Any = transformers.AutoModelForImageTextToText.from_pretrained(self.name)
        except (OSError, ValueError) as error:
            raise TrapwatchError(
                f"cannot load '{self.name}' as a LLaVA-style model: choose another --model"
            ) from error
        if hasattr(processor.image_processor, "do_image_splitting"):
            processor.image_processor.do_image_splitting = (
                False  # 17 tiles of one insect cost 17 times as much
            )
        return processor, model.to(device(), half_type() or torch.float32)

    def __call__(self, picture: Pixels) -> str:
        processor, model = self._loaded
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": self.prompt}]}
        text = processor.apply_chat_template([turn], add_generation_prompt=True)
        inputs = processor(text=text, images=[Image.fromarray(picture)], return_tensors="pt").to(
            device(), model.dtype
        )
        tokens = model.generate(**inputs, max_new_tokens=self.max_tokens, do_sample=False)
        return " ".join(
            processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).split()
        )


def write_captions(data: Path, out: Path, describe: Callable[[Pixels], str]) -> int:
    """Write a CSV that training takes as it is. Returns how many photos could not be read."""
    is_unlabelled = data.is_dir() and all(path.parent == data for path in photos_in(data))
    examples = [Example(path, "") for path in photos_in(data)] if is_unlabelled else []
    examples = examples or read_source(data)
    if any(example.box for example in examples):
        raise TrapwatchError(f"{data}: holds frames with boxes, but captions are for photos of one insect")
    done, left_out = _resume(out), 0
    with out.open("a", encoding="utf-8", newline="") as file:
        for example in tqdm(
            [one for one in examples if one.path.resolve() not in done], "captions", mininterval=2
        ):
            try:
                # A spreadsheet would run a cell that starts like a formula.
                text = describe(whole_photo(Photo.open(example.path), 256)).lstrip("=+-@ ")
            except PhotoError as error:
                log.warning("%s; left out", error)
                left_out += 1
                continue
            path = os.path.relpath(example.path.resolve(), out.resolve().parent)
            csv.writer(file).writerow(["./" + path, example.label, example.split or "", text, example.group])
            file.flush()
    # Training looks for the roles beside the CSV.
    classes = (data if data.is_dir() else data.parent) / "classes.csv"
    if classes.is_file() and not out.with_name(classes.name).exists():
        shutil.copyfile(classes, out.with_name(classes.name))
    return left_out


def _resume(out: Path) -> set[Path]:
    """The photos that `out` already describes."""
    header = (",".join(COLUMNS) + "\r\n").encode()
    if not out.exists() or not out.stat().st_size:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(header)
    content = out.read_bytes()
    if not content.startswith(header):
        raise TrapwatchError(f"{out}: exists, and was not written by this command: choose another --out")
    os.truncate(out, content.rindex(b"\n") + 1)  # a kill may have cut the last row short
    return {row.photo.resolve() for row in read_table(out, ["path"])}
