"""The photos of liners."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from trapwatch_core.model.bundle import Role
from trapwatch_hub import traps
from trapwatch_hub.review import cards
from trapwatch_hub.review.verdicts import Outcome
from trapwatch_hub.web.access import Number, Reading, Store
from trapwatch_hub.web.api.pictures import picture
from trapwatch_hub.web.api.review import Repeatable
from trapwatch_hub.wording import Name

router = APIRouter(prefix="/api", tags=["cards"])
Edge = Annotated[int, Field(gt=-(2**20), lt=2**20)]


class Photo(BaseModel):
    number: int
    liner: int
    time: datetime
    checked: datetime | None


class Missed(Repeatable):
    box: tuple[Edge, Edge, Edge, Edge]
    label: Name
    role: Role | None = None


class Checked(BaseModel):
    checked: bool


@router.get("/traps/{trap}/photos")
def list_photos(db: Reading, trap: str) -> list[Photo]:
    return [Photo(**row._asdict()) for row in cards.of_trap(db, traps.find(db, trap).name)]


@router.get("/photos/{number}")
def get_card(db: Reading, number: Number) -> cards.Card:
    return cards.card(db, number)


@router.get("/photos/{number}/photo.jpg", response_class=Response)
def get_photo(db: Reading, number: Number) -> Response:
    return picture(cards.jpeg_of(db, number))


@router.post("/photos/{number}/catches")
def add_catch(database: Store, number: Number, missed: Missed) -> Outcome:
    """An insect that the trap missed. Undo its review to take it back."""
    with database.writing() as db:
        return cards.add(db, number, missed.box, missed.label, missed.role, missed.request)


@router.post("/photos/{number}/checked", status_code=204)
def mark_checked(database: Store, number: Number, given: Checked) -> None:
    """Says that every insect on it has a box and the right label, which confirms them all."""
    with database.writing() as db:
        cards.mark_checked(db, number, given.checked)
