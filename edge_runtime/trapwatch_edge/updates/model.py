"""Loads a trap's bundle, and swaps it for another while the trap runs."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import Bundle
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.alerts.rules import check_labels
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.settings import Settings
from trapwatch_edge.storage.opening import stored_labels
from trapwatch_edge.watchdog import long_task

log = logging.getLogger(__name__)

_LAST_GOOD = "last-good.trapmodel"


def load_checked(bundle: Bundle, settings: Settings) -> Recogniser:
    """Raises TrapwatchError unless it runs, and has the labels that the settings name."""
    with ExitStack() as on_failure:
        recogniser = on_failure.enter_context(_load_tried(bundle, settings))
        check_labels(settings, stored_labels(settings.state_folder) | recogniser.roles)
        on_failure.pop_all()
    return recogniser


def _load_tried(bundle: Bundle, settings: Settings) -> Recogniser:
    with ExitStack() as on_failure:
        recogniser = on_failure.enter_context(Recogniser(bundle, settings.backend, settings.threads))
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
            with suppress(TrapwatchError):  # the running trap says what is wrong with the other one
                return load_checked(Bundle.open(settings.state_folder / _LAST_GOOD), settings)
        raise


class RunningModel:
    def __init__(
        self, settings: Settings, recogniser: Recogniser, swap: Callable[[Recogniser], None]
    ) -> None:
        self._settings, self._recogniser, self._swap = settings, recogniser, swap
        self._first = recogniser

    @property
    def id(self) -> str:
        return self._recogniser.model_id

    def take_up(self, bundle: Bundle) -> None:
        """Raises TrapwatchError for a bad one, and then the one before keeps running."""
        if bundle.id == self.id:
            return
        with long_task(), ExitStack() as on_failure:
            new = on_failure.enter_context(_load_tried(bundle, self._settings))
            self._swap(new)
            on_failure.pop_all()
        self._recogniser.close()
        self._recogniser = new
        log.info("now running model %s on %s", new.model_id, new.backend_name)

    def take_up_own(self) -> None:
        """The one that the settings name."""
        self.take_up(bundle := Bundle.open(self._settings.model))
        if self._settings.is_live and self._settings.model:
            with suppress(OSError):  # counts come first on a full disk
                bundle.save(self._settings.state_folder / _LAST_GOOD, mode=0o600)

    def close(self) -> None:
        if self._recogniser is not self._first:  # that one is the caller's
            self._recogniser.close()
