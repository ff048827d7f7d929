"""Finds that have been named, and wait for a second frame to become catches."""

import sqlite3
from collections.abc import Iterable
from datetime import datetime

from pydantic import BaseModel

from trapwatch_edge.capture.clock import Jump


class Find(BaseModel):
    """An insect as it was first seen: all that its catch will say, but for the liner."""

    mark: int | None = None
    time: datetime
    arrived_after: datetime | None = None
    label: str
    role: str
    confidence: float
    box: tuple[int, int, int, int]
    model: str
    crop: str


class Suspects:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def add(self, finds: Iterable[Find]) -> None:
        self._database.executemany(
            "INSERT INTO suspects (mark, label, details) VALUES (?, ?, ?)",
            ((find.mark, find.label, find.model_dump_json()) for find in finds),
        )

    def take(self, marks: Iterable[int]) -> list[Find]:
        """They are no longer suspects after this."""
        finds = []
        for mark in marks:
            (details,) = self._database.execute(
                "SELECT details FROM suspects WHERE mark = ?", (mark,)
            ).fetchone()
            self._database.execute("DELETE FROM suspects WHERE mark = ?", (mark,))
            finds.append(Find.model_validate_json(details))
        return finds

    def label_of(self, mark: int) -> str | None:
        row = self._database.execute("SELECT label FROM suspects WHERE mark = ?", (mark,)).fetchone()
        return row[0] if row else None

    def lose_sight_of(self, marks: Iterable[int]) -> None:
        self._database.executemany("UPDATE suspects SET in_view = 0 WHERE mark = ?", ((m,) for m in marks))

    def in_view(self) -> dict[str, int]:
        """By label, those that the next frame will probably confirm."""
        return dict(
            self._database.execute("SELECT label, count(*) FROM suspects WHERE in_view GROUP BY label")
        )

    def redate(self, jump: Jump) -> None:
        for (details,) in self._database.execute("SELECT details FROM suspects").fetchall():
            find = jump.applied_to(Find.model_validate_json(details))
            query = "UPDATE suspects SET details = ? WHERE mark = ?"
            self._database.execute(query, (find.model_dump_json(), find.mark))
