"""Remembers for a while what the broker would not take, so that it does not hold up the rest."""

import time
from collections import Counter

from trapwatch_core.mqtt import TOO_LARGE, Publication

_REMEMBER_SECONDS = 60.0
_STRIKES = 3


class Refusals:
    def __init__(self) -> None:
        self._by_topic: dict[str, tuple[int, str]] = {}  # the size from which it is refused, and why
        self._strikes: Counter[str] = Counter()
        self._forget_at = 0.0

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
        if not self._by_topic:
            self._forget_at = time.monotonic() + _REMEMBER_SECONDS
        self._by_topic[topic] = min(self._by_topic.get(topic, (size, why)), (size, why))

    def apply_to(self, message: Publication) -> bool:
        return message.topic in self._by_topic and _size(message) >= self._by_topic[message.topic][0]

    def closed_topics(self) -> list[str]:
        """Those on which a message of any size is refused."""
        return [topic for topic, (size, _) in self._by_topic.items() if not size]

    def forget_if_old(self) -> bool:
        """Whether there is something to try again."""
        is_old = bool(self._by_topic) and time.monotonic() >= self._forget_at
        if is_old:
            self._by_topic = {}
        return is_old

    def describe(self) -> list[str]:
        return [
            f"{topic}: {why}" + (f" (from {size} bytes)" if size else "")
            for topic, (size, why) in self._by_topic.items()
        ]


def _size(message: Publication) -> int:
    return len(message.payload.encode())
