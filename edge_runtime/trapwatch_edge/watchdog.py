"""Tells systemd that the daemon's main loop still turns. Outside systemd it does nothing."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_LONG_TASK_SECONDS = 3600


class Watchdog:
    def __init__(self) -> None:
        self._next = 0.0
        _notify("READY=1")

    def feed(self) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + 1
            _notify("WATCHDOG=1")


@contextmanager
def long_task() -> Iterator[None]:
    """For work that may outlast the watchdog, such as building a TensorRT engine."""
    if usual := os.environ.get("WATCHDOG_USEC"):
        _notify(f"WATCHDOG_USEC={_LONG_TASK_SECONDS * 10**6}")
    try:
        yield
    finally:
        if usual:
            _notify(f"WATCHDOG_USEC={usual}")


def _notify(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.settimeout(1)
            channel.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)
