"""Listens to what traps publish, and puts it into lines for a person or a program."""

import json
import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import closing, suppress

from paho.mqtt.client import MQTTMessage
from pydantic import JsonValue, TypeAdapter, ValidationError

from trapwatch_core.errors import explain
from trapwatch_core.protocol.broker import NO_LOGIN, BrokerAddress, BrokerError, Login
from trapwatch_core.protocol.messages import (
    AVAILABILITY,
    Alert,
    Catch,
    Liner,
    Message,
    Revision,
    State,
    list_counts,
    topic_for,
)
from trapwatch_core.protocol.mqtt import Connection, connect

log = logging.getLogger(__name__)

_KINDS: dict[str, type[Message]] = {model.kind: model for model in (Catch, Revision, Alert, Liner, State)}
_JSON_OBJECT = TypeAdapter(dict[str, JsonValue])
_TAKEN_BACK = {"gone": "no longer counts", "duplicate": "was counted before"}
_LONGEST_LINE = 400
_IDS_REMEMBERED = 10_000


def subscribe(address: BrokerAddress, prefix: str, login: Login = NO_LOGIN) -> Connection:
    connection = connect(address, f"twwatch{secrets.token_hex(8)}", login=login)
    try:
        connection.subscribe(topic_for(prefix, "+", "+"))
    except BrokerError:
        connection.close()
        raise
    return connection


def listen(address: BrokerAddress, prefix: str, login: Login = NO_LOGIN) -> Iterator[MQTTMessage]:
    """Every trap's messages, without end. Only the first connection must succeed."""
    connection: Connection | None = subscribe(address, prefix, login)
    while True:
        if connection:
            log.info("watching %s/# at %s", prefix, address)
            with closing(connection):
                yield from connection.messages()
            log.warning("lost the broker at %s; trying again", address)
        connection = None
        time.sleep(1)
        with suppress(BrokerError):
            connection = subscribe(address, prefix, login)


def _trap_and_kind(message: MQTTMessage) -> tuple[str, str]:
    *_, trap, kind = message.topic.split("/")
    return trap, kind


def _printable(text: str) -> str:
    """Anyone on the broker can write a payload, and none may steer the terminal or fake a line."""
    return "".join(letter if letter.isprintable() else "?" for letter in text[:_LONGEST_LINE])


def _warn_unreadable(message: MQTTMessage, error: Exception) -> None:
    reason = explain(error) if isinstance(error, ValidationError) else error
    log.warning("%s", _printable(f"{message.topic}: unreadable payload: {reason}"))


def as_json(message: MQTTMessage) -> str | None:
    """The payload with its `topic` and `kind` added."""
    trap, kind = _trap_and_kind(message)
    if not message.payload:  # a retained message being removed
        return None
    try:
        fields: dict[str, JsonValue]
        if kind == AVAILABILITY:
            fields = {"trap": trap, AVAILABILITY: message.payload.decode()}
        else:
            fields = _JSON_OBJECT.validate_json(message.payload)
        return json.dumps(fields | {"topic": message.topic, "kind": kind}, allow_nan=False)
    except ValueError as error:
        _warn_unreadable(message, error)
        return None


class Narrator:
    """Puts messages into words, leaving out repeats."""

    def __init__(self) -> None:
        self._told: dict[tuple[str, str], None] = {}  # event ids, oldest first
        self._last_state: dict[str, str] = {}

    def describe(self, message: MQTTMessage) -> str | None:
        trap, kind = _trap_and_kind(message)
        if not message.payload:
            return None
        try:
            if kind == AVAILABILITY:
                return _printable(f"{'':19}  {trap}  {message.payload.decode()}")
            if kind not in _KINDS:
                return None
            content = _KINDS[kind].model_validate_json(message.payload)
            words = self._words(trap, content)
            return words and _printable(f"{content.time.astimezone():%Y-%m-%d %H:%M:%S}  {trap}  {words}")
        except (ValueError, OverflowError) as error:
            _warn_unreadable(message, error)
            return None

    def _words(self, trap: str, content: Message) -> str | None:
        if isinstance(content, State):
            blind = f"; cannot see: {content.health.blind}" if content.health.blind else ""
            words = f"totals: {list_counts(content.totals)}{blind}"
            is_news, self._last_state[trap] = words != self._last_state.get(trap), words
            return words if is_news else None
        if isinstance(content, Catch) and self._is_new(trap, content.id):
            return f"catch: {content.label} ({content.role}, {content.confidence:.0%} sure)"
        if isinstance(content, Revision) and self._is_new(trap, content.id):
            verdict = _TAKEN_BACK.get(content.reason, f"is {content.label} ({content.role})")
            return f"revision: {content.catch} {verdict}"
        if isinstance(content, Alert) and self._is_new(trap, content.id):
            return f"{'ALERT' if content.state == 'raised' else 'alert cleared'}: {content.message}"
        if isinstance(content, Liner) and self._is_new(trap, content.id):
            return f"liner {content.liner} {'is back' if content.reason == 'returned' else 'was put in'}"
        return None

    def _is_new(self, trap: str, event_id: str) -> bool:
        if (trap, event_id) in self._told:
            return False
        self._told[trap, event_id] = None
        if len(self._told) > _IDS_REMEMBERED:
            del self._told[next(iter(self._told))]
        return True
