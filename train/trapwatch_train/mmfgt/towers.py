"""Image encoders: vision transformers with part selection, and the paper's other baselines."""

from typing import Any

from torch import Tensor, nn

from trapwatch_core.errors import TrapwatchError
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


Tower = PartTransformer | PooledTower


def build_tower(name: str, settings: MmfgtSettings, pretrained: bool) -> Tower:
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
