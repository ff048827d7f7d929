"""Writes a torch network as ONNX, in float32, float16 and INT8."""

import logging
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from torch import nn

from trapwatch_core.arrays import Array

OPSET = 18  # torch's lowest; TensorRT 10 reads up to 20
IR_VERSION = 9  # what the oldest ONNX Runtime that we install can load


def to_onnx(network: nn.Module, example: dict[str, Array], free_axes: dict[str, dict[int, Any]]) -> bytes:
    with _quiet():
        program = torch.onnx.export(
            network.cpu().eval(),
            tuple(torch.tensor(array) for array in example.values()),
            input_names=list(example),
            output_names=["output"],
            dynamic_shapes=tuple(free_axes[name] for name in example),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter notes the source file of every node; a bundle must not carry its maker's paths.
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]
    del graph.value_info[:]
    return _serialise(model)


def to_float16(graph: bytes) -> bytes:
    """Inputs and outputs keep their types."""
    with _quiet():
        model = OnnxModel(convert_float_to_float16(onnx.load_from_string(graph), keep_io_types=True))
    model.topological_sort()
    return _serialise(model.model)


def to_int8(graph: bytes, samples: Iterable[dict[str, Array]]) -> bytes:
    """Quantise a network of `trapwatch_train.layers`, with ranges measured on `samples`."""

    class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
        remaining = iter(samples)

        def get_next(self) -> dict[str, Array] | None:
            return next(self.remaining, None)

    nodes = onnx.load_from_string(graph).graph.node
    pixels = next(node.input[0] for node in nodes if node.op_type == "Conv")
    last_relu = max(index for index, node in enumerate(nodes) if node.op_type == "Relu")
    with tempfile.TemporaryDirectory() as folder, _quiet():
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(graph)
        quantization.quantize_static(
            source,
            result,
            Samples(),
            op_types_to_quantize=["Conv", "Relu", "Add", "Resize"],
            nodes_to_exclude=[node.name for node in nodes[last_relu + 1 :]],  # scores and boxes stay float
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # 7-bit weights: full ones overflow on x86 CPUs without VNNI
            extra_options={
                "QuantizeBias": False,  # TensorRT refuses integer biases
                "CalibMovingAverage": True,  # the mean of each sample's extremes, so one glint does not count
                "TensorQuantOverrides": {pixels: [{"rmin": np.float32(0), "rmax": np.float32(255)}]},
            },
        )
        return _serialise(onnx.load(result))


def _serialise(model: onnx.ModelProto) -> bytes:
    model.ir_version = IR_VERSION
    return bytes(model.SerializeToString())


@contextmanager
def _quiet() -> Iterator[None]:
    """The converters warn about their own insides. What matters shows in the check that follows them."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)
