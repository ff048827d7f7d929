"""Decides whether a message can be stored, and says why not."""

import base64
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import repeat
from typing import NamedTuple

from pydantic import BaseModel, Field, ValidationError

from trapwatch_core.errors import explain
from trapwatch_core.protocol import messages
from trapwatch_core.protocol.messages import Event, Message, Observation, PhotoPiece, Snapshot, State

RETAINED_KINDS = (State.kind, Snapshot.kind, messages.AVAILABILITY)
_KINDS: tuple[type[Message], ...] = (*messages.EVENTS, State, Snapshot, PhotoPiece)
_MODELS = {model.kind: model for model in _KINDS}
_NAMES = {"id", "epoch", "catch", "label", "role", "model", "client", "host"}
_LONGEST_NAME = 255  # PostgreSQL cannot index much more
_LONGEST_SPAN = timedelta(days=366)


class Delivery(NamedTuple):
    topic: str
    payload: bytes
    retained: bool = False  # kept by the broker, and so no sign that the trap is alive


class Availability(NamedTuple):
    trap: str
    online: bool


class _Envelope(BaseModel):
    version: int = Field(default=messages.SCHEMA_VERSION, alias="schema")


def read(delivery: Delivery) -> Message | Availability | None:
    """Raises ValueError. None is a retained message being wiped."""
    trap, kind = delivery.topic.split("/")[-2:]
    payload = delivery.payload
    if not payload and kind in RETAINED_KINDS:
        return None
    messages.check_topic_level(trap)
    if len(payload) > messages.MAX_PAYLOAD_BYTES:
        raise ValueError(f"larger than the limit of {messages.MAX_PAYLOAD_BYTES:,} bytes")
    if kind == messages.AVAILABILITY:
        if payload not in (messages.ONLINE.encode(), messages.OFFLINE.encode()):
            raise ValueError(f"expected '{messages.ONLINE}' or '{messages.OFFLINE}'")
        return Availability(trap, payload == messages.ONLINE.encode())
    try:
        # The version comes first: a newer message may fail the model, or pass it and mean something else.
        version = _Envelope.model_validate_json(payload).version
        if version != messages.SCHEMA_VERSION:
            raise ValueError(
                f"schema {version}, and this hub reads {messages.SCHEMA_VERSION}: update the hub"
            )
        message = _MODELS[kind].model_validate_json(payload)
    except ValidationError as error:
        raise ValueError(explain(error)) from None
    except OverflowError:
        raise ValueError("a time is out of range") from None
    if message.trap != trap:
        raise ValueError(f"it speaks for the trap {message.trap!r}, on the topic of {trap!r}")
    _check_sense(message)
    check_fits(vars(message).items())
    return message


def jpeg_of(text: str) -> bytes | None:
    """None for anything but a JPEG in base64."""
    try:
        picture = base64.b64decode(text)
    except ValueError:
        return None
    return picture if picture.startswith(b"\xff\xd8\xff") else None


def _check_sense(message: Message) -> None:
    if isinstance(message, Event) and message.seq < 1:
        raise ValueError("seq: starts at 1")
    if isinstance(message, Observation):
        length = message.end - message.start
        if length < timedelta(0) or (message.blind is None and length > _LONGEST_SPAN):
            raise ValueError("the span ends before it starts, or is longer than a year")
    if (
        isinstance(message, PhotoPiece)
        and not 0 < len(base64.b64decode(message.data)) <= message.size - message.offset
    ):
        raise ValueError("the piece is empty, or ends after its file does")
    if isinstance(message, Snapshot) and (
        min(message.width, message.height) < 1 or not jpeg_of(message.image)
    ):
        raise ValueError("expected a JPEG, and the frame's size")


def check_fits(fields: Iterable[tuple[str, object]]) -> None:
    """Refuse what either database would."""
    for key, value in fields:
        if isinstance(value, str):
            if "\0" in value or (len(value) > _LONGEST_NAME and key in _NAMES):
                raise ValueError(f"{key}: holds a NUL, or is longer than {_LONGEST_NAME} characters")
        elif isinstance(value, (int, float)):
            if abs(value) > 2**53:
                raise ValueError(f"{key}: the number is out of range")
        elif isinstance(value, datetime):
            if not 1900 <= value.year < 3000:
                raise ValueError(f"{key}: the year is out of range")
        elif isinstance(value, (list, tuple, dict)):
            check_fits(zip(repeat(key), value.items() if isinstance(value, dict) else value))
        elif isinstance(value, BaseModel):
            check_fits(vars(value).items())
