"""Which crops a person is shown, and in what order. A page takes the whole order once, so none is skipped."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field
from sqlalchemy import Connection, Select, exists, select

from trapwatch_core.model.bundle import UNKNOWN
from trapwatch_hub.review.similar import Index
from trapwatch_hub.schema import catches, crops
from trapwatch_hub.summary import Summary, window_of

BEHIND_AN_ALERT, UNKNOWNS, THE_REST, REVIEWED = "Behind an alert", "Unknown", "Latest", "Reviewed"
ORDERS = {
    "urgent": "Alerts first",
    "doubt": "Least sure first",
    "large": "Largest first",
    "small": "Smallest first",
}
_MOST_SORTED = 10_000  # of the latest
_Text = Annotated[str, Field(pattern="^[^\\x00]*$")]


class Wanted(BaseModel):
    trap: _Text = ""
    label: _Text = ""
    reviewed: bool = False
    order: Literal["urgent", "doubt", "large", "small"] = "urgent"
    like: list[Annotated[int, Field(ge=1, lt=2**63)]] = Field(
        default=[], max_length=100, description="Catches. Those that look most like them come first"
    )
    limit: int = Field(default=3000, ge=1, le=1_000_000)


def matching(wanted: Wanted) -> Select[Any]:
    has_crop = exists().where(crops.c.catch == catches.c.number)
    review = catches.c.review.is_not(None) if wanted.reviewed else catches.c.review.is_(None)
    query = select(catches.c.number).where(review, has_crop)
    if wanted.trap:
        query = query.where(catches.c.trap == wanted.trap)
    return query.where(catches.c.label == wanted.label) if wanted.label else query


def newest(wanted: Wanted) -> Select[Any]:
    """Each order is that of an index."""
    first = [catches.c.review.desc()] if wanted.reviewed else [catches.c.time.desc()] if wanted.trap else []
    return matching(wanted).order_by(*first, catches.c.number.desc())


def queue(
    db: Connection, summaries: Sequence[Summary], wanted: Wanted, index: Index, now: datetime
) -> dict[int, str]:
    """The numbers of the catches in order, each with the heading that it stands under."""
    if wanted.like:
        own = db.scalars(newest(wanted).limit(_MOST_SORTED)).all() if wanted.trap or wanted.label else None
        ranked = index.most_like(db, wanted.like, own, wanted.limit)
        allowed = set(own or db.scalars(matching(wanted).where(catches.c.number.in_(ranked[:_MOST_SORTED]))))
        return dict.fromkeys((number for number in ranked if number in allowed), "Most alike first")
    if wanted.order != "urgent":
        key = catches.c.confidence if wanted.order == "doubt" else catches.c.box
        rows = db.execute(newest(wanted).add_columns(key).limit(_MOST_SORTED)).all()
        values = {
            number: x if wanted.order == "doubt" else (x[2] - x[0]) * (x[3] - x[1]) for number, x in rows
        }
        ranked = sorted(values, key=values.__getitem__, reverse=wanted.order == "large")
        return dict.fromkeys(ranked[: wanted.limit], ORDERS[wanted.order])
    items: dict[int, str] = {}
    for reason, query in _by_urgency(summaries, wanted, now):
        for number in db.scalars(query.limit(wanted.limit)).all():
            items.setdefault(number, reason)
        if len(items) >= wanted.limit:
            break
    return dict(list(items.items())[: wanted.limit])


def _by_urgency(
    summaries: Sequence[Summary], wanted: Wanted, now: datetime
) -> Iterator[tuple[str, Select[Any]]]:
    if wanted.reviewed:
        yield REVIEWED, newest(wanted)
        return
    for summary in summaries:
        for rule in summary.raised:
            counted = catches.c.label == rule.label if rule.label else catches.c.role == rule.role
            behind = matching(wanted).where(catches.c.trap == summary.name, counted)
            if window := window_of(rule):
                behind = behind.where(catches.c.time > (summary.last_seen or now) - window)
            if not wanted.label or rule.label in (None, wanted.label):
                yield BEHIND_AN_ALERT, behind.order_by(catches.c.time.desc(), catches.c.number.desc())
    if wanted.label in ("", UNKNOWN):
        yield UNKNOWNS, newest(wanted).where(catches.c.label == UNKNOWN)
    yield THE_REST, newest(wanted)
