"""Keeps a trap connected to its broker. Dialling can take long, so it is done on a thread of its own."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress

from trapwatch_core.protocol.broker import BrokerError
from trapwatch_core.protocol.mqtt import Connection

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.25, 30.0


class Link:
    def __init__(self, dial: Callable[[], Connection], topics: Sequence[str]) -> None:
        """Each connection subscribes to `topics`."""
        self._dial = dial
        self._topics = topics
        self._connection: Connection | None = None
        self._dialling: Future[Connection] | None = None
        self._retry_seconds = _FIRST_RETRY_SECONDS
        self._next_try = 0.0
        self.problem: BrokerError | None = None  # why there is no connection
        self.refusals: list[str] = []  # of subscriptions

    def current(self, patience: float = 0) -> Connection | None:
        """The connection, if there is one within `patience` seconds."""
        if self._connection and not self._connection.is_open:
            self.drop(BrokerError(f"lost the broker at {self._connection.address}"))
        if not self._connection and not self._dialling and time.monotonic() >= self._next_try:
            self._dialling = Future()
            threading.Thread(target=self._connect, args=[self._dialling], name="dial", daemon=True).start()
        if self._dialling and wait([self._dialling], patience).done:
            dialled, self._dialling = self._dialling, None
            try:
                self._connection, self.problem = dialled.result(), None
            except BrokerError as error:
                self.drop(error)
        return self._connection

    def insist(self) -> Connection:
        """Dial now if need be, and wait for it. Raises BrokerError."""
        self.current()
        while not self._connection:
            self._next_try = 0.0
            if not self.current(patience=1) and not self._dialling:
                raise BrokerError(str(self.problem))
        return self._connection

    def proved_good(self) -> None:
        self._retry_seconds = _FIRST_RETRY_SECONDS

    def drop(self, why: BrokerError) -> None:
        if self._connection:
            self._connection.close(with_will=True)
        self._connection, self.problem = None, why
        self._next_try = time.monotonic() + self._retry_seconds
        self._retry_seconds = min(2 * self._retry_seconds, _LONGEST_RETRY_SECONDS)

    def close(self, goodbye: Callable[[Connection], object]) -> None:
        if self._dialling:
            self._dialling.add_done_callback(_hang_up)
        if self._connection:
            with suppress(BrokerError):
                goodbye(self._connection)
            self._connection.close()

    def _connect(self, result: Future[Connection]) -> None:
        try:
            connection = self._dial()
            refusals = []
            for topic in self._topics:
                try:
                    connection.subscribe(topic)
                except BrokerError as error:  # a trap that may not listen can still speak
                    refusals.append(str(error))
            self.refusals = refusals if connection.is_open else []
            result.set_result(connection)
        except Exception as error:  # raised again on the daemon's thread
            result.set_exception(error)


def _hang_up(dialled: Future[Connection]) -> None:
    if not dialled.exception():
        dialled.result().close(with_will=True)
