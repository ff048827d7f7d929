"""Teaches a finished head more classes, or more of its own, without the photos that it first learnt from."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trapwatch_train.augment import Random
from trapwatch_train.classifier.calibration import Embed, memories
from trapwatch_train.classifier.network import Head
from trapwatch_train.classifier.views import Pool, Views
from trapwatch_train.loop import Batch, Training, fit

_VIEWS = 400  # of each class that is taught
_OLD_WEIGHT = 4.0  # an old insect under a new name is a false count, so it costs more than a new one missed
_STRAY = 0.4  # of the way from a memory to a new class
_PULL = 0.01  # towards the old weights


class _Rehearsal(nn.Module):
    """The new views get their labels, and the memories keep the answers that the old head gave them."""

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head
        self.register_buffer("start", head.added.weight.detach().clone())

    def forward(self, batch: Batch) -> Tensor:
        new = functional.cross_entropy(self.head.logits(batch["new"]), batch["truth"])
        old = functional.cross_entropy(self.head.logits(batch["old"]), batch["answers"])
        return (
            new
            + _OLD_WEIGHT * old
            + _PULL * (self.head.added.weight - self.get_buffer("start")).square().sum()
        )


def extend(old: Head, pools: list[Pool], embed: Embed, side: int) -> Head:
    """`pools` has the new crops of each class, the old classes first. Most of those have none."""
    random, views = np.random.default_rng(0), Views(pools, [], side)
    known, remembered, width = old.memory.shape
    head = Head(len(pools), remembered, width).requires_grad_(False)
    taught = {
        number: embed(memories(pool, views, max(_VIEWS, remembered), random))
        for number, pool in enumerate(pools)
        if pool.crops
    }
    memory = old.memory.flatten(0, 1).float()
    with torch.no_grad():
        head.linear.bias.fill_(old.linear.bias.mean())
        for name, value in old.state_dict().items():
            head.state_dict()[name][: len(value)] = value
        answers = functional.pad(old(memory)[:, :known], (0, len(pools) - known))
    for number, embeddings in taught.items():
        room = remembered if number >= known else min(2 * len(pools[number].crops), remembered // 2)
        head.memory[number, random.permutation(remembered)[:room]] = embeddings[:room].half()

    new = torch.cat(list(taught.values()))
    truth = torch.cat([torch.full((len(own),), number) for number, own in taught.items()])
    newcomers = functional.normalize(new[truth >= known])

    def make_batch(random: Random) -> Batch:
        """Old insects on another card stray from the memories, so the way to a new class stays theirs."""
        strays = memory
        if len(newcomers):
            towards = newcomers[random.integers(len(newcomers), size=len(memory))]
            strays = memory.lerp(towards * memory.norm(dim=1, keepdim=True), _STRAY)
        return {
            "new": new,
            "truth": truth,
            "old": torch.cat([memory, strays]),
            "answers": answers.repeat(2, 1),
        }

    optimiser = torch.optim.Adam(head.added.requires_grad_().parameters(), 0.03)
    with tempfile.TemporaryDirectory() as run:  # it takes seconds, so there is nothing to resume
        fit(Training(_Rehearsal(head), [optimiser], make_batch, 300, 0, "head"), Path(run))
    return head.cpu()
