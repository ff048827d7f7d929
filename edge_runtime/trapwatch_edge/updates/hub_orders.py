"""Follows what the hub has signed. It is kept in the ledger, so it holds with no hub in reach."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import ClassVar

from pydantic import BaseModel

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.protocol.messages import ModelPiece, Orders, SignedOrder
from trapwatch_core.protocol.orders import ModelOrder, Order, open_order
from trapwatch_edge.pipeline import Pipeline
from trapwatch_edge.settings import Settings
from trapwatch_edge.storage import Ledger
from trapwatch_edge.updates.model import RunningModel
from trapwatch_edge.updates.model_store import DamagedFileError, ModelStore

log = logging.getLogger(__name__)

_TRIES = 3  # for a model whose files turn out damaged


class _Kept(BaseModel):
    key: ClassVar[str] = "hub_orders"

    signed: SignedOrder | None = None
    running: ModelOrder | None = None  # which may be an earlier order's, while the next is on its way
    previous: ModelOrder | None = None  # its files stay, so that going back sends nothing


class HubOrders:
    def __init__(self, settings: Settings, ledger: Ledger, pipeline: Pipeline, model: RunningModel) -> None:
        self._key, self._ledger, self._pipeline, self._model = settings.hub_key, ledger, pipeline, model
        self._store = ModelStore(ledger.folder / "models", settings.model)
        self._order = Order(trap=ledger.outbox.trap, serial=0)
        self._refusal: str | None = None
        self._tries = 0  # left for the model of this order
        self.has_model = False  # whether a rolled-out model runs

    def start(self) -> None:
        """An order is checked again, since the key in the settings may have changed."""
        if (kept := self._ledger.note(_Kept)).signed:
            with suppress(TrapwatchError):
                self._order = open_order(kept.signed, self._key, self._order.trap)
        if not self._order.serial:
            return
        self._pipeline.set_hub_rules(self._order.rules, check=False)
        if kept.running:
            with self._refusing(kept.running):
                self._model.take_up(self._store.open(kept.running))
                self.has_model = True
        self._begin()

    def take(self, signed: SignedOrder) -> None:
        try:
            order = open_order(signed, self._key, self._order.trap)
            if order.serial < self._order.serial:
                raise TrapwatchError("it is older than the one in force")
        except TrapwatchError as error:
            self._refuse(f"An order was refused: {error}")
            return
        if order.serial > self._order.serial:
            self._keep(signed=signed, **({} if self._order.serial else {"running": None}))
            self._order = order
            self._pipeline.set_hub_rules(order.rules)
            self._begin()

    def take_piece(self, piece: ModelPiece) -> bool:
        """Whether the state has news for the hub."""
        if not (model := self._order.model) or not self._tries:
            return False
        with self._refusing(model):
            if not self._store.add(model, piece):
                return False
            self._run_if_whole()
            return piece.is_last
        return True

    def state(self) -> Orders:
        state = Orders(key=self._key, serial=self._order.serial, refusal=self._refusal)
        if (model := self._order.model) and self._tries:
            state.wanted, state.bytes_left = self._store.wanted(model), self._store.bytes_left(model)
        return state

    def _begin(self) -> None:
        self._refusal, self._tries = None, _TRIES
        with self._refusing(model := self._order.model):
            if model:
                self._store.prepare(model)
            self._run_if_whole()

    def _run_if_whole(self) -> None:
        model, kept = self._order.model, self._ledger.note(_Kept)
        if model and self._store.wanted(model):
            return
        if model:
            self._model.take_up(self._store.open(model))
        elif self.has_model:
            self._model.take_up_own()
        self.has_model, self._refusal, self._tries = bool(model), None, 0
        if model != kept.running:
            self._keep(running=model, previous=kept.running or kept.previous)
            self._store.keep_only([model, kept.running or kept.previous])

    def _keep(self, **changes: object) -> None:
        with self._ledger.transaction():
            self._ledger.keep(self._ledger.note(_Kept).model_copy(update=changes))

    @contextmanager
    def _refusing(self, model: ModelOrder | None) -> Iterator[None]:
        try:
            yield
        except (TrapwatchError, OSError) as error:
            self._tries = max(self._tries - 1, 0) if isinstance(error, DamagedFileError) else 0
            reason = error.strerror if isinstance(error, OSError) else error
            self._refuse(f"{model.id if model else 'Its own model'} was refused: {reason}")

    def _refuse(self, reason: str) -> None:
        self._refusal = reason
        log.warning("%s", reason)
