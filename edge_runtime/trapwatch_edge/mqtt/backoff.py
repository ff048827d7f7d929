"""Remembers for a while what the broker would not take, so that it does not hold up the rest."""

import time
from collections import Counter
from typing import NamedTuple

from trapwatch_core.protocol.mqtt import TOO_LARGE, Publication

_REMEMBER_SECONDS = 60.0
_STRIKES = 3
_BULKY_BYTES, _BULKY_SECONDS = 20_000, 3600.0  # a snapshot is not worth breaking the connection every minute


class _Refusal(NamedTuple):
    from_size: int
    why: str
    until: float


class Backoff:
    def __init__(self) -> None:
        self._by_topic: dict[str, _Refusal] = {}
        self._strikes: Counter[str] = Counter()

    def note_answer(self, message: Publication, refusal: str | None) -> None:
        del self._strikes[message.topic]
        if refusal:
            self._add(message.topic, _size(message) if refusal == TOO_LARGE else 0, refusal)

    def note_no_answer(self, message: Publication) -> None:
        """Under MQTT 3.1.1 a broker can only refuse by hanging up. But so does one that is restarting."""
        self._strikes[message.topic] += 1
        if self._strikes[message.topic] >= _STRIKES:
            del self._strikes[message.topic]
            self._add(message.topic, _size(message), "the connection breaks on it")

    def _add(self, topic: str, size: int, why: str) -> None:
        new = _Refusal(
            size, why, time.monotonic() + (_BULKY_SECONDS if size > _BULKY_BYTES else _REMEMBER_SECONDS)
        )
        self._by_topic[topic] = min(self._by_topic.get(topic, new), new)

    def apply_to(self, message: Publication) -> bool:
        return message.topic in self._by_topic and _size(message) >= self._by_topic[message.topic].from_size

    def closed_topics(self) -> list[str]:
        """Those on which a message of any size is refused."""
        return [topic for topic, refusal in self._by_topic.items() if not refusal.from_size]

    def forget_old(self) -> set[str]:
        """Returns the topics that are worth another try."""
        old = {topic for topic, refusal in self._by_topic.items() if time.monotonic() >= refusal.until}
        for topic in old:
            del self._by_topic[topic]
        return old

    def describe(self) -> list[str]:
        return [
            f"{topic}: {why}" + (f" (from {size} bytes)" if size else "")
            for topic, (size, why, _) in self._by_topic.items()
        ]


def _size(message: Publication) -> int:
    return len(message.payload.encode())
