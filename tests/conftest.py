import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

from support import REPOSITORY, need


@pytest.fixture(scope="session")
def data():
    """The folder of real photos."""
    folder = Path(os.environ.get("TRAPWATCH_DATA", REPOSITORY.parent / "shared" / "data"))
    need((folder / "cards-spohf").is_dir(), f"the real photos are not in {folder}; set TRAPWATCH_DATA")
    return folder


@pytest.fixture(scope="session")
def rtx():
    """TensorRT-RTX, which builds real engines with no GPU."""
    need(find_spec("tensorrt_rtx_bindings"), "TensorRT-RTX is not installed")
    return import_module("tensorrt_rtx_bindings")


@pytest.fixture
def gpu(rtx, monkeypatch, tmp_path):
    """A pretend GPU with an empty engine cache."""
    from fake_gpu import FakeGpu

    fake = FakeGpu(rtx)
    for name, module in fake.modules().items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return fake
