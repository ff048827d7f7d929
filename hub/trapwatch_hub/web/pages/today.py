"""Today: every trap, by block, worst first."""

from collections import Counter
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from trapwatch_core.protocol.listening import is_loopback
from trapwatch_core.protocol.messages import DEFAULT_PREFIX
from trapwatch_hub import overview
from trapwatch_hub.database import utc_now
from trapwatch_hub.farm import blocks
from trapwatch_hub.intake.collector import Source
from trapwatch_hub.summary import Status
from trapwatch_hub.web.access import Hub, Reading
from trapwatch_hub.web.rendering import page

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)
_TRAPS_PER_PAGE = 100
_SPARK_DAYS = 21


@router.get("/")
def today(
    request: Request,
    hub: Hub,
    db: Reading,
    status: Status | None = None,
    find: str = "",
    retired: bool = False,
    skip: Annotated[int, Query(ge=0, le=100_000)] = 0,
) -> HTMLResponse:
    everyone, words = overview.summarise(db, utc_now(), with_totals=False), find.strip().casefold()
    in_view = [one for one in everyone if words or one.row.retired == retired]
    found = [
        one
        for one in in_view
        if words in f"{one.name}\n{one.title}\n{one.block}\n{one.row.crop or ''}".casefold()
    ]
    matching = [
        one
        for block in blocks.grouped([x for x in found if not status or status in x.statuses])
        for one in block.traps
    ]
    shown = matching[skip : skip + _TRAPS_PER_PAGE]
    return page(
        request,
        db,
        "today.html",
        total=len(found),
        how_many=Counter(status for one in found for status in one.statuses),
        how_many_retired=sum(one.row.retired for one in everyone),
        shown=blocks.grouped(shown),
        whole={
            block.name: block for block in blocks.grouped([one for one in everyone if not one.row.retired])
        },
        sparks=overview.pests_by_day(db, shown, _SPARK_DAYS),
        chosen=status,
        find=find,
        retired=retired,
        skip=skip,
        next_skip=skip + len(shown) if skip + len(shown) < len(matching) else None,
        first_trap=_settings_for_a_trap(hub.collector.source, request.url.hostname or ""),
    )


def _settings_for_a_trap(source: Source, hub_host: str) -> dict[str, str]:
    """A broker on the hub's own machine is reached under the name that the browser used."""
    address = source.for_traps or source.address
    if address.host in ("0.0.0.0", "::") or (is_loopback(address.host) and not source.for_traps):
        address = replace(address, host=hub_host)
    more = {"username": "my-trap", "password_file": "password.txt"} if source.login.username else {}
    return {
        "broker": str(address),
        **more,
        **({"topic_prefix": source.prefix} if source.prefix != DEFAULT_PREFIX else {}),
    }
