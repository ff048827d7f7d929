"""Takes the outbox and the retained topics to the broker, and brings back commands."""

import base64
import logging
import math
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial

from paho.mqtt.client import MQTTMessage
from pydantic import ValidationError

from trapwatch_core.errors import explain
from trapwatch_core.protocol.broker import BrokerAddress, BrokerError
from trapwatch_core.protocol.messages import (
    AVAILABILITY,
    COMMANDS,
    EVENTS,
    OFFLINE,
    ONLINE,
    AnyCommand,
    Catch,
    Command,
    Message,
    PhotoPiece,
    State,
    topic_for,
)
from trapwatch_core.protocol.mqtt import MOST_IN_FLIGHT, Connection, HungUpError, Publication, connect
from trapwatch_edge.mqtt.backoff import Backoff
from trapwatch_edge.mqtt.home_assistant import discovery
from trapwatch_edge.mqtt.link import Link
from trapwatch_edge.settings import Settings
from trapwatch_edge.storage.outbox import Outbox, Row
from trapwatch_edge.storage.photos import PhotoOutbox

log = logging.getLogger(__name__)

_BATCH = 100
_HEARTBEAT_SECONDS = 60.0
_TURN_SECONDS = 1.0  # of a backlog, before the camera gets its turn
_MOST_BREAKS_IN_A_ROW = 20


class Publisher:
    def __init__(
        self,
        address: BrokerAddress,
        settings: Settings,
        outbox: Outbox,
        photos: PhotoOutbox,
        state: Callable[[], State],
    ) -> None:
        settings.login.check(address)
        self._address = address
        self._settings = settings
        self._outbox = outbox
        self._photos = photos
        self._state = state
        self._topic = partial(topic_for, settings.topic_prefix, outbox.trap)
        self._will = Publication(self._topic(AVAILABILITY), OFFLINE, retain=True)
        # With the same client id, the broker drops a dead connection of ours before it takes this one.
        dial = partial(connect, address, outbox.client, self._will, settings.login, keep_session=True)
        self._birth_topic = f"{settings.discovery_prefix}/status"  # where Home Assistant says that it is back
        self._link = Link(dial, [self._topic(Command.kind), *[self._birth_topic] * settings.home_assistant])
        self._backoff = Backoff()
        self._greeted: Connection | None = None
        # By topic. Each connection sends them all, since a broker that restarts may have lost them.
        self._retained = {self._will.topic: self._will._replace(payload=ONLINE)}
        self._unsent: set[str] = set()  # of those topics
        self._state_due = 0.0
        self._drained_at: int | None = None  # the last seq, when nothing was left to send
        self._set_aside: set[int] = set()  # too large even without a picture
        self._unrecorded: set[int] = set()  # delivered while the disk was full
        self._one_by_one = 0  # how many messages go alone, to find the one that breaks the connection
        self._answers = 0
        self._command_in_hand: MQTTMessage | None = None

    @property
    def refused(self) -> list[str]:
        return self._backoff.describe() + self._link.refusals

    @property
    def problem(self) -> str | None:
        if self._link.problem:
            return str(self._link.problem)
        # A broker that was set up for counts alone has not failed by refusing photos.
        refused = [
            one for one in self._backoff.describe() if not one.startswith(f"{self._topic(PhotoPiece.kind)}:")
        ]
        return f"the broker at {self._address} refused {', '.join(refused)}" if refused else None

    @property
    def has_session(self) -> bool:
        """Whether the broker knew this trap when it last connected."""
        return bool(self._greeted and self._greeted.has_session)

    def refresh_state(self, within: float = 0) -> None:
        self._state_due = min(self._state_due, time.monotonic() + within)

    def retain(self, message: Message) -> None:
        self._retain(Publication(self._topic(message.kind), message.to_json(), retain=True))

    def send_again(self, from_seq: int, to_seq: int | None) -> None:
        self._outbox.send_again(from_seq, to_seq)
        self._unrecorded = {seq for seq in self._unrecorded if seq < from_seq}
        self._drained_at = None

    def deliver_some(self, patience: float = 0) -> None:
        """Waits at most `patience` seconds for a connection, and leaves most of a long backlog for later."""
        if connection := self._link.current(patience):
            if topics := self._backoff.forget_old():
                self._set_aside, self._drained_at = set(), None
                self._unsent |= topics & self._retained.keys()
            try:
                self._deliver(connection, time.monotonic() + _TURN_SECONDS)
            except BrokerError as error:
                self._link.drop(error)

    def deliver_all(self) -> None:
        """Raises BrokerError if the broker is away. What it refuses is left in `problem`."""
        breaks = 0
        while True:
            connection, answers = self._link.insist(), self._answers
            try:
                return self._deliver(connection, math.inf)
            except BrokerError as error:
                self._link.drop(error)
                breaks = 1 if self._answers > answers + 1 else breaks + 1  # one answer is to our greeting
                if breaks == _MOST_BREAKS_IN_A_ROW or not isinstance(error, HungUpError):
                    raise

    def commands(self, patience: float = 0) -> Iterator[AnyCommand]:
        """Those that have arrived. The broker keeps each until the caller has come back for the next."""
        connection = self._link.current()
        with suppress(BrokerError):
            while connection and (message := self._command_in_hand or connection.receive(patience)):
                self._command_in_hand, patience = message, 0
                if command := self._command_in(message):
                    yield command
                connection.acknowledge(message)
                self._command_in_hand = None

    def close(self) -> None:
        self._link.close(goodbye=lambda connection: connection.send(self._will))

    def _command_in(self, message: MQTTMessage) -> AnyCommand | None:
        if message.topic == self._birth_topic:
            self._unsent.update(topic for topic in self._retained if topic.endswith("/config"))
        elif message.topic == self._topic(Command.kind) and message.payload:
            try:
                command = COMMANDS.validate_json(message.payload)
                if command.trap == self._outbox.trap:
                    return command
                log.warning("ignored a command for trap %.100r", command.trap)
            except (ValueError, OverflowError) as error:
                reason = explain(error) if isinstance(error, ValidationError) else str(error)
                log.warning("ignored an unreadable command: %.300r", reason)
        return None

    def _retain(self, publication: Publication) -> None:
        if self._retained.get(publication.topic) != publication:
            self._retained[publication.topic] = publication
            self._unsent.add(publication.topic)

    def _deliver(self, connection: Connection, deadline: float) -> None:
        if connection is not self._greeted:
            self._greet(connection)
        if self._drained_at != (last_seq := self._outbox.last_seq()):
            if self._send_outbox(connection, deadline):
                self._drained_at = last_seq
                self.refresh_state()
            elif time.monotonic() < self._state_due + _HEARTBEAT_SECONDS:
                return  # a state now would tell receivers that they lack what is still on its way
        if time.monotonic() >= self._state_due:
            self._send_state(connection)
        for topic in sorted(self._unsent):
            self._send_one(connection, self._retained[topic])
            self._unsent.remove(topic)
        self._link.proved_good()
        if self._drained_at == last_seq and self._send_photos(connection, deadline):
            self._send_state(connection)

    def _send_photos(self, connection: Connection, deadline: float) -> bool:
        """Last, and a piece at a time, so that nothing waits long. Returns whether one was finished."""
        is_finished = False
        while time.monotonic() < deadline and (waiting := self._photos.next_piece()):
            photo, data = waiting
            fields = {
                "file": photo.file,
                "size": photo.size,
                "offset": photo.sent,
                "data": base64.b64encode(data),
            }
            piece = PhotoPiece.model_validate(
                {"trap": self._outbox.trap, "time": datetime.now(timezone.utc), **fields}
            )
            message = Publication(self._topic(piece.kind), piece.to_json())
            if self._backoff.apply_to(message) or not list(self._send(connection, [message])):
                break
            self._photos.go_on_from(photo.file, photo.sent + len(data))
            is_finished |= photo.sent + len(data) >= photo.size
        return is_finished

    def _greet(self, connection: Connection) -> None:
        if not self._greeted:
            log.info("publishing to %s at %s (%s)", self._topic("#"), self._address, connection.protocol_name)
            for refusal in self._link.refusals:
                log.warning("%s", refusal)
        self._greeted, self._unsent = connection, self._retained.keys() - {self._will.topic}
        self._state_due = time.monotonic()
        self._send_one(connection, self._retained[self._will.topic])

    def _send_state(self, connection: Connection) -> None:
        self._record([])
        state = self._state()
        self._send_one(connection, Publication(self._topic(State.kind), state.to_json(), retain=True))
        self._state_due = time.monotonic() + _HEARTBEAT_SECONDS
        if self._settings.home_assistant:
            self._retain(discovery(state, self._settings.topic_prefix, self._settings.discovery_prefix))

    def _send_outbox(self, connection: Connection, deadline: float) -> bool:
        """Whether all that can be sent has been."""
        while time.monotonic() < deadline:
            closed = self._backoff.closed_topics()
            rows = self._outbox.waiting(
                1 if self._one_by_one else _BATCH,
                except_kinds=[event.kind for event in EVENTS if self._topic(event.kind) in closed],
                except_seqs=self._set_aside | self._unrecorded,
            )
            if not rows:
                return True
            batch = {row.seq: message for row in rows if (message := self._acceptable_form(row))}
            self._set_aside.update(row.seq for row in rows if row.seq not in batch)
            seqs, delivered = list(batch), []
            try:
                for index in self._send(connection, list(batch.values())):
                    delivered.append(seqs[index])
                    self._link.proved_good()
            finally:
                self._record(delivered)
        return False

    def _acceptable_form(self, row: Row) -> Publication | None:
        message = Publication(self._topic(row.kind), row.payload)
        if row.kind == Catch.kind and self._backoff.apply_to(message):  # the count matters most
            bare = Catch.model_validate_json(row.payload).model_copy(update={"crop": ""})
            message = message._replace(payload=bare.to_json())
        return None if self._backoff.apply_to(message) else message

    def _record(self, delivered: list[int]) -> None:
        self._unrecorded.update(delivered)
        with suppress(sqlite3.OperationalError):  # a full disk must not stop delivery
            self._outbox.mark_delivered(self._unrecorded)
            self._unrecorded.clear()

    def _send_one(self, connection: Connection, message: Publication) -> None:
        if not self._backoff.apply_to(message):
            list(self._send(connection, [message]))

    def _send(self, connection: Connection, batch: Sequence[Publication]) -> Iterator[int]:
        """Yields the index of each message that the broker accepts."""
        try:
            for index, refusal in connection.publish(batch):
                self._backoff.note_answer(batch[index], refusal)
                self._answers += 1
                if not refusal:
                    yield index
        except BrokerError:
            if len(batch) == 1:
                self._backoff.note_no_answer(batch[0])
            self._one_by_one = MOST_IN_FLIGHT + 1
            raise
        self._one_by_one = max(self._one_by_one - 1, 0)
