"""Which crops the classifier trains on, and how often."""

from collections.abc import Sequence

import numpy as np

from trapwatch_core.arrays import Pixels
from trapwatch_core.data.classes import Class
from trapwatch_core.data.examples import Labelled
from trapwatch_train.classifier.mining import Mined
from trapwatch_train.classifier.views import Pool


def class_pools(training: Labelled, classes: list[Class], mined: Mined | None = None) -> list[Pool]:
    """One for each class. Rare ones are drawn more than their share, but bycatch stays the likeliest."""
    pools = []
    for index, one in enumerate(classes):
        own = training[[i for i, example in enumerate(training.examples) if example.label == one.label]]
        crops = own.pictures
        if mined and one.role == "debris":
            crops = crops + mined.debris
        elif mined and one.role == "other" and not crops:
            crops = mined.bycatch
        odds = len(crops) ** 0.33 * (0.7 if one.role == "debris" else 1)
        pools.append(Pool(crops, np.arange(len(classes)) == index, odds, one.role, own.texts))
    return pools


def mined_pools(mined: Mined, classes: list[Class]) -> list[Pool]:
    """Crops of which it is only known what they are not."""
    is_bycatch = np.array([one.role in ("other", "debris") for one in classes])
    is_other = np.array([one.role == "other" for one in classes])
    pools = [
        Pool(crops, is_bycatch, 0.25 * len(crops) ** 0.33, role=None)
        for crops in (mined.unnamed, mined.unnamed_on_partly_boxed)
    ]
    allowed = is_other if is_other.any() else is_bycatch
    return [*pools, Pool(mined.bycatch, allowed, 1.6 * len(mined.bycatch) ** 0.33, role=None)]


def unlabelled_pool(crops: list[Pixels], labelled: Sequence[Pool]) -> Pool:
    """Up to a third of the views."""
    odds = min(sum(pool.odds for pool in labelled) / 2, len(crops) ** 0.5)
    return Pool(crops, np.ones_like(labelled[0].allowed), odds, role=None)
