"""The image model, the text model and their fuser as one network."""

import torch
from torch import Tensor, nn

from trapwatch_train.fusion.fusers import FUSERS, FuserName
from trapwatch_train.naming.text import TextEncoder
from trapwatch_train.pretrained import Normalise, timm_backbone


class ImageClassifier(nn.Module):
    def __init__(self, name: str, classes: int, pretrained: bool, dropout: float) -> None:
        super().__init__()
        self.backbone = timm_backbone(name, pretrained, num_classes=classes, drop_rate=dropout)
        self.normalise = Normalise(self.backbone)
        for parameter in self.backbone.get_classifier().parameters():
            nn.init.zeros_(parameter)  # a random head would scramble the features in the first steps

    def forward(self, pixels: Tensor) -> Tensor:
        return self.with_features(pixels)[0]

    def with_features(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        grid = self.backbone.forward_features(self.normalise(pixels))
        features = self.backbone.forward_head(grid, pre_logits=True)
        return self.backbone.get_classifier()(features), features


class TextClassifier(nn.Module):
    def __init__(self, encoder: TextEncoder, classes: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.Linear(encoder.width, classes)

    def forward(self, tokens: Tensor, token_mask: Tensor) -> Tensor:
        logits: Tensor = self.head(self.encoder(tokens, token_mask))
        return logits


class Fusion(nn.Module):
    """Holds all three fusers, for comparison, and answers with the chosen one."""

    def __init__(self, image: ImageClassifier, text: TextClassifier, classes: int, fuser: FuserName) -> None:
        super().__init__()
        self.image, self.text, self.fuser = image, text, fuser
        self.fusers = nn.ModuleDict({name: kind(classes) for name, kind in FUSERS.items()})

    def forward(self, pixels: Tensor, has_photo: Tensor, tokens: Tensor, token_mask: Tensor) -> Tensor:
        return self.with_features(pixels, has_photo, tokens, token_mask)[0]

    def with_features(
        self, pixels: Tensor, has_photo: Tensor, tokens: Tensor, token_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        logits, features = self.image.with_features(pixels)
        image, text = logits.float().softmax(1), self.text(tokens, token_mask).float().softmax(1)
        fused = self.fusers[self.fuser](image, text)
        return torch.where(token_mask[:, :1] > 0, torch.where(has_photo > 0, fused, text), image), features
