"""The short form of the fault run."""

import json
import subprocess
import sys

from daemon.brokers import find_mosquitto
from support import REPOSITORY, need


def test_nothing_is_lost_or_counted_twice(gstreamer):
    need(find_mosquitto(), "mosquitto is not installed")
    command = [sys.executable, REPOSITORY / "benchmarks" / "faults.py", "--short"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stdout + result.stderr
    *runs, camera = map(json.loads, result.stdout.splitlines())
    assert len(runs) == 5 and all(run["insects"] > 30 for run in runs) and camera["hangs"]
