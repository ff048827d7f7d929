"""Teaches a model from the reviewed crops, in the background. Its progress is in the database."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from sqlalchemy import Connection, func, insert, literal_column, select, update

from trapwatch_core.arrays import Pixels
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import UNKNOWN, Bundle
from trapwatch_core.model.labels import LabelEdits
from trapwatch_core.model.onnx_runtime import OnnxRuntimeBackend
from trapwatch_core.tables import csv_text
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.tools.teaching.teach import teach
from trapwatch_hub import schema, settings
from trapwatch_hub.database import AnyRow, Database, describe, utc_now
from trapwatch_hub.models import store
from trapwatch_hub.models.comparison import Judged, compare
from trapwatch_hub.review.similar import insect_in
from trapwatch_hub.schema import catches, crops, models, teachings

log = logging.getLogger(__name__)

STEPS = 5
_MOST_OF_A_LABEL = 1000  # the latest reviewed
_HEARTBEAT_SECONDS = 5
_STOPPED = timedelta(seconds=60)  # with no heartbeat: its hub is gone


def latest(db: Connection) -> AnyRow | None:
    return db.execute(select(teachings).order_by(teachings.c.number.desc()).limit(1)).first()


def is_running(job: AnyRow | None) -> bool:
    return bool(job and not job.ended and utc_now() - job.alive < _STOPPED)


def reviewed_counts(db: Connection) -> dict[str, int]:
    """A person who leaves a crop as unknown has not named a class."""
    label = (catches.c.label + literal_column("''")).label(
        "name"
    )  # or SQLite would read every catch, by label
    query = select(label, func.count()).where(catches.c.review.is_not(None)).group_by("name")
    return {label: count for label, count in db.execute(query) if label != UNKNOWN}


def start(database: Database, model_id: str) -> int:
    """`model_id` is the model to improve on. Returns the number of the job."""
    with database.writing() as db:
        db.execute(update(schema.identity).values(id=schema.identity.c.id))  # one at a time, over all hubs
        if is_running(latest(db)):
            raise TrapwatchError("A model is being taught already.")
        if not reviewed_counts(db):
            raise TrapwatchError(
                "No crops have been reviewed. Confirm or relabel some on the Review page first."
            )
        old = store.find(db, model_id)
        new = insert(teachings).values(alive=utc_now(), step="Starting", steps_done=0, ended=False)
        number: int = db.execute(new.returning(teachings.c.number)).scalar_one()
    threading.Thread(target=_run, args=(database, number, old), name="teaching", daemon=True).start()
    return number


def _run(database: Database, number: int, old: AnyRow) -> None:
    def note(**changes: object) -> None:
        with database.writing() as db:
            db.execute(
                update(teachings).where(teachings.c.number == number).values(alive=utc_now(), **changes)
            )

    def beat() -> None:
        while not ended.wait(_HEARTBEAT_SECONDS):
            note()

    ended = threading.Event()
    threading.Thread(target=beat, name="teaching heartbeat", daemon=True).start()
    try:
        with TemporaryDirectory(prefix="trapwatch-teach-") as folder:
            out = Path(folder) / f"taught-{number}.trapmodel"
            model = _teach(
                database, old, out, lambda step: note(step=step, steps_done=teachings.c.steps_done + 1)
            )
        note(ended=True, model=model)
    except Exception as error:  # the page must say so, whatever it was
        log.warning("teaching failed: %s", describe(error))
        note(ended=True, problem=describe(error))
    finally:
        ended.set()


def _teach(database: Database, old: AnyRow, out: Path, on_step: Callable[[str], None]) -> str:
    """Always from the model that the hub first added to, so that a corrected label leaves no trace."""
    on_step("Reading the reviewed crops")
    with database.reading() as db:
        edits, before = settings.label_edits(db), store.open_bundle(db, old)
        base = store.open_bundle(db, store.find(db, old.base)) if old.base else before
        learnt = db.scalar(select(models.c.answers).where(models.c.number == old.number)) or {}
        rows, pictures = _reviewed(db)
    base.save(base_file := out.with_name("base.trapmodel"))
    paths = _write_examples(rows, pictures, base, edits, out.parent / "crops")
    verdict = teach([out.parent / "crops"], out, base_file, on_step=on_step)

    on_step("Comparing it with the model before")
    with Recogniser(before, OnnxRuntimeBackend.name) as recogniser:
        # What the model before has learnt from, it is judged on as it was when that card was held back.
        said = [
            learnt.get(str(row.number), x.label)
            for row, x in zip(rows, recogniser.name_crops(pictures), strict=True)
        ]
    judged = [
        Judged(row, edits.name_of(was), edits.name_of(verdict.answers[path]))
        for row, was, path in zip(rows, said, paths, strict=True)
        if path in verdict.answers
    ]
    roles = [edits.apply_to_roles(one.manifest.classifier.roles) for one in (before, verdict.bundle)]
    with database.reading() as db:
        report = compare(db, old.id, judged, roles[0], roles[1], verdict.remarks())
    on_step("Saving")
    with database.writing() as db:
        answers = {str(one.catch.number): one.after for one in judged}
        return store.add(db, verdict.bundle, base=base.id, report=report.model_dump_json(), answers=answers)


def _reviewed(db: Connection) -> tuple[list[AnyRow], list[Pixels]]:
    latest_first = (
        select(*catches.c["number", "label"])
        .where(catches.c.review.is_not(None))
        .order_by(catches.c.review.desc())
    )
    taken, rows, pictures = Counter({UNKNOWN: _MOST_OF_A_LABEL}), [], []
    for number, label in db.execute(latest_first).all():
        if taken[label] >= _MOST_OF_A_LABEL:
            continue
        pictured = select(catches, crops.c.jpeg, crops.c.box.label("inner")).join(crops)
        row = db.execute(pictured.where(catches.c.number == number)).first()
        if row and (picture := insect_in(row.jpeg, row.inner)) is not None:
            rows.append(row)
            pictures.append(picture)
            taken[label] += 1
    if not rows:
        raise TrapwatchError("none of the reviewed catches has a picture")
    return rows, pictures


def _write_examples(
    rows: Sequence[AnyRow], pictures: Sequence[Pixels], base: Bundle, edits: LabelEdits, folder: Path
) -> list[Path]:
    """Under the base's own name for each label that the farm has renamed."""
    folder.mkdir()
    base_roles = base.manifest.classifier.roles
    own = {edits.name_of(label): label for label in base_roles} | {
        x: x for x in base_roles if edits.name_of(x) == x
    }
    paths, table, roles = [folder / f"{row.number}.png" for row in rows], [("path", "label", "group")], {}
    for row, picture, path in zip(rows, pictures, paths, strict=True):
        Image.fromarray(picture).save(path, compress_level=0)
        table.append(
            (path.name, label := own.get(row.label, row.label), repr((row.trap, row.epoch, row.liner)))
        )
        roles[label] = base_roles.get(label, row.role)
    for name, lines in (("labels", table), ("classes", [("label", "role"), *roles.items()])):
        (folder / f"{name}.csv").write_text(csv_text(lines, mark=""), encoding="utf-8")
    return paths
