"""Brings photos to the trainable layers by the cheapest way that their frozen layers allow."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trapwatch_core.arrays import Array, Pixels
from trapwatch_core.vision.crops import to_squares
from trapwatch_train.augment import Random
from trapwatch_train.loop import device, mixed_precision
from trapwatch_train.mmfgt.cache import TrunkCache, read_cached
from trapwatch_train.mmfgt.parts import PartTransformer
from trapwatch_train.mmfgt.settings import MmfgtSettings
from trapwatch_train.mmfgt.towers import Tower
from trapwatch_train.mmfgt.views import fixed_views, random_view

Inputs = tuple[Tensor, ...]


class PixelFeed:
    """Fresh views through the whole tower."""

    def __init__(self, pictures: Sequence[Pixels], side: int) -> None:
        self.pictures, self.side = pictures, side

    def inputs(self, photos: Array, random: Random | None) -> Inputs:
        """Views of these photos. With no `random`, the photos themselves."""
        views = [random_view(random, self.pictures[i]) if random else self.pictures[i] for i in photos]
        return (torch.from_numpy(to_squares(views, self.side)),)

    @staticmethod
    def see(tower: Tower, inputs: Inputs) -> tuple[Tensor, Tensor]:
        summary, regions = tower(*inputs)
        return summary, regions


class TokenFeed:
    """Cached views through the last block."""

    def __init__(self, files: list[Path], views: int) -> None:
        self.files, self.views = files, views

    def inputs(self, photos: Array, random: Random | None) -> Inputs:
        return read_cached([self.files[row] for row in _rows(photos, self.views, random)])

    @staticmethod
    def see(tower: Tower, inputs: Inputs) -> tuple[Tensor, Tensor]:
        assert isinstance(tower, PartTransformer)
        return tower.top(*inputs)


class FeatureFeed:
    """The output of a tower that is frozen throughout, kept in memory."""

    def __init__(self, tower: PartTransformer, files: list[Path], views: int, keep_regions: bool) -> None:
        self.views = views
        outputs = []
        with torch.no_grad(), mixed_precision():
            for start in range(0, len(files), 8):
                summary, regions = tower.top(*(t.to(device()) for t in read_cached(files[start : start + 8])))
                outputs.append(
                    (summary.float().cpu().clone(), regions[:, : None if keep_regions else 0].cpu().clone())
                )
        self.summaries, self.regions = (torch.cat(column) for column in zip(*outputs, strict=True))

    def inputs(self, photos: Array, random: Random | None) -> Inputs:
        rows = _rows(photos, self.views, random)
        return self.summaries[rows], self.regions[rows].float()

    @staticmethod
    def see(tower: Tower, inputs: Inputs) -> tuple[Tensor, Tensor]:
        return inputs[0], inputs[1]


Feed = PixelFeed | TokenFeed | FeatureFeed


def _rows(photos: Array, views: int, random: Random | None) -> Array:
    return np.asarray(photos * views + (random.integers(views, size=len(photos)) if random else 0))


def feed_for(
    tower: Tower, pictures: Sequence[Pixels], views: int, settings: MmfgtSettings, cache: Path
) -> Feed:
    if not (settings.is_cached and isinstance(tower, PartTransformer) and pictures):
        return PixelFeed(pictures, settings.side)
    files = TrunkCache(tower, cache).fill(
        [view for one in pictures for view in fixed_views(one, views, settings.side)]
    )
    if settings.trainable_blocks:
        return TokenFeed(files, views)
    return FeatureFeed(tower, files, views, keep_regions=settings.description_attention)
