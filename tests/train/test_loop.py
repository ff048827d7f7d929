import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from trapwatch_core.errors import TrapwatchError
from trapwatch_train import loop, runs


class Regression(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 8, 1), nn.BatchNorm2d(8), nn.Dropout(0.05), nn.Conv2d(8, 8, 1), nn.Conv2d(8, 1, 1)
        )

    def forward(self, batch):
        return (self.layers(batch["x"]).float() - batch["x"][:, :1]).square().mean()


def train(run, seed=0, after_step=lambda progress: None):
    torch.manual_seed(0)
    model = Regression()

    def make_batch(random):
        return {"x": torch.from_numpy(random.standard_normal((8, 3, 2, 2), "float32"))}

    run.mkdir(exist_ok=True)
    curve = loop.fit(
        loop.Training(model, [loop.muon(model, 0.05, 0)], make_batch, 40, seed, after_step=after_step), run
    )
    return model.state_dict(), curve


def same(a, b):
    return all(torch.equal(a[name], b[name]) for name in a)


def test_a_killed_run_resumes_to_the_very_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    whole, curve = train(tmp_path / "whole")
    assert curve[-1]["loss"] < curve[0]["loss"] / 2
    with pytest.raises(SystemExit):
        train(tmp_path / "killed", after_step=lambda progress: progress > 0.5 and sys.exit())
    steps = []
    assert same(train(tmp_path / "killed", after_step=steps.append)[0], whole)
    assert len(steps) == 20
    assert not same(train(tmp_path / "reseeded", seed=1)[0], whole)


def test_two_processes_share_their_gradients(tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    subprocess.run(
        [*command, f"--master-port={free_port()}", __file__, tmp_path],
        check=True,
        timeout=200,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    first, second = (load_file(tmp_path / f"{is_leader}.safetensors") for is_leader in (True, False))
    assert torch.equal(first["layers.0.weight"], second["layers.0.weight"])
    assert not torch.equal(first["layers.0.weight"], train(tmp_path / "alone")[0]["layers.0.weight"])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_a_run_is_not_resumed_with_other_settings_or_data(tmp_path):
    runs.start(tmp_path, runs.Settings(kind="finder"), ["a.jpg"])
    runs.start(tmp_path, runs.Settings(kind="finder"), ["a.jpg"])
    with pytest.raises(TrapwatchError, match="other seed"):
        runs.start(tmp_path, runs.Settings(kind="finder", seed=1), ["a.jpg"])
    with pytest.raises(TrapwatchError, match="other photos or labels"):
        runs.start(tmp_path, runs.Settings(kind="finder"), ["b.jpg"])
    with pytest.raises(TrapwatchError, match="training has not ended"):
        runs.kind_of(tmp_path)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    save_file(train(folder)[0], folder / f"{loop.is_leader()}.safetensors")
