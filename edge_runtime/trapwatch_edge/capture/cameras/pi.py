"""The driver for a Raspberry Pi camera."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from trapwatch_edge.capture.cameras.driver import Grab, serve

_MOST_FRAMES_TO_FOCUS = 50


@contextmanager
def open_camera(
    number: int,
    size: list[int] | None = None,
    focus_cm: float | None = None,
    exposure_ms: float | None = None,
    gain: float | None = None,
) -> Iterator[Grab]:
    try:
        from libcamera import controls
        from picamera2 import Picamera2
    except ImportError as error:
        raise RuntimeError(
            "install python3-picamera2 with apt, and make the environment with --system-site-packages"
        ) from error
    if number >= len(Picamera2.global_camera_info()):
        raise RuntimeError("no such camera: check its cable, and what rpicam-hello --list-cameras shows")

    with Picamera2(number) as camera:
        wanted: dict[str, Any] = {}
        can_focus = "AfMode" in camera.camera_controls
        if focus_cm and not can_focus:
            raise RuntimeError("this lens has no motor: remove camera.focus_cm, and focus it by hand")
        if focus_cm:
            wanted |= {"AfMode": controls.AfModeEnum.Manual, "LensPosition": 100 / focus_cm}  # in dioptres
        elif can_focus:  # the usual range leaves out close-ups
            wanted |= {"AfMode": controls.AfModeEnum.Continuous, "AfRange": controls.AfRangeEnum.Full}
        if exposure_ms:
            wanted["ExposureTime"] = round(exposure_ms * 1000)
        if gain:
            wanted["AnalogueGain"] = gain
        # The names run backwards: BGR888 gives red, green, blue. A queued frame could predate the request.
        stream = {"format": "BGR888", "size": tuple(size or camera.sensor_resolution)}
        camera.start(camera.create_still_configuration(stream, controls=wanted, queue=False))

        def grab() -> tuple[int, int, bytes]:
            for _ in range(_MOST_FRAMES_TO_FOCUS if can_focus and not focus_cm else 0):
                if camera.capture_metadata().get("AfState") != controls.AfStateEnum.Scanning:
                    break
            rgb = camera.capture_array()
            return rgb.shape[1], rgb.shape[0], rgb.tobytes()

        yield grab


if __name__ == "__main__":
    serve(open_camera)
