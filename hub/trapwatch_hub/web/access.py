"""How a request reaches the hub's other parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Path, Request
from sqlalchemy import Connection

from trapwatch_hub.database import Database
from trapwatch_hub.intake.collector import Collector
from trapwatch_hub.notifications.destinations import Destination
from trapwatch_hub.review.similar import Index


@dataclass(frozen=True)
class Parts:
    database: Database
    collector: Collector
    index: Index
    destinations: Sequence[Destination]


def parts_of(request: Request) -> Parts:
    parts: Parts = request.app.state.parts
    return parts


def _database(request: Request) -> Database:
    return parts_of(request).database


def _reading(request: Request) -> Iterator[Connection]:
    with _database(request).reading() as db:
        yield db


Hub = Annotated[Parts, Depends(parts_of)]
Reading = Annotated[Connection, Depends(_reading)]
# A change opens its own transaction, so that it is committed before the answer is sent.
Store = Annotated[Database, Depends(_database)]
Number = Annotated[int, Path(ge=1, lt=2**63)]
