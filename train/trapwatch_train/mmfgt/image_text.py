"""A model such as SigLIP 2, whose image and text features share one space."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from trapwatch_core.data.classes import Class
from trapwatch_core.errors import TrapwatchError
from trapwatch_train.loop import is_leader

_CONFIG_FOLDER = "image-text-model"
_TOKENS = 64  # it was trained on text padded to this length


def is_image_text(name: str) -> bool:
    """Such a model is named as on Hugging Face, or by its folder. timm's names have no slash."""
    return "/" in name and ":" not in name


class ImageTextTower(nn.Module):
    """Its image half, always frozen. The text half is needed only once, for the classes."""

    def __init__(self, vision: Any) -> None:
        super().__init__()
        self.vision = vision.requires_grad_(False)
        self.width: int = vision.config.hidden_size
        self.summary_width = self.width

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        image, side = pixels.float().permute(0, 3, 1, 2) / 127.5 - 1, self.vision.config.image_size
        if image.shape[-1] != side:
            image = functional.interpolate(image, (side, side), mode="bilinear")
        output = self.vision(pixel_values=image)
        return output.pooler_output, output.last_hidden_state

    def save_config(self, run: Path) -> None:
        if is_leader():
            self.vision.config.save_pretrained(run / _CONFIG_FOLDER)


def pretrained_tower(name: str) -> ImageTextTower:
    return ImageTextTower(_load("SiglipVisionModel", name, attn_implementation="eager"))


def tower_of(run: Path) -> ImageTextTower:
    """The run's architecture, without its weights."""
    import transformers

    config = transformers.SiglipVisionConfig.from_pretrained(
        run / _CONFIG_FOLDER, attn_implementation="eager"
    )
    return ImageTextTower(transformers.SiglipVisionModel(config))


def sentences_of(description: str) -> list[str]:
    """The whole, and each of its sentences."""
    return sorted({description, *re.split(r"(?<=[.;])\s+", description)} - {""})


@torch.no_grad()
def class_directions(name: str, classes: Sequence[Class]) -> Tensor:
    """Where each class's name and description lie among the image features."""
    model, tokenizer = _load("SiglipTextModel", name), _load("AutoTokenizer", name)
    directions = []
    for one in classes:
        named = [f"a photo of {one.label}. {sentence}" for sentence in sentences_of(one.description) or [""]]
        texts = [text.strip().lower() for text in (*named, one.description) if text]
        tokens = tokenizer(
            texts, padding="max_length", max_length=_TOKENS, truncation=True, return_tensors="pt"
        )
        features = functional.normalize(model(input_ids=tokens["input_ids"]).pooler_output)
        directions.append(features[:-1].mean(0) + features[-1] if one.description else features[0])
    return functional.normalize(torch.stack(directions))


def _load(kind: str, name: str, **options: str) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        return getattr(transformers, kind).from_pretrained(name, **options)
    except (OSError, ValueError, RuntimeError) as error:
        raise TrapwatchError(f"cannot load the SigLIP model '{name}': choose another --backbone") from error
