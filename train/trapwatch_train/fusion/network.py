"""The image model, the text model and their fuser as one network."""

import torch
from torch import Tensor, nn

from trapwatch_train.fusion.fusers import FUSERS, FuserName
from trapwatch_train.naming.text import TextEncoder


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

    def __init__(self, image: nn.Module, text: TextClassifier, classes: int, fuser: FuserName) -> None:
        super().__init__()
        self.image, self.text, self.fuser = image, text, fuser
        self.fusers = nn.ModuleDict({name: kind(classes) for name, kind in FUSERS.items()})

    def forward(self, pixels: Tensor, has_photo: Tensor, tokens: Tensor, token_mask: Tensor) -> Tensor:
        image, text = self.image(pixels).softmax(1), self.text(tokens, token_mask).softmax(1)
        fused = self.fusers[self.fuser](image, text)
        return torch.where(token_mask[:, :1] > 0, torch.where(has_photo > 0, fused, text), image)
