"""The trap's classifiers: uint8 squares in, one logit for each class out."""

import torch
from torch import Tensor, nn

from trapwatch_train.layers import crop_features
from trapwatch_train.pretrained import Normalise, timm_backbone

PLAIN = "plain"


class PlainClassifier(nn.Module):
    """Names a hundred crops in a few milliseconds. It starts from nothing, so it needs hundreds a class."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.features = crop_features(128)
        self.head = nn.Linear(128, classes)

    def forward(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(pixels).mean((2, 3)))
        return logits


class TimmClassifier(nn.Module):
    """Any timm model, fine-tuned: slower, but learns from a few dozen photos."""

    def __init__(self, name: str, classes: int, pretrained: bool, dropout: float = 0.2) -> None:
        super().__init__()
        self.backbone = timm_backbone(name, pretrained, num_classes=classes, drop_rate=dropout)
        self.normalise = Normalise(self.backbone)
        for parameter in self.backbone.get_classifier().parameters():
            nn.init.zeros_(parameter)  # a random head would scramble the features in the first steps

    def forward(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.backbone(self.normalise(pixels))
        return logits


def build_classifier(backbone: str, classes: int, pretrained: bool) -> nn.Module:
    network = PlainClassifier(classes) if backbone == PLAIN else TimmClassifier(backbone, classes, pretrained)
    return network.to(memory_format=torch.channels_last)
