"""One contract for every backend. TensorRT runs it on a pretend GPU, and on a real one where there is one."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.util import find_spec

import numpy as np
import onnxruntime
import pytest

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import Bundle
from trapwatch_core.model.onnx_runtime import OnnxRuntimeBackend
from trapwatch_edge.inference.naming import classifier_shapes
from trapwatch_edge.inference.recogniser import FINDER_SHAPES
from trapwatch_edge.inference.tensor_rt import TensorRtBackend

STARTER = Bundle.open()
CLASSIFIER = STARTER.manifest.classifier
HAS_GPU = find_spec("tensorrt") and find_spec("pycuda")


@pytest.fixture(params=["onnxruntime", "tensorrt on a pretend GPU", *(["tensorrt"] if HAS_GPU else [])])
def backend(request):
    if "pretend" in request.param:
        request.getfixturevalue("gpu")
    with closing(OnnxRuntimeBackend() if request.param == "onnxruntime" else TensorRtBackend()) as opened:
        yield opened


@pytest.fixture
def classify(backend):
    return backend.load(STARTER.files[CLASSIFIER.graphs["float32"]], classifier_shapes(CLASSIFIER))


def pixels(*shape, seed=0):
    return {"pixels": np.random.default_rng(seed).integers(0, 255, (*shape, 3), np.uint8)}


def crops(count, seed=0):
    return pixels(count, CLASSIFIER.side, CLASSIFIER.side, seed=seed)


def reference(part, inputs):
    return onnxruntime.InferenceSession(STARTER.files[part.graphs["float32"]]).run(None, inputs)[0]


def test_frames_of_changing_shape_give_the_reference_answer(backend):
    finder = STARTER.manifest.finder
    run = backend.load(STARTER.files[finder.graphs["float32"]], FINDER_SHAPES)
    for shape in [(64, 96), (320, 256), (32, 32)]:
        np.testing.assert_allclose(run(pixels(1, *shape)), reference(finder, pixels(1, *shape)), atol=0.05)


def test_a_result_outlives_later_calls_from_any_thread(classify):
    batches = [crops(count, seed=count) for count in (9, 1, 9, 30, 2)]
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(classify, batches))
    for batch, result in zip(batches, results, strict=True):
        np.testing.assert_allclose(result, reference(CLASSIFIER, batch), atol=0.01)


@pytest.mark.parametrize(
    "wrong",
    [{"image": crops(1)["pixels"]}, {"pixels": crops(1)["pixels"].astype(np.float32)}, pixels(1, 10, 10)],
)
def test_a_wrong_name_type_or_shape_is_refused_and_does_no_harm(classify, wrong):
    with pytest.raises(TrapwatchError):
        classify(wrong)
    np.testing.assert_allclose(classify(crops(2)), reference(CLASSIFIER, crops(2)), atol=0.01)


def test_a_graph_that_is_not_onnx_is_refused(backend):
    with pytest.raises(TrapwatchError, match="the model"):
        backend.load(b"not a graph", {})
