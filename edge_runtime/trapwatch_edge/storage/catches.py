"""The catches: their counts, corrections and pictures."""

import sqlite3
from collections import Counter
from collections.abc import Callable
from datetime import datetime, timedelta

from trapwatch_core.model.labels import LabelEdits
from trapwatch_core.protocol.messages import Catch, Revision
from trapwatch_core.protocol.windows import slack_of
from trapwatch_edge.capture.clock import Jump
from trapwatch_edge.storage.database import TICK, ticks
from trapwatch_edge.storage.outbox import Outbox
from trapwatch_edge.tracking.state import Caught, Revised

_DAY = timedelta(days=1) // TICK
_BYTES = ("picture_bytes", 0, "")


class Catches:
    def __init__(self, database: sqlite3.Connection, outbox: Outbox, edits: Callable[[], LabelEdits]) -> None:
        self._run = database.execute
        self._outbox = outbox
        self._edits = edits

    def add(self, event: Caught) -> None:
        name, role = self._edits().apply(event.label.label, event.label.role)
        sighting, label = event.sighting, event.label.model_copy(update={"label": name, "role": role})
        catch = self._outbox.add(Catch, liner=event.liner, **dict(sighting), **dict(label))
        times = ticks(catch.time), catch.arrived_after and ticks(catch.arrived_after)
        self._run(
            "INSERT INTO catches (seq, id, liner, time, arrived_after, label, picture_bytes) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            (catch.seq, catch.id, event.liner, *times, None if role == "debris" else name, len(catch.crop)),
        )
        self._keep_role(label.label, label.role)
        self._tally(catch.seq, +1)
        self._add_to(*_BYTES, len(catch.crop))

    def revise(self, event: Revised, now: datetime) -> None:
        """The tracker has changed its mind. A label that a person gave stays."""
        seq, version, corrected = self._versions(event.catch)
        label, role = (event.label.label, event.label.role) if event.label else ("debris", "debris")
        label, role = self._edits().apply(label, role)
        if not corrected and self.label_of(event.catch) != (None if role == "debris" else label):
            self._relabel(
                seq, now, catch=event.catch, label=label, role=role, version=version + 1, reason=event.reason
            )

    def correct(self, catch_id: str, label: str, role: str, version: int, now: datetime) -> None:
        """A person's label, unless a later one has come. Raises KeyError for a catch that is not here."""
        seq, current, corrected = self._versions(catch_id)
        label, role = self._edits().apply(label, role)
        if version > corrected:
            self._run("UPDATE catches SET corrected = ? WHERE seq = ?", (version, seq))
            # The tracker may have used this version while the correction was on its way.
            versions = {"version": max(version, current + 1), "correction": version}
            self._relabel(seq, now, catch=catch_id, label=label, role=role, **versions)

    def has(self, catch_id: str) -> bool:
        return bool(self._run("SELECT 1 FROM catches WHERE id = ?", (catch_id,)).fetchone())

    def is_corrected(self, catch_id: str) -> bool:
        return bool(self._versions(catch_id)[2])

    def follow_edits(self, now: datetime) -> None:
        """Rename the catches whose label the farm has renamed, also those that a person labelled."""
        edits, query = self._edits(), "SELECT seq, id, version FROM catches WHERE label = ?"
        for old, old_role in self.roles().items():
            label, role = edits.apply(old, old_role)
            for seq, catch, version in self._run(query, (old,)).fetchall() if label != old else ():
                fields = {"label": label, "role": role, "version": version + 1, "reason": "relabelled"}
                self._relabel(seq, now, catch=catch, **fields)
            self._keep_role(label, role)
        for label in edits.names.values():  # so that the settings may name it
            self._run("INSERT OR IGNORE INTO labels VALUES (?, 'other')", (label,))

    def move(self, from_liner: int, to_liner: int) -> None:
        for (seq,) in self._run("SELECT seq FROM catches WHERE liner = ?", (from_liner,)).fetchall():
            self._tally(seq, -1)
            self._run("UPDATE catches SET liner = ? WHERE seq = ?", (to_liner, seq))
            self._tally(seq, +1)

    def redate(self, jump: Jump) -> None:
        query = "SELECT seq FROM catches WHERE time BETWEEN ? AND ?"
        for (seq,) in self._run(query, (ticks(jump.start), ticks(jump.end))).fetchall():
            self._tally(seq, -1)
            self._run(
                "UPDATE catches SET time = time + :by, "
                "arrived_after = arrived_after + :by * (arrived_after >= :start) WHERE seq = :seq",
                {"by": jump.by // TICK, "start": ticks(jump.start), "seq": seq},
            )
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

    def in_window(self, window: timedelta, end: datetime) -> dict[str, int]:
        """By `is_in_window`."""
        start = end - window
        query = (
            "SELECT label, count(*) FROM catches WHERE time > :start AND time <= :limit AND label NOTNULL "
            "AND (arrived_after ISNULL OR arrived_after + time < 2 * :start) GROUP BY label"
        )
        early = self._run(query, {"start": ticks(start), "limit": ticks(start + slack_of(window))})
        return dict(Counter(self.between(start, end)) - Counter(dict(early)))

    def roles(self) -> dict[str, str]:
        """Of every label that a catch has now."""
        totals = self.totals()
        return {
            label: role for label, role in self.roles_ever().items() if label in totals or role == "debris"
        }

    def roles_ever(self) -> dict[str, str]:
        return dict(self._run("SELECT label, role FROM labels"))

    def label_of(self, catch_id: str) -> str | None:
        row = self._run("SELECT label FROM catches WHERE id = ?", (catch_id,)).fetchone()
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

    def _versions(self, catch_id: str) -> tuple[int, int, int]:
        if not (
            row := self._run(
                "SELECT seq, version, corrected FROM catches WHERE id = ?", (catch_id,)
            ).fetchone()
        ):
            raise KeyError(catch_id)
        return row[0], row[1], row[2]

    def _relabel(self, seq: int, now: datetime, **fields: object) -> None:
        revision = self._outbox.add(Revision, now, **fields)
        self._tally(seq, -1)
        counted_as = None if revision.role == "debris" else revision.label
        self._run(
            "UPDATE catches SET label = ?, version = ? WHERE seq = ?", (counted_as, revision.version, seq)
        )
        self._tally(seq, +1)
        self._keep_role(revision.label, revision.role)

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
