"""Opens the ledger in a state folder, and settles whose it is."""

import json
import logging
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trapwatch_core.errors import TrapwatchError
from trapwatch_edge.storage import identity
from trapwatch_edge.storage.database import locked, open_database
from trapwatch_edge.storage.ledger import Ledger
from trapwatch_edge.storage.outbox import Outbox

log = logging.getLogger(__name__)


@contextmanager
def open_ledger(folder: Path, trap_id: str | None) -> Iterator[Ledger]:
    """Without `trap_id`, a new ledger makes one up and an old one keeps its own.

    A ledger from another computer is carried on only if `trap_id` names it. Otherwise it came with a
    copied image, and is set aside.
    """
    path, machine = folder / "ledger.sqlite", identity.this_machine()
    with locked(folder):
        with open_database(path) as database:
            owner, epoch, made_on = _sign(database, trap_id, machine)
            if trap_id == owner or not identity.is_another(made_on, machine):
                if trap_id not in (None, owner):
                    raise TrapwatchError(
                        f"{folder} holds the counts of trap {owner!r}; "
                        f"give trap {trap_id!r} its own --state-dir"
                    )
                if made_on != machine:
                    with database:
                        database.execute("UPDATE trap SET machine = ?", (json.dumps(machine),))
                yield Ledger(database, Outbox(database, owner, epoch), folder)
                return
            database.execute("PRAGMA journal_mode = DELETE")  # leaves it all in the one file
        aside = path.rename(path.with_name(f"ledger-{epoch}.sqlite"))
        log.warning(
            "the ledger of trap %s was made on another computer, so a new one is started. "
            "If this computer replaces that one, rename %s back to %s and set trap_id = %r",
            *(owner, aside, path.name, owner),
        )
        with open_database(path) as database:
            owner, epoch, _ = _sign(database, trap_id, machine)
            yield Ledger(database, Outbox(database, owner, epoch), folder)


def _sign(
    database: sqlite3.Connection, trap_id: str | None, machine: identity.Machine
) -> tuple[str, str, identity.Machine]:
    """The ledger's trap, epoch and computer. A new ledger gets these."""
    with database:
        database.execute(
            "INSERT INTO trap SELECT ?, ?, ? WHERE NOT EXISTS (SELECT * FROM trap)",
            (trap_id or f"trap-{secrets.token_hex(4)}", secrets.token_hex(8), json.dumps(machine)),
        )
    owner, epoch, made_on = database.execute("SELECT id, epoch, machine FROM trap").fetchone()
    return owner, epoch, json.loads(made_on)
