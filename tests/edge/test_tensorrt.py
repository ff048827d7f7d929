import subprocess
import sys
import threading

import numpy as np
import pytest

from support import assert_builds_in_tensorrt
from trapwatch import Photo, Recogniser, TrapwatchError
from trapwatch_core.model.bundle import Bundle

BLANK = Photo.from_array(np.full((64, 64, 3), 200, np.uint8))


def test_every_graph_of_the_starter_builds(rtx):
    assert_builds_in_tensorrt(rtx, Bundle.open())


def test_it_is_chosen_when_present_runs_float16_and_counts_as_the_cpu_does(gpu, data):
    card = data / "cards-spohf" / "train" / "IMG_0107.jpg"
    with Recogniser() as on_gpu, Recogniser(backend="onnxruntime") as on_cpu:
        assert on_gpu.backend_name == "tensorrt"
        assert len(on_gpu.detect(card)) == pytest.approx(len(on_cpu.detect(card)), abs=3)
    assert set(gpu.graphs.values()) == {
        graph for name, graph in Bundle.open().files.items() if "float16" in name
    }


def test_one_thread_owns_the_context_and_frees_everything_inside_it(gpu):
    with Recogniser() as recogniser:
        recogniser.classify(BLANK)
        assert gpu.memory
    assert len(gpu.threads) == 1
    assert threading.get_ident() not in gpu.threads
    assert (gpu.memory, gpu.depth, gpu.freed_outside_context) == ({}, 0, False)


def damage_files(gpu, cache):
    for file in cache.rglob("*.engine"):
        file.write_bytes(file.read_bytes()[:-1])


@pytest.mark.parametrize(
    ("change", "rebuilt"),
    [
        (lambda gpu, cache: None, 0),
        (lambda gpu, cache: setattr(gpu, "name", "Thor"), 2),
        (lambda gpu, cache: setattr(gpu.tensorrt, "__version__", "11.4.1"), 2),
        (lambda gpu, cache: gpu.graphs.clear(), 2),
        (damage_files, 2),
    ],
    ids=["nothing", "gpu", "version", "refused by the runtime", "damaged"],
)
def test_engines_are_built_again_only_when_stale(gpu, tmp_path, change, rebuilt):
    Recogniser(backend="tensorrt").close()
    change(gpu, tmp_path)
    Recogniser(backend="tensorrt").close()
    assert gpu.builds == 2 + rebuilt


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("init", "no usable CUDA device"),
        ("build_serialized_network", "could not build an engine"),
        ("deserialize", "could not load the engine"),
        ("create_context", "could not create an execution context"),
        ("set_input_shape", "could not take pixels"),
        ("set_tensor_address", "could not use the buffer"),
        ("execute_async_v3", "could not run the model"),
        ("mem_alloc", "out of memory"),
    ],
)
def test_no_failure_passes_for_an_answer(gpu, call, cause):
    gpu.failing = call
    with pytest.raises(TrapwatchError, match=cause), Recogniser(backend="tensorrt") as recogniser:
        recogniser.classify(BLANK)
    assert gpu.depth == 0


@pytest.mark.parametrize(
    ("call", "cause"),
    [("build_serialized_network", "build an engine"), ("execute_async_v3", "run the model")],
)
def test_a_trap_whose_gpu_fails_counts_on_the_cpu_and_says_why(gpu, caplog, call, cause):
    gpu.failing = call
    with Recogniser() as recogniser:
        assert recogniser.backend_name == "onnxruntime"
    assert f"Running on the CPU, because TensorRT could not {cause}" in caplog.text


def test_so_does_one_whose_tensorrt_finds_no_cuda(gpu, monkeypatch):
    def fail(_logger):
        raise TypeError("pybind11::init(): factory function returned nullptr")

    monkeypatch.setattr(gpu.tensorrt, "Runtime", fail)
    with Recogniser() as recogniser:
        assert recogniser.backend_name == "onnxruntime"


def test_the_daemon_does_not_import_onnx_runtime_until_it_needs_the_cpu():
    code = "import sys, trapwatch.commands.run, trapwatch_edge.daemon; sys.exit('onnxruntime' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
