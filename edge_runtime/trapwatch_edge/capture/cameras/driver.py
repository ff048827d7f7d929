"""The driver's end of the pipe to the daemon. A driver is a process of its own; see process.py.

The daemon sends a line of JSON options, and then an empty line whenever it wants a frame. Each gets one
line of JSON in answer: {} once the camera is open, {"width", "height"} followed by that many RGB pixels,
or {"error"}.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import BinaryIO

Grab = Callable[[], tuple[int, int, bytes]]  # the width, height and pixels of a frame taken after the call


def serve(open_camera: Callable[..., AbstractContextManager[Grab]]) -> None:
    """Give frames until the daemon closes the pipe, or dies."""
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    with suppress(BrokenPipeError), os.fdopen(os.dup(1), "wb") as pipe:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # NVIDIA's camera library prints there
        try:
            with open_camera(**json.loads(sys.stdin.readline())) as grab:
                _answer(pipe, {})
                while sys.stdin.readline():
                    width, height, pixels = grab()
                    _answer(pipe, {"width": width, "height": height}, pixels)
        except Exception as error:  # camera libraries raise all kinds
            reason = f"{error} ({error.__cause__})" if error.__cause__ else str(error)
            _answer(pipe, {"error": reason or type(error).__name__})


def _end_with(parent: int) -> None:
    """A driver that hangs never sees the pipe close, and would keep the camera from the next daemon."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _answer(pipe: BinaryIO, header: object, pixels: bytes = b"") -> None:
    pipe.write(json.dumps(header).encode() + b"\n")
    pipe.write(pixels)
    pipe.flush()
