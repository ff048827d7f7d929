"""A vision transformer whose last block can look at one selected patch for each attention head."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from trapwatch_train.mmfgt.settings import Parts
from trapwatch_train.pretrained import Normalise


def roll_out(maps: list[Tensor]) -> Tensor:
    """The class token's row of maps[-1] @ ... @ maps[0], for each head: (batch, heads, tokens).

    Walking that one row backwards costs tokens squared, where the full product costs tokens cubed.
    """
    row = maps[-1][:, :, :1].float()
    with torch.autocast(row.device.type, enabled=False):  # the largest entries are close together
        for earlier in reversed(maps[:-1]):
            row = row @ earlier.float()
    return row[:, :, 0]


class Trunk(NamedTuple):
    tokens: Tensor  # that enter the last block
    attention: Tensor  # each head's, rolled out, to the patches
    class_tokens: Tensor  # after each block


class PartTransformer(nn.Module):
    """A timm ViT, cut in two before its last block, so that a frozen `trunk` can be cached.

    Like any tower, it describes a photo by a summary (batch, summary_width) and regions (batch, n, width).
    The summary has the class token of each of the last `class_tokens` blocks.
    """

    def __init__(self, vit: Any, parts: Parts, class_tokens: int = 1) -> None:
        super().__init__()
        self.vit = vit
        self.normalise = Normalise(vit)
        self.parts = parts
        self.prefix: int = vit.num_prefix_tokens  # the class token, and any registers
        self.width: int = vit.embed_dim
        self.earlier = min(class_tokens, len(vit.blocks)) - 1
        self.summary_width = self.width * (self.earlier + (2 if parts == "beside" else 1))

    def trunk(self, pixels: Tensor, with_attention: bool) -> Trunk:
        patches = self.vit.patch_embed(self.normalise(pixels))
        # Left on, timm resizes the positions in every export, in a way that TensorRT refuses.
        self.vit.dynamic_img_size = patches.ndim == 4 and patches.shape[1:3] != self.vit.patch_embed.grid_size
        tokens = self.vit.norm_pre(
            self.vit._pos_embed(patches if self.vit.dynamic_img_size else patches.flatten(1, -2))
        )
        maps, class_tokens = [], []
        for block in self.vit.blocks[:-1]:
            if with_attention:
                tokens, attention = _block_with_attention(block, tokens)
                maps.append(attention.detach())
            else:
                tokens = block(tokens)
            class_tokens.append(tokens[:, 0])
        attention = roll_out(maps)[..., self.prefix :] if maps else tokens[:, :0, 0]
        return Trunk(tokens, attention, torch.stack(class_tokens, 1))

    def select(self, tokens: Tensor, attention: Tensor) -> Tensor:
        """The class token, and the patch that each head attends to most."""
        chosen = attention.argmax(dim=-1) + self.prefix
        return torch.cat([tokens[:, :1], tokens.gather(1, chosen[..., None].expand(-1, -1, self.width))], 1)

    def top(self, tokens: Tensor, attention: Tensor, class_tokens: Tensor) -> tuple[Tensor, Tensor]:
        summary, regions = self._last(tokens, attention)
        if self.earlier:
            summary = torch.cat([self.vit.norm(class_tokens[:, -self.earlier :]).flatten(1), summary], 1)
        return summary, regions

    def _last(self, tokens: Tensor, attention: Tensor) -> tuple[Tensor, Tensor]:
        def last_block(inputs: Tensor) -> Tensor:
            output: Tensor = self.vit.norm(self.vit.blocks[-1](inputs))
            return output

        if self.parts == "none":
            whole = last_block(tokens)
            return whole[:, 0], whole[:, self.prefix :]
        parts = last_block(self.select(tokens, attention))
        if self.parts == "only":
            return parts[:, 0], parts[:, 1:]
        return torch.cat([last_block(tokens)[:, 0], parts[:, 0]], 1), parts[:, 1:]

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.top(*self.trunk(pixels, with_attention=self.parts != "none"))


def _block_with_attention(block: Any, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """timm's block, spelt out: its fused attention does not give the weights."""
    layer = block.attn
    queries, keys, values = (
        layer.qkv(block.norm1(tokens)).unflatten(2, (3, layer.num_heads, -1)).permute(2, 0, 3, 1, 4)
    )
    attention = ((layer.q_norm(queries) * layer.scale) @ layer.k_norm(keys).transpose(-2, -1)).softmax(dim=-1)
    mixed = (layer.attn_drop(attention) @ values).transpose(1, 2).flatten(2)
    tokens = tokens + block.drop_path1(block.ls1(layer.proj_drop(layer.proj(layer.norm(mixed)))))
    return tokens + block.drop_path2(block.ls2(block.mlp(block.norm2(tokens)))), attention
