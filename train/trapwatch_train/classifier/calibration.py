"""After training: fills the head's memory, and sets its confidence and thresholds on held-back photos."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trapwatch_core.arrays import Array, Pixels
from trapwatch_core.data.classes import Class
from trapwatch_train.augment import Random
from trapwatch_train.classifier.network import Head
from trapwatch_train.classifier.views import Pool, Views

Embed = Callable[[Sequence[Pixels]], Tensor]

FALSE_PESTS_ALLOWED = 0.005  # share of the held-back bycatch
_STRANGE_SHARE = 0.04  # of the insects that it knows, to leave room under the 5% that is promised
FEWEST_TO_CALIBRATE = 24
_MOST_LEAN = 2.0  # towards bycatch, in logits
_PESTS_GIVEN_UP = 0.05  # the most that leaning may cost


def memories(pool: Pool, views: Views, count: int, random: Random) -> list[Pixels]:
    """Up to half are the crops themselves; the rest are views of them."""
    plain = [pool.crops[index] for index in random.permutation(len(pool.crops))[: count // 2]]
    return plain + [views.view(random, pool).pixels for _ in range(count - len(plain))]


@torch.no_grad()
def calibrate(head: Head, held_back: Tensor, truth: Array) -> float:
    """Changes the head in place, given held-back embeddings. Returns the least familiarity that is named."""
    sharpness = _sharpness(head.logits(held_back), torch.from_numpy(truth))
    # With no real debris among them, the hardest cases are missing.
    if len(set(truth)) < head.linear.out_features:
        sharpness = min(sharpness, 1)
    head.linear.weight.mul_(sharpness)
    head.linear.bias.mul_(sharpness)

    familiarity = head(held_back)[:, -1].numpy()
    # Each class weighs the same, or plentiful bycatch would set the threshold for a rare pest.
    order, weights = familiarity.argsort(), np.maximum(np.bincount(truth), 10)[truth] ** -1.0
    shares = weights[order].cumsum() / weights.sum()
    return round(float(familiarity[order][max(np.searchsorted(shares, _STRANGE_SHARE) - 1, 0)]) - 0.001, 3)


@torch.no_grad()
def lean_towards_bycatch(head: Head, held_back: Tensor, truth: Array, classes: list[Class]) -> None:
    """A card holds far more bycatch than pests, so a small share of it would outnumber them."""
    is_pest = torch.tensor([one.role == "pest" for one in classes])
    is_bycatch = torch.tensor([one.role in ("other", "debris") for one in classes])
    if not is_pest[truth].any() or is_bycatch[truth].sum() < FEWEST_TO_CALIBRATE:
        return
    logits = head.logits(held_back)
    lead = logits[:, is_pest].amax(1) - logits[:, is_bycatch].amax(1)
    needed = lead[is_bycatch[truth]].quantile(1 - FALSE_PESTS_ALLOWED)
    named = lead[is_pest[truth] & (lead > 0)]
    affordable = named.quantile(_PESTS_GIVEN_UP) if len(named) else torch.zeros(())
    head.linear.bias[is_bycatch] += torch.minimum(needed, affordable).clamp(0, _MOST_LEAN)


@torch.no_grad()
def guess_min_familiarity(head: Head, views: Tensor) -> float:
    """Augmented views stand in for insects on other cards, and are a little less strange than those."""
    return round(1 - 1.1 * (1 - float(head(views)[:, -1].quantile(0.02))), 3)


def _sharpness(logits: Tensor, truth: Tensor) -> float:
    """Temperature scaling. A few photos that are all right must not pass for certainty, so it is smoothed."""
    factors = np.geomspace(0.25, 4, 81)
    doubt = 1 / (len(truth) + 2)
    losses = [functional.cross_entropy(logits * float(f), truth, label_smoothing=doubt) for f in factors]
    return float(factors[np.argmin(losses)])
