"""How a request reaches the database and the collector."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import Depends, Request
from sqlalchemy import Connection

from trapwatch_hub.database import Database
from trapwatch_hub.intake.collector import Collector


def database_of(request: Request) -> Database:
    database: Database = request.app.state.database
    return database


def collector_of(request: Request) -> Collector:
    collector: Collector = request.app.state.collector
    return collector


def _reading(request: Request) -> Iterator[Connection]:
    with database_of(request).reading() as db:
        yield db


Reading = Annotated[Connection, Depends(_reading)]
# A change opens its own transaction, so that it is committed before the answer is sent.
Store = Annotated[Database, Depends(database_of)]
