"""TensorRT on an NVIDIA GPU, with pycuda for memory and streams."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import numpy as np

from trapwatch_core.arrays import Array
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.backend import Runner, Shape, ShapeRange
from trapwatch_core.model.bundle import Precision
from trapwatch_edge.inference.engines import EngineCache, build_engine, checked

Result = TypeVar("Result")
OLDEST_VERSION = (10, 3)
_NUMPY_TYPES = {"FLOAT": "float32", "HALF": "float16", "UINT8": "uint8", "INT32": "int32", "INT64": "int64"}


@cache
def _logger_of(trt: Any) -> Any:
    """TensorRT keeps using the first logger of a process, so that must outlive every backend."""
    return trt.Logger(trt.Logger.WARNING)


class TensorRtBackend:
    """One thread owns the CUDA context: everything is made, used and freed on it."""

    name = "tensorrt"
    # INT8 graphs are left to the CPU: their activations are unsigned, which TensorRT reads as signed.
    precisions: tuple[Precision, ...] = ("float16", "float32")

    def __init__(self) -> None:
        try:
            import pycuda.driver
            import tensorrt
        except ImportError as error:
            raise TrapwatchError(f"the TensorRT backend needs tensorrt and pycuda: {error}") from error
        if tuple(map(int, tensorrt.__version__.split(".")[:2])) < OLDEST_VERSION:
            raise TrapwatchError(f"TensorRT {tensorrt.__version__} is too old: 10.3 or later is needed")
        self._trt, self._cuda = tensorrt, pycuda.driver
        self._logger = _logger_of(tensorrt)
        self._engines: list[_Engine] = []
        self._closed = False
        self._thread = ThreadPoolExecutor(1, "tensorrt")
        try:
            self._thread.submit(self._open_device).result()
        except self._cuda.Error as error:
            self._thread.shutdown()
            raise TrapwatchError(f"no usable CUDA device: {error}") from error

    def _open_device(self) -> None:
        self._cuda.init()
        device = self._cuda.Device(0)
        self._cache = EngineCache(self._trt.__version__, f"{device.name()} {device.compute_capability()}")
        self._context = device.retain_primary_context()  # the one that TensorRT itself uses

    def _on_gpu(self, job: Callable[[], Result]) -> Result:
        def within_context() -> Result:
            # Popped after every job, because a context still pushed at exit aborts the process.
            self._context.push()
            try:
                return job()
            finally:
                self._context.pop()

        if self._closed:
            raise TrapwatchError("the TensorRT backend is closed")
        try:
            return self._thread.submit(within_context).result()
        except self._cuda.Error as error:
            raise TrapwatchError(f"CUDA failed: {error}") from error

    def load(self, graph: bytes, shapes: dict[str, ShapeRange]) -> Runner:
        def load_engine() -> None:
            runtime = self._trt.Runtime(self._logger)
            engine = self._cache.get(
                graph,
                shapes,
                build=lambda: build_engine(self._trt, self._logger, graph, shapes),
                load=runtime.deserialize_cuda_engine,
            )
            self._engines.append(_Engine(self._trt, self._cuda, runtime, engine))

        try:
            self._on_gpu(load_engine)
        except TypeError as error:  # how its constructors report that they found no CUDA
            raise TrapwatchError(f"TensorRT cannot start: {error}") from error
        index = len(self._engines) - 1
        return lambda inputs: self._on_gpu(lambda: self._engines[index].run(inputs))

    def close(self) -> None:
        def free() -> None:
            while self._engines:
                self._engines.pop().free()

        if not self._closed:
            self._on_gpu(free)
            self._closed = True
            self._thread.submit(lambda: delattr(self, "_context")).result()
            self._thread.shutdown()


class _Engine:
    """A loaded engine with its own stream, and a page-locked and a device buffer for each tensor."""

    def __init__(self, trt: Any, cuda: Any, runtime: Any, engine: Any) -> None:
        self.cuda, self.runtime, self.engine = cuda, runtime, engine
        self.context = checked(engine.create_execution_context(), "create an execution context")
        self.stream = cuda.Stream()
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self.types = {name: np.dtype(_NUMPY_TYPES[engine.get_tensor_dtype(name).name]) for name in names}
        self.inputs = {name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT}
        self.output = next(name for name in names if name not in self.inputs)
        self.host: dict[str, Array] = {}
        self.device: dict[str, Any] = {}

    def run(self, inputs: dict[str, Array]) -> Array:
        given = {name: array.dtype for name, array in inputs.items()}
        if given != (expected := {name: self.types[name] for name in self.inputs}):
            raise TrapwatchError(f"the model takes {expected}, but got {given}")
        try:
            for name, array in inputs.items():
                checked(
                    self.context.set_input_shape(name, array.shape), f"take {name} of shape {array.shape}"
                )
                staged = self._buffer(name, array.shape)
                staged[...] = array
                self.cuda.memcpy_htod_async(self.device[name], staged, self.stream)
            shape = tuple(self.context.get_tensor_shape(self.output))
            checked(min(shape, default=-1) >= 0, "work out the output's shape")
            output = self._buffer(self.output, shape)
            checked(self.context.execute_async_v3(self.stream.handle), "run the model")
            self.cuda.memcpy_dtoh_async(output, self.device[self.output], self.stream)
        finally:
            self.stream.synchronize()  # also after a failure: the next call reuses the buffers
        return output.copy()

    def _buffer(self, name: str, shape: Shape) -> Array:
        """The page-locked buffer in this shape. Buffers only grow."""
        size = math.prod(shape)
        if name not in self.host or self.host[name].size < size:
            host = self.cuda.pagelocked_empty(size, self.types[name])
            self.device[name], self.host[name] = self.cuda.mem_alloc(host.nbytes), host
        checked(self.context.set_tensor_address(name, int(self.device[name])), f"use the buffer of {name}")
        return self.host[name][:size].reshape(shape)

    def free(self) -> None:
        """In the order TensorRT asks for: the context before its engine, the engine before its runtime."""
        del self.context, self.engine, self.runtime, self.host, self.device, self.stream
