"""The liners that have been in the trap, and what is known to be on the latest of them."""

import sqlite3
from datetime import datetime
from typing import NamedTuple

import numpy as np

from trapwatch_core.protocol.messages import Liner
from trapwatch_edge.capture.clock import Jump
from trapwatch_edge.counting.marks import MARK
from trapwatch_edge.counting.past import Past
from trapwatch_edge.counting.surface import Facts, Surface
from trapwatch_edge.storage.database import TICK, ticks, time_of
from trapwatch_edge.storage.outbox import Outbox

NEWCOMER = 0  # stands for a liner that has been seen in only one frame
_LINERS_REMEMBERED = 6


class LinerInUse(NamedTuple):
    number: int
    since: datetime
    reason: str


class Liners:
    def __init__(self, database: sqlite3.Connection, outbox: Outbox) -> None:
        self._run = database.execute
        self._outbox = outbox

    def current(self) -> LinerInUse | None:
        row = self._run("SELECT number, time, reason FROM liners ORDER BY turn DESC LIMIT 1").fetchone()
        return LinerInUse(row[0], time_of(row[1]), row[2]) if row else None

    def recent(self) -> list[int]:
        """The current liner, then those before it."""
        query = "SELECT number FROM liners ORDER BY turn DESC LIMIT ?"
        return [number for (number,) in self._run(query, (_LINERS_REMEMBERED,))]

    def put_in(self, time: datetime, reason: str) -> int:
        """Start a new liner, and return its number."""
        reason = reason if self.current() else "first"
        query = "INSERT INTO liners SELECT NULL, ?, ?, coalesce(max(turn), 0) + 1 FROM liners"
        number = int(self._run(query, (ticks(time), reason)).lastrowid or 0)
        self._outbox.add(Liner, time, liner=number, reason=reason)
        for (old,) in self._run("SELECT liner FROM surfaces").fetchall():
            if old not in (NEWCOMER, *self.recent()):
                self.forget(old)
        return number

    def put_back(self, number: int, time: datetime) -> None:
        self._run("UPDATE liners SET turn = (SELECT max(turn) + 1 FROM liners) WHERE number = ?", (number,))
        self._outbox.add(Liner, time, liner=number, reason="returned")

    def redate(self, jump: Jump) -> None:
        query = "UPDATE liners SET time = time + ? WHERE time BETWEEN ? AND ?"
        self._run(query, (jump.by // TICK, ticks(jump.start), ticks(jump.end)))
        for liner, facts in self._run("SELECT liner, facts FROM surfaces").fetchall():
            redated = jump.applied_to(Facts.model_validate_json(facts))
            self._run("UPDATE surfaces SET facts = ? WHERE liner = ?", (redated.model_dump_json(), liner))

    # Surfaces

    def surface(self, liner: int) -> Surface | None:
        row = self._run("SELECT facts, marks FROM surfaces WHERE liner = ?", (liner,)).fetchone()
        if not row:
            return None
        facts = Facts.model_validate_json(row[0])
        jpegs = dict(self._run("SELECT id, jpeg FROM sketches WHERE liner = ?", (liner,)))
        pasts = [Past.restored(place, jpegs[place.id]) for place in facts.places]
        return Surface(facts, np.frombuffer(row[1], MARK).copy(), pasts)

    def keep(self, liner: int, surface: Surface) -> None:
        facts = surface.facts.model_copy(update={"places": [past.place() for past in surface.pasts]})
        query = "INSERT OR REPLACE INTO surfaces VALUES (?, ?, ?)"
        self._run(query, (liner, facts.model_dump_json(), surface.marks.tobytes()))
        kept = {number for (number,) in self._run("SELECT id FROM sketches WHERE liner = ?", (liner,))}
        for number in kept - {past.id for past in surface.pasts}:
            self._run("DELETE FROM sketches WHERE liner = ? AND id = ?", (liner, number))
        for past in surface.pasts:
            if past.id not in kept:
                self._run("INSERT INTO sketches VALUES (?, ?, ?)", (liner, past.id, past.jpeg()))

    def forget(self, liner: int) -> None:
        for table in ("surfaces", "sketches"):
            self._run(f"DELETE FROM {table} WHERE liner = ?", (liner,))
