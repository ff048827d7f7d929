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
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from torch import nn

from trapwatch_core.arrays import Array

OPSET = 18  # torch's lowest; TensorRT 10 reads up to 20
IR_VERSION = 9  # what the oldest ONNX Runtime that we install can load
FREE = torch.export.Dim.DYNAMIC
EMBEDDING = "embedding"  # where a classifier's head begins


def to_onnx(
    network: nn.Module,
    example: dict[str, Array],
    free_axes: dict[str, dict[int, Any]],
    output: str = "output",
) -> bytes:
    with _quiet():
        program = torch.onnx.export(
            network.cpu().eval(),
            tuple(torch.tensor(array) for array in example.values()),
            input_names=list(example),
            output_names=[output],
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


def with_head(body: bytes, head: bytes) -> bytes:
    """One graph of two. The body's output and the head's input are both named EMBEDDING."""
    first = onnx.load_from_string(body)
    second = onnx.compose.add_prefix(
        onnx.load_from_string(head), "head/", rename_inputs=False, rename_outputs=False
    )
    first.graph.value_info.append(first.graph.output.pop())
    for field in ("node", "initializer", "output"):
        getattr(first.graph, field).extend(getattr(second.graph, field))
    return _serialise(first)


def to_float16(graph: bytes) -> bytes:
    """Inputs and outputs keep their types."""
    with _quiet():
        model = OnnxModel(convert_float_to_float16(onnx.load_from_string(graph), keep_io_types=True))
    model.topological_sort()
    return _serialise(model.model)


def to_int8(graph: bytes, samples: Iterable[dict[str, Array]]) -> bytes:
    """Quantise a network of convolutions and ReLU, with ranges measured on `samples`."""

    class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
        remaining = iter(samples)

        def get_next(self) -> dict[str, Array] | None:
            return next(self.remaining, None)

    nodes = onnx.load_from_string(graph).graph.node
    pixels = next(node.input[0] for node in nodes if node.op_type == "Conv")
    last_relu = max(index for index, node in enumerate(nodes) if node.op_type == "Relu")
    # TensorRT wants every zero point at 0, so what can be negative gets a signed type.
    overrides: dict[str, list[dict[str, object]]] = {
        name: [{"quant_type": quantization.QuantType.QInt8, "symmetric": True}]
        for name in _signed_tensors(nodes[: last_relu + 1])
    }
    overrides[pixels] = [{"rmin": np.float32(0), "rmax": np.float32(255)}]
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
                "TensorQuantOverrides": overrides,
            },
        )
        return _serialise(onnx.load(result))


def _signed_tensors(nodes: list[onnx.NodeProto]) -> set[str]:
    """The outputs of convolutions that no ReLU follows, and sums with them."""
    rectified, signed = {node.input[0] for node in nodes if node.op_type == "Relu"}, set[str]()
    for node in nodes:
        is_signed = node.op_type == "Conv" or (node.op_type == "Add" and signed & set(node.input))
        if is_signed and node.output[0] not in rectified:
            signed.add(node.output[0])
    return signed


def to_int8_weights(graph: bytes) -> bytes:
    """A quarter of the size, at the same speed: runtimes widen the weights again as they load.

    With INT8 activations too, a MobileNet's gates make it both wrong and slower.
    """
    model, widening = onnx.load_from_string(graph), []
    for number, tensor in enumerate(list(model.graph.initializer)):
        weight, own_name, name = numpy_helper.to_array(tensor), tensor.name, f"w{number}"
        if weight.ndim in (2, 4) and weight.shape[1] >= 24 and weight.dtype == np.float32:  # not depthwise
            step = np.abs(weight).max(tuple(range(1, weight.ndim)), keepdims=True).clip(1e-12) / 127
            levels = (np.rint(weight / step) + 128).astype(np.uint8)  # TensorRT cannot cast a signed byte
            tensor.CopyFrom(numpy_helper.from_array(levels, f"{name}.levels"))
            for part, values in (("step", step), ("middle", np.array(128, np.float32))):
                model.graph.initializer.append(numpy_helper.from_array(values, f"{name}.{part}"))
            widening += [
                helper.make_node("Cast", [f"{name}.levels"], [f"{name}.wide"], to=onnx.TensorProto.FLOAT),
                helper.make_node("Sub", [f"{name}.wide", f"{name}.middle"], [f"{name}.signed"]),
                helper.make_node("Mul", [f"{name}.signed", f"{name}.step"], [own_name]),
            ]
    for node in reversed(widening):
        model.graph.node.insert(0, node)
    return _serialise(model)


def to_dynamic_int8(graph: bytes) -> bytes:
    """For transformers, whose ranges differ so much between photos that they are measured on each."""
    with tempfile.TemporaryDirectory() as folder, _quiet():
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(graph)
        quantization.quantize_dynamic(source, result, ["MatMul"], per_channel=True, reduce_range=True)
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
