"""Which camera a `source` names, and what its driver is told."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from trapwatch_core.errors import TrapwatchError
from trapwatch_edge.capture.cameras.settings import CameraSettings

# The settings of the sensor that each kind can take.
_CONTROLS = {
    "picamera2": {"size", "focus_cm", "exposure_ms", "gain"},
    "csi": {"size", "exposure_ms", "gain"},
    "usb": {"size"},
    "rtsp": set(),
    "gstreamer": set(),
}


@dataclass(frozen=True)
class CameraAddress:
    kind: str
    detail: str = field(repr=False)  # a number, a device, a URL or a pipeline; it may hold a password

    @classmethod
    def parse(cls, source: str) -> "CameraAddress | None":
        """None if the source is not a camera. Raises ValueError if it is a misspelt one."""
        kind, colon, detail = source.partition(":")
        if source.startswith(("/dev/video", "/dev/v4l/")):
            return cls("usb", source)
        if kind.lower() in ("rtsp", "rtsps") and colon:
            if not re.fullmatch(r"//([^\s/?#@]*@)?[\w.:\[\]-]+([/?][^\s@]*)?", detail):
                raise ValueError(
                    "expected rtsp://[USER:PASSWORD@]HOST[:PORT]/PATH; "
                    "write @ / # ? in a password as %40 %2F %23 %3F"
                )
            return cls("rtsp", source)
        if kind == "gstreamer" and colon:
            if not detail.strip():
                raise ValueError("expected a pipeline after 'gstreamer:'")
            return cls(kind, detail)
        if source == "picamera2" or (kind in ("picamera2", "csi", "usb") and colon):
            if colon and not re.fullmatch(r"[0-9]{1,3}", detail):
                raise ValueError(f"expected the camera's number, as in '{kind}:0'")
            return cls(kind, f"/dev/video{detail}" if kind == "usb" else detail or "0")
        return None

    def __str__(self) -> str:
        """Fit for a log. Some cameras want their password in the URL's path, so that is left out too."""
        if self.kind == "rtsp":
            return f"rtsp://{urlsplit(self.detail).netloc.rpartition('@')[2]}"
        return {"usb": self.detail, "gstreamer": "gstreamer"}.get(self.kind, f"{self.kind}:{self.detail}")

    def driver(self, settings: CameraSettings) -> tuple[str, dict[str, Any]]:
        """The module in this package that drives it, and the options for that."""
        controls = settings.model_dump(include=_CONTROLS["picamera2"], exclude_none=True)
        if useless := sorted(controls.keys() - _CONTROLS[self.kind]):
            raise TrapwatchError(
                f"camera.{useless[0]} cannot be set on {self}: set it in the camera, or use a pipeline"
            )
        if self.kind == "picamera2":
            return "pi", {"number": int(self.detail), **controls}
        return "gstreamer", {"pipeline": self._pipeline(settings)}

    def _pipeline(self, settings: CameraSettings) -> str:
        size = ",width={},height={}".format(*settings.size) if settings.size else ""
        if self.kind == "usb":
            formats = f"image/jpeg{size};video/x-raw{size}"
            return f'v4l2src device={_quoted(self.detail)} ! capsfilter caps="{formats}" ! decodebin'
        if self.kind == "rtsp":
            # Over UDP a lost packet smears the picture, and a smear can look like an insect.
            camera = f"rtspsrc location={_quoted(self.detail)} protocols=tcp latency=200"
            return f"{camera} ! application/x-rtp,media=video ! decodebin"
        if self.kind == "csi":
            camera = f"nvarguscamerasrc sensor-id={self.detail}"
            if settings.exposure_ms:
                camera += ' exposuretimerange="{0} {0}"'.format(round(settings.exposure_ms * 1e6))
            if settings.gain:
                camera += f' gainrange="{settings.gain:g} {settings.gain:g}" ispdigitalgainrange="1 1"'
            # Left alone it asks for 30 frames a second, which full-size sensor modes cannot give.
            formats = f"video/x-raw(memory:NVMM),format=NV12{size},framerate=10/1"
            return f"{camera} ! {formats} ! nvvidconv ! video/x-raw,format=BGRx"
        return self.detail


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))
