"""MMFGT's supervised stage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm

from trapwatch_core.arrays import Array
from trapwatch_core.data.examples import Labelled
from trapwatch_core.model.classifier_input import ClassifierInput
from trapwatch_train.augment import Random
from trapwatch_train.loop import Batch, Training, cosine, device, fit, is_leader, mixed_precision
from trapwatch_train.mmfgt.feeding import Feed, feed_for
from trapwatch_train.mmfgt.image_text import sentences_of
from trapwatch_train.mmfgt.network import Mmfgt, Seen, Standardise
from trapwatch_train.mmfgt.settings import MmfgtSettings
from trapwatch_train.mmfgt.towers import Tower
from trapwatch_train.naming.model import NamingModel, curve_point

_LEFT_OUT = (
    0.25  # how often each modality of a captioned photo is hidden, so that the other learns to do alone
)


@dataclass(frozen=True)
class Prepared:
    """Labelled photos, with the work of the frozen layers done."""

    feeds: list[Feed]  # one for each tower
    text: Tensor
    has_text: Tensor
    truth: Tensor
    photos: Array  # the rows of the above that this set holds

    def __getitem__(self, chosen: Array) -> "Prepared":
        return replace(self, photos=self.photos[chosen])

    def batch(self, photos: Array, random: Random | None = None) -> Batch:
        batch = {"text": self.text[photos], "has_text": self.has_text[photos], "truth": self.truth[photos]}
        for number, feed in enumerate(self.feeds):
            batch |= {f"tower{number}.{at}": tensor for at, tensor in enumerate(feed.inputs(photos, random))}
        return {**batch, "has_photo": torch.ones(len(photos), 1)}

    def seen(self, network: Mmfgt, batch: Batch) -> Seen:
        return [
            feed.see(
                cast(Tower, tower), tuple(t for key, t in batch.items() if key.startswith(f"tower{number}."))
            )
            for number, (feed, tower) in enumerate(zip(self.feeds, network.towers, strict=True))
        ]

    def logits(self, network: Mmfgt, batch: Batch) -> Tensor:
        text = batch["text"] if network.text else None
        logits: Tensor = network.head(self.seen(network, batch), batch["has_photo"], text, batch["has_text"])
        return logits.float()

    def plain_batches(self) -> Iterator[Batch]:
        for start in range(0, len(self.photos), 16):
            yield {
                key: tensor.to(device())
                for key, tensor in self.batch(self.photos[start : start + 16]).items()
            }

    def score(self, network: Mmfgt) -> dict[str, float]:
        with torch.no_grad(), mixed_precision():
            logits = torch.cat([self.logits(network.eval(), batch) for batch in self.plain_batches()])
        return curve_point(logits.cpu().numpy(), self.truth[self.photos].numpy())


def prepare(
    model: NamingModel, labelled: Labelled, views: int, settings: MmfgtSettings, cache: Path
) -> Prepared:
    network = cast(Mmfgt, model.network).to(device()).eval()
    feeds = [
        feed_for(cast(Tower, tower), labelled.pictures, views, settings, cache) for tower in network.towers
    ]
    has_text = torch.tensor([float(bool(text)) for text in labelled.texts])[:, None]
    text, truth = embed(network, model.input, labelled.texts), torch.from_numpy(model.truth(labelled))
    return Prepared(feeds, text, has_text, truth, np.arange(len(labelled)))


def embed(network: Mmfgt, feed: ClassifierInput, texts: Sequence[str]) -> Tensor:
    if network.text is None:
        return torch.zeros(len(texts), 0)
    features = {"": torch.zeros(network.text.width)}
    distinct = sorted(set(texts) - {""}, key=lambda text: (len(text), text))
    with torch.no_grad(), mixed_precision():
        starts = range(0, len(distinct), 16)
        for start in tqdm(starts, "texts", disable=not is_leader(), mininterval=2, delay=2):
            tokens, mask = (
                torch.tensor(a).to(device()) for a in feed.tokenise(distinct[start : start + 16]).values()
            )
            length = int(mask.sum(1).max())
            outputs = network.text(tokens[:, :length], mask[:, :length]).float().cpu()
            features |= zip(distinct[start : start + 16], outputs, strict=True)
    return torch.stack([features[text] for text in ["", *texts]])[1:]


class Supervised(nn.Module):
    """Besides photos, it learns from the class descriptions alone, with no photo to give away."""

    sentences: Tensor
    sentence_truth: Tensor

    def __init__(self, network: Mmfgt, data: Prepared, sentences: Tensor, truth: Tensor) -> None:
        super().__init__()
        self.network, self.data = network, data
        self.register_buffer("sentences", sentences, persistent=False)
        self.register_buffer("sentence_truth", truth, persistent=False)

    def forward(self, batch: Batch) -> Tensor:
        loss = functional.cross_entropy(self.data.logits(self.network, batch), batch["truth"])
        if len(self.sentences):
            head = self.network.head
            text_weights = head.classifier.weight[:, -self.sentences.shape[1] :]
            logits = head.dropout(head.text_scale(self.sentences)) @ text_weights.T
            loss = loss + 0.25 * functional.cross_entropy(
                logits.float(), self.sentence_truth, label_smoothing=0.1
            )
        return loss


def train_supervised(
    model: NamingModel, data: Prepared, held_back: Prepared | None, settings: MmfgtSettings, run: Path
) -> list[dict[str, float]]:
    network, photos = cast(Mmfgt, model.network), data.photos
    described = [
        (sentence, number)
        for number, one in enumerate(model.classes)
        for sentence in sentences_of(one.description)
        if network.text
    ]
    sentences = embed(network, model.input, [sentence for sentence, _ in described])
    network.head.descriptions.copy_(embed(network, model.input, [one.description for one in model.classes]))
    _centre_features(network, data, sentences)
    if match := network.head.match:
        match.has_no_photo.fill_(1)[data.truth[photos]] = 0
    # Rare classes come up more often than their share, without drowning the common ones.
    odds = np.bincount(data.truth[photos])[data.truth[photos]] ** -0.5

    def make_batch(random: Random) -> Batch:
        batch = data.batch(random.choice(photos, settings.batch_size, p=odds / odds.sum()), random)
        draw = torch.from_numpy(random.random((settings.batch_size, 1)))
        batch["has_photo"] = 1 - batch["has_text"] * (draw < _LEFT_OUT)
        batch["has_text"] = batch["has_text"] * (draw < 1 - _LEFT_OUT)
        return batch

    def validate() -> dict[str, float]:
        return held_back.score(network) if held_back else {}

    objective = Supervised(network, data, sentences, torch.tensor([number for _, number in described]))
    steps = settings.epochs * -(-len(photos) // settings.batch_size) if settings.epochs else settings.steps
    optimisers = [_optimiser(network, settings.with_optimiser())]
    return fit(
        Training(objective, optimisers, make_batch, steps, settings.seed, "mmfgt", validate, rate=cosine), run
    )


def _centre_features(network: Mmfgt, data: Prepared, sentences: Tensor) -> None:
    photos = data.photos
    sample = data[np.random.default_rng(0).permutation(len(photos))[:256]]
    with torch.no_grad(), mixed_precision():
        seen = [data.seen(network.eval(), batch) for batch in sample.plain_batches()]
    for number, scale in enumerate(network.head.image_scales):
        cast(Standardise, scale).mean.copy_(torch.cat([towers[number][0] for towers in seen]).float().mean(0))
    texts = torch.cat([data.text[photos][data.has_text[photos, 0] > 0], sentences])
    if len(texts):
        network.head.text_scale.mean.copy_(texts.mean(0))


def _optimiser(network: Mmfgt, settings: MmfgtSettings) -> torch.optim.Optimizer:
    rate, decay = cast(float, settings.learning_rate), cast(float, settings.weight_decay)
    backbone = [weight for weight in network.towers.parameters() if weight.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": list(network.head.parameters())},
        {"params": backbone, "lr": rate * settings.backbone_rate_share},
    ]
    if settings.optimiser == "sgd":
        return torch.optim.SGD(groups, rate, momentum=0.9, weight_decay=decay)
    return torch.optim.AdamW(groups, rate, weight_decay=decay, fused=True)
