"""Shows where a vision transformer looks, and the parts that it selects."""

import math

import numpy as np
import torch
from matplotlib import colormaps
from PIL import Image, ImageDraw

from trapwatch_core.arrays import Pixels
from trapwatch_core.vision.crops import to_squares
from trapwatch_train.mmfgt.parts import PartTransformer

_HEIGHT = 448


def overlay(towers: list[PartTransformer], picture: Pixels) -> Image.Image:
    """A row for each tower."""
    return Image.fromarray(np.vstack([np.asarray(_row(tower, picture)) for tower in towers]))


def _row(tower: PartTransformer, picture: Pixels) -> Image.Image:
    """Left, the rolled-out attention, averaged over heads. Right, the patch that each head selects."""
    square = torch.from_numpy(to_squares([picture], tower.vit.patch_embed.img_size[0]))
    with torch.no_grad():
        attention = tower.trunk(square, with_attention=True).attention[0].numpy()
    grid = math.isqrt(attention.shape[1])
    size = (max(round(_HEIGHT * picture.shape[1] / picture.shape[0]), 1), _HEIGHT)
    photo = Image.fromarray(picture).resize(size)

    mean = attention.mean(axis=0).reshape(grid, grid)
    heat = np.asarray(Image.fromarray((mean - mean.min()) / (np.ptp(mean) + 1e-12)).resize(size))
    sheet = Image.new("RGB", (2 * size[0], _HEIGHT))
    sheet.paste(Image.blend(photo, Image.fromarray(colormaps["turbo"](heat, bytes=True)[..., :3]), 0.5))
    cell = np.array(size) / grid
    for patch in attention.argmax(axis=1):
        corner = cell * (patch % grid, patch // grid)
        ImageDraw.Draw(photo).rectangle([*corner, *(corner + cell)], outline="red", width=2)
    sheet.paste(photo, (size[0], 0))
    return sheet
