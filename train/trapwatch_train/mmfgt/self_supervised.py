"""Self-distillation without labels (DINO), with EsViT's region matching as an option."""

import copy
import math
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional
from torchvision.transforms import v2

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.vision.crops import whole_photo
from trapwatch_core.vision.photos import Photo
from trapwatch_train.augment import Random
from trapwatch_train.loop import Batch, Training, cosine, fit
from trapwatch_train.mmfgt.settings import MmfgtSettings
from trapwatch_train.mmfgt.towers import Tower

TEACHER_TEMPERATURE, STUDENT_TEMPERATURE = 0.04, 0.1
_WATCHED_STEPS = 20  # collapse is judged on the teacher's answers over this many steps


class Projection(nn.Module):
    """The cosine between a feature's projection and each prototype."""

    def __init__(self, width: int, prototypes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(width, 1024), nn.GELU(), nn.Linear(1024, 1024), nn.GELU(), nn.Linear(1024, 256)
        )
        self.prototypes = nn.Parameter(torch.randn(prototypes, 256) / 16)

    def forward(self, features: Tensor) -> Tensor:
        cosines = (
            functional.normalize(self.layers(features), dim=-1) @ functional.normalize(self.prototypes).T
        )
        return cosines.float()


class Sharpen(nn.Module):
    """The teacher's targets: centred, so no prototype takes over, and sharpened, so they do not go flat."""

    centre: Tensor

    def __init__(self, prototypes: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(prototypes))

    def forward(self, logits: Tensor) -> Tensor:
        mean = logits.flatten(0, -2).mean(0)
        if distributed.is_initialized():
            distributed.all_reduce(mean)
            mean /= distributed.get_world_size()
        # The first batch sets the centre: a short run has no time to drift there from zero.
        centre = self.centre if self.centre.any() else mean
        targets = ((logits - centre) / TEACHER_TEMPERATURE).softmax(-1)
        self.centre = torch.lerp(centre, mean, 0.1)
        return targets


def cross_entropy(targets: Tensor, logits: Tensor) -> Tensor:
    return -(targets * (logits / STUDENT_TEMPERATURE).log_softmax(-1)).sum(-1).mean()


def region_loss(targets: Tensor, teacher_regions: Tensor, logits: Tensor, student_regions: Tensor) -> Tensor:
    """Each of the student's regions learns the target of the teacher's region that looks most like it."""
    likeness = student_regions.detach() @ functional.normalize(teacher_regions, dim=-1).transpose(1, 2)
    return cross_entropy(targets.take_along_dim(likeness.argmax(-1, keepdim=True), dim=1), logits)


class SelfDistillation(nn.Module):
    def __init__(self, tower: Tower, settings: MmfgtSettings) -> None:
        super().__init__()
        self.student = nn.ModuleDict(
            {"tower": tower, "views": Projection(tower.summary_width, settings.prototypes)}
        )
        if settings.region_matching:
            self.student["regions"] = Projection(tower.width, settings.prototypes)
        self.teacher = copy.deepcopy(self.student)
        self.sharpen_views, self.sharpen_regions = Sharpen(settings.prototypes), Sharpen(settings.prototypes)
        self.recent_information: deque[float] = deque(maxlen=_WATCHED_STEPS)

    def forward(self, batch: Batch) -> Tensor:
        """`large` and `small` are (views, photos, height, width, 3). The teacher sees only the large."""
        views = [*batch["large"], *batch.get("small", [])]
        seen = [self.student["tower"](view) for view in views]
        logits = [self.student["views"](summary) for summary, _ in seen]
        with torch.no_grad():
            taught = [self.teacher.eval()["tower"](view) for view in batch["large"]]
            summaries, regions = (torch.stack(column) for column in zip(*taught, strict=True))
            targets = self.sharpen_views(self.teacher["views"](summaries))
        self.recent_information.append(information(targets[0]))
        pairs = [(t, s) for t in range(len(taught)) for s in range(len(views)) if t != s]
        losses = [cross_entropy(targets[t], logits[s]) for t, s in pairs]
        if "regions" in self.student:
            with torch.no_grad():
                region_targets = self.sharpen_regions(self.teacher["regions"](regions))
            region_logits = [self.student["regions"](own) for _, own in seen]
            losses += [
                region_loss(region_targets[t], regions[t], region_logits[s], seen[s][1]) for t, s in pairs
            ]
        return torch.stack(losses).mean()

    @torch.no_grad()
    def update_teacher(self, momentum: float) -> None:
        for slow, fast in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
            if fast.requires_grad:
                slow.lerp_(fast, 1 - momentum)
        for kept, current in zip(self.teacher.buffers(), self.student.buffers(), strict=True):
            kept.copy_(current)


def information(targets: Tensor) -> float:
    """How much the teacher's answer tells about the photo, in nats.

    Both kinds of collapse, one prototype for every photo and all prototypes alike, bring it to zero.
    """
    return float(torch.special.entr(targets.mean(0)).sum() - torch.special.entr(targets).sum(1).mean())


def _views(side: int, area: tuple[float, float], blur: float, solarise: float, grey: float) -> v2.Compose:
    return v2.Compose(
        [
            v2.RandomResizedCrop(side, area),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.05)], 0.8),
            v2.RandomGrayscale(grey),
            v2.RandomApply([v2.GaussianBlur(7)], blur),
            v2.RandomSolarize(128, solarise),
        ]
    )


def train_self_supervised(
    tower: Tower, photos: Sequence[Path], settings: MmfgtSettings, run: Path, name: str
) -> list[dict[str, float]]:
    """Adapts the tower's trainable blocks to these photos, leaving it with the teacher's weights."""
    odd = 0.2 if settings.grey_and_solarise else 0
    small_side = max(32, 32 * round(settings.side * 3 / 7 / 32))
    transforms = {
        "large": [_views(settings.side, (0.4, 1), 1, 0, odd), _views(settings.side, (0.4, 1), 0.1, odd, odd)],
        "small": [_views(small_side, (0.05, 0.4), 0.5, 0, odd)] * settings.local_views,
    }

    def make_batch(random: Random) -> Batch:
        torch.manual_seed(random.integers(2**32))
        chosen = random.choice(len(photos), settings.self_supervised_batch_size)
        images = [
            torch.tensor(whole_photo(Photo.open(photos[i]), settings.side)).permute(2, 0, 1) for i in chosen
        ]
        return {
            size: torch.stack(
                [torch.stack([view(image).permute(1, 2, 0) for image in images]) for view in views]
            )
            for size, views in transforms.items()
            if views
        }

    objective, steps = SelfDistillation(tower, settings), settings.self_supervised_steps
    # DINO's 0.996 would leave the teacher of a short run much as it began.
    first_momentum = min(0.996, math.exp(-10 / steps))

    def watch() -> dict[str, float]:
        told = fmean(objective.recent_information)
        if told < 0.002 and len(objective.recent_information) == _WATCHED_STEPS:
            raise TrapwatchError(
                "self-supervised training collapsed: the teacher answers alike for every photo; "
                "use more varied photos, or a lower --self-supervised-rate"
            )
        return {"information": told}

    def follow(progress: float) -> None:
        objective.update_teacher(1 - (1 - first_momentum) * cosine(progress))

    weights = [weight for weight in objective.student.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, settings.self_supervised_rate, weight_decay=0.04, fused=True)
    curve = fit(
        Training(objective, [optimiser], make_batch, steps, settings.seed, name, watch, follow, cosine), run
    )
    tower.load_state_dict(objective.teacher["tower"].state_dict())
    return curve
