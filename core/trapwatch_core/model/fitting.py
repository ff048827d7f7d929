"""Fits a head to embeddings, by ridge regression. Cross-validation chooses its settings."""

import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields

import numpy as np
from scipy.linalg import solve

from trapwatch_core.arrays import Array, Floats
from trapwatch_core.model.embedder import to_levels
from trapwatch_core.model.head import Head, probabilities, unit

FOLDS = 5
SHIPPED, BOXED, UNBOXED = range(3)  # where an example is from: the package, a person, or a find with no box
_RIDGES = (0.03, 0.2, 1.0)
_CLASS_WEIGHT = 60  # in photos: a larger class weighs no more than this
FEWEST_BYCATCH = 20  # of the user's own, to tell how rare each species is among it
_DOUBT = 0.04  # taken off the scores of classes that are known only from other people's traps
_NAMED = 0.97  # the share of rightly scored insects that is familiar enough


@dataclass(frozen=True)
class Rows:
    """Embeddings of views of examples. One view of each is plain, and only that one is judged."""

    embeddings: Floats
    labels: Array
    cards: Array  # rows with one number stay on one side of a split
    is_plain: Array
    origins: Array

    def __getitem__(self, which: Array) -> "Rows":
        return Rows(*(getattr(self, field.name)[which] for field in fields(self)))

    def __add__(self, other: "Rows") -> "Rows":
        joined = {name: np.concatenate([own, vars(other)[name]]) for name, own in vars(self).items()}
        joined["cards"][len(self.cards) :] += self.cards.max(initial=-1) + 1
        return Rows(**joined)

    def to_bytes(self) -> bytes:
        np.savez(packed := io.BytesIO(), **{**vars(self), "embeddings": to_levels(self.embeddings)[0]})
        return packed.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Rows":
        with np.load(io.BytesIO(content)) as file:
            return cls(**{**file, "embeddings": unit(file["embeddings"].astype(np.float32))})


@dataclass(frozen=True)
class Fitted:
    head: Head
    labels: list[str]
    min_score: float
    sharpness: float
    scores: Floats  # of each plain row, by a head that did not see its card; NaN where that left no example
    accuracy: float  # the mean recall of the user's classes, by those scores
    one_card: list[str]  # classes whose examples all share a card, and so were split within it


def fit(rows: Rows, species: Collection[str]) -> Fitted:
    """`species` are the labels whose counts matter."""
    labels, truth = np.unique(rows.labels, return_inverse=True)
    folds, one_card = _folds(rows, truth)
    photos, views = np.bincount(truth, rows.is_plain), np.bincount(truth)
    root = np.sqrt(np.minimum(photos, _CLASS_WEIGHT) / views)[truth, None].astype(np.float32)
    x, y = unit(rows.embeddings) * root, np.eye(len(labels), dtype=np.float32)[truth] * root
    gram, product, identity = x.T @ x, x.T @ y, np.eye(x.shape[1], dtype=np.float32)

    plain, own = rows[rows.is_plain], truth[rows.is_plain]
    trials = np.full((len(_RIDGES), len(own), len(labels)), np.nan, np.float32)
    for fold in np.unique(folds):
        out = folds == fold
        rest, rest_product = gram - x[out].T @ x[out], product - x[out].T @ y[out]
        judged = out[rows.is_plain] & np.isin(own, truth[~out])
        for trial, ridge in zip(trials, _RIDGES, strict=True):
            weights = solve(rest + ridge * identity, rest_product, assume_a="pos", check_finite=False)
            trial[judged] = unit(plain.embeddings[judged]) @ weights

    is_judged = ~np.isnan(trials[0, :, 0])
    is_users = is_judged & (plain.origins != SHIPPED)
    # With few photos accuracy ties, and the likelihood does not.
    choices = [(number, sharpness) for number in range(len(_RIDGES)) for sharpness in (4, 6, 9, 13, 20, 30)]
    best, sharpness = max(choices, key=lambda c: _likelihood(trials[c[0], is_users], own[is_users], c[1]))
    scores, is_species = trials[best], np.isin(labels, list(species))
    offsets = _offsets(scores[is_judged], own[is_judged], plain.origins[is_judged], is_species)
    scores = scores + offsets
    is_right = is_users & (np.nan_to_num(scores).argmax(axis=1) == own)
    weights = solve(gram + _RIDGES[best] * identity, product, assume_a="pos")
    return Fitted(
        Head(weights, offsets),
        labels.tolist(),
        _min_score(scores[is_right & is_species[own]].max(axis=1)),
        float(sharpness),
        scores,
        _mean_by_class(is_right[is_users], own[is_users]),
        labels[one_card].tolist(),
    )


def _folds(rows: Rows, truth: Array) -> tuple[Array, Array]:
    """Each row's fold, with every class spread as evenly as whole cards allow."""
    cards = np.unique(rows.cards, return_inverse=True)[1]
    one_card = np.array([len(np.unique(cards[truth == label])) == 1 for label in range(truth.max() + 1)])
    example = np.cumsum(rows.is_plain)  # its other views follow it
    cards = np.unique(np.where(one_card[truth], -example, cards), return_inverse=True)[1]
    counts = np.zeros((cards.max() + 1, len(one_card)))
    np.add.at(counts, (cards, truth), rows.is_plain)
    shares, taken, folds = (
        counts / counts.sum(axis=0),
        np.zeros((FOLDS, len(one_card))),
        np.zeros(len(counts), int),
    )
    for card in np.argsort(-shares.max(axis=1), kind="stable"):
        folds[card] = (taken @ shares[card] + 1e-6 * taken.sum(axis=1)).argmin()
        taken[folds[card]] += shares[card]
    return folds[cards], one_card & (counts.sum(axis=0) > 1)


def _mean_by_class(values: Array, truth: Array) -> float:
    return float(np.mean([values[truth == label].mean() for label in np.unique(truth)])) if len(truth) else 0


def _likelihood(scores: Floats, truth: Array, sharpness: float) -> float:
    """Each label is taken to be wrong one time in 30, so that no sharpness is infinitely good."""
    chances = probabilities(scores, sharpness)
    right = chances[np.arange(len(truth)), truth]
    return _mean_by_class(np.log(right + 1e-4) + np.log(1 - right + 1e-4) / 30, truth)


def _offsets(scores: Floats, truth: Array, origins: Array, is_species: Array) -> Floats:
    """For each species, what makes as many false catches as missed ones, among bycatch as common as it is."""
    offsets, is_shipped = np.zeros(len(is_species), np.float32), origins == SHIPPED
    offsets[np.setdiff1d(truth[is_shipped], truth[~is_shipped])] = -_DOUBT
    scores, truth = scores[~is_shipped] + offsets, truth[~is_shipped]
    if (~is_species[truth]).sum() < FEWEST_BYCATCH:
        return offsets
    for label in np.intersect1d(np.flatnonzero(is_species), truth):
        count = (truth == label).sum()
        margins = scores[:, label] - np.delete(scores, label, axis=1).max(axis=1)
        # Each example counts by degrees, so that the answer does not hang on one of them.
        tried = np.linspace(-1, 1, 101)
        counted = (1 + np.tanh((margins[:, None] + tried) / 0.1)).sum(axis=0) / 2
        best = tried[(abs(counted / count - 1) + 0.02 * abs(tried)).argmin()]
        offsets[label] = best * count / (count + 5)
    return offsets


def _min_score(scores: Sequence[float] | Floats) -> float:
    """Below it an insect is `unknown`. The next card is never like the last, so it leaves room."""
    if len(scores) < 2:
        return 0.1
    return float(min(np.quantile(scores, 1 - _NAMED), 0.45 * np.median(scores)))
