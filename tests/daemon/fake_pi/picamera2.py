"""A pretend camera that looks at a red patch on grey.

Its signatures, defaults, channel orders and errors follow the source of picamera2 0.3.38. The JSON file
that FAKE_PI names says how it misbehaves, and it writes the controls it was given beside that file.
"""

import json
import os
import time
from pathlib import Path

import numpy as np
from libcamera import controls as enums

_SCRIPT = Path(os.environ["FAKE_PI"])
_CHANNELS = {"BGR888": [0, 1, 2], "RGB888": [2, 1, 0], "XBGR8888": [0, 1, 2, 3], "XRGB8888": [2, 1, 0, 3]}


def _script():
    return json.loads(_SCRIPT.read_text())


class Picamera2:
    sensor_resolution = (96, 64)

    @staticmethod
    def global_camera_info():
        return [] if _script().get("unplugged") else [{"Model": "imx708", "Num": 0}]

    def __init__(self, camera_num=0, verbose_console=None, tuning=None, allocator=None):
        self.global_camera_info()[camera_num]
        if _script().get("busy"):
            raise RuntimeError("Camera __init__ sequence did not complete.") from RuntimeError("busy")
        lens = [] if _script().get("fixed_lens") else ["AfMode", "AfRange", "LensPosition"]
        self.camera_controls = dict.fromkeys(["ExposureTime", "AnalogueGain", *lens])
        print("a camera library talks on stdout", flush=True)

    def create_still_configuration(self, main={}, *, buffer_count=1, controls={}, queue=True):  # noqa: B006
        return {"main": {"format": "BGR888", "size": self.sensor_resolution} | main, "controls": controls}

    def start(self, config=None, show_preview=False):
        if not isinstance(config["main"]["size"], tuple):
            raise RuntimeError("size in main stream should be (width, height)")
        for name in config["controls"].keys() - self.camera_controls.keys():
            raise RuntimeError(f"Control {name} is not advertised by libcamera")
        _SCRIPT.with_name("controls.json").write_text(json.dumps(config["controls"]))
        self._main = config["main"]
        self._frames_to_focus = 3 if config["controls"].get("AfMode") == enums.AfModeEnum.Continuous else 0

    def capture_metadata(self, wait=None, signal_function=None):
        self._frames_to_focus = max(self._frames_to_focus - 1, 0)
        return {"AfState": int(enums.AfStateEnum["Scanning" if self._frames_to_focus else "Focused"])}

    def capture_array(self, name="main", wait=None, signal_function=None):
        script = _script()
        if script.get("hangs"):
            _SCRIPT.with_name("hanging").touch()
            time.sleep(3600)
        if script.get("crashes"):
            os._exit(1)
        width, height = self._main["size"]
        rgbx = np.random.default_rng(0 if script.get("frozen") else None).integers(
            120, 128, (height, width, 4)
        )
        if not self._frames_to_focus:  # else the patch is a blur
            rgbx[:16, :16] = (255, 0, 0, 255)
        return rgbx.astype(np.uint8)[..., _CHANNELS[self._main["format"]]] * (not script.get("black"))

    def __enter__(self):
        return self

    def __exit__(self, exc_type, exc_val, exc_traceback):
        pass
