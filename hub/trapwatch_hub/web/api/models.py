"""Teaching, uploading and rolling out."""

from pathlib import Path
from tempfile import TemporaryDirectory

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import Bundle
from trapwatch_hub import orders
from trapwatch_hub.database import Database
from trapwatch_hub.models import store, teaching
from trapwatch_hub.models.comparison import Comparison
from trapwatch_hub.web.access import Reading, Store

router = APIRouter(prefix="/api", tags=["models"])


class Model(BaseModel):
    number: int
    id: str
    roles: dict[str, str]
    comparison: Comparison | None = Field(description="With the model before, if this hub taught it")


class Teach(BaseModel):
    model: str = Field(default="starter", description="The id of the one to improve on")


class Teaching(BaseModel):
    number: int
    is_running: bool
    step: str
    steps_done: int
    problem: str | None
    model: str | None


class Traps(BaseModel):
    traps: list[str] = Field(min_length=1)


class RollOut(Traps):
    model: str | None = Field(description="An id, `starter` or `starter-fast`. None is the trap's own")


@router.get("/key")
def get_key(db: Reading) -> str:
    """The `hub_key` for the traps' settings."""
    return orders.public_key(db)


@router.get("/models")
def list_models(db: Reading) -> list[Model]:
    """The newest first."""
    return [
        Model(comparison=x.report and Comparison.model_validate_json(x.report), **x._asdict())
        for x in store.latest(db)
    ]


@router.post("/models")
async def upload_model(database: Store, request: Request) -> str:
    """The body is a bundle. Gives its id."""
    with TemporaryDirectory(prefix="trapwatch-") as folder:
        with (path := Path(folder, "upload")).open("wb") as file:
            async for chunk in request.stream():
                file.write(chunk)
        return await run_in_threadpool(_keep, database, path)


def _keep(database: Database, path: Path) -> str:
    try:
        bundle = Bundle.open(path)
    except TrapwatchError as error:
        raise TrapwatchError(str(error).replace(str(path), "That file")) from error
    if not bundle.id.isprintable() or len(bundle.id) > 200 or not all(bundle.files.values()):
        raise TrapwatchError("That bundle has an empty file, or a name that cannot be shown.")
    with database.writing() as db:
        return store.add(db, bundle)


@router.post("/teachings", status_code=202)
def start_teaching(database: Store, given: Teach) -> int:
    """From all the reviewed crops, in the background."""
    return teaching.start(database, given.model)


@router.get("/teachings/latest")
def get_teaching(db: Reading) -> Teaching | None:
    job = teaching.latest(db)
    return Teaching(is_running=teaching.is_running(job), **job._asdict()) if job else None


@router.post("/roll-outs", status_code=202)
def roll_out(database: Store, given: RollOut) -> None:
    with database.writing() as db:
        orders.roll_out(db, given.model, given.traps)


@router.post("/roll-outs/back", status_code=202)
def roll_back(database: Store, given: Traps) -> None:
    """To the model that each trap had before its last roll-out."""
    with database.writing() as db:
        orders.roll_back(db, given.traps)
