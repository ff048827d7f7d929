"""ONNX Runtime on the CPU."""

import os

from trapwatch_core.arrays import Array
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.backend import Runner, ShapeRange
from trapwatch_core.model.bundle import Precision


class OnnxRuntimeBackend:
    name = "onnxruntime"
    precisions: tuple[Precision, ...] = ("int8", "float32")

    def __init__(self, threads: int | None = None) -> None:
        # Left to itself, ONNX Runtime takes every core of the machine, even those this process may not use.
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
        self.threads = threads or min(usable, 8)

    def load(self, graph: bytes, shapes: dict[str, ShapeRange]) -> Runner:
        # Only here: on a Jetson with cores offline this import aborts the process.
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 4  # failures arrive as exceptions
        options.enable_mem_pattern = False  # it would keep a block for each size of tile: 55 MB on 18 MP
        # Idle workers would otherwise spin on, taking cores from the next graph and draining the battery.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            raise TrapwatchError(f"ONNX Runtime cannot load the model: {error}") from error

        def run(inputs: dict[str, Array]) -> Array:
            try:
                output: Array = session.run(None, inputs)[0]
            except Exception as error:
                raise TrapwatchError(f"ONNX Runtime cannot run the model: {error}") from error
            return output

        return run

    def close(self) -> None:
        """Sessions are freed with their runners."""
