"""Where messages go. The URLs hold secrets, so they stay out of the database and the log."""

import hashlib
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import Connection, update

from trapwatch_core.errors import TrapwatchError
from trapwatch_hub.database import insert_missing, utc_now
from trapwatch_hub.schema import destinations
from trapwatch_hub.wording import Line

Kind = Literal["pest", "cleared", "trouble", "service", "report"]
KINDS: dict[Kind, str] = {
    "pest": "A threshold is reached",
    "cleared": "An alert has ended",
    "trouble": "A trap is silent or blind",
    "service": "A trap needs service",
    "report": "The weekly report, each Monday",
}


class Choice(BaseModel):
    kinds: list[Kind] = ["pest", "trouble", "service"]
    blocks: list[Line] = []  # none means all


@dataclass(frozen=True)
class Destination:
    key: str
    name: str  # fit to show
    service: Any = field(repr=False)  # Apprise's


def read_file(path: Path) -> list[Destination]:
    """One Apprise URL a line, perhaps after a name and `=`."""
    import apprise

    logging.getLogger("apprise").setLevel(logging.CRITICAL + 1)
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise TrapwatchError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    found = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("#"):
            named = re.fullmatch(r"((?:(?!://).)*?)\s*=\s*(.*)", line)
            name, url = named.groups() if named else ("", line)
            url = url.strip("\"'")
            if not (service := apprise.Apprise.instantiate(url)):
                raise TrapwatchError(f"{path}, line {number}: not a URL that Apprise knows")
            key = hashlib.sha256(url.encode()).hexdigest()[:32]
            found[key] = Destination(key, f"{name or f'Line {number}'} ({service.service_name})", service)
    if not found:
        raise TrapwatchError(f"{path}: has no URL to notify")
    return list(found.values())


def register(db: Connection, own: Sequence[Destination]) -> None:
    """Messages are queued for a destination from now on, and for as long as some hub has it."""
    now, keys = utc_now(), [one.key for one in own]
    new = [{"key": key, "seen": now, "send_at": now, "tries": 0, **Choice().model_dump()} for key in keys]
    insert_missing(db, destinations, new)
    db.execute(update(destinations).where(destinations.c.key.in_(keys)).values(seen=now))


def choose(db: Connection, key: str, choice: Choice) -> None:
    db.execute(update(destinations).where(destinations.c.key == key).values(choice.model_dump()))
