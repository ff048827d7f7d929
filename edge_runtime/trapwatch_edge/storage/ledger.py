"""The ledger's parts, and its small tables: frames, notes, open alerts and commands."""

import json
import shutil
import sqlite3
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from pathlib import Path
from typing import ClassVar, Protocol, TypeVar

from pydantic import BaseModel

from trapwatch_core.model.labels import LabelEdits
from trapwatch_core.protocol.messages import EVENTS, Alert, Observation
from trapwatch_edge.capture.clock import Jump
from trapwatch_edge.capture.sources import Frame
from trapwatch_edge.storage.catches import Catches
from trapwatch_edge.storage.coverage import Coverage
from trapwatch_edge.storage.liners import Liners
from trapwatch_edge.storage.outbox import Outbox


class Keyed(Protocol):
    """A pydantic model that is stored under its `key`. A key never changes, whatever the class is called."""

    key: ClassVar[str]

    def model_dump_json(self) -> str: ...

    @classmethod
    def model_validate_json(cls: type["Note"], json_data: str, /) -> "Note": ...


Note = TypeVar("Note", bound=Keyed)

_LIVE_FRAMES_KEPT = 1000
_COMMANDS_SHOWN = 100


class LostLedger(BaseModel):
    key: ClassVar[str] = "lost_ledger"

    reason: str | None = None  # why the ledger before this one was set aside


class Ledger:
    """Nothing here commits: the caller's `transaction` does."""

    def __init__(self, database: sqlite3.Connection, outbox: Outbox, folder: Path) -> None:
        self._database = database
        self.folder = folder
        self.outbox = outbox
        self.catches = Catches(database, outbox, lambda: self.note(LabelEdits))
        self.liners = Liners(database, outbox)

    def transaction(self) -> AbstractContextManager[object]:
        """All that is written in the block is kept, or none of it."""
        return self._database

    def free_disk_bytes(self) -> int:
        return shutil.disk_usage(self.folder).free

    def read_all_state(self) -> None:
        """Raises if a record that every frame needs cannot be read."""
        self.liners.load()
        self.open_alerts()
        for (value,) in self._database.execute("SELECT value FROM notes"):
            json.loads(value)

    def redate(self, jump: Jump) -> None:
        """Correct all that was dated by a wrong clock, but for messages that have been delivered."""
        self.catches.redate(jump)
        self.liners.redate(jump)
        coverage = self.note(Coverage)
        coverage.send(self.outbox)
        self.keep(jump.applied_to(coverage))
        kinds = {event.kind: event for event in EVENTS}
        query = "SELECT seq FROM outbox WHERE NOT delivered"
        for (seq,) in self._database.execute(query).fetchall():
            query = "SELECT kind, payload FROM outbox WHERE seq = ?"
            kind, payload = self._database.execute(query, (seq,)).fetchone()
            event = kinds[kind].model_validate_json(payload)
            # A span must neither stretch over the jump, nor slide back onto one that has been delivered.
            if isinstance(event, Observation) and (event.start < jump.start or jump.by < timedelta(0)):
                continue
            if (redated := jump.applied_to(event)) != event:
                self._database.execute(
                    "UPDATE outbox SET payload = ? WHERE seq = ?", (redated.to_json(), seq)
                )

    # Notes

    def note(self, kind: type[Note]) -> Note:
        """The record of this class, with its defaults if none has been kept."""
        query = "SELECT value FROM notes WHERE name = ?"
        row = self._database.execute(query, (kind.key,)).fetchone()
        return kind.model_validate_json(row[0] if row else "{}")

    def keep(self, note: Keyed) -> None:
        """Writes only what has changed, to spare the SD card."""
        self._database.execute(
            "INSERT INTO notes VALUES (:name, :value) "
            "ON CONFLICT (name) DO UPDATE SET value = :value WHERE value != :value",
            {"name": note.key, "value": note.model_dump_json()},
        )

    # Frames

    def has_seen(self, frame: Frame) -> bool:
        query = "SELECT 1 FROM frames WHERE digest = ?"
        return self._database.execute(query, (frame.digest,)).fetchone() is not None

    def add_frame(self, frame: Frame) -> None:
        run = self._database.execute
        run("INSERT INTO frames (digest, live) VALUES (?, ?)", (frame.digest, frame.uptime is not None))
        run("DELETE FROM frames WHERE live AND id <= (SELECT max(id) FROM frames) - ?", (_LIVE_FRAMES_KEPT,))

    def last_frame(self) -> datetime | None:
        return self.note(Coverage).last_frame

    # Alerts

    def open_alerts(self) -> dict[str, Alert]:
        """The message that raised each alert that has not been cleared, by the key of its rule."""
        query = (
            "SELECT rule, (SELECT payload FROM outbox WHERE outbox.seq = open_alerts.seq) FROM open_alerts"
        )
        return {rule: Alert.model_validate_json(payload) for rule, payload in self._database.execute(query)}

    def is_raised(self, rule: str) -> bool:
        return bool(self._database.execute("SELECT 1 FROM open_alerts WHERE rule = ?", (rule,)).fetchone())

    def add_alert(self, rule: str, time: datetime, /, **fields: object) -> None:
        alert = self.outbox.add(Alert, time, **fields)
        if alert.state == "raised":
            self._database.execute("INSERT INTO open_alerts VALUES (?, ?)", (rule, alert.seq))
        else:
            self._database.execute("DELETE FROM open_alerts WHERE rule = ?", (rule,))

    def rename_alert(self, rule: str, new: str) -> None:
        self._database.execute("UPDATE open_alerts SET rule = ? WHERE rule = ?", (new, rule))

    # Commands

    def add_command(self, command_id: str) -> bool:
        """False if it has been here before. Either way it becomes the latest, so that the state shows it."""
        run = self._database.execute
        is_known = run("DELETE FROM commands WHERE id = ?", (command_id,)).rowcount
        run("INSERT INTO commands (id) VALUES (?)", (command_id,))
        return not is_known

    def latest_commands(self) -> list[str]:
        query = "SELECT id FROM commands ORDER BY number DESC LIMIT ?"
        return [command_id for (command_id,) in self._database.execute(query, (_COMMANDS_SHOWN,))][::-1]
