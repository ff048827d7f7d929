"""The hub's thread at the broker: takes messages in, acknowledges what is stored, and sends commands."""

import hashlib
import logging
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from paho.mqtt.client import MQTTMessage

from trapwatch_core.protocol.broker import NO_LOGIN, BrokerAddress, BrokerError, Login
from trapwatch_core.protocol.messages import DEFAULT_PREFIX, EVENTS, Command, PhotoPiece, topic_for
from trapwatch_core.protocol.mqtt import Connection, Publication, connect
from trapwatch_hub import commands, traps
from trapwatch_hub.database import Database, describe, utc_now
from trapwatch_hub.intake import sequences
from trapwatch_hub.intake.reading import RETAINED_KINDS, Delivery
from trapwatch_hub.intake.storing import retry_set_aside, store

log = logging.getLogger(__name__)
_BATCH = 5000
_TICK_SECONDS = 0.25
_LULL_SECONDS = 0.01  # a batch ends when nothing arrives for this long
_RETRY_SECONDS = 2
_SESSION_SECONDS = 90 * 24 * 3600
_SHARED_SESSION_SECONDS = 300  # until it ends, a hub that is gone for good is still dealt its share


@dataclass(frozen=True)
class Source:
    address: BrokerAddress
    login: Login = NO_LOGIN
    prefix: str = DEFAULT_PREFIX
    share: str | None = None  # this hub's name among those that share the database
    for_traps: BrokerAddress | None = None  # where they reach an embedded broker


class Collector(threading.Thread):
    def __init__(self, database: Database, source: Source) -> None:
        super().__init__(name="collector", daemon=True)
        self._database = database
        self.source = source
        self._stopping = threading.Event()
        self._has_retried = False
        self.tried = threading.Event()  # set once it has subscribed, or failed to
        self.receiving_since: float | None = None  # by the monotonic clock
        self.problem: str | None = None  # why the counts may be out of date
        self.refusal: str | None = None  # why commands do not reach the traps

    def stop(self) -> None:
        self._stopping.set()
        self.join()

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                with closing(self._connect()) as connection:
                    self._collect(connection)
            except Exception as error:  # what was not acknowledged comes again on the next connection
                problem = str(error) if isinstance(error, BrokerError) else f"cannot store: {describe(error)}"
                if problem != self.problem:
                    log.warning("%s; trying again", problem)
                self.problem, self.receiving_since = problem, None
                self.tried.set()
                self._stopping.wait(_RETRY_SECONDS)

    def _connect(self) -> Connection:
        source = self.source
        session = hashlib.sha256(repr((self._database.id, source.prefix, source.share)).encode()).hexdigest()
        return connect(
            source.address,
            f"trapwatch-hub-{session[:16]}",
            login=source.login,
            keep_session=True,
            session_seconds=_SHARED_SESSION_SECONDS if source.share else _SESSION_SECONDS,
        )

    def _subscribe(self, connection: Connection) -> None:
        source = self.source
        if source.share and not connection.is_mqtt5:
            raise BrokerError(f"hubs can only share a broker that has MQTT 5, and {source.address} has not")
        # Retained topics are not shared, since a shared subscription is not sent what was retained.
        group = f"$share/trapwatch-{self._database.id}/" if source.share else ""
        for kind in (*(event.kind for event in EVENTS), PhotoPiece.kind):
            connection.subscribe(group + topic_for(source.prefix, "+", kind))
        for kind in RETAINED_KINDS:
            connection.subscribe(topic_for(source.prefix, "+", kind))

    def _collect(self, connection: Connection) -> None:
        self._subscribe(connection)
        if not self._has_retried:
            retry_set_aside(self._database)
            self._has_retried = True
        self.tried.set()
        send_at, self.receiving_since = 0.0, time.monotonic()
        while not self._stopping.is_set():
            if batch := _receive(connection):
                answers = store(
                    self._database, [Delivery(one.topic, bytes(one.payload), one.retain) for one in batch]
                )
                for message in batch:
                    connection.acknowledge(message)
                self._publish(connection, [(answer.trap, answer.to_json()) for answer in answers])
            if time.monotonic() >= send_at:
                self._send_commands(connection)
                send_at = time.monotonic() + _TICK_SECONDS
            if self.problem:
                log.info("receiving from %s again", connection.address)
                self.problem = None

    def _send_commands(self, connection: Connection) -> None:
        now = utc_now()
        with self._database.reading() as db:
            waiting, gaps = commands.due(db, now), sequences.due(db, now)
        payloads = [(row.trap, row.payload) for row in waiting]
        payloads += [(row.trap, ask.to_json()) for row in gaps for ask in sequences.requests_for(row)]
        if not payloads:
            return
        self._publish(connection, payloads)
        with self._database.writing() as db:
            traps.lock(db, {trap for trap, _ in payloads})
            commands.note_sent(db, waiting, now)
            sequences.note_asked(db, gaps, now)

    def _publish(self, connection: Connection, payloads: Sequence[tuple[str, str]]) -> None:
        """Each with the name of its trap."""
        if payloads:
            batch = [
                Publication(topic_for(self.source.prefix, trap, Command.kind), x) for trap, x in payloads
            ]
            refusals = [reason for _, reason in connection.publish(batch) if reason]
            self.refusal = refusals[0] if refusals else None


def _receive(connection: Connection) -> list[MQTTMessage]:
    batch: list[MQTTMessage] = []
    message = connection.receive(_TICK_SECONDS)
    deadline = time.monotonic() + _TICK_SECONDS
    while message:
        batch.append(message)
        if len(batch) == _BATCH:
            break
        message = connection.receive(0)
        if not message and time.monotonic() < deadline:
            time.sleep(_LULL_SECONDS)  # much cheaper than being woken for each message
            message = connection.receive(0)
    return batch
