"""Saves and restores a training in progress, with no pickles."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import nn

from trapwatch_core.files import write_atomically


@dataclass
class Checkpoint:
    path: Path
    model: nn.Module
    optimisers: list[torch.optim.Optimizer]

    def save(self, step: int, curve: list[dict[str, float]]) -> None:
        # Frozen weights, often most of them, come back with the model itself.
        frozen = {name for name, weight in self.model.named_parameters() if not weight.requires_grad}
        tensors = {
            f"model/{name}": value for name, value in self.model.state_dict().items() if name not in frozen
        }
        for number, optimiser in enumerate(self.optimisers):
            for parameter, state in optimiser.state_dict()["state"].items():
                # What is no tensor, such as Muon's choice of rule, the optimiser works out again.
                tensors |= {f"{number}/{parameter}/{n}": v for n, v in state.items() if torch.is_tensor(v)}
        tensors = {
            name: value.clone(memory_format=torch.contiguous_format) for name, value in tensors.items()
        }
        write_atomically(self.path, save(tensors, {"progress": json.dumps([step, curve])}))

    def load(self) -> tuple[int, list[dict[str, float]]]:
        """Restore the weights and optimisers. Returns the steps done and the learning curve so far."""
        if not self.path.exists():
            return 0, []
        weights = {
            name: weight.data for name, weight in self.model.named_parameters() if not weight.requires_grad
        }
        states = [optimiser.state_dict() for optimiser in self.optimisers]
        for key, value in load_file(self.path).items():
            owner, name = key.split("/", 1)
            if owner == "model":
                weights[name] = value
            else:
                parameter, name = name.split("/")
                states[int(owner)]["state"].setdefault(int(parameter), {})[name] = value
        self.model.load_state_dict(weights)
        for optimiser, state in zip(self.optimisers, states, strict=True):
            optimiser.load_state_dict(state)
        with safe_open(self.path, "pt") as file:
            step, curve = json.loads(file.metadata()["progress"])
        return step, curve
