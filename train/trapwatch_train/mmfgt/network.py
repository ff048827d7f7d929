"""Image and text features, joined before a linear classifier."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from trapwatch_train.mmfgt.image_text import ImageTextTower
from trapwatch_train.mmfgt.settings import MmfgtSettings
from trapwatch_train.mmfgt.towers import Tower, look
from trapwatch_train.naming.text import TextEncoder

Seen = list[tuple[Tensor, Tensor]]  # each tower's summary and regions
_LENGTH = 8.0  # of a standardised feature vector; sets how fast the classifier grows confident
_SIGLIP_SCALE = 112.0  # from a cosine to a logit, as it was trained


class Standardise(nn.Module):
    """Centres features on their mean over the training set, and gives each piece of them one length."""

    mean: Tensor

    def __init__(self, width: int, piece: int | None = None) -> None:
        super().__init__()
        self.piece = piece or width
        self.register_buffer("mean", torch.zeros(width))

    def forward(self, features: Tensor) -> Tensor:
        centred = features.float() - self.mean
        pieces = functional.layer_norm(torch.unflatten(centred, -1, (-1, self.piece)), (self.piece,))
        return pieces.flatten(-2) * (_LENGTH / math.sqrt(len(self.mean)))


class DescriptionAttention(nn.Module):
    """Image parts ask which class descriptions fit them. All descriptions are offered for every photo."""

    def __init__(self, part_width: int, text_width: int) -> None:
        super().__init__()
        self.query = nn.Sequential(nn.LayerNorm(part_width), nn.Linear(part_width, text_width))

    def forward(self, parts: Tensor, descriptions: Tensor) -> Tensor:
        fit: Tensor = self.query(parts) @ descriptions.T / parts.shape[-1] ** 0.5 / _LENGTH
        return (fit.softmax(-1) @ descriptions).mean(1)


class TextMatch(nn.Module):
    """How well a photo matches each class's name and description. All are offered for every photo.

    The classifier starts from this. A class with no photos has nothing else.
    """

    directions: Tensor
    has_no_photo: Tensor

    def __init__(self, tower: int, width: int, classes: int, weight: float) -> None:
        super().__init__()
        self.tower, self.weight = tower, weight
        self.register_buffer("directions", torch.zeros(classes, width))
        self.register_buffer("has_no_photo", torch.zeros(classes))

    def forward(self, seen: Seen, logits: Tensor) -> Tensor:
        with torch.autocast(logits.device.type, enabled=False):  # the cosines are close together
            match = functional.normalize(seen[self.tower][0].float()) @ self.directions.T
        by_text = (_SIGLIP_SCALE * match).softmax(1) * self.has_no_photo
        learnt = (logits + self.weight * match - 1e4 * self.has_no_photo).softmax(1)
        return (by_text + learnt * (1 - by_text.sum(1, keepdim=True)) + 1e-12).log()


class Head(nn.Module):
    """All that follows the encoders. A missing modality's features are zero, so the other decides alone."""

    descriptions: Tensor

    def __init__(
        self, towers: Sequence[Tower], text_width: int, classes: int, settings: MmfgtSettings
    ) -> None:
        super().__init__()
        self.image_scales = nn.ModuleList(Standardise(tower.summary_width, tower.width) for tower in towers)
        self.text_scale = Standardise(text_width)
        self.register_buffer("descriptions", torch.zeros(classes, text_width))
        attends = settings.description_attention
        self.attention = DescriptionAttention(towers[0].width, text_width) if attends else None
        self.dropout = nn.Dropout(settings.dropout)
        width = sum(tower.summary_width for tower in towers) + text_width * (2 if attends else 1)
        self.classifier = nn.Linear(width, classes, bias=False)
        nn.init.zeros_(self.classifier.weight)
        self.match = None
        for number, tower in enumerate(towers):
            if isinstance(tower, ImageTextTower):
                self.match = TextMatch(number, tower.width, classes, settings.text_prior)

    def image_features(self, seen: Seen) -> Tensor:
        scaled = [scale(summary) for scale, (summary, _) in zip(self.image_scales, seen, strict=True)]
        return torch.cat(scaled, 1) * math.sqrt(1 / len(seen))

    def forward(self, seen: Seen, has_photo: Tensor, text: Tensor | None, has_text: Tensor | None) -> Tensor:
        features = [self.image_features(seen)]
        if self.attention is not None:
            features.append(self.attention(seen[0][1], self.text_scale(self.descriptions)))
        features = [feature * has_photo for feature in features]
        if text is not None and has_text is not None:
            features.append(self.text_scale(text) * has_text)
        logits: Tensor = self.classifier(self.dropout(torch.cat(features, 1)))
        return torch.where(has_photo > 0, self.match(seen, logits), logits) if self.match else logits


class Mmfgt(nn.Module):
    def __init__(
        self, towers: Sequence[Tower], text: TextEncoder | None, classes: int, settings: MmfgtSettings
    ) -> None:
        super().__init__()
        self.towers, self.side = nn.ModuleList(towers), settings.side
        self.text = text.requires_grad_(False) if text else None
        self.head = Head(towers, text.width if text else 0, classes, settings)

    def forward(
        self,
        pixels: Tensor,
        has_photo: Tensor | None = None,
        tokens: Tensor | None = None,
        token_mask: Tensor | None = None,
    ) -> Tensor:
        return self.with_features(pixels, has_photo, tokens, token_mask)[0]

    def with_features(
        self,
        pixels: Tensor,
        has_photo: Tensor | None = None,
        tokens: Tensor | None = None,
        token_mask: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        seen = [look(tower, pixels, self.side) for tower in self.towers]
        if self.text is None or token_mask is None:
            logits: Tensor = self.head(seen, torch.ones((), device=pixels.device), None, None)
        else:
            logits = self.head(seen, has_photo, self.text(tokens, token_mask), token_mask[:, :1].float())
        return logits.softmax(1), self.head.image_features(seen)
