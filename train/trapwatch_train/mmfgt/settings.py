"""MMFGT's settings. docs/papers.md has the measurements behind the defaults."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from trapwatch_train.naming.run import NamingSettings

VIT = "vit_base_patch16_224.augreg_in21k"
DINOV2_SMALL = "vit_small_patch14_dinov2.lvd142m"
DINOV2 = "vit_base_patch14_dinov2.lvd142m"
SIGLIP = "google/siglip2-base-patch16-224"
_CLOSE_UP = 0.6  # the share of each side that the second crop shows

# What the last block sees: every token, the selected parts only (the paper), or each in turn.
Parts = Literal["none", "only", "beside"]


class MmfgtSettings(NamingSettings):
    kind: Literal["mmfgt"] = "mmfgt"
    backbones: list[str] = []  # default: the best that the data and the hardware allow
    side: int = Field(default=224, ge=32)
    crops: Literal[1, 2] | None = None  # the photo, and its middle enlarged; default: 2 if that is affordable
    parts: Parts = "none"
    class_tokens: int | None = Field(default=None, gt=0)  # of the last blocks; default: 4 of 24, or else 1
    trainable_blocks: int | None = Field(default=0, ge=0)  # None is the whole backbone
    views: int | None = Field(default=None, gt=0)  # of each photo, when the trunk is frozen and cached
    cache: Path | None = None  # default: in the run

    text_model: str | None = "albert/albert-base-v2"
    text_prior: float = Field(default=120, ge=0)  # the weight of a photo's match to each class's text
    description_attention: bool = False
    leak_descriptions: bool = False  # for the benchmark alone: each photo gets its true class's description

    steps: int = Field(default=400, gt=0)
    epochs: int | None = Field(default=None, gt=0)  # replaces steps
    batch_size: int = Field(default=64, gt=0)
    optimiser: Literal["adamw", "sgd"] | None = None
    learning_rate: float | None = Field(default=None, gt=0)
    backbone_rate_share: float = Field(default=0.005, gt=0)
    weight_decay: float | None = Field(default=None, ge=0)
    dropout: float = Field(default=0.1, ge=0, lt=1)

    self_supervised_steps: int = Field(default=0, ge=0)
    unlabelled: list[Path] = []  # default: the training photos
    self_supervised_batch_size: int = Field(default=8, gt=1)
    self_supervised_rate: float = Field(default=5e-5, gt=0)
    prototypes: int = Field(default=2048, gt=1)
    local_views: int = Field(default=4, ge=0)
    region_matching: bool = False  # EsViT's second loss
    grey_and_solarise: bool = False  # DINO has them, but colour tells species apart

    def with_optimiser(self) -> "MmfgtSettings":
        """Fills in what is not given. On a lone linear layer, Adam overfits a few photos more than SGD."""
        is_linear = self.trainable_blocks == 0 and not self.description_attention
        optimiser = self.optimiser or ("sgd" if is_linear else "adamw")
        rate, decay = (0.1, 0.005) if optimiser == "sgd" else (0.01, 0.05)
        defaults = {"optimiser": optimiser, "learning_rate": rate, "weight_decay": decay}
        return self.model_copy(
            update={key: value for key, value in defaults.items() if getattr(self, key) is None}
        )

    @property
    def input_side(self) -> int:
        return 2 * round(self.side / _CLOSE_UP / 2) + self.side % 2 if self.crops == 2 else self.side

    @property
    def is_cached(self) -> bool:
        return self.trainable_blocks is not None and self.trainable_blocks <= 1


RECIPES: dict[str, dict[str, Any]] = {
    "paper": {
        "backbones": [VIT],
        "parts": "only",
        "class_tokens": 1,
        "crops": 1,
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
