"""Which crops a person should look at first: those behind an alert, then the unknowns, then the newest."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, select

from trapwatch_core.model.bundle import UNKNOWN
from trapwatch_hub.database import AnyRow
from trapwatch_hub.overview import Summary, window_of
from trapwatch_hub.schema import catches, crops

BEHIND_AN_ALERT, UNKNOWNS, THE_REST, REVIEWED = "Behind an alert", "Unknown", "Latest", "Reviewed"


class Wanted(NamedTuple):
    trap: str | None = None
    label: str | None = None
    reviewed: bool = False


class Item(NamedTuple):
    reason: str
    catch: AnyRow


def queue(
    db: Connection, summaries: Sequence[Summary], wanted: Wanted, now: datetime, skip: int, limit: int
) -> list[Item]:
    items: dict[int, Item] = {}
    for reason, query in _queries(summaries, wanted, now):
        for catch in db.execute(query.limit(skip + limit)):
            items.setdefault(catch.number, Item(reason, catch))
        if len(items) >= skip + limit:
            break
    return list(items.values())[skip : skip + limit]


def _queries(
    summaries: Sequence[Summary], wanted: Wanted, now: datetime
) -> Iterator[tuple[str, Select[Any]]]:
    query = select(catches, crops.c.jpeg).join(crops)
    if wanted.trap:
        query = query.where(catches.c.trap == wanted.trap)
    if wanted.label:
        query = query.where(catches.c.label == wanted.label)
    if wanted.reviewed:
        latest = catches.c.review.desc(), catches.c.number.desc()
        yield REVIEWED, query.where(catches.c.review.is_not(None)).order_by(*latest)
        return
    query = query.where(catches.c.review.is_(None))
    for summary in summaries:
        # A trap's rules run on the time of its frames.
        end = (summary.state and summary.state.health.last_seen) or now
        for rule in summary.raised:
            counted = catches.c.label == rule.label if rule.label else catches.c.role == rule.role
            behind = query.where(catches.c.trap == summary.name, counted)
            if window := window_of(rule):
                behind = behind.where(catches.c.time > end - window)
            if wanted.label is None or rule.label in (None, wanted.label):
                yield BEHIND_AN_ALERT, behind.order_by(catches.c.time.desc(), catches.c.number.desc())
    # Either order is that of an index.
    newest = query.order_by(*([catches.c.time.desc()] if wanted.trap else []), catches.c.number.desc())
    if wanted.label in (None, UNKNOWN):
        yield UNKNOWNS, newest.where(catches.c.label == UNKNOWN)
    yield THE_REST, newest
