"""Opens the ledger in a state folder: settles whose it is, and replaces one that is damaged."""

import json
import logging
import secrets
import sqlite3
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.files import write_atomically
from trapwatch_core.protocol.messages import check_topic_level
from trapwatch_edge.storage import identity
from trapwatch_edge.storage.database import DamagedError, locked, open_database
from trapwatch_edge.storage.ledger import Ledger, LostLedger
from trapwatch_edge.storage.outbox import Outbox

log = logging.getLogger(__name__)


class _Owner(NamedTuple):
    trap: str
    epoch: str
    machine: identity.Machine
    client: str


@contextmanager
def open_ledger(folder: Path, trap_id: str | None) -> Iterator[Ledger]:
    """Without `trap_id`, a new ledger makes one up and an old one keeps its own."""
    # The id is also kept beside the ledger, so that a trap that loses its ledger keeps its name.
    path, id_file = folder / "ledger.sqlite", folder / "trap-id"
    with locked(folder), ExitStack() as stack:
        try:
            if (path.exists() and not path.stat().st_size) or (id_file.exists() and not path.exists()):
                raise DamagedError("it is empty or missing")
            ledger = stack.enter_context(_open(path, trap_id))
        except DamagedError as damage:
            aside = _set_aside(path, f"damaged-{datetime.now(timezone.utc):%Y%m%d-%H%M%S}")
            log.warning(
                "%s is damaged (%s), so a new one is started; what was left is %s", path, damage, aside
            )
            ledger = stack.enter_context(_open(path, trap_id or _kept_id(id_file)))
            with ledger.transaction():
                ledger.keep(LostLedger(reason=str(damage)))
        if _kept_id(id_file) != ledger.outbox.trap:
            with suppress(OSError):  # counts come first on a full disk
                write_atomically(id_file, ledger.outbox.trap.encode(), mode=0o600)
        yield ledger


@contextmanager
def _open(path: Path, trap_id: str | None) -> Iterator[Ledger]:
    """A ledger from another computer, as on a copied image, is set aside unless `trap_id` names it."""
    machine = identity.this_machine()
    with open_database(path) as database:
        owner = _sign(database, trap_id, machine)
        is_moved = identity.is_another(owner.machine, machine)
        if trap_id == owner.trap or not is_moved:
            if trap_id not in (None, owner.trap):
                raise TrapwatchError(
                    f"{path.parent} holds the counts of trap {owner.trap!r}; "
                    f"give trap {trap_id!r} its own --state-dir"
                )
            # Two copies of one image must not share a session at the broker.
            client = f"tw{secrets.token_hex(8)}" if is_moved else owner.client
            if owner.machine != machine:
                with database:
                    database.execute("UPDATE trap SET machine = ?, client = ?", (json.dumps(machine), client))
            ledger = Ledger(database, Outbox(database, owner.trap, owner.epoch, client), path.parent)
            try:
                ledger.read_all_state()
            except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
                raise DamagedError("its records cannot be read") from error
            yield ledger
            return
    log.warning(
        "the ledger of trap %s was made on another computer, so a new one is started. "
        "If this computer replaces that one, rename %s back to %s and set trap_id = %r",
        *(owner.trap, _set_aside(path, owner.epoch), path.name, owner.trap),
    )
    with _open(path, trap_id) as ledger:
        yield ledger


def _set_aside(path: Path, mark: str) -> Path:
    aside = path.with_name(f"ledger-{mark}.sqlite")
    for ending in ("-wal", "-shm", ""):
        with suppress(FileNotFoundError):
            Path(f"{path}{ending}").rename(f"{aside}{ending}")
    return aside


def _kept_id(file: Path) -> str | None:
    with suppress(OSError, ValueError):
        return check_topic_level(file.read_text(encoding="utf-8"))
    return None


def _sign(database: sqlite3.Connection, trap_id: str | None, machine: identity.Machine) -> _Owner:
    """The ledger's owner. A new ledger gets this one."""
    epoch = secrets.token_hex(8)
    with database:
        database.execute(
            "INSERT INTO trap SELECT ?, ?, ?, ? WHERE NOT EXISTS (SELECT * FROM trap)",
            (trap_id or f"trap-{secrets.token_hex(4)}", epoch, json.dumps(machine), f"tw{epoch}"),
        )
    trap, epoch, made_on, client = database.execute("SELECT id, epoch, machine, client FROM trap").fetchone()
    return _Owner(trap, epoch, json.loads(made_on), client)


def stored_labels(folder: Path) -> dict[str, str]:
    """The role of each label that the ledger there has had, if there is one. It is only read."""
    address = f"{(folder / 'ledger.sqlite').absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
        return dict(database.execute("SELECT label, role FROM labels"))
    return {}
