"""Messages on disk, numbered without gaps. They stay after delivery, so that they can be sent again."""

import hashlib
import json
import sqlite3
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple, TypeVar

from trapwatch_core.protocol.messages import Event

SomeEvent = TypeVar("SomeEvent", bound=Event)


class Row(NamedTuple):
    seq: int
    kind: str
    payload: str


class Outbox:
    def __init__(self, database: sqlite3.Connection, trap: str, epoch: str, client: str) -> None:
        self._database = database
        self.trap = trap
        self.epoch = epoch
        self.client = client  # its name at the broker

    def add(self, kind: type[SomeEvent], time: datetime, **fields: object) -> SomeEvent:
        """Number a message and queue it, as part of the caller's transaction."""
        seq = self.last_seq() + 1
        # From the content too, since a ledger that is restored from a backup uses its numbers again.
        digest = hashlib.sha256(repr((kind.kind, time.timestamp(), fields)).encode()).hexdigest()
        stamp = {"trap": self.trap, "time": time, "epoch": self.epoch, "seq": seq}
        event = kind.model_validate({"id": f"{self.epoch}-{seq}-{digest[:8]}"} | fields | stamp)
        self._database.execute(
            "INSERT INTO outbox (seq, kind, payload) VALUES (?, ?, ?)", (seq, kind.kind, event.to_json())
        )
        return event

    def last_seq(self) -> int:
        return int(self._database.execute("SELECT coalesce(max(seq), 0) FROM outbox").fetchone()[0])

    def waiting(self, limit: int, except_kinds: Collection[str], except_seqs: Collection[int]) -> list[Row]:
        """Messages that have not been delivered: alerts, then the rest, each oldest first."""
        query = (
            "SELECT seq, kind, payload FROM outbox WHERE NOT delivered "
            "AND seq NOT IN (SELECT value FROM json_each(?)) "
            "AND kind NOT IN (SELECT value FROM json_each(?)) "
            "ORDER BY kind != 'alert', seq LIMIT ?"
        )
        values = (json.dumps(list(except_seqs)), json.dumps(list(except_kinds)), limit)
        return [Row(*row) for row in self._database.execute(query, values)]

    def count_waiting(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM outbox WHERE NOT delivered").fetchone()[0])

    def mark_delivered(self, seqs: Iterable[int]) -> None:
        with self._database:
            self._database.executemany("UPDATE outbox SET delivered = 1 WHERE seq = ?", ((s,) for s in seqs))

    def send_again(self, from_seq: int, to_seq: int | None) -> None:
        query = "UPDATE outbox SET delivered = 0 WHERE delivered AND seq BETWEEN ? AND ?"
        with self._database:
            self._database.execute(query, (from_seq, to_seq or self.last_seq()))
