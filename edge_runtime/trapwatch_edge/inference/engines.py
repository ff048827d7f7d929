"""Builds TensorRT engines on the device, and keeps them on disk."""

import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.files import write_atomically
from trapwatch_core.model.backend import ShapeRange

log = logging.getLogger(__name__)

_WORKSPACE_BYTES = 1 << 30  # a Jetson's GPU shares its memory with everything else
_DIGEST_BYTES = 32


def build_engine(trt: Any, logger: Any, graph: bytes, shapes: dict[str, ShapeRange]) -> bytes:
    """`trt` is the TensorRT module, 10.3 or later."""
    builder = trt.Builder(logger)
    # Strong typing lets the graph decide the precision: optional in TensorRT 10, the only way in 11.
    strongly_typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if strongly_typed is None else 1 << int(strongly_typed))
    parser = trt.OnnxParser(checked(network, "create a network"), logger)
    if not parser.parse(graph):
        reasons = "; ".join(parser.get_error(index).desc() for index in range(parser.num_errors))
        raise TrapwatchError(f"TensorRT cannot read the model: {reasons}")
    config = checked(builder.create_builder_config(), "create a builder configuration")
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    profile = checked(builder.create_optimization_profile(), "create a shape profile")
    for name, shape in shapes.items():
        try:
            profile.set_shape(name, shape.least, shape.usual, shape.most)
        except (RuntimeError, ValueError) as error:
            raise TrapwatchError(f"TensorRT refuses the shapes of {name}: {error}") from error
    checked(config.add_optimization_profile(profile) >= 0, "use the shape profile")
    return bytes(checked(builder.build_serialized_network(network, config), "build an engine"))


def checked(result: Any, action: str) -> Any:
    """TensorRT reports failure by returning None or False."""
    if result is None or result is False:
        raise TrapwatchError(f"TensorRT could not {action}")
    return result


class EngineCache:
    """An engine is valid for one graph, TensorRT version and GPU, so all three are in its file name."""

    def __init__(self, version: str, gpu: str) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        self.folder = Path(home) / "trapwatch" / "engines"
        self.platform = (version, gpu)

    def get(
        self,
        graph: bytes,
        shapes: dict[str, ShapeRange],
        build: Callable[[], bytes],
        load: Callable[[bytes], Any],
    ) -> Any:
        """The loaded engine. One that is damaged, or that `load` answers with None, is built again."""
        key = hashlib.sha256(graph + repr((self.platform, shapes)).encode()).hexdigest()
        path = self.folder / f"{key[:32]}.engine"
        if path.is_file():
            stored = path.read_bytes()
            plan = stored[_DIGEST_BYTES:]
            # TensorRT trusts its input, and may crash on a file that was damaged on disk.
            if stored[:_DIGEST_BYTES] == hashlib.sha256(plan).digest() and (engine := load(plan)) is not None:
                return engine
        log.info("Building a TensorRT engine for this device. This takes minutes, once.")
        plan = build()
        engine = checked(load(plan), "load the engine it built")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(path, hashlib.sha256(plan).digest() + plan)
        except OSError as error:
            log.warning(
                "Cannot keep the engine in %s (%s): each start will build it", self.folder, error.strerror
            )
        return engine
