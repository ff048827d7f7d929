"""Loads pretrained networks, and feeds them pixels the way their weights expect."""

from typing import Any

import torch
from torch import Tensor, nn

from trapwatch_core.errors import TrapwatchError


def timm_backbone(name: str, pretrained: bool, **options: Any) -> Any:
    import timm

    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # the hub, the network and timm each raise their own
        reason = str(error).strip().splitlines()[0]
        raise TrapwatchError(
            f"cannot load the image model '{name}' ({reason}): choose another --backbone"
        ) from error


def train_only_last_blocks(backbone: nn.Module, count: int | None) -> None:
    """Freeze all that comes before the last `count` residual blocks. None leaves everything to train."""
    blocks = [part for part in backbone.modules() if type(part).__name__.endswith(("Block", "Bottleneck"))]
    if count is None or count >= len(blocks):
        return
    first = next(blocks[-count].parameters()) if count else None
    for weight in backbone.parameters():
        if weight is first:
            break
        weight.requires_grad_(False)


def freeze_fine_layers(backbone: Any) -> None:
    """Those down to an eighth of the picture's size: they take most of the time, and have least to learn."""
    fine = [stage["module"] for stage in backbone.feature_info if stage["reduction"] <= 8]
    layers = [
        layer for layer in backbone.modules() if not any(layer.children()) or list(layer.parameters(False))
    ]
    if not fine:
        return
    last = [layer for layer in backbone.get_submodule(fine[-1]).modules() if layer in layers][-1]
    for layer in layers[: layers.index(last) + 1]:
        layer.requires_grad_(False)


class Normalise(nn.Module):
    """uint8 (batch, height, width, 3) to a timm model's input. The statistics belong to its weights."""

    mean: Tensor
    gain: Tensor

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        facts = backbone.pretrained_cfg
        self.register_buffer("mean", 255 * torch.tensor(facts["mean"]).view(1, 3, 1, 1))
        self.register_buffer("gain", 1 / (255 * torch.tensor(facts["std"]).view(1, 3, 1, 1)))

    def forward(self, pixels: Tensor) -> Tensor:
        # TensorRT takes uint8 only if the cast comes first.
        return (pixels.float().permute(0, 3, 1, 2) - self.mean) * self.gain
