"""Each export is written in full before it is sent, so that a failure cannot pass for a short file."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Annotated, TypeVar

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from sqlalchemy import Connection

from trapwatch_hub.database import Database
from trapwatch_hub.exports.by_trap import Sheet, write_by_trap
from trapwatch_hub.exports.camtrap import Package, write_camtrap
from trapwatch_hub.exports.cards import write_cards
from trapwatch_hub.exports.crops import write_crops
from trapwatch_hub.exports.selection import Selection
from trapwatch_hub.exports.weekly import write_weekly
from trapwatch_hub.web.access import Store

router = APIRouter(prefix="/exports", tags=["exports"], default_response_class=StreamingResponse)
SomeSelection = TypeVar("SomeSelection", bound=BaseModel)


@router.get("/weekly.csv")
def weekly_counts(database: Store, selection: Annotated[Selection, Query()]) -> StreamingResponse:
    """One row for each trap, week and label. The count is empty for a week that was not observed."""
    return _download(database, write_weekly, selection, "weekly.csv", "text/csv")


@router.get("/camtrap-dp.zip")
def camtrap_dp(database: Store, package: Annotated[Package, Query()]) -> StreamingResponse:
    """A Camtrap DP 1.0.2 package."""
    return _download(database, write_camtrap, package, "camtrap-dp.zip", "application/zip")


@router.get("/reviewed-crops.zip")
def reviewed_crops(database: Store, selection: Annotated[Selection, Query()]) -> StreamingResponse:
    """Unpacked, it is the DATA of `trapwatch teach`."""
    return _download(database, write_crops, selection, "reviewed-crops.zip", "application/zip")


@router.get("/checked-cards.zip")
def checked_cards(database: Store, selection: Annotated[Selection, Query()]) -> StreamingResponse:
    """COCO. Unpacked, it is the DATA of `trapwatch train finder`."""
    return _download(database, write_cards, selection, "checked-cards.zip", "application/zip")


@router.get("/by-trap.csv")
def counts_by_trap(database: Store, sheet: Annotated[Sheet, Query()]) -> StreamingResponse:
    """One row for each trap, and one column for each week."""
    return _download(database, write_by_trap, sheet, "by-trap.csv", "text/csv")


def _download(
    database: Database,
    write: Callable[[Connection, SomeSelection, IO[bytes]], None],
    selection: SomeSelection,
    name: str,
    media_type: str,
) -> StreamingResponse:
    with ExitStack() as stack, database.reading() as db:
        file = stack.enter_context(TemporaryFile())
        write(db, selection, file)
        stack.pop_all()  # the response closes it

    def chunks() -> Iterator[bytes]:
        with file:
            file.seek(0)
            yield from iter(partial(file.read, 2**20), b"")

    headers = {"Content-Disposition": f'attachment; filename="{name}"', "Content-Length": str(file.tell())}
    return StreamingResponse(chunks(), headers=headers, media_type=media_type)
