"""The farm's labels: one spelling for each, and renaming, merging and removing them on every trap."""

import time
from collections.abc import Iterable, Mapping
from functools import cached_property

from sqlalchemy import Connection, func, select, update

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import UNKNOWN, Role
from trapwatch_core.model.labels import LabelEdits, known_spelling, label_key
from trapwatch_core.protocol.messages import EditLabels, State
from trapwatch_hub import commands, schema, settings, traps
from trapwatch_hub.schema import catches, totals
from trapwatch_hub.tallies import DEBRIS, move_counts

FIXED: dict[str, Role] = {DEBRIS: "debris", UNKNOWN: "other"}


def known(db: Connection, states: Iterable[State | None] | None = None) -> dict[str, str]:
    """The role of every label that a catch has, or that a trap's model can give."""
    if states is None:
        states = map(traps.state_of, db.execute(select(schema.traps.c.state)).all())
    caught = select(totals.c.label, func.max(totals.c.role)).where(totals.c.caught > 0)
    roles, edits = dict(db.execute(caught.group_by(totals.c.label)).all()), settings.label_edits(db)
    for state in states:
        roles |= traps.model_roles(state, edits)
    return roles


def in_order(roles: Mapping[str, str]) -> list[tuple[str, str]]:
    """Pests first, and no debris."""
    counted = ((label, role) for label, role in roles.items() if role != DEBRIS)
    return sorted(counted, key=lambda one: (one[0] == UNKNOWN, one[1] != "pest", one[0]))


class Spelling:
    """ "Whitefly " must not start a second count beside "whitefly", on this trap or another."""

    def __init__(self, db: Connection) -> None:
        self._db, self._edits = db, settings.label_edits(db)
        self._of_trap: dict[str, dict[str, str]] = {}

    @cached_property
    def _of_farm(self) -> dict[str, str]:
        return known(self._db)

    def of(self, typed: str, role: str | None, trap: str, own: Mapping[str, str]) -> tuple[str, str]:
        """The label and its role."""
        if trap not in self._of_trap:
            self._of_trap[trap] = traps.roles_of(self._db, traps.find(self._db, trap))
        if (name := self._edits.name_of(typed)) == UNKNOWN and label_key(typed) != UNKNOWN:
            raise TrapwatchError(f"'{typed}' was removed. To use it again, bring it back on the Labels page.")
        roles = {**FIXED, **own, **self._of_trap[trap]}
        if label := known_spelling(name, roles):
            return label, roles[label]
        if label := known_spelling(name, self._of_farm):
            return label, self._of_farm[label]
        if role is None:
            raise TrapwatchError(f"'{typed}' is a new label, so it needs a role.")
        self._of_farm[name] = self._edits.roles.get(name, role)
        return name, self._of_farm[name]


def edit(db: Connection, typed: str, new: str | None, role: Role | None) -> None:
    """Rename a label, or give it another role. A new name that another label has merges the two."""
    everyone = traps.lock(db, traps.names(db))
    roles, edits = known(db), settings.label_edits(db)
    if (old := known_spelling(typed, roles)) is None:
        raise traps.NotFoundError(f"No label is named '{typed}'.")
    if old in FIXED or roles[old] == DEBRIS or role == DEBRIS:
        raise TrapwatchError("'unknown' and 'debris' cannot be changed. Merge a label into them instead.")
    new = new or old
    others = {**FIXED, **{label: its for label, its in roles.items() if label_key(label) != label_key(old)}}
    if edits.name_of(new) not in (new, old) and not known_spelling(new, others):
        raise TrapwatchError(f"'{new}' is an earlier name of '{edits.name_of(new)}'. Choose another.")
    merged = known_spelling(new, others)
    new, kept_role = merged or new, others[merged] if merged else role or edits.roles.get(old)

    names = {key: new if name == old else name for key, name in edits.names.items()} | {label_key(old): new}
    names[label_key(new)] = new
    given = {name: its for name, its in edits.roles.items() if name != old} | (
        {new: kept_role} if kept_role else {}
    )
    for label in (label for label in roles if label_key(label) == label_key(old)):
        changes = {"label": new} | ({"role": kept_role} if kept_role else {})
        db.execute(update(catches).where(catches.c.label == label).values(changes))
        move_counts(db, label, new, kept_role or roles[label])
    _save(db, edits.version, names, given, [row.name for row in everyone])


def bring_back(db: Connection, key: str) -> None:
    """From now on, a name that was merged or removed is a label of its own again."""
    everyone, edits = traps.lock(db, traps.names(db)), settings.label_edits(db)
    names = {old: name for old, name in edits.names.items() if old != key}
    _save(db, edits.version, names, edits.roles, [row.name for row in everyone])


def _save(
    db: Connection, version: int, names: dict[str, str], roles: Mapping[str, str], trap_names: list[str]
) -> None:
    # By the clock, so that it also rises over those of a database that was lost.
    edits = LabelEdits.model_validate(
        {"version": max(version + 1, int(time.time())), "names": names, "roles": roles}
    )
    settings.write(db, LabelEdits.key, edits.model_dump_json())
    states = filter(None, (traps.state_of(traps.find(db, name)) for name in trap_names))
    commands.replace(
        db, [commands.new(EditLabels, x.trap, edits=edits) for x in states if x.labels_version is not None]
    )


def catch_up(db: Connection, states: Iterable[State]) -> None:
    """For a trap that is new, or has lost its ledger."""
    edits = settings.label_edits(db)
    if behind := {
        x.trap for x in states if x.labels_version is not None and x.labels_version < edits.version
    }:
        behind -= commands.traps_waiting_for(db, "labels")
        commands.queue(db, [commands.new(EditLabels, trap, edits=edits) for trap in sorted(behind)])
