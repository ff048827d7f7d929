"""Carries out the commands that act on the ledger, inside the caller's transaction."""

import logging
from collections.abc import Mapping
from datetime import datetime, timedelta

from trapwatch_core.model.bundle import UNKNOWN
from trapwatch_core.model.labels import LabelEdits, known_spelling
from trapwatch_core.protocol.messages import PERSON, Command, Correct, EditLabels, LinerChanged, LureChanged
from trapwatch_edge.alerts.maintenance import Maintenance
from trapwatch_edge.counting import Counting
from trapwatch_edge.storage import Ledger
from trapwatch_edge.tracking.state import Label, Revised

log = logging.getLogger(__name__)

# A command this soon after a liner change, by that change's reason, reports the same one.
_SAME_CHANGE = {"changed": timedelta(hours=1), "commanded": timedelta(minutes=10)}


def carry_out(
    command: Command,
    now: datetime,
    ledger: Ledger,
    model_roles: Mapping[str, str],
    maintenance: Maintenance,
    counting: Counting,
) -> None:
    time = min(command.time, now)
    if isinstance(command, Correct):
        _correct(command, now, ledger, model_roles, counting)
    elif isinstance(command, LinerChanged) and not _is_known_change(ledger, time):
        counting.change_liner(time)
        maintenance.check_liner(time, 0)
        maintenance.check_ages(time)
    elif isinstance(command, LureChanged):
        maintenance.change_lure(time)
        maintenance.check_ages(now)
    elif isinstance(command, EditLabels) and command.edits.version > ledger.note(LabelEdits).version:
        ledger.keep(command.edits)
        ledger.catches.follow_edits(now)


def _correct(
    command: Correct, now: datetime, ledger: Ledger, model_roles: Mapping[str, str], counting: Counting
) -> None:
    # The trap's own spelling and role hold for a label that it knows.
    catches, added, twin = ledger.catches, command.added, None
    label = known_spelling(command.label, {**model_roles, **catches.roles()}) or command.label
    role = model_roles.get(label, command.role)
    if not catches.has(command.catch):
        if not added or added.epoch != ledger.outbox.epoch:
            log.warning("cannot correct catch %r: it is not in this ledger", command.catch)
            return
        first = (UNKNOWN, "other") if role == "debris" else (label, role)
        twin = counting.add(
            added, command.catch, Label(label=first[0], role=first[1], confidence=1, model=PERSON), now
        )
    catches.correct(command.catch, label, role, command.version, now)
    if twin and catches.is_corrected(twin):  # a person has judged that one too
        catches.correct(command.catch, "debris", "debris", command.version + 1, now)
    elif twin:
        catches.revise(Revised(twin, None, "duplicate"), now)


def _is_known_change(ledger: Ledger, time: datetime) -> bool:
    current = ledger.liners.current()
    return bool(current and current.since >= time - _SAME_CHANGE.get(current.reason, timedelta(0)))
