"""The trap's classifier: a network that describes a crop, and a small head that names the description."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from trapwatch_train import runs
from trapwatch_train.classifier.settings import PLAIN, ClassifierSettings
from trapwatch_train.layers import crop_features, on_int8_grid
from trapwatch_train.naming.run import NamingResult
from trapwatch_train.pretrained import Normalise, timm_backbone

WIDTH = 128  # of an embedding
_LENGTH = 8.0  # of an embedding, as the head sees it; sets how fast it grows confident
_MEMORY = 1024  # embeddings, shared evenly by the classes that it is first trained on


class PlainEmbedder(nn.Module):
    """Describes a hundred crops in a few milliseconds. It starts from nothing, so it needs many."""

    def __init__(self) -> None:
        super().__init__()
        self.features = crop_features(WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH)

    def forward(self, pixels: Tensor) -> Tensor:
        embedding: Tensor = self.mix(self.features(pixels).mean((2, 3)))
        return embedding


class TimmEmbedder(nn.Module):
    """Any timm model, fine-tuned: slower, but learns from a few photos."""

    def __init__(self, name: str, pretrained: bool) -> None:
        super().__init__()
        self.features = timm_backbone(name, pretrained, num_classes=0)
        self.normalise = Normalise(self.features)
        self.mix = nn.Linear(self.features.head_hidden_size, WIDTH)

    def forward(self, pixels: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):  # depthwise layers are slower in bfloat16
            embedding: Tensor = self.mix(self.features(self.normalise(pixels)))
        return embedding


class Head(nn.Module):
    """Its memory holds embeddings of each class's training views.

    An insect like none of them is unfamiliar. They also stand in for the photos when a class is added.
    """

    memory: Tensor

    def __init__(self, classes: int, remembered: int | None = None) -> None:
        super().__init__()
        self.linear = nn.Linear(WIDTH, classes)
        nn.init.zeros_(self.linear.weight)  # a random head would scramble the features in the first steps
        self.register_buffer("memory", torch.zeros(classes, remembered or max(_MEMORY // classes, 16), WIDTH))

    def logits(self, embedding: Tensor) -> Tensor:
        logits: Tensor = self.linear(functional.normalize(embedding.float()) * _LENGTH)
        return logits.float()

    def forward(self, embedding: Tensor) -> Tensor:
        """Each class's probability, and then the familiarity."""
        likeness = functional.normalize(embedding.float()) @ self.memory.flatten(0, 1).T
        return torch.cat([self.logits(embedding).softmax(1), likeness.amax(1, keepdim=True)], 1)


class Student(nn.Module):
    def __init__(self, backbone: str, classes: int, pretrained: bool) -> None:
        super().__init__()
        self.embedder = PlainEmbedder() if backbone == PLAIN else TimmEmbedder(backbone, pretrained)
        self.head = Head(classes)
        self.to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> Tensor:
        answers: Tensor = self.head(self.embedder(pixels))
        return answers

    def with_features(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        embedding = self.embedder(pixels)
        return self.head.logits(embedding).softmax(1), embedding


class _Rounded(nn.Module):
    def forward(self, kernel: Tensor) -> Tensor:
        return on_int8_grid(kernel)


@contextmanager
def rounded_kernels(student: Student) -> Iterator[None]:
    """Trains a timm model with the weights that its INT8 graph will have. Rounded later, it loses much."""
    is_timm = isinstance(student.embedder, TimmEmbedder)
    layers = [layer for layer in student.modules() if is_timm and isinstance(layer, nn.Conv2d)]
    for layer in layers:
        parametrize.register_parametrization(layer, "weight", _Rounded())
    yield
    for layer in layers:
        parametrize.remove_parametrizations(layer, "weight")


def rebuild_classifier(run: Path, result: NamingResult) -> nn.Module:
    return Student(
        runs.read_settings(run, ClassifierSettings).backbone, len(result.classes), pretrained=False
    )
