"""Image encoders: vision transformers with part selection, and the paper's other baselines."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from trapwatch_core.errors import TrapwatchError
from trapwatch_train.mmfgt.image_text import ImageTextTower
from trapwatch_train.mmfgt.parts import PartTransformer
from trapwatch_train.mmfgt.settings import MmfgtSettings
from trapwatch_train.pretrained import Normalise, timm_backbone, train_only_last_blocks


class PooledTower(nn.Module):
    """A network with no class token, such as ResNet or Swin: its summary is the mean of its regions."""

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.backbone = backbone
        self.normalise = Normalise(backbone)
        self.width: int = backbone.num_features
        self.summary_width = self.width

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        grid = self.backbone.forward_features(self.normalise(pixels))
        if getattr(self.backbone, "output_fmt", "NCHW") == "NCHW":
            grid = grid.permute(0, 2, 3, 1)
        regions = grid.flatten(1, 2)
        return regions.mean(1), regions


Tower = PartTransformer | PooledTower | ImageTextTower


def look(tower: nn.Module, pixels: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """A tower's summary and regions. A picture larger than `side` is seen twice: whole, and its middle."""
    if (margin := (pixels.shape[1] - side) // 2) <= 0:
        summary, regions = tower(pixels)
        return summary, regions
    image = pixels.float()
    whole = functional.interpolate(image.permute(0, 3, 1, 2), (side, side), mode="bilinear")
    both = torch.stack([whole.permute(0, 2, 3, 1), image[:, margin:-margin, margin:-margin]], 1)
    summary, regions = (part.unflatten(0, (-1, 2)) for part in tower(both.flatten(0, 1)))
    return summary.mean(1), regions[:, 0]


def build_tower(name: str, settings: MmfgtSettings, pretrained: bool) -> PartTransformer | PooledTower:
    is_vit = "vit_" in name or name.startswith(("deit", "test_vit"))
    if not is_vit and settings.parts != "none":
        raise TrapwatchError(f"'{name}' has no class token to select parts with: use --parts none")
    # Self-supervision shows small views too, so transformers must take any size.
    options: dict[str, Any] = (
        {"img_size": settings.side, "dynamic_img_size": True, "dynamic_img_pad": True} if is_vit else {}
    )
    if name.startswith("swin"):
        options = {"strict_img_size": False}
    backbone = timm_backbone(name, pretrained, num_classes=0, **options)
    train_only_last_blocks(backbone, settings.trainable_blocks)
    if not is_vit:
        return PooledTower(backbone)
    if settings.side % (patch := backbone.patch_embed.patch_size[0]):  # pictures are padded to whole patches
        backbone.set_input_size(img_size=(settings.side + -settings.side % patch,) * 2)
    class_tokens = settings.class_tokens or (4 if len(backbone.blocks) >= 24 else 1)
    return PartTransformer(backbone, settings.parts, class_tokens)
