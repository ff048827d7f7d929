"""Brings a running trap in line with its files and its hub."""

from pathlib import Path

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import is_shipped
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.pipeline import Pipeline
from trapwatch_edge.settings import Settings, load_settings
from trapwatch_edge.storage import Ledger
from trapwatch_edge.updates.hub_orders import HubOrders
from trapwatch_edge.updates.model import RunningModel
from trapwatch_edge.updates.watched_file import WatchedFile


class Updater:
    def __init__(
        self,
        settings: Settings,
        config: Path | None,
        ledger: Ledger,
        pipeline: Pipeline,
        recogniser: Recogniser,
    ) -> None:
        self._pipeline = pipeline
        self._model = RunningModel(settings, recogniser, pipeline.swap)
        is_file = settings.model and not is_shipped(settings.model)
        self._model_file = WatchedFile(Path(str(settings.model))) if is_file else None
        self._config = WatchedFile(config) if config else None
        self.orders = HubOrders(settings, ledger, pipeline, self._model)
        self.rules_problem: str | None = None

    def look_at_files(self) -> bool:
        """Whether one has changed. Raises TrapwatchError, once, for a bad one."""
        if self._config and self._config.has_news():
            try:
                self._pipeline.change_rules(load_settings(self._config.path, {}))
                self.rules_problem = None
            except (TrapwatchError, OSError) as error:
                self.rules_problem = f"new rules refused: {error}; the ones before stay"
                raise TrapwatchError(self.rules_problem) from error
            return True
        if self._model_file and not self.orders.has_model and self._model_file.has_news():
            try:
                self._model.take_up_own()
            except TrapwatchError as error:
                raise TrapwatchError(f"new model refused: {error}; {self._model.id} keeps running") from error
            return True
        return False

    def close(self) -> None:
        self._model.close()
