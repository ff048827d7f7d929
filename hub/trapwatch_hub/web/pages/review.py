"""Crops to review, groups of look-alikes, a liner's photo, and the farm's labels."""

from typing import Annotated
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import Field
from sqlalchemy import Connection, and_, func, select

from trapwatch_core.model.labels import label_key
from trapwatch_hub import overview, schema, traps
from trapwatch_hub.database import AnyRow, utc_now
from trapwatch_hub.review import cards, labels, queue
from trapwatch_hub.review.queue import Wanted
from trapwatch_hub.schema import catches, crops, totals, trap_details, verdicts
from trapwatch_hub.settings import label_edits
from trapwatch_hub.web.access import Hub, Number, Reading
from trapwatch_hub.web.rendering import page, render

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)
_CROPS_PER_PAGE = 60
_MOST_GROUPED = 5000
_SHOWN_OF_A_GROUP = 8


@router.get("/review")
def review(request: Request, hub: Hub, db: Reading, wanted: Annotated[Wanted, Query()]) -> HTMLResponse:
    now = utc_now()
    chosen = overview.outline(db, now, schema.traps.c.name == wanted.trap if wanted.trap else overview.ALL)
    items = queue.queue(db, chosen, wanted, hub.index, now)
    return page(
        request,
        db,
        "review.html",
        queue={"items": list(items.items()), "limit": wanted.limit, "size": _CROPS_PER_PAGE},
        catches=_tiles(db, list(items)[:_CROPS_PER_PAGE]),
        choices=labels.in_order(labels.known(db, None if wanted.trap else [one.state for one in chosen])),
        names=traps.titles(db),
        wanted=wanted,
        orders=queue.ORDERS,
        unindexed=hub.index.waiting(db) if wanted.like else 0,
    )


@router.get("/review/crops")
def crops_as_they_are(
    db: Reading, catch: Annotated[list[Annotated[int, Field(ge=1, lt=2**63)]], Query(max_length=1000)]
) -> HTMLResponse:
    """For the page to turn, or to show a change."""
    return render("crops.html", 200, catches=_tiles(db, catch))


def _tiles(db: Connection, numbers: list[int]) -> list[tuple[AnyRow, ZoneInfo]]:
    latest = and_(verdicts.c.review == catches.c.review, verdicts.c.catch == catches.c.number)
    more = crops.c.jpeg, crops.c.box.label("inner"), verdicts.c.label_before, schema.traps.c.timezone
    query = select(catches, *more, trap_details.c.display_name).select_from(
        catches.join(crops).join(schema.traps)
    )
    query = query.outerjoin(verdicts, latest).outerjoin(trap_details, trap_details.c.trap == catches.c.trap)
    found = {row.number: row for row in db.execute(query.where(catches.c.number.in_(numbers)))}
    return [(found[number], ZoneInfo(found[number].timezone)) for number in numbers if number in found]


@router.get("/review/groups")
def groups(request: Request, hub: Hub, db: Reading, wanted: Annotated[Wanted, Query()]) -> HTMLResponse:
    """Of the latest crops that no one has reviewed, and that are neither pest nor beneficial."""
    unnamed = db.scalars(queue.newest(wanted).where(catches.c.role == "other").limit(_MOST_GROUPED)).all()
    found = [(len(group), group[:_SHOWN_OF_A_GROUP]) for group in hub.index.groups(db, unnamed)]
    values = {
        "groups": found,
        "names": traps.titles(db),
        "wanted": wanted,
        "unindexed": hub.index.waiting(db),
    }
    return page(request, db, "groups.html", **values)


@router.get("/catches/{number}/card")
def card_of_a_catch(db: Reading, number: Number) -> RedirectResponse:
    return RedirectResponse(f"/photos/{cards.showing(db, number)}#{number}")


@router.get("/photos/{number}")
def card(request: Request, db: Reading, number: Number) -> HTMLResponse:
    shown = cards.card(db, number)
    trap = overview.summarise_one(db, shown.trap, utc_now())
    days = [
        x
        for x in cards.of_trap(db, shown.trap)
        if (x.epoch, x.liner) == (shown.facts.epoch, shown.facts.liner)
    ]
    at = [row.number for row in days].index(number)
    return page(
        request,
        db,
        "card.html",
        card=shown,
        trap=trap,
        earlier=days[at - 1] if at else None,
        later=days[at + 1] if at + 1 < len(days) else None,
        choices=labels.in_order(traps.roles_of(db, trap.row)),
    )


@router.get("/labels")
def farm_labels(request: Request, db: Reading) -> HTMLResponse:
    caught = dict(
        db.execute(select(totals.c.label, func.sum(totals.c.caught)).group_by(totals.c.label)).all()
    )
    former = {key: name for key, name in label_edits(db).names.items() if key != label_key(name)}
    return page(
        request, db, "labels.html", choices=labels.in_order(labels.known(db)), caught=caught, former=former
    )
