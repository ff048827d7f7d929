"""Carries out the commands that act on the ledger, inside the caller's transaction."""

import logging
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta

from trapwatch_core.model.labels import known_spelling
from trapwatch_core.protocol.messages import Command, Correct, LinerChanged, LureChanged
from trapwatch_edge.alerts.maintenance import Maintenance
from trapwatch_edge.storage import Ledger

log = logging.getLogger(__name__)

_SAME_CHANGE = timedelta(hours=1)  # a liner change that was noticed this long before its command


def carry_out(
    command: Command,
    now: datetime,
    ledger: Ledger,
    model_roles: Mapping[str, str],
    maintenance: Maintenance,
    change_liner: Callable[[datetime], None],
) -> None:
    time = min(command.time, now)
    if isinstance(command, Correct):
        # The trap's own spelling and role hold for a label that it knows.
        label = known_spelling(command.label, {**model_roles, **ledger.catches.roles()}) or command.label
        try:
            ledger.catches.correct(
                command.catch, label, model_roles.get(label, command.role), command.version, now
            )
        except KeyError:
            log.warning("cannot correct catch %r: it is not in this ledger", command.catch)
    elif isinstance(command, LinerChanged) and not _frames_showed_it(ledger, time):
        change_liner(time)
        maintenance.check_liner(time, 0)
        maintenance.check_ages(time)
    elif isinstance(command, LureChanged):
        maintenance.change_lure(time)
        maintenance.check_ages(now)


def _frames_showed_it(ledger: Ledger, time: datetime) -> bool:
    current = ledger.liners.current()
    return bool(current and current.since >= time - _SAME_CHANGE * (current.reason == "changed"))
