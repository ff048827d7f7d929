"""The trap's classifier: a network that describes a crop, and a small head that names the description."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from trapwatch_train import runs
from trapwatch_train.classifier.settings import PLAIN, ClassifierSettings
from trapwatch_train.layers import crop_features
from trapwatch_train.naming.run import NamingResult
from trapwatch_train.pretrained import Normalise, freeze_fine_layers, timm_backbone, train_only_last_blocks

GIST = 128  # numbers that the head boils an embedding down to
_LENGTH = 8.0  # of a vector that a layer of the head reads; sets how fast it grows confident
_FOCUS = 14.0  # on the nearest memories, as against a blend of all
_TRAINED_BLOCKS = 4  # of a transformer
_MOST_REMEMBERED, _MOST_NUMBERS = 640, 580_000  # embeddings, and their size in all


class PlainEmbedder(nn.Module):
    """Describes a hundred crops in a few milliseconds. It starts from nothing, so it needs many."""

    def __init__(self) -> None:
        super().__init__()
        self.width = 128
        self.features = crop_features(self.width)

    def forward(self, pixels: Tensor) -> Tensor:
        embedding: Tensor = self.features(pixels).mean((2, 3))
        return embedding


class TimmEmbedder(nn.Module):
    """Any timm model, fine-tuned: slower, but learns from a few photos."""

    def __init__(self, name: str, side: int, pretrained: bool) -> None:
        super().__init__()
        is_transformer = "vit_" in name
        self.features = timm_backbone(
            name, pretrained, num_classes=0, **({"img_size": side} if is_transformer else {})
        )
        self.normalise = Normalise(self.features)
        self.width: int = self.features.head_hidden_size
        self.is_half_fast = is_transformer  # on a CPU, depthwise layers are slower in bfloat16
        if is_transformer:
            train_only_last_blocks(self.features, _TRAINED_BLOCKS)
        else:
            freeze_fine_layers(self.features)

    def train(self, mode: bool = True) -> "TimmEmbedder":
        """Norms keep their pretrained statistics. New ones cost accuracy, and make strangers familiar."""
        return super().train(False)

    def forward(self, pixels: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=self.is_half_fast and torch.is_autocast_enabled("cpu")):
            embedding: Tensor = self.features(self.normalise(pixels))
        return embedding


class Head(nn.Module):
    """Its memory holds embeddings of each class's training views.

    An insect like none of them is unfamiliar.
    That takes the whole embedding: the gist keeps little but the class.
    """

    memory: Tensor

    def __init__(self, classes: int, remembered: int, width: int) -> None:
        super().__init__()
        self.mix = nn.Linear(width, GIST)
        self.linear = nn.Linear(GIST, classes)
        self.added = nn.Linear(width, classes).requires_grad_(False)  # zeros, which stored runs hold
        for weight in (self.linear.weight, *self.added.parameters()):
            nn.init.zeros_(weight)  # a random head would scramble the features in the first steps
        self.register_buffer("memory", torch.zeros(classes, remembered, width, dtype=torch.float16))

    def gist(self, embedding: Tensor) -> Tensor:
        return functional.normalize(self.mix(embedding).float())

    def logits(self, embedding: Tensor) -> Tensor:
        direction = functional.normalize(embedding.float())
        logits: Tensor = self.linear(self.gist(embedding) * _LENGTH) + self.added(direction * _LENGTH)
        return logits.float()

    def forward(self, embedding: Tensor) -> Tensor:
        """Each class's probability, and then the familiarity."""
        direction = functional.normalize(embedding.float())
        memory = functional.normalize(self.memory.flatten(0, 1).float())
        # A stranger may resemble one odd memory, but seldom the blend of all those near it.
        blend = (functional.linear(direction, memory) * _FOCUS).softmax(1) @ memory
        familiarity = (functional.normalize(blend) * direction).sum(1, keepdim=True)
        return torch.cat([self.logits(embedding).softmax(1), familiarity], 1)


class Student(nn.Module):
    def __init__(self, backbone: str, classes: int, pretrained: bool, side: int = 224) -> None:
        super().__init__()
        self.embedder = PlainEmbedder() if backbone == PLAIN else TimmEmbedder(backbone, side, pretrained)
        remembered = min(_MOST_REMEMBERED, _MOST_NUMBERS // self.embedder.width)
        self.head = Head(classes, max(remembered // classes, 8), self.embedder.width)
        self.to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> Tensor:
        answers: Tensor = self.head(self.embedder(pixels))
        return answers

    def with_features(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        embedding = self.embedder(pixels)
        return self.head.logits(embedding).softmax(1), embedding


def rebuild_classifier(run: Path, result: NamingResult) -> nn.Module:
    return Student(
        runs.read_settings(run, ClassifierSettings).backbone,
        len(result.classes),
        pretrained=False,
        side=result.side,
    )
