import os
import shutil

import pytest

from daemon.brokers import Mosquitto
from daemon.stand_ins import ScriptedTrap
from support import need


@pytest.fixture
def mosquitto(tmp_path):
    """A real broker on a free port of this machine, started."""
    program = shutil.which("mosquitto", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin")
    need(program, "mosquitto is not installed")
    broker = Mosquitto(program, tmp_path)
    broker.start()
    yield broker
    broker.close()


@pytest.fixture
def trap(tmp_path):
    return ScriptedTrap(tmp_path / "state")
