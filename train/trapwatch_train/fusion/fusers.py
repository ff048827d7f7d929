"""The three ways to fuse two models' scores. scikit-learn fits them; tensors run them, so they export."""

from itertools import count
from typing import Literal

import numpy as np
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression
from torch import Tensor, nn

from trapwatch_core.arrays import Array, Floats

FuserName = Literal["weighted-average", "linear-regression", "random-forest"]
_TREES, _LEAVES = 100, 64


class WeightedAverage(nn.Module):
    """Each model weighs as much as its accuracy."""

    weights: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.full((2,), 0.5))

    def fit(self, image: Floats, text: Floats, truth: Array, seed: int) -> None:
        accuracies = np.array([(scores.argmax(axis=1) == truth).mean() for scores in (image, text)]) + 1e-9
        self.weights.copy_(torch.tensor(accuracies / accuracies.sum()))

    def forward(self, image: Tensor, text: Tensor) -> Tensor:
        return self.weights[0] * image + self.weights[1] * text


class Regression(nn.Module):
    """Least squares from both models' scores to the true class, clipped to probabilities."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * classes, classes)

    def fit(self, image: Floats, text: Floats, truth: Array, seed: int) -> None:
        # Each model's scores sum to 1. The tolerance keeps rounding in that sum from getting a huge weight.
        fitted = LinearRegression(tol=1e-3).fit(np.hstack([image, text]), np.eye(image.shape[1])[truth])
        self.linear.weight.data.copy_(torch.tensor(fitted.coef_))
        self.linear.bias.data.copy_(torch.tensor(fitted.intercept_))

    def forward(self, image: Tensor, text: Tensor) -> Tensor:
        scores: Tensor = self.linear(torch.cat([image, text], 1)).clamp(min=1e-4)
        return scores / scores.sum(1, keepdim=True)


class Forest(nn.Module):
    """Every question is asked at once; a leaf is reached when all the answers on its path are right.

    Walking the trees level by level is less work, but TensorRT does not finish building that.
    """

    feature: Tensor
    threshold: Tensor
    paths: Tensor  # +1 where a leaf lies left of a question, -1 where right
    votes: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("feature", torch.zeros(_TREES, _LEAVES, dtype=torch.int64))
        self.register_buffer("threshold", torch.zeros(_TREES, _LEAVES))
        self.register_buffer("paths", torch.zeros(_TREES, _LEAVES, _LEAVES))
        self.register_buffer("votes", torch.zeros(_TREES, _LEAVES, classes))

    def fit(self, image: Floats, text: Floats, truth: Array, seed: int) -> RandomForestClassifier:
        forest = RandomForestClassifier(_TREES, max_leaf_nodes=_LEAVES, random_state=seed)
        forest.fit(np.hstack([image, text]), truth)
        for number, estimator in enumerate(forest.estimators_):
            tree, questions, leaves = estimator.tree_, count(), count()
            waiting = [(0, torch.zeros(_LEAVES))]
            while waiting:
                node, path = waiting.pop()
                if tree.children_left[node] < 0:
                    leaf = next(leaves)
                    self.paths[number, :, leaf] = path
                    self.votes[number, leaf, forest.classes_] = torch.tensor(tree.value[node, 0]).float()
                else:
                    question = next(questions)
                    self.feature[number, question] = int(tree.feature[node])
                    self.threshold[number, question] = float(tree.threshold[node])
                    turn = torch.eye(_LEAVES)[question]
                    waiting += [
                        (tree.children_left[node], path + turn),
                        (tree.children_right[node], path - turn),
                    ]
        return forest

    def forward(self, image: Tensor, text: Tensor) -> Tensor:
        asked = torch.cat([image, text], 1).index_select(1, self.feature.flatten()).view(-1, _TREES, _LEAVES)
        answers = (asked <= self.threshold).float().transpose(0, 1) * 2 - 1
        reached = (answers @ self.paths - self.paths.abs().sum(1, keepdim=True) + 1).relu()
        return (reached @ self.votes).mean(0)


Fuser = WeightedAverage | Regression | Forest
FUSERS: dict[FuserName, type[Fuser]] = {
    "weighted-average": WeightedAverage,
    "linear-regression": Regression,
    "random-forest": Forest,
}
