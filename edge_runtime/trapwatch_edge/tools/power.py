"""The power that a board says it draws: a Jetson's INA3221 monitors, or a Raspberry Pi 5's power chip."""

import re
import shutil
import statistics
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

_MONITORS = Path("/sys/bus/i2c/drivers/ina3221")
_SAMPLE_SECONDS = 0.25


def watts_now() -> float | None:
    """None if the board does not say."""
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        return _jetson_watts() or _pi_watts()
    return None


def _jetson_watts() -> float | None:
    rails = {}
    for label in _MONITORS.glob("*/hwmon/hwmon*/in[123]_label"):
        channel, name = label.name[2], label.read_text().strip()
        if name != "NC":  # not connected
            millivolts, milliamps = (
                int(label.with_name(f"{kind}{channel}_input").read_text()) for kind in ("in", "curr")
            )
            rails[name] = millivolts * milliamps / 1e6
    rails.pop("VDDQ_VDD2_1V8AO", None)  # an AGX Orin counts this one in VIN_SYS_5V0 too
    return rails.get("VDD_IN", sum(rails.values())) or None  # VDD_IN feeds the others


def _pi_watts() -> float | None:
    if not shutil.which("vcgencmd"):
        return None
    text = subprocess.run(["vcgencmd", "pmic_read_adc"], capture_output=True, text=True, timeout=5).stdout
    amps = dict(re.findall(r"(\w+)_A current\(\d+\)=([\d.]+)A", text))
    volts = dict(re.findall(r"(\w+)_V volt\(\d+\)=([\d.]+)V", text))
    return sum(float(amps[rail]) * float(volts[rail]) for rail in amps.keys() & volts.keys()) or None


class PowerMeter:
    """Samples the power during a `with` block."""

    def __init__(self) -> None:
        self._samples: list[float] = []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._sample, name="power")

    def _sample(self) -> None:
        while watts := watts_now():
            self._samples.append(watts)
            if self._stop.wait(_SAMPLE_SECONDS):
                return

    @property
    def mean_watts(self) -> float | None:
        return statistics.fmean(self._samples) if self._samples else None

    def __enter__(self) -> "PowerMeter":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._thread.join()
