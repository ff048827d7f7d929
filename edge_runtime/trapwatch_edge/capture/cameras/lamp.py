"""A lamp that two commands switch."""

import logging
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 10


class Lamp:
    """With no commands, there is no lamp and nothing happens."""

    def __init__(self, on: list[str] | None, off: list[str] | None) -> None:
        self._on, self._off = on, off
        self.may_be_on = off is not None  # a killed daemon can have left it on
        self.problem: str | None = None  # the latest

    @contextmanager
    def lit(self) -> Iterator[None]:
        """If it will not come on, the frames are taken anyway. Dark ones are then reported as blind."""
        try:
            if self._on:
                self.may_be_on = True
                self._run("lamp_on", self._on)
            yield
        finally:
            self.switch_off()

    def switch_off(self) -> None:
        if self._off and self.may_be_on:
            self.may_be_on = not self._run("lamp_off", self._off)

    def _run(self, name: str, command: list[str]) -> bool:
        """Its arguments may hold a password, so they are not logged."""
        try:
            status = subprocess.run(command, stdin=subprocess.DEVNULL, timeout=_PATIENCE_SECONDS).returncode
            problem = f"exit code {status}" if status else None
        except subprocess.TimeoutExpired:
            problem = f"not done in {_PATIENCE_SECONDS} s"
        except OSError as error:
            problem = f"{error.strerror}; expected the program, then each argument, as a list"
        if problem:
            self.problem = f"camera.{name} failed: {problem}"
            log.warning("%s", self.problem)
        return problem is None
