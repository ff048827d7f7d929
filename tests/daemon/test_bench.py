import json
import os

import numpy as np
import pytest

from drawn import draw_card
from support import json_lines, trapwatch
from trapwatch.main import parse
from trapwatch_core.vision.boxes import Found
from trapwatch_edge.tools import power
from trapwatch_edge.tools.bench import STAGES, agreement


def test_the_table_and_the_json(tmp_path):
    result = trapwatch("bench", "--frames", 3, "--threads", 1, "--backend", "onnxruntime", "--json")
    (row,) = json_lines(result)
    assert (row["backend"], row["frames"], row["agreement"]) == ("onnxruntime", 3, 1)
    assert tuple(row["milliseconds"]) == STAGES and row["insects_per_frame"] > 10
    assert all(0 < times["median"] <= times["p99"] for times in row["milliseconds"].values())
    assert 20 < row["peak_memory_mb"] < 2000

    draw_card(0)[0].save(tmp_path / "card.png")
    table = trapwatch("bench", tmp_path, "--frames", 2, "--backend", "onnxruntime").stdout
    assert all(word in table for word in (*STAGES, "p99", "frames/s", "memory", "power", "agreement"))
    assert "gone.jpg: No such file" in trapwatch("bench", tmp_path / "gone.jpg").stderr


def seen(*insects):
    boxes = np.array([[x, 0, x + 10, 10] for x, _ in insects], np.float32).reshape(-1, 4)
    return Found(boxes, np.ones(len(boxes), np.float32)), [label for _, label in insects]


def test_agreement_counts_missed_extra_and_renamed_insects():
    ours, theirs = seen((0, "a"), (1, "a"), (50, "a"), (90, "b")), seen((1, "a"), (50, "b"), (200, "a"))
    assert agreement([ours], [theirs]) == 1 / 5
    assert agreement([seen()], [theirs]) == 0 and agreement([seen()], [seen()]) is None


@pytest.mark.parametrize(
    ("rails", "watts"),
    [(("VDD_IN", "VDD_CPU_GPU_CV", "VDD_SOC"), 5), (("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"), 30)],
)
def test_a_jetsons_power(tmp_path, monkeypatch, rails, watts):
    monkeypatch.setattr(power, "_MONITORS", tmp_path)
    monitor = tmp_path / "1-0040" / "hwmon" / "hwmon1"
    monitor.mkdir(parents=True)
    for channel, rail in enumerate(rails, start=1):
        for name, text in (
            (f"in{channel}_label", rail),
            (f"in{channel}_input", 5000),
            (f"curr{channel}_input", 1000 * channel),
        ):
            (monitor / name).write_text(f"{text}\n")
    with power.PowerMeter() as meter:
        pass
    assert meter.mean_watts == watts


def test_a_pis_power(tmp_path, monkeypatch):
    monkeypatch.setattr(power, "_MONITORS", tmp_path)
    lines = ["VDD_CORE_A current(7)=2.00000000A", "VDD_CORE_V volt(15)=0.75000000V", "EXT5V_V volt(24)=5.1V"]
    (tmp_path / "vcgencmd").write_text("#!/bin/sh\n" + "".join(f"echo ' {line}'\n" for line in lines))
    (tmp_path / "vcgencmd").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert power.watts_now() == 1.5


def test_tensorrt_is_timed_too_and_compared_with_the_cpu(gpu, capsys):
    args = parse(["bench", "--backend", "tensorrt", "--frames", "1", "--threads", "1", "--json"])
    assert args.command.run(args) == 0
    on_cpu, on_gpu = map(json.loads, capsys.readouterr().out.splitlines())
    assert (on_cpu["backend"], on_gpu["backend"]) == ("onnxruntime", "tensorrt") and on_gpu["agreement"] > 0.8
