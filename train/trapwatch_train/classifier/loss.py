"""What the trap's classifier learns from: labels, and its teachers' probabilities and features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from trapwatch_train.classifier.network import GIST, Student
from trapwatch_train.loop import Batch

_SOFTENING = 2.0  # brings out which wrong classes a teacher finds likely
_LOGIT_WEIGHT = 1.0
_FEATURE_WEIGHT = 4.0


def label_loss(logits: Tensor, allowed: Tensor) -> Tensor:
    """Cross-entropy on the summed probability of the classes that a crop may be."""
    log_odds = logits.log_softmax(1)
    right = log_odds.masked_fill(~allowed, -torch.inf).logsumexp(1)
    return -(0.97 * right.mean() + 0.03 * log_odds.mean())  # smoothed, as some labels are wrong


class StudentLoss(nn.Module):
    def __init__(self, student: Student, teacher_width: int) -> None:
        super().__init__()
        self.student = student
        self.as_teacher = nn.Linear(GIST, teacher_width) if teacher_width else None

    def forward(self, batch: Batch) -> Tensor:
        """The views that teachers have seen come first in the batch."""
        embedding = self.student.embedder(batch["pixels"])
        logits = self.student.head.logits(embedding)
        loss = label_loss(logits, batch["allowed"])
        if self.as_teacher is None:
            return loss
        taught = len(batch["features"])
        soft = functional.normalize(batch["probabilities"] ** (1 / _SOFTENING), p=1)
        gap = functional.kl_div((logits[:taught] / _SOFTENING).log_softmax(1), soft, reduction="batchmean")
        likeness = functional.cosine_similarity(
            self.as_teacher(self.student.head.gist(embedding[:taught])).float(), batch["features"].float()
        )
        return loss + _LOGIT_WEIGHT * _SOFTENING**2 * gap + _FEATURE_WEIGHT * (1 - likeness.mean())
