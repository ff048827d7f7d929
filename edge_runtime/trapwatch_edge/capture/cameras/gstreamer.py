"""The driver for every camera that GStreamer can read.

It calls the C library itself. PyPI's OpenCV lacks GStreamer, PyGObject has no wheels, and gst-launch would
show a camera's password in the list of processes.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CDLL, POINTER, Structure, byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from ctypes import create_string_buffer as new_buffer
from functools import cache
from typing import Any

from trapwatch_edge.capture.cameras.driver import Grab, serve

# Frames that nobody asks for are dropped, most of them before the costly conversion.
_TAIL = (
    "queue leaky=downstream max-size-buffers=1 ! videorate drop-only=true max-rate=5 ! videoconvert "
    "! video/x-raw,format=RGB ! appsink name=trapwatch drop=true max-buffers=1 sync=false"
)
_STATE_NULL, _STATE_PLAYING, _MESSAGE_ERROR, _PARSE_STRICTLY = 1, 4, 2, 1
_POLL_NANOSECONDS = 100_000_000


class _GError(Structure):
    _fields_ = (("domain", c_uint32), ("code", c_int), ("message", c_char_p))


_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, then the arguments
    "gst_init": (None, c_void_p, c_void_p),
    "gst_parse_launch_full": (c_void_p, c_char_p, c_void_p, c_int, c_void_p),
    "gst_bin_get_by_name": (c_void_p, c_void_p, c_char_p),
    "gst_element_get_bus": (c_void_p, c_void_p),
    "gst_element_set_state": (c_int, c_void_p, c_int),
    "gst_bus_pop_filtered": (c_void_p, c_void_p, c_int),
    "gst_message_parse_error": (None, c_void_p, c_void_p, c_void_p),
    "gst_app_sink_try_pull_sample": (c_void_p, c_void_p, c_uint64),
    "gst_app_sink_is_eos": (c_int, c_void_p),
    "gst_sample_get_caps": (c_void_p, c_void_p),
    "gst_sample_get_buffer": (c_void_p, c_void_p),
    "gst_caps_get_structure": (c_void_p, c_void_p, c_int),
    "gst_structure_get_int": (c_int, c_void_p, c_char_p, c_void_p),
    "gst_buffer_extract": (c_size_t, c_void_p, c_size_t, c_void_p, c_size_t),
    "gst_mini_object_unref": (None, c_void_p),
}


@cache
def _library() -> CDLL:
    # A Jetson's own decoders leave their frames where videoconvert cannot read them.
    os.environ.setdefault("GST_PLUGIN_FEATURE_RANK", "nvv4l2decoder:NONE,nvjpegdec:NONE")
    try:
        gst = CDLL("libgstapp-1.0.so.0")
    except OSError:
        raise RuntimeError("install gstreamer1.0-plugins-base and gstreamer1.0-plugins-good") from None
    for name, (result, *arguments) in _SIGNATURES.items():
        getattr(gst, name).restype, getattr(gst, name).argtypes = result, arguments
    gst.gst_init(None, None)
    return gst


@contextmanager
def open_camera(pipeline: str) -> Iterator[Grab]:
    gst, error = _library(), POINTER(_GError)()
    running = gst.gst_parse_launch_full(f"{pipeline} ! {_TAIL}".encode(), None, _PARSE_STRICTLY, byref(error))
    if not running:
        raise RuntimeError(error.contents.message.decode())
    sink, bus = gst.gst_bin_get_by_name(running, b"trapwatch"), gst.gst_element_get_bus(running)

    def next_sample() -> int:
        while True:
            has_ended = gst.gst_app_sink_is_eos(sink)
            if message := gst.gst_bus_pop_filtered(bus, _MESSAGE_ERROR):
                gst.gst_message_parse_error(message, byref(error), None)
                raise RuntimeError(error.contents.message.decode())
            if sample := gst.gst_app_sink_try_pull_sample(sink, _POLL_NANOSECONDS):
                return int(sample)
            if has_ended:
                raise RuntimeError("the stream has ended")

    def grab() -> tuple[int, int, bytes]:
        if old := gst.gst_app_sink_try_pull_sample(sink, 0):  # of any age, if the stream has stalled
            gst.gst_mini_object_unref(old)
        sample = next_sample()
        try:
            return _pixels_of(sample)
        finally:
            gst.gst_mini_object_unref(sample)

    try:
        gst.gst_element_set_state(running, _STATE_PLAYING)  # a failure shows on the bus
        gst.gst_mini_object_unref(next_sample())  # only a frame shows that the camera is there
        yield grab
    finally:
        gst.gst_element_set_state(running, _STATE_NULL)


def _pixels_of(sample: int) -> tuple[int, int, bytes]:
    gst, across, down = _library(), c_int(), c_int()
    layout = gst.gst_caps_get_structure(gst.gst_sample_get_caps(sample), 0)
    gst.gst_structure_get_int(layout, b"width", byref(across))
    gst.gst_structure_get_int(layout, b"height", byref(down))
    width, height = across.value, down.value
    stride = (3 * width + 3) // 4 * 4  # rows are padded to four bytes
    padded = new_buffer(stride * height)
    if gst.gst_buffer_extract(gst.gst_sample_get_buffer(sample), 0, padded, len(padded)) < len(padded):
        raise RuntimeError("the camera gave part of a frame")
    rows = memoryview(padded)
    return width, height, b"".join(rows[start : start + 3 * width] for start in range(0, len(rows), stride))


if __name__ == "__main__":
    serve(open_camera)
