"""Reviewing crops, and the farm's labels."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field
from sqlalchemy import select

from trapwatch_core.model.bundle import UNKNOWN, Role
from trapwatch_core.model.labels import label_key
from trapwatch_hub import overview, schema
from trapwatch_hub.database import utc_now
from trapwatch_hub.farm import thresholds
from trapwatch_hub.review import labels, queue, verdicts
from trapwatch_hub.review.queue import Wanted
from trapwatch_hub.review.verdicts import Verdict
from trapwatch_hub.web.access import Hub, Number, Reading, Store
from trapwatch_hub.web.api.pictures import picture
from trapwatch_hub.wording import Line, Name

router = APIRouter(prefix="/api", tags=["review"])


class Repeatable(BaseModel):
    request: Line | None = Field(
        default=None, description="Any unique text. Sent again, it changes nothing more"
    )


class Verdicts(Repeatable):
    verdicts: list[Verdict] = Field(min_length=1, max_length=1000)


class Label(BaseModel):
    label: Name


class LabelEdit(Label):
    name: Name | None = Field(default=None, description="If another label has it, the two are merged")
    role: Role | None = None


@router.get("/queue")
def list_queue(hub: Hub, db: Reading, wanted: Annotated[Wanted, Query()]) -> list[tuple[int, str]]:
    """The numbers of the catches to review, in order, each with its reason."""
    chosen = schema.traps.c.name == wanted.trap if wanted.trap else overview.ALL
    summaries = [] if wanted.like else overview.outline(db, utc_now(), chosen)
    return list(queue.queue(db, summaries, wanted, hub.index, utc_now()).items())


@router.get("/catches/{number}/crop.jpg", response_class=Response)
def get_crop(db: Reading, number: Number) -> Response:
    return picture(db.scalar(select(schema.crops.c.jpeg).where(schema.crops.c.catch == number)))


@router.post("/reviews")
def review(database: Store, given: Verdicts) -> verdicts.Outcome:
    """Confirms or relabels catches, and tells their traps. The label `debris` takes one out of the counts."""
    with database.writing() as db:
        return verdicts.review(db, given.verdicts, given.request or None)


@router.post("/reviews/{number}/undo")
def undo_review(
    database: Store, number: Number, catch: Annotated[int | None, Query(ge=1, lt=2**63)] = None
) -> list[int]:
    """All of it, or one `catch`. Gives those put back: one that was reviewed again is left alone."""
    with database.writing() as db:
        return verdicts.undo(db, number, catch)


@router.get("/labels")
def list_labels(db: Reading) -> dict[str, str]:
    """With the role of each."""
    return labels.known(db)


@router.post("/labels/edit", status_code=204)
def edit_label(database: Store, edit: LabelEdit) -> None:
    """For every catch of the farm, and those to come."""
    with database.writing() as db:
        labels.edit(db, edit.label, edit.name, edit.role)
        thresholds.follow_labels(db)


@router.post("/labels/remove", status_code=204)
def remove_label(database: Store, given: Label) -> None:
    """Its catches become `unknown`."""
    with database.writing() as db:
        labels.edit(db, given.label, UNKNOWN, None)
        thresholds.follow_labels(db)


@router.post("/labels/bring-back", status_code=204)
def bring_back_label(database: Store, given: Label) -> None:
    """An earlier name is a label of its own again. Catches so far stay as they are."""
    with database.writing() as db:
        labels.bring_back(db, label_key(given.label))
