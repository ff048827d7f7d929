"""Stands in for a GPU, which CI lacks.

Engines are built by the real TensorRT-RTX. Running them is faked with ONNX Runtime, behind pycuda's and
TensorRT's calls, and as strictly as a GPU: copies wait in the stream, and every call needs the context.
"""

import threading
from types import ModuleType, SimpleNamespace

import numpy as np
import onnxruntime


class CudaError(Exception):
    pass


class PageLocked(np.ndarray):
    pass


class FakeGpu:
    def __init__(self, rtx):
        self.name, self.failing = "Orin", None
        self.graphs, self.memory, self.queue = {}, {}, []
        self.builds = self.depth = 0
        self.threads, self.freed_outside_context = set(), False
        self.tensorrt, self.driver = self._tensorrt(rtx), self._driver()

    def modules(self):
        pycuda = ModuleType("pycuda")
        pycuda.driver = self.driver
        return {"tensorrt": self.tensorrt, "pycuda": pycuda, "pycuda.driver": self.driver}

    def call(self, name):
        """Whether this call succeeds."""
        assert self.depth == 1, f"{name} with no context pushed"
        self.threads.add(threading.get_ident())
        return self.failing != name

    def _driver(self):
        gpu = self

        class Allocation:
            def __init__(self, size):
                if not gpu.call("mem_alloc"):
                    raise CudaError("out of memory")
                gpu.memory[id(self)] = np.zeros(size, np.uint8)

            def __int__(self):
                return id(self)

            def __del__(self):
                gpu.freed_outside_context |= gpu.memory.pop(id(self), None) is not None and gpu.depth != 1

        def copy(host, device, to_device):
            assert gpu.call("memcpy")
            assert isinstance(host, PageLocked)
            pair = gpu.memory[int(device)][: host.nbytes], host.reshape(-1).view(np.uint8)
            gpu.queue.append(lambda: np.copyto(*(pair if to_device else pair[::-1])))

        def synchronize():
            while gpu.queue:
                gpu.queue.pop(0)()

        def init():
            if gpu.failing == "init":
                raise CudaError("no CUDA-capable device is detected")

        def push(by):
            gpu.depth += by

        context = SimpleNamespace(push=lambda: push(1), pop=lambda: push(-1))
        return SimpleNamespace(
            Error=CudaError,
            init=init,
            Device=lambda _: SimpleNamespace(
                name=lambda: gpu.name,
                compute_capability=lambda: (8, 7),
                retain_primary_context=lambda: context,
            ),
            Stream=lambda: SimpleNamespace(handle=7, synchronize=synchronize),
            pagelocked_empty=lambda size, dtype: np.zeros(size, dtype).view(PageLocked),
            mem_alloc=Allocation,
            memcpy_htod_async=lambda device, host, stream: copy(host, device, True),
            memcpy_dtoh_async=lambda host, device, stream: copy(host, device, False),
        )

    def _tensorrt(self, rtx):
        gpu, module = self, ModuleType("tensorrt")
        vars(module).update({name: value for name, value in vars(rtx).items() if not name.startswith("_")})
        module.__version__, module.__spec__ = "10.3.0", rtx.__spec__

        class OnnxParser(rtx.OnnxParser):
            def parse(self, graph):
                gpu.parsed = graph
                return super().parse(graph)

        class Builder(rtx.Builder):
            def build_serialized_network(self, network, config):
                gpu.builds += 1
                if not gpu.call("build_serialized_network"):
                    return None
                plan = super().build_serialized_network(network, config)
                gpu.graphs[bytes(plan)] = gpu.parsed
                return plan

        def deserialize(plan):
            return (
                _engine(gpu, rtx, gpu.graphs[plan])
                if gpu.call("deserialize") and plan in gpu.graphs
                else None
            )

        module.OnnxParser, module.Builder = OnnxParser, Builder
        module.Runtime = lambda logger: SimpleNamespace(deserialize_cuda_engine=deserialize)
        return module


def _engine(gpu, rtx, graph):
    session = onnxruntime.InferenceSession(graph)
    inputs = {tensor.name: tensor for tensor in session.get_inputs()}
    tensors = {**inputs, "output": session.get_outputs()[0]}
    types = {"tensor(uint8)": rtx.uint8, "tensor(float)": rtx.float32, "tensor(int64)": rtx.int64}
    shapes, addresses = {}, {}

    def view(name):
        dtype = np.dtype(rtx.nptype(types[tensors[name].type]))
        return (
            gpu.memory[addresses[name]][: np.prod(shapes[name]) * dtype.itemsize]
            .view(dtype)
            .reshape(shapes[name])
        )

    def set_input_shape(name, shape):
        shapes[name] = shape
        declared = inputs[name].shape
        fits = len(shape) == len(declared) and all(
            a == b or isinstance(b, str) for a, b in zip(shape, declared, strict=True)
        )
        return gpu.call("set_input_shape") and fits

    def get_tensor_shape(name):
        blank = {key: np.zeros(shapes[key], rtx.nptype(types[inputs[key].type])) for key in inputs}
        shapes[name] = session.run(None, blank)[0].shape
        return shapes[name]

    def execute_async_v3(stream):
        assert stream == 7
        gpu.queue.append(
            lambda: np.copyto(view("output"), session.run(None, {key: view(key) for key in inputs})[0])
        )
        return gpu.call("execute_async_v3")

    calls = {
        "set_input_shape": set_input_shape,
        "get_tensor_shape": get_tensor_shape,
        "set_tensor_address": lambda name, at: addresses.update({name: at}) or gpu.call("set_tensor_address"),
        "execute_async_v3": execute_async_v3,
    }
    engine = {
        "num_io_tensors": len(tensors),
        "get_tensor_name": list(tensors).__getitem__,
        "get_tensor_dtype": lambda name: types[tensors[name].type],
        "get_tensor_mode": lambda name: rtx.TensorIOMode.INPUT if name in inputs else rtx.TensorIOMode.OUTPUT,
        "create_execution_context": lambda: SimpleNamespace(**calls) if gpu.call("create_context") else None,
    }
    assert all(hasattr(rtx.IExecutionContext, name) for name in calls)
    assert all(hasattr(rtx.ICudaEngine, name) for name in engine)
    return SimpleNamespace(**engine)
