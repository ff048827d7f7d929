"""Teaching, what each model does, and which trap runs which."""

from collections import Counter

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse
from sqlalchemy import select

from trapwatch_hub import orders, overview, schema
from trapwatch_hub.database import rows_of, utc_now
from trapwatch_hub.models import store, teaching
from trapwatch_hub.models.comparison import Comparison
from trapwatch_hub.summary import Summary
from trapwatch_hub.web.access import Reading
from trapwatch_hub.web.rendering import page

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)


@router.get("/models")
def models(request: Request, db: Reading) -> HTMLResponse:
    traps = sorted(overview.outline(db, utc_now(), ~schema.traps.c.retired), key=lambda x: (x.block, x.title))
    stored, key, job = store.latest(db), orders.public_key(db), teaching.latest(db)
    choices = {row.id: row.id for row in stored if row.id not in store.shipped()} | store.shipped()
    running = Counter(trap.state.model for trap in traps if trap.state and trap.state.backend != "none")
    ordered = {
        trap: rest
        for trap, *rest in rows_of(db, select(*schema.orders.c["trap", "serial", "model", "previous"]))
    }
    own = [
        (row, row.report and Comparison.model_validate_json(row.report))
        for row in stored
        if row.id not in store.shipped()
    ]
    rows = []
    for trap in traps:
        serial, model, previous = ordered.get(trap.name, (0, None, None))
        back = choices.get(previous, previous) or "its own" if model != previous else None
        rows.append((trap, *_progress(trap, key, serial, model), back))
    return page(
        request,
        db,
        "models.html",
        key=key,
        traps=rows,
        models=own,
        worse={row.id for row, comparison in own if comparison and comparison.warnings},
        choices=choices,
        usual=max([*store.shipped(), *choices], key=lambda model: running[model]),
        strangers=sorted(running.keys() - choices.keys()),
        reviewed=teaching.reviewed_counts(db),
        job=job,
        is_teaching=teaching.is_running(job),
        steps=teaching.STEPS,
    )


def _progress(trap: Summary, key: str, serial: int, model: str | None) -> tuple[str, str]:
    """A tone, and what to say of the trap's roll-out."""
    if hindrance := orders.hindrance(trap.state, key):
        return "over" if model else "offline", hindrance
    assert trap.state and trap.state.orders
    said = trap.state.orders
    if said.serial < serial and not said.refusal:
        return "rising", "Waiting for the trap"
    if said.refusal:
        return "over", said.refusal
    if said.wanted:
        return "rising", f"Receiving {model}: {said.bytes_left / 1000:,.0f} kB to go"
    return "fine", "Rolled out" if model else "From its own settings"
