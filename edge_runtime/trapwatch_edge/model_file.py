"""Loads a trap's bundle, and takes up a new one when the file is replaced."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import Bundle
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.alerts.rules import resolve_roles, resolve_rules
from trapwatch_edge.capture.sources import Stamp, stamp_of
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.settings import Settings
from trapwatch_edge.watchdog import long_task

log = logging.getLogger(__name__)

_CHECK_SECONDS = 1.0
_LAST_GOOD = "last-good.trapmodel"


def load_checked(bundle: Bundle, settings: Settings) -> Recogniser:
    """Raises TrapwatchError unless it runs, and has the labels that the settings name."""
    with ExitStack() as on_failure:
        recogniser = on_failure.enter_context(Recogniser(bundle, settings.backend, settings.threads))
        resolve_rules(settings.rules, resolve_roles(recogniser.roles, settings.roles))
        blank = Photo.from_array(np.full((64, 64, 3), 128, np.uint8))
        recogniser.find(blank, min_score=0)
        recogniser.classify(blank)
        on_failure.pop_all()
    return recogniser


def load_at_start(settings: Settings) -> Recogniser:
    """A trap that was sent a bad bundle, and then lost power, must still come up."""
    try:
        return load_checked(Bundle.open(settings.model), settings)
    except TrapwatchError:
        if settings.model and settings.is_live and Path(settings.model).exists():
            with suppress(TrapwatchError):  # ModelFile says what is wrong with the other one
                return load_checked(Bundle.open(settings.state_folder / _LAST_GOOD), settings)
        raise


class ModelFile:
    def __init__(self, path: Path, settings: Settings, running: Recogniser) -> None:
        self._path = path
        self._settings = settings
        self._running = running
        self._next_check = 0.0
        self._seen: Stamp | None = stamp_of(path)
        self._tried: Stamp | None = None

    def swap_if_replaced(self, swap: Callable[[Recogniser], None]) -> bool:
        """Whether `swap` was given a new model. Raises TrapwatchError, once, for a bad one."""
        if time.monotonic() < self._next_check:
            return False
        self._next_check = time.monotonic() + _CHECK_SECONDS
        before, self._seen = self._seen, stamp_of(self._path)
        if self._seen != before or self._seen in (None, self._tried):  # being copied, gone, or known
            return False
        self._tried = self._seen
        try:
            bundle = Bundle.open(self._path)
            if is_new := bundle.id != self._running.model_id:
                self._take_up(bundle, swap)
        except TrapwatchError as error:
            raise TrapwatchError(
                f"new model refused: {error}; {self._running.model_id} keeps running"
            ) from error
        if self._settings.is_live:
            with suppress(OSError):  # counts come first on a full disk
                bundle.save(self._settings.state_folder / _LAST_GOOD, mode=0o600)
        return is_new

    def _take_up(self, bundle: Bundle, swap: Callable[[Recogniser], None]) -> None:
        with long_task(), ExitStack() as on_failure:
            new = on_failure.enter_context(load_checked(bundle, self._settings))
            swap(new)
            on_failure.pop_all()
        self._running.close()
        self._running = new
        log.info("now running model %s on %s", new.model_id, new.backend_name)

    def close(self) -> None:
        self._running.close()
