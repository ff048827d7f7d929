"""Checks every graph against its torch model, and keeps the precisions that hold accuracy."""

import logging
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trapwatch_core.arrays import Array
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.backend import Runner
from trapwatch_core.model.bundle import Precision
from trapwatch_core.model.onnx_runtime import OnnxRuntimeBackend
from trapwatch_export.graphs import to_float16

log = logging.getLogger(__name__)

Files = dict[str, bytes]

MAX_LOSS = 0.01  # one point of accuracy
MIN_AGREEMENT = 0.95  # of a reduced precision's answers with the torch model's
MAX_FLOAT_DIFFERENCE = 2e-3


@dataclass(frozen=True)
class Trial:
    """How a model did on real photos, through the trap's own preprocessing."""

    accuracy: float
    agreement: float


@dataclass(frozen=True)
class Checked:
    name: str
    graphs: dict[Precision, bytes]
    measured: dict[str, float]

    @property
    def names(self) -> dict[Precision, str]:
        return {precision: f"{self.name}.{precision}.onnx" for precision in self.graphs}

    @property
    def files(self) -> Files:
        return {file: self.graphs[precision] for precision, file in self.names.items()}


def check_precisions(
    name: str,
    graph: bytes,
    source: Runner,
    try_out: Callable[[Runner], Trial],
    quantise: Callable[[bytes], bytes] | None,
    metric: str | None,
    max_loss: float = MAX_LOSS,
    finish: Callable[[bytes], bytes] = bytes,
    compress: Callable[[bytes], bytes] | None = None,
) -> Checked:
    """`metric` names the accuracy in the manifest; None means that it was not measured on held-back data.

    `finish` adds what stays in float32 to the float graphs. `quantise` gives a finished one.
    `compress` gives a smaller graph that computes in float32. If that holds, it replaces both float graphs.
    """
    backend = OnnxRuntimeBackend()
    exported = backend.load(finish(graph), {})
    samples: list[dict[str, Array]] = []  # the first batch, to time

    def compared(inputs: dict[str, Array]) -> Array:
        samples[:] = samples or [inputs]
        output = exported(inputs)
        difference = np.abs(output - source(inputs)).max()
        if not difference <= MAX_FLOAT_DIFFERENCE:
            raise TrapwatchError(f"the exported {name} differs from its torch model by {difference:.3g}")
        return output

    trials: dict[Precision, Trial] = {"float32": try_out(compared)}
    exact, graphs = trials["float32"], dict[Precision, bytes]()

    def holds(trial: Trial) -> bool:
        return trial.accuracy >= exact.accuracy - max_loss and trial.agreement >= MIN_AGREEMENT

    if compress and holds(trial := try_out(backend.load(small := compress(graph), {}))):
        graphs["float32"], trials["float32"] = small, trial
    else:
        graphs |= {"float32": finish(graph), "float16": finish(to_float16(graph))}
    if quantise:
        graphs["int8"] = quantise(graph)
    for precision in list(graphs):
        trial = trials.get(precision) or try_out(backend.load(graphs[precision], {}))
        accuracy = f"{metric} {trial.accuracy:.3f}, " if metric else ""
        verdict = "kept" if holds(trial) or precision == "float32" else "left out"
        # A CPU runs INT8 whenever the bundle has it, so it must not be the slower.
        if precision == "int8" and samples and _slowdown(graphs, *samples) > 1.25:
            verdict = "slower than float32, so left out"
        log.info(
            "%s %s: %sagrees with torch on %.1f%%: %s",
            name,
            precision,
            accuracy,
            100 * trial.agreement,
            verdict,
        )
        if verdict == "kept":
            trials[precision] = trial
        else:
            del graphs[precision]
    if not metric:
        log.info("%s: nothing was held back, so its accuracy is not known", name)
    return Checked(
        name, graphs, {f"{metric}_{key}": round(trial.accuracy, 4) for key, trial in trials.items() if metric}
    )


def _slowdown(graphs: dict[Precision, bytes], inputs: dict[str, Array]) -> float:
    """Of INT8, in CPU time on one thread, which other programs do not disturb."""
    is_large = len(graphs["float32"]) > 100e6
    inputs = {name: array[:1] if is_large else array for name, array in inputs.items()}

    def seconds(graph: bytes) -> float:
        run = OnnxRuntimeBackend(threads=1).load(graph, {})
        return min(
            timeit.repeat(lambda: run(inputs), timer=time.thread_time, number=1, repeat=2 if is_large else 7)
        )

    return seconds(graphs["int8"]) / seconds(graphs["float32"])
