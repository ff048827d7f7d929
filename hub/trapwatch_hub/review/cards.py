"""A liner's photo with its catches: adding those that were missed, and measuring the trap's count error."""

import hashlib
import uuid
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel
from sqlalchemy import Connection, insert, or_, select, update

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import Role
from trapwatch_core.protocol.card_photo import CardFacts
from trapwatch_core.protocol.messages import PERSON, Addition, Box
from trapwatch_core.vision.boxes import centres, iou
from trapwatch_core.vision.detail import with_margin
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.tracking.geometry import move, points_of, xy
from trapwatch_hub import traps
from trapwatch_hub.database import AnyRow, among, utc_now
from trapwatch_hub.review import verdicts
from trapwatch_hub.review.verdicts import Outcome, Reviewed, Verdict
from trapwatch_hub.schema import additions, catches, crops, photos, revisions
from trapwatch_hub.settings import label_edits
from trapwatch_hub.tallies import DEBRIS

_NEIGHBOURS = 12
_LATEST_CHECKED = 20  # liners, for a trap's count error
OUTLINE = photos.c["number", "trap", "epoch", "liner", "time", "checked"]


class Insect(Reviewed):
    id: str
    box: Box


class Card(BaseModel):
    number: int
    trap: str
    is_checked: bool
    facts: CardFacts
    insects: list[Insect]


class CountError(NamedTuple):
    wrong: int  # the sum, over cards, of the differences from the checked count
    true: int
    cards: int


def card(db: Connection, number: int) -> Card:
    photo = db.execute(select(*OUTLINE, photos.c.facts).where(photos.c.number == number)).first()
    if photo is None:
        raise traps.NotFoundError("There is no such photo. It may have been pruned.")
    facts, catch = CardFacts.model_validate_json(photo.facts), catches.c
    own = select(catch.number.label("catch"), *catch["id", "label", "role", "version", "review"])
    boxes = _added_boxes(db, photo.trap, facts) | facts.boxes
    shown = db.execute(own.where(among(db, catch.id, boxes), catch.trap == photo.trap))
    insects = [Insect.model_validate(row._asdict() | {"box": boxes[row.id]}) for row in shown]
    return Card(
        number=number,
        trap=photo.trap,
        is_checked=bool(photo.checked),
        facts=facts,
        insects=insects,
    )


def _added_boxes(db: Connection, trap: str, facts: CardFacts) -> dict[str, Box]:
    """Insects added to this photo or an earlier one, which the trap did not know of when it took it."""
    query = select(catches.c.id, catches.c.role, additions.c.place).join_from(additions, catches)
    is_of_liner = catches.c.trap == trap, catches.c.epoch == facts.epoch, catches.c.liner == facts.liner
    boxes = {}
    for row in db.execute(query.where(*is_of_liner, catches.c.time <= facts.time)):
        place = Addition.model_validate(row.place)
        if place.time == facts.time:
            boxes[row.id] = place.box
        elif row.role != DEBRIS:
            boxes[row.id] = _moved_with_card(place, facts)
    return boxes


def _moved_with_card(place: Addition, later: CardFacts) -> Box:
    motion = np.reshape(later.pose, (3, 3)) @ np.linalg.pinv(np.reshape(place.pose, (3, 3)))
    box = np.array([place.box], float)
    middle, turn = move(motion, points_of(box))
    half = abs(turn) * (box[:, 2:] - box[:, :2]) / 2
    x0, y0, x1, y1 = np.hstack([xy(middle) - half, xy(middle) + half])[0].round().astype(int).tolist()
    return x0, y0, x1, y1


def jpeg_of(db: Connection, number: int) -> bytes | None:
    jpeg: bytes | None = db.scalar(select(photos.c.jpeg).where(photos.c.number == number))
    return jpeg


def of_trap(db: Connection, trap: str) -> list[AnyRow]:
    return list(
        db.execute(select(*OUTLINE).where(photos.c.trap == trap).order_by(photos.c.time, photos.c.number))
    )


def showing(db: Connection, number: int) -> int:
    """The latest photo that shows a catch."""
    catch = db.execute(select(catches).where(catches.c.number == number)).first()
    if catch:
        is_in_it = photos.c.facts.contains(f'"{catch.id}"', autoescape=True)
        query = select(photos.c.number).where(photos.c.trap == catch.trap, photos.c.time >= catch.time)
        query = query.where(or_(is_in_it, photos.c.time == catch.time)).order_by(photos.c.time.desc())
        if photo := db.scalar(query.limit(1)):
            return int(photo)
    raise traps.NotFoundError("No photo shows that catch yet. Ask for one on the trap's page.")


def add(db: Connection, number: int, box: Box, label: str, role: Role | None, request: str | None) -> Outcome:
    """It starts as debris and is then reviewed, so that undoing that takes it out of the counts again."""
    traps.lock(db, [card(db, number).trap])
    shown, request = card(db, number), request or uuid.uuid4().hex
    facts, catch_id = shown.facts, hashlib.sha256(f"added {request}".encode()).hexdigest()[:24]
    catch = next((one.catch for one in shown.insects if one.id == catch_id), None)
    if catch is None:
        x0, y0, x1, y1 = box = tuple(np.clip(box, 0, (facts.width, facts.height) * 2).tolist())
        if x1 <= x0 or y1 <= y0:
            raise TrapwatchError("The box is empty, or lies outside the photo.")
        boxes = np.reshape([one.box for one in shown.insects], (-1, 4))
        if (
            (iou(np.array(box), boxes) > 0.5) & np.array([x.role != DEBRIS for x in shown.insects], bool)
        ).any():
            raise TrapwatchError("That insect has a box already. Someone may just have added it.")
        nearest = np.argsort(np.linalg.norm(centres(boxes) - centres(np.array(box)), axis=1))[:_NEIGHBOURS]
        neighbours = {
            one.id: one.box for one in (shown.insects[index] for index in nearest) if one.role != DEBRIS
        }
        place = Addition(
            box=box, neighbours=neighbours, **facts.model_dump(include={"epoch", "liner", "time", "pose"})
        )
        catch = _insert(db, shown, catch_id, place)
    return verdicts.review(db, [Verdict(catch=catch, label=label, role=role)], request)


def _insert(db: Connection, shown: Card, catch_id: str, place: Addition) -> int:
    """The trap will publish a catch with this id and time, which is then taken for a repeat."""
    row = {"trap": shown.trap, "id": catch_id, "seq": 0, "model": PERSON, "confidence": 1, "version": 0}
    row |= place.model_dump(include={"epoch", "liner", "time", "box"})
    row |= dict.fromkeys(("label", "role", "model_label", "model_role"), DEBRIS)
    catch: int = db.execute(insert(catches).values(row).returning(catches.c.number)).scalar_one()
    photo = Photo.from_bytes(jpeg_of(db, shown.number) or b"", "the photo")
    jpeg, inner = with_margin(photo, np.array(place.box))
    db.execute(insert(crops).values(catch=catch, jpeg=jpeg, box=inner))
    db.execute(insert(additions).values(catch=catch, place=place.model_dump(mode="json")))
    return catch


def mark_checked(db: Connection, number: int, is_checked: bool) -> None:
    """That also confirms each catch that no one has reviewed, so that its label stays."""
    insects = card(db, number).insects if is_checked else []
    if rest := [Verdict(catch=x.catch, label=x.label, version=x.version) for x in insects if not x.review]:
        verdicts.review(db, rest)
    db.execute(
        update(photos).where(photos.c.number == number).values(checked=utc_now() if is_checked else None)
    )


def checked(db: Connection, trap: str) -> list[AnyRow]:
    """The latest checked photo of each liner, since an earlier one shows the same insects."""
    return list({(row.epoch, row.liner): row for row in of_trap(db, trap) if row.checked}.values())


def checked_counts(db: Connection, trap: str) -> list[tuple[Counter[str], Counter[str]]]:
    """For each checked card, by label: what the trap counted by itself, and what is there."""
    edits, counts = label_edits(db), []
    for photo in checked(db, trap)[-_LATEST_CHECKED:]:
        insects = card(db, photo.number).insects
        ids = [one.id for one in insects]
        first = select(*catches.c["id", "model_label", "model_role"]).where(
            among(db, catches.c.id, ids), catches.c.trap == trap
        )
        own = {id: edits.apply(label, role) for id, label, role in db.execute(first)}
        later = select(*revisions.c["catch", "label", "role", "version"]).order_by(revisions.c.seq)
        corrected = set()  # a later revision of these only renames a person's label
        for row in db.execute(later.where(among(db, revisions.c.catch, ids), revisions.c.trap == trap)):
            if row.version:
                corrected.add(row.catch)
            elif row.catch not in corrected:
                own[row.catch] = edits.apply(row.label, row.role)
        true = Counter(one.label for one in insects if one.role != DEBRIS)
        counts.append((Counter(label for label, role in own.values() if role != DEBRIS), true))
    return counts


def count_error(counts: list[tuple[Counter[str], Counter[str]]], labels: Collection[str]) -> CountError:
    sums = [[sum(side[label] for label in labels) for side in one] for one in counts]
    return CountError(sum(abs(own - true) for own, true in sums), sum(true for _, true in sums), len(sums))
