"""A pretrained network's pooled stages, and a learnt projection of them."""

import torch
from torch import Tensor, nn

from trapwatch_train.pretrained import Normalise, timm_backbone

# Of the last stages. The middle ones see texture and colour, which is all that a small insect shows.
STAGE_WEIGHTS = (0.3, 0.3, 0.4, 0.4, 1.0)
NUISANCES, DISTILLED = 192, 128  # directions that are damped, and features that imitate the teacher


class Embedder(nn.Module):
    mean: Tensor
    gain: Tensor

    def __init__(self, backbone: str, pretrained: bool) -> None:
        super().__init__()
        network = timm_backbone(backbone, pretrained, num_classes=0)
        self.stem = nn.Sequential(Normalise(network), network.conv_stem, network.bn1)
        self.stages = network.blocks
        self.eval().requires_grad_(False)
        self.widths = [one.shape[1] for one in self.pooled(torch.zeros(1, 64, 64, 3, dtype=torch.uint8))]
        width = sum(self.widths)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("gain", torch.ones(width))
        self.nuisances = nn.Linear(width, NUISANCES, bias=False)
        self.damping = nn.Linear(NUISANCES, width, bias=False)
        self.distilled = nn.Linear(width, DISTILLED, bias=False)
        self.requires_grad_(False).to(memory_format=torch.channels_last)

    def pooled(self, pixels: Tensor) -> list[Tensor]:
        features, pooled = self.stem(pixels), []
        for stage in self.stages:
            pooled.append((features := stage(features)).mean((2, 3)))
        return pooled[-len(STAGE_WEIGHTS) :]

    def forward(self, pixels: Tensor) -> Tensor:
        features = (torch.cat(self.pooled(pixels), 1) - self.mean) * self.gain
        return torch.cat([features - self.damping(self.nuisances(features)), self.distilled(features)], 1)
