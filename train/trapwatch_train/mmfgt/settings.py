"""MMFGT's settings. docs/papers.md has the measurements behind the defaults."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from trapwatch_train.naming.run import NamingSettings

VIT = "vit_base_patch16_224.augreg_in21k"
DINOV2_SMALL = "vit_small_patch14_dinov2.lvd142m"
DINOV2_LARGE = "vit_large_patch14_dinov2.lvd142m"
DINOV2 = "vit_base_patch14_dinov2.lvd142m"

# What the last block sees: every token, the selected parts only (the paper), or each in turn.
Parts = Literal["none", "only", "beside"]


class MmfgtSettings(NamingSettings):
    kind: Literal["mmfgt"] = "mmfgt"
    backbones: list[str] = Field(
        [], description="default: DINOv2 and ViT, or DINOv2 alone for a large set on a CPU"
    )
    side: int = Field(default=224, ge=32)
    parts: Parts = "only"
    class_tokens: int = Field(default=4, gt=0)  # from this many blocks at the end
    trainable_blocks: int | None = Field(default=0, ge=0)  # None is the whole backbone
    views: int | None = Field(default=None, gt=0)  # of each photo, when the trunk is frozen and cached
    cache: Path | None = None  # default: in the run

    text_model: str | None = "albert/albert-base-v2"
    description_attention: bool = False
    leak_descriptions: bool = False  # for the benchmark alone: each photo gets its true class's description

    steps: int = Field(default=1000, gt=0)
    epochs: int | None = Field(default=None, gt=0)  # replaces steps
    batch_size: int = Field(default=64, gt=0)
    optimiser: Literal["adamw", "sgd"] = "adamw"
    learning_rate: float = Field(default=0.01, gt=0)
    backbone_rate_share: float = Field(default=0.005, gt=0)
    weight_decay: float = Field(default=0.05, ge=0)
    dropout: float = Field(default=0.1, ge=0, lt=1)

    self_supervised_steps: int = Field(default=0, ge=0)
    unlabelled: list[Path] = []  # default: the training photos
    self_supervised_batch_size: int = Field(default=8, gt=1)
    self_supervised_rate: float = Field(default=5e-5, gt=0)
    prototypes: int = Field(default=2048, gt=1)
    local_views: int = Field(default=4, ge=0)
    region_matching: bool = False  # EsViT's second loss
    grey_and_solarise: bool = False  # DINO has them, but colour tells species apart

    @property
    def is_cached(self) -> bool:
        return self.trainable_blocks is not None and self.trainable_blocks <= 1


RECIPES: dict[str, dict[str, Any]] = {
    "paper": {
        "backbones": [VIT],
        "parts": "only",
        "class_tokens": 1,
        "trainable_blocks": None,
        "epochs": 500,
        "batch_size": 16,
        "optimiser": "sgd",
        "learning_rate": 0.07,
        "backbone_rate_share": 1,
        "weight_decay": 0,
        # The paper gives no settings for this stage, so these are DINO's.
        "self_supervised_steps": 10_000,
        "self_supervised_batch_size": 64,
        "self_supervised_rate": 1.25e-4,
        "prototypes": 65_536,
        "local_views": 8,
        "grey_and_solarise": True,
    }
}
