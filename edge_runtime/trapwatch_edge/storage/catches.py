"""The catches: their counts, corrections and pictures."""

import sqlite3
from collections import Counter
from datetime import datetime, timedelta

from trapwatch_core.protocol.messages import Catch, Revision
from trapwatch_edge.capture.clock import Jump
from trapwatch_edge.storage.database import TICK, ticks
from trapwatch_edge.storage.outbox import Outbox
from trapwatch_edge.storage.suspects import Find

_DAY = timedelta(days=1) // TICK
_BYTES = ("picture_bytes", 0, "")


class Catches:
    def __init__(self, database: sqlite3.Connection, outbox: Outbox) -> None:
        self._run = database.execute
        self._outbox = outbox

    def add(self, find: Find, liner: int) -> None:
        catch = self._outbox.add(Catch, liner=liner, **find.model_dump(exclude={"mark"}))
        self._run(
            "INSERT INTO catches (seq, mark, liner, time, label, picture_bytes) VALUES (?, ?, ?, ?, ?, ?)",
            (catch.seq, find.mark, liner, ticks(find.time), find.label, len(find.crop)),
        )
        self._keep_role(find.label, find.role)
        self._tally(catch.seq, +1)
        self._add_to(*_BYTES, len(find.crop))

    def correct(self, catch_id: str, label: str, role: str, version: int, now: datetime) -> None:
        """Does nothing to a catch that has this version already. Raises KeyError for one that is not here."""
        seq = catch_id.rpartition("-")[2]
        row = self._run("SELECT seq, version FROM catches WHERE seq = ?", (seq,)).fetchone()
        if not row or catch_id != f"{self._outbox.epoch}-{row[0]}":
            raise KeyError(catch_id)
        if version > row[1]:
            self._tally(row[0], -1)
            counted_as = None if role == "debris" else label
            self._run(
                "UPDATE catches SET label = ?, version = ? WHERE seq = ?", (counted_as, version, row[0])
            )
            self._tally(row[0], +1)
            self._keep_role(label, role)
            self._outbox.add(Revision, now, catch=catch_id, label=label, role=role, version=version)

    def redate(self, jump: Jump) -> None:
        query = "SELECT seq FROM catches WHERE time BETWEEN ? AND ?"
        for (seq,) in self._run(query, (ticks(jump.start), ticks(jump.end))).fetchall():
            self._tally(seq, -1)
            self._run("UPDATE catches SET time = time + ? WHERE seq = ?", (jump.by // TICK, seq))
            self._tally(seq, +1)

    # Counts, by label

    def totals(self) -> dict[str, int]:
        return self._sum("all", 0, 0)

    def on_liner(self, liner: int) -> dict[str, int]:
        return self._sum("liner", liner, liner)

    def between(self, start: datetime, end: datetime) -> dict[str, int]:
        """After `start`, up to and including `end`. Whole days come from the tallies."""
        first_day, last_day = ticks(start) // _DAY + 1, ticks(end) // _DAY
        counts = Counter(self._sum("day", first_day, last_day))
        counts.update(self._rest_of_day(ticks(start)))
        counts.subtract(self._rest_of_day(ticks(end)))
        return dict(+counts)

    def roles(self) -> dict[str, str]:
        """Of every label that a catch has had."""
        return dict(self._run("SELECT label, role FROM labels"))

    def label_of(self, mark: int) -> str | None:
        row = self._run("SELECT label FROM catches WHERE mark = ?", (mark,)).fetchone()
        return row[0] if row else None

    # Pictures

    def picture_bytes(self) -> int:
        return self._sum(_BYTES[0], 0, 0).get(_BYTES[2], 0)

    def spare_bytes(self) -> int:
        """The room inside the file that pruning has made."""
        return int(
            self._run("PRAGMA freelist_count").fetchone()[0] * self._run("PRAGMA page_size").fetchone()[0]
        )

    def prune_pictures(self, down_to: int) -> None:
        """Take the picture out of the oldest catches. All else about them stays."""
        while self.picture_bytes() > max(down_to, 0):
            query = "SELECT seq, picture_bytes FROM catches WHERE picture_bytes > 0 ORDER BY seq LIMIT 1"
            seq, size = self._run(query).fetchone()
            delivered, payload = self._run(
                "SELECT delivered, payload FROM outbox WHERE seq = ?", (seq,)
            ).fetchone()
            bare = Catch.model_validate_json(payload).model_copy(update={"crop": ""})
            # SQLite frees pages when rows are deleted, but not when they shrink.
            self._run("DELETE FROM outbox WHERE seq = ?", (seq,))
            self._run("INSERT INTO outbox VALUES (?, ?, ?, ?)", (seq, Catch.kind, delivered, bare.to_json()))
            self._run("UPDATE catches SET picture_bytes = 0 WHERE seq = ?", (seq,))
            self._add_to(*_BYTES, -size)

    def _keep_role(self, label: str, role: str) -> None:
        self._run("INSERT OR REPLACE INTO labels VALUES (?, ?)", (label, role))

    def _tally(self, seq: int, change: int) -> None:
        liner, time, label = self._run(
            "SELECT liner, time, label FROM catches WHERE seq = ?", (seq,)
        ).fetchone()
        if label is not None:
            for scope, number in (("all", 0), ("liner", liner), ("day", time // _DAY)):
                self._add_to(scope, number, label, change)

    def _add_to(self, scope: str, number: int, label: str, change: int) -> None:
        self._run(
            "INSERT INTO tallies VALUES (?, ?, ?, ?) "
            "ON CONFLICT (scope, number, label) DO UPDATE SET count = count + excluded.count",
            (scope, number, label, change),
        )

    def _sum(self, scope: str, first: int, last: int) -> dict[str, int]:
        query = (
            "SELECT label, sum(count) FROM tallies WHERE scope = ? AND number BETWEEN ? AND ? AND count > 0 "
            "GROUP BY label"
        )
        return dict(self._run(query, (scope, first, last)))

    def _rest_of_day(self, after: int) -> dict[str, int]:
        query = (
            "SELECT label, count(*) FROM catches WHERE time > ? AND time < ? AND label NOTNULL GROUP BY label"
        )
        return dict(self._run(query, (after, (after // _DAY + 1) * _DAY)))
