"""Brings photos to the trainable layers by the cheapest way that their frozen layers allow."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trapwatch_core.arrays import Array, Pixels
from trapwatch_core.vision.crops import to_squares
from trapwatch_train.augment import Random
from trapwatch_train.mmfgt.cache import Cache, read_cached, trunk_cache
from trapwatch_train.mmfgt.parts import PartTransformer
from trapwatch_train.mmfgt.settings import MmfgtSettings
from trapwatch_train.mmfgt.towers import Tower, look
from trapwatch_train.mmfgt.views import fixed_views, random_view

Inputs = tuple[Tensor, ...]


class PixelFeed:
    """Fresh views through the whole tower."""

    def __init__(self, pictures: Sequence[Pixels], settings: MmfgtSettings) -> None:
        self.pictures, self.settings = pictures, settings

    def inputs(self, photos: Array, random: Random | None) -> Inputs:
        """Views of these photos. With no `random`, the photos themselves."""
        views = [random_view(random, self.pictures[i]) if random else self.pictures[i] for i in photos]
        return (torch.from_numpy(to_squares(views, self.settings.input_side)),)

    def see(self, tower: Tower, inputs: Inputs) -> tuple[Tensor, Tensor]:
        return look(tower, inputs[0], self.settings.side)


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

    def __init__(self, files: list[Path], views: int) -> None:
        self.views = views
        self.summaries, self.regions = read_cached(files)

    def inputs(self, photos: Array, random: Random | None) -> Inputs:
        rows = _rows(photos, self.views, random)
        return self.summaries[rows], self.regions[rows]

    @staticmethod
    def see(tower: Tower, inputs: Inputs) -> tuple[Tensor, Tensor]:
        return inputs[0], inputs[1]


Feed = PixelFeed | TokenFeed | FeatureFeed


def _rows(photos: Array, views: int, random: Random | None) -> Array:
    return np.asarray(photos * views + (random.integers(views, size=len(photos)) if random else 0))


def feed_for(
    tower: Tower, pictures: Sequence[Pixels], views: int, settings: MmfgtSettings, cache: Path
) -> Feed:
    is_frozen = not any(weight.requires_grad for weight in tower.parameters())
    has_frozen_trunk = settings.is_cached and settings.crops != 2 and isinstance(tower, PartTransformer)
    if not (pictures and (is_frozen or has_frozen_trunk)):
        return PixelFeed(pictures, settings)
    squares = [view for one in pictures for view in fixed_views(one, views, settings.input_side)]
    if not is_frozen and isinstance(tower, PartTransformer):
        return TokenFeed(trunk_cache(tower, cache).fill(squares), views)

    def run(pixels: Tensor) -> Inputs:
        summary, regions = look(tower, pixels, settings.side)
        return summary, regions[:, : None if settings.description_attention else 0]

    how = settings.side, settings.parts, settings.class_tokens, settings.description_attention
    return FeatureFeed(Cache(run, tower.state_dict().values(), how, cache).fill(squares), views)
