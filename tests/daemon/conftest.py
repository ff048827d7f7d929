import json
import os
from ctypes.util import find_library
from pathlib import Path

import pytest

from daemon.brokers import Mosquitto, find_mosquitto
from daemon.stand_ins import ScriptedTrap
from support import need


@pytest.fixture
def mosquitto(tmp_path):
    """A real broker on a free port of this machine, started."""
    program = find_mosquitto()
    need(program, "mosquitto is not installed")
    broker = Mosquitto(program, tmp_path)
    broker.start()
    yield broker
    broker.close()


@pytest.fixture
def trap(tmp_path):
    return ScriptedTrap(tmp_path / "state")


@pytest.fixture
def gstreamer():
    need(find_library("gstapp-1.0"), "GStreamer is not installed")


@pytest.fixture
def pi(tmp_path, monkeypatch):
    """Gives a function that sets how the pretend Raspberry Pi camera behaves from then on."""
    script = tmp_path / "pi.json"
    monkeypatch.setenv("FAKE_PI", str(script))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("fake_pi")), prepend=os.pathsep)

    def behave(**how):
        script.with_suffix(".new").write_text(json.dumps(how))
        script.with_suffix(".new").replace(script)

    behave()
    return behave
