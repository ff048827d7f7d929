"""Runs a camera's driver in a process of its own, which can be killed however it hangs or leaks.

Nothing here blocks for long. What waits is a generator that yields None a few times a second, so that the
daemon can go on with its other work.
"""

import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import numpy as np

from trapwatch_core.arrays import Pixels
from trapwatch_core.errors import TrapwatchError
from trapwatch_edge.capture.sources import PAUSE_SECONDS

_SECONDS_TO_CLOSE = 2.0
_CHUNK = 1 << 20


class CameraError(TrapwatchError):
    """The camera gave no frame."""


class CameraProcess:
    def __init__(self, driver: str, options: dict[str, Any], timeout: float) -> None:
        self._command = [sys.executable, "-m", f"{__package__}.{driver}"]
        self._options = options
        self._timeout = timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._is_waiting = False

    @property
    def is_open(self) -> bool:
        return self._process is not None

    def open(self) -> Generator[None, None, None]:
        try:
            self._process = subprocess.Popen(
                self._command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={"LIBCAMERA_LOG_LEVELS": "*:WARN", **os.environ},
                start_new_session=True,  # Ctrl-C is for the daemon, which then closes the camera in order
            )
        except OSError as error:
            raise CameraError(f"cannot start its driver: {error.strerror}") from error
        yield from self._ask(json.dumps(self._options))

    def grab(self) -> Generator[None, None, Pixels]:
        """A frame that was taken after this call."""
        header, pixels = yield from self._ask("")
        return np.frombuffer(pixels, np.uint8).reshape(header["height"], header["width"], 3)

    def _ask(self, line: str) -> Generator[None, None, tuple[dict[str, Any], bytearray]]:
        assert self._process and self._process.stdin
        self._is_waiting, deadline = True, time.monotonic() + self._timeout
        with suppress(BrokenPipeError):  # the reading tells why
            self._process.stdin.write(f"{line}\n".encode())
        data = bytearray()
        while b"\n" not in data:
            data += yield from self._read(deadline)
        first_line, _, data = data.partition(b"\n")
        header = json.loads(first_line)
        if "error" in header:
            raise CameraError(" ".join(header["error"].split()).rstrip("."))
        deadline = time.monotonic() + self._timeout
        while len(data) < 3 * header.get("width", 0) * header.get("height", 0):
            data += yield from self._read(deadline)
        self._is_waiting = False
        return header, data

    def _read(self, deadline: float) -> Generator[None, None, bytes]:
        assert self._process and self._process.stdout
        while not select.select([self._process.stdout], [], [], PAUSE_SECONDS)[0]:
            if time.monotonic() > deadline:
                raise CameraError(f"no answer in {self._timeout:g} s")
            yield None
        if not (chunk := self._process.stdout.read(_CHUNK)):
            raise CameraError("its driver crashed")
        return chunk

    def close(self) -> None:
        if process := self._process:
            assert process.stdin and process.stdout
            self._process = None
            process.stdin.close()
            process.stdout.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(PAUSE_SECONDS if self._is_waiting else _SECONDS_TO_CLOSE)
            process.kill()
            with suppress(subprocess.TimeoutExpired):  # stuck in the kernel; Python reaps it later
                process.wait(_SECONDS_TO_CLOSE)
