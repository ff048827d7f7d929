"""The liners that have been in the trap, and the tracker's state for the latest of them."""

import io
import sqlite3
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from trapwatch_core.protocol import messages
from trapwatch_edge.capture.clock import Jump
from trapwatch_edge.storage.database import TICK, ticks, time_of
from trapwatch_edge.storage.outbox import Outbox
from trapwatch_edge.tracking.state import STILL, TRACK, Liner, LinerPutIn, Name, State

_COLUMNS = [column for column in TRACK.names or () if column != "name"]


class LinerInUse(NamedTuple):
    number: int
    since: datetime
    reason: str


class _Facts(BaseModel):
    """All about a liner but its arrays."""

    first_seen: datetime
    absent_at: datetime | None
    last_seen: datetime | None
    frames: int
    size: tuple[float, float]
    colour: tuple[float, ...]
    pose: tuple[float, ...] = STILL
    names: list[Name | None]  # of each track


class Liners:
    def __init__(self, database: sqlite3.Connection, outbox: Outbox) -> None:
        self._run = database.execute
        self._outbox = outbox

    def current(self) -> LinerInUse | None:
        row = self._run("SELECT number, time, reason FROM liners ORDER BY turn DESC LIMIT 1").fetchone()
        return LinerInUse(row[0], time_of(row[1]), row[2]) if row else None

    def put_in(self, event: LinerPutIn) -> None:
        """One that returns keeps its age."""
        self._run(
            "INSERT INTO liners SELECT ?, ?, ?, coalesce(max(turn), 0) + 1 FROM liners WHERE true "
            "ON CONFLICT (number) DO UPDATE SET turn = excluded.turn",
            (event.number, ticks(event.time), event.reason),
        )
        self._outbox.add(messages.Liner, event.time, liner=event.number, reason=event.reason)

    def redate(self, jump: Jump) -> None:
        query = "UPDATE liners SET time = time + ? WHERE time BETWEEN ? AND ?"
        self._run(query, (jump.by // TICK, ticks(jump.start), ticks(jump.end)))
        for number, facts, arrays in self._run("SELECT liner, facts, arrays FROM tracks").fetchall():
            liner = _unpacked(number, jump.applied_to(_Facts.model_validate_json(facts)), arrays)
            times = liner.tracks["absent_at"]
            times[(times >= jump.start.timestamp()) & (times <= jump.end.timestamp())] += (
                jump.by.total_seconds()
            )
            self._write(liner)

    def load(self) -> State:
        query = (
            "SELECT liner, facts, arrays FROM tracks LEFT JOIN liners ON liner = number ORDER BY turn DESC"
        )
        liners = [
            _unpacked(number, _Facts.model_validate_json(facts), arrays)
            for number, facts, arrays in self._run(query).fetchall()
        ]
        candidate = liners.pop() if liners and liners[-1].number == 0 else None
        (last_number,) = self._run("SELECT coalesce(max(number), 0) FROM liners").fetchone()
        return State(tuple(liners), candidate, last_number)

    def save(self, state: State, before: State) -> None:
        """Writes only the liners that differ, to spare the SD card."""
        new, old = ({one.number: one for one in (*s.liners, s.candidate) if one} for s in (state, before))
        for number in old.keys() - new.keys():
            self._run("DELETE FROM tracks WHERE liner = ?", (number,))
        for number, liner in new.items():
            if liner is not old.get(number):
                self._write(liner)

    def _write(self, liner: Liner) -> None:
        facts = _Facts.model_validate({**vars(liner), "names": liner.tracks["name"].tolist()})
        both, arrays = np.concatenate([liner.tracks, liner.landmarks]), io.BytesIO()
        columns: dict[str, Any] = {column: both[column] for column in _COLUMNS}
        np.savez(arrays, **columns)
        query = "INSERT OR REPLACE INTO tracks VALUES (?, ?, ?)"
        self._run(query, (liner.number, facts.model_dump_json(), arrays.getvalue()))


def _unpacked(number: int, facts: _Facts, arrays: bytes) -> Liner:
    with np.load(io.BytesIO(arrays)) as columns:
        both = np.zeros(len(columns["box"]), TRACK)
        for column in _COLUMNS:
            both[column] = columns[column]
    fields = dict(facts)
    both["name"] = None
    for index, name in enumerate(fields.pop("names")):
        both["name"][index] = name
    tracks, landmarks = np.split(both, [len(facts.names)])
    return Liner(number, **fields, tracks=tracks, landmarks=landmarks)
