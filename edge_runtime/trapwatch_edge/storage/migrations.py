"""Brings a ledger from any released version to the present one.

A migration names its tables, keys and columns itself, and imports none of the trap's classes, so that it
keeps working whatever they become. Never edit one that has been released: add the next.
"""

import io
import json
import math
import sqlite3
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from typing import Any

import numpy as np

_MARK_1 = np.dtype(
    [
        *[("id", "<i8"), ("box", "<f4", 4), ("state", "<i4"), ("best", "<f4"), ("usual", "<f4")],
        *[("born", "<i8"), ("streak", "<i4"), ("debris", "<i4"), ("missed", "<i4"), ("lost_at", "<f8")],
        *[("contrast", "<f4"), ("shade", "<f4")],
    ]
)
_NOTES_1 = {"Watch": "coverage", "Lure": "lure", "CloseUp": "whole_frame", "Datingsystem": "system_clock"}
_TO_2 = """
ALTER TABLE trap ADD COLUMN client TEXT NOT NULL DEFAULT '';
UPDATE trap SET client = 'tw' || epoch;
CREATE TABLE tracks (liner INTEGER PRIMARY KEY, facts TEXT NOT NULL, arrays BLOB NOT NULL);
ALTER TABLE catches RENAME TO catches_1;
CREATE TABLE catches (
    seq INTEGER PRIMARY KEY, id TEXT NOT NULL, liner INTEGER NOT NULL, time INTEGER NOT NULL,
    arrived_after INTEGER, label TEXT, version INTEGER NOT NULL DEFAULT 0,
    corrected INTEGER NOT NULL DEFAULT 0, picture_bytes INTEGER NOT NULL
);
INSERT INTO catches
    SELECT seq, json_extract(payload, '$.id'), liner, time, ticks(json_extract(payload, '$.arrived_after')),
        label, version, version, picture_bytes
    FROM catches_1 JOIN outbox USING (seq)
"""
_FINISH_2 = """
DROP TABLE catches_1; DROP TABLE surfaces; DROP TABLE sketches; DROP TABLE suspects;
CREATE INDEX catches_by_time ON catches (time, label);
CREATE INDEX catches_by_id ON catches (id);
CREATE INDEX catches_with_pictures ON catches (seq) WHERE picture_bytes > 0
"""
_START = datetime(1970, 1, 1, tzinfo=timezone.utc)


def _to_2(database: sqlite3.Connection) -> None:
    """Notes get keys of their own, and marks and suspects become tracks."""
    run = database.execute
    database.create_function("ticks", 1, lambda text: text and (_time(text) - _START) // timedelta.resolution)
    for statement in _TO_2.split(";"):  # not executescript, which would commit
        run(statement)
    for old, new in _NOTES_1.items():
        run("UPDATE notes SET name = ? WHERE name = ?", (new, old))
    notes = {name: json.loads(value) for name, value in run("SELECT name, value FROM notes")}
    last_seen = notes.get("coverage", {}).get("last_seen")
    if clock := notes.get("Datingphotos"):
        clock["believed"] = None if clock["guessing_since"] else clock["last"]
        run(
            "UPDATE notes SET name = 'photo_clock', value = ? WHERE name = 'Datingphotos'",
            (json.dumps(clock),),
        )
    surfaces = {
        liner: (facts, marks) for liner, facts, marks in run("SELECT liner, facts, marks FROM surfaces")
    }
    for number, put_in in run("SELECT number, time FROM liners ORDER BY turn DESC LIMIT 1").fetchall():
        since = (_START + put_in * timedelta.resolution).isoformat()
        surfaces.setdefault(number, (json.dumps({"first_seen": since}), b""))
    for number, (facts, marks) in surfaces.items():
        liner = _liner_2(database, json.loads(facts), np.frombuffer(marks, _MARK_1), last_seen)
        run("INSERT INTO tracks VALUES (?, ?, ?)", (number, *liner))
    for statement in _FINISH_2.split(";"):
        run(statement)


def _liner_2(
    database: sqlite3.Connection, facts: dict[str, Any], marks: Any, last_seen: str | None
) -> tuple[str, bytes]:
    """Version 1 kept no appearance; a contrast of 0 says so. Its catches were final, so they are settled."""
    count, is_faint, is_counted = len(marks), marks["state"] == 0, marks["state"] == 2
    box, colour = marks["box"], np.array(facts.get("colour", [1, 1, 1])) + 1.0
    columns = {
        "box": box,
        "point": (box[:, :2] + box[:, 2:]) @ np.array([0.5, 0.5j]),
        "radius": 0.7 * np.sqrt((box[:, 2:] - box[:, :2]).prod(axis=1)),
        "pattern": np.zeros((count, 5, 16, 3), np.int8),
        "colour": np.tile(colour / colour.max(), (count, 1)),
        "mean": np.where(is_faint, 0.7, 1.5),
        "score": np.where(is_faint, 0.7, 1.5) * (marks["missed"] == 0),
        "weight": np.where(marks["state"] == 1, 1.0, 6.0),
        "looks": np.where(marks["state"] == 1, 1.0, 6.0),
        "misses": marks["missed"],
        "seen_seconds": is_counted * 1e9,
        "absent_at": np.full(count, np.nan),
        "steady": marks["missed"] == 0,
        "decided": marks["state"] != 1,
        "counted": is_counted,
        **{name: np.zeros(count) for name in ("turned", "contrast", "gone", "missed_seconds")},
    }
    side, arrays = facts.get("frame_size", 1), io.BytesIO()
    np.savez(arrays, **columns)
    fields = {
        "first_seen": facts["first_seen"] or last_seen or _START.isoformat(),
        "absent_at": facts.get("absent_at"),
        "last_seen": last_seen,
        "frames": facts.get("age", 0),
        "size": [side * math.sqrt(4 / 3), side * math.sqrt(3 / 4)],  # only the area was kept
        "colour": (colour / colour.max()).tolist(),
        "names": [_name_2(database, int(mark)) for mark in marks["id"]],
    }
    return json.dumps(fields), arrays.getvalue()


def _name_2(database: sqlite3.Connection, mark: int) -> dict[str, Any] | None:
    caught = "SELECT payload FROM catches_1 JOIN outbox USING (seq) WHERE mark = :mark"
    query = f"{caught} UNION ALL SELECT details FROM suspects WHERE mark = :mark"
    if not (row := database.execute(query, {"mark": mark}).fetchone()):
        return None
    find = json.loads(row[0])
    name = {"label": {key: find[key] for key in ("label", "role", "confidence", "model")}}
    if "id" in find:
        return name | {"catch": find["id"], "published": find["label"], "looks": 1e9, "clearest": 1e9}
    sighting = {key: find[key] for key in ("time", "arrived_after", "box", "crop")}
    return name | {"sighting": sighting | {"id": f"{mark:016x}"}}


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


# By the version that each starts from.
MIGRATIONS: dict[int, Callable[[sqlite3.Connection], None]] = {1: _to_2}
