"""Takes the outbox and the trap's state to the broker. Counting goes on when that fails."""

import logging
import time
from contextlib import suppress
from itertools import takewhile

from trapwatch_core.messages import AVAILABILITY, OFFLINE, ONLINE, State, topic_for
from trapwatch_core.mqtt import BrokerAddress, BrokerError, Connection, Publication, connect
from trapwatch_edge.outbox import Outbox

log = logging.getLogger(__name__)

_BATCH = 100
_RETRY_SECONDS = 30.0


class Courier:
    def __init__(self, address: BrokerAddress, prefix: str, outbox: Outbox) -> None:
        self._address = address
        self._prefix = prefix
        self._outbox = outbox
        self._connection: Connection | None = None
        self._next_try = 0.0
        self._accepted: set[str] = set()  # kinds of message that this connection may send
        self._refused: dict[str, str] = {}  # kinds that were refused in this delivery, and why

    def deliver_if_possible(self, state: State) -> None:
        """After a failure this does nothing for a while, so that a dead broker does not slow every frame."""
        if time.monotonic() >= self._next_try:
            try:
                self.deliver(state)
            except BrokerError:
                self._next_try = time.monotonic() + _RETRY_SECONDS

    def deliver(self, state: State) -> None:
        """Send all that waits, then the state. Raises BrokerError if anything was not accepted."""
        self._refused = {}
        while True:
            refused_before = len(self._refused)
            try:
                connection = self._open_connection()
                self._send_outbox(connection)
                self._send_retained(connection, State.kind, state.to_json())
                break
            except BrokerError:
                self._hang_up(with_will=True)
                # Some brokers hang up after a refusal. Other topics must still get through.
                if len(self._refused) == refused_before:
                    raise
        if self._refused:
            topics = ", ".join(f"{self._topic(kind)}: {why}" for kind, why in self._refused.items())
            raise BrokerError(f"the broker at {self._address} refused {topics}")

    def close(self) -> None:
        if self._connection:
            with suppress(BrokerError):
                self._send_retained(self._connection, AVAILABILITY, OFFLINE)
            self._hang_up()

    def _open_connection(self) -> Connection:
        if self._connection and self._connection.is_open:
            return self._connection
        self._hang_up()
        will = Publication(self._topic(AVAILABILITY), OFFLINE, retain=True)
        # With the same client id, the broker drops a dead connection of ours before it takes this one.
        self._connection = connection = connect(self._address, f"tw{self._outbox.epoch}", will)
        self._accepted = set()
        if not self._refused:
            log.info("publishing to %s at %s (%s)", self._topic("#"), self._address, connection.protocol_name)
        self._send_retained(connection, AVAILABILITY, ONLINE)
        return connection

    def _hang_up(self, with_will: bool = False) -> None:
        if self._connection:
            self._connection.close(with_will)
            self._connection = None

    def _send_outbox(self, connection: Connection) -> None:
        while rows := self._outbox.waiting(_BATCH, except_kinds=self._refused):
            # The first of each kind goes alone, so that a refusal is not lost in the hanging up.
            rows = list(takewhile(lambda row: row.kind in self._accepted, rows)) or rows[:1]
            batch = [Publication(self._topic(row.kind), row.payload) for row in rows]
            delivered = []
            try:
                for index, refusal in connection.publish(batch):
                    if refusal:
                        self._refused[rows[index].kind] = refusal
                    else:
                        self._accepted.add(rows[index].kind)
                        delivered.append(rows[index].seq)
            finally:
                self._outbox.mark_delivered(delivered)

    def _send_retained(self, connection: Connection, kind: str, payload: str) -> None:
        if kind not in self._refused:
            for _, refusal in connection.publish([Publication(self._topic(kind), payload, retain=True)]):
                if refusal:
                    self._refused[kind] = refusal

    def _topic(self, kind: str) -> str:
        return topic_for(self._prefix, self._outbox.trap, kind)
