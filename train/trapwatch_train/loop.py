"""The one training loop: seeded, resumable after a kill, in mixed precision, on one process or many."""

import logging
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from trapwatch_core.errors import TrapwatchError
from trapwatch_train.checkpoint import Checkpoint

log = logging.getLogger(__name__)

Batch = dict[str, Tensor]
Drawn = TypeVar("Drawn")
SECONDS_BETWEEN_CHECKPOINTS = 30.0
_REPORTS = 20  # points on the learning curve


@dataclass
class Training:
    """What to train. `objective(batch)` returns the loss, and owns every weight that must be saved."""

    objective: nn.Module
    optimisers: list[torch.optim.Optimizer]
    make_batch: Callable[[np.random.Generator], Batch]
    steps: int
    seed: int
    name: str = "training"
    validate: Callable[[], dict[str, float]] = dict
    after_step: Callable[[float], None] = lambda progress: None
    rate: Callable[[float], float] = field(default=lambda progress: min(1.0, (1 - progress) / 0.7))
    in_workers: bool = True  # false if making a batch needs the GPU, which a worker process cannot use


def cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


def muon(model: nn.Module, rate: float, weight_decay: float) -> torch.optim.Optimizer:
    """Small networks need far fewer steps with it. Norms and biases get AdamW, and no decay."""
    from timm.optim import create_optimizer_v2  # type: ignore[attr-defined]

    return create_optimizer_v2(model, "muon", rate, weight_decay, momentum=0.95, nesterov=True)


def device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    return torch.device("cpu")


def inference_batch() -> int:
    """How many photos to give a large model at once: on a CPU, few enough to stay in its cache."""
    return 4 if device().type == "cpu" else 64


def is_leader() -> bool:
    """Under torchrun, only one process writes files and shows progress."""
    return os.environ.get("RANK", "0") == "0"


def half_type() -> torch.dtype | None:
    if torch.cuda.is_available():
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    # Without these instructions bfloat16 is emulated, and slower than float32.
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def mixed_precision() -> AbstractContextManager[object]:
    return torch.autocast(device().type, half_type(), enabled=half_type() is not None)


def fit(training: Training, run: Path) -> list[dict[str, float]]:
    """Train to the last step, going on from the checkpoint in `run` if any. Returns the learning curve."""
    objective = training.objective.to(device())
    scaler = torch.amp.GradScaler(device().type, enabled=half_type() == torch.float16)
    peak_rates = [group["lr"] for optimiser in training.optimisers for group in optimiser.param_groups]
    checkpoint = Checkpoint(run / f"{training.name}.checkpoint", objective, training.optimisers)
    done, curve = checkpoint.load()
    groups = [group for optimiser in training.optimisers for group in optimiser.param_groups]
    if done:
        log.info("Resuming %s at step %d of %d", training.name, done, training.steps)
    warm_up = max(1, min(200, training.steps // 20))
    losses, saved_at = [], time.monotonic()

    with _processes(objective) as (shared_objective, rank):
        steps = range(done, training.steps)
        batches = drawn_batches(training.make_batch, (training.seed, rank), steps, training.in_workers)
        bar = tqdm(
            batches, training.name, training.steps, initial=done, disable=not is_leader(), mininterval=2
        )
        for step, batch in enumerate(bar, done + 1):
            torch.manual_seed(hash((training.seed, step, rank)))
            for group, peak_rate in zip(groups, peak_rates, strict=True):
                group["lr"] = peak_rate * min(step / warm_up, 1) * training.rate((step - 1) / training.steps)
            if step == done + 1 or not objective.training:
                objective.train()
            with mixed_precision():
                loss = shared_objective({key: value.to(device()) for key, value in batch.items()})
            losses.append(loss.item())
            if not np.isfinite(losses[-1]):
                raise TrapwatchError(f"{training.name} diverged at step {step}: lower the learning rate")
            for optimiser in training.optimisers:
                optimiser.zero_grad()
            torch.autograd.backward(scaler.scale(loss))
            for optimiser in training.optimisers:
                scaler.step(optimiser)
            scaler.update()
            training.after_step(step / training.steps)

            is_last = step == training.steps
            if is_last or step % max(training.steps // _REPORTS, 10) == 0:
                objective.eval()
                with torch.no_grad():
                    figures = {"loss": float(np.mean(losses)), **training.validate()}
                curve.append({"step": step, **figures})
                bar.set_postfix(figures, refresh=False)
                losses.clear()
            if is_leader() and (is_last or time.monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS):
                checkpoint.save(step, curve)
                saved_at = time.monotonic()
    objective.eval()
    return curve


def drawn_batches(
    draw: Callable[[np.random.Generator], Drawn],
    seed: tuple[int, ...],
    numbers: Sequence[int],
    in_workers: bool = True,
) -> Iterable[Drawn]:
    """A batch depends on the seed and its number alone, so a resumed run sees the same ones."""
    workers = min(8, torch.get_num_threads()) if in_workers and device().type == "cuda" else 0
    return DataLoader(_Draws(draw, seed), None, sampler=numbers, num_workers=workers, collate_fn=_as_it_is)


class _Draws(Dataset[Any]):
    def __init__(self, draw: Callable[[np.random.Generator], object], seed: tuple[int, ...]) -> None:
        self.draw, self.seed = draw, seed

    def __getitem__(self, number: int) -> object:
        return self.draw(np.random.default_rng((*self.seed, number)))


def _as_it_is(batch: Any) -> Any:
    return batch


@contextmanager
def _processes(objective: nn.Module) -> Iterator[tuple[nn.Module, int]]:
    if not distributed.is_torchelastic_launched():
        yield objective, 0
        return
    if device().type == "cuda":
        torch.cuda.set_device(device())
    if not distributed.is_initialized():
        distributed.init_process_group()
    yield nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True), distributed.get_rank()
    distributed.barrier()
