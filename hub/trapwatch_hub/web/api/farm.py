"""Names and blocks, thresholds, treatments and notifications."""

from fastapi import APIRouter

from trapwatch_core.protocol.rules import RuleSettings
from trapwatch_hub.farm import blocks, thresholds, treatments
from trapwatch_hub.notifications import destinations, notices
from trapwatch_hub.traps import NotFoundError
from trapwatch_hub.web.access import Hub, Number, Parts, Store

router = APIRouter(prefix="/api", tags=["farm"])


class Threshold(blocks.Place):
    rule: RuleSettings


@router.post("/traps/{trap}/details", status_code=204)
def describe_trap(database: Store, trap: str, details: blocks.Details) -> None:
    with database.writing() as db:
        blocks.describe(db, trap, details)


@router.post("/thresholds")
def set_threshold(database: Store, given: Threshold) -> int:
    """`rule` has the keys of a rule in a trap's settings. Gives its number."""
    with database.writing() as db:
        return thresholds.put(db, given, given.rule)


@router.post("/thresholds/{number}/remove", status_code=204)
def remove_threshold(database: Store, number: Number) -> None:
    with database.writing() as db:
        thresholds.remove(db, number)


@router.post("/treatments")
def record_treatment(database: Store, treatment: treatments.Treatment) -> int:
    with database.writing() as db:
        return treatments.add(db, treatment)


@router.post("/treatments/{number}/remove", status_code=204)
def remove_treatment(database: Store, number: Number) -> None:
    with database.writing() as db:
        treatments.remove(db, number)


@router.post("/destinations/{number}", status_code=204)
def choose_messages(hub: Hub, number: Number, choice: destinations.Choice) -> None:
    """`number` counts the URLs of the file from 1."""
    with hub.database.writing() as db:
        known = [blocks.find(db, name) for name in choice.blocks]
        destinations.choose(db, _key_of(hub, number), choice.model_copy(update={"blocks": known}))


@router.post("/destinations/{number}/test", status_code=202)
def send_test(hub: Hub, number: Number) -> None:
    with hub.database.writing() as db:
        notices.of_test(db, _key_of(hub, number))


def _key_of(hub: Parts, number: int) -> str:
    if number > len(hub.destinations):
        raise NotFoundError("There is no such destination.")
    return hub.destinations[number - 1].key
