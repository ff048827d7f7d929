"""Wrote the files beside it. Run it with release d4ae7bf installed, whose modules it imports.

A trap has seen seven of the demo's ten drawn frames when its power is cut. Its alert is raised, a person
has corrected one fly, and four whiteflies wait to be confirmed. The hub has all but the last two messages.
"""

import gzip
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from itertools import islice
from pathlib import Path

from trapwatch_core.messages import COMMANDS
from trapwatch_edge.demo.simulated_camera import SimulatedCamera
from trapwatch_edge.ledger import identity, open_ledger
from trapwatch_edge.recogniser import Recogniser
from trapwatch_edge.trap import Trap

from trapwatch_edge.trap_settings import TrapSettings
from trapwatch_hub import commands, labels
from trapwatch_hub.database import Database, utc_now
from trapwatch_hub.intake.reading import Delivery
from trapwatch_hub.intake.storing import store

START = datetime(2024, 6, 1, tzinfo=timezone.utc)
SETTINGS = TrapSettings.model_validate({"rules": [{"label": "whitefly", "count": 5, "window": "7d"}]})


def deliver(ledger, hub, but_the_last=0):
    rows = sorted(ledger.outbox.waiting(1000, [], []))
    rows = rows[: len(rows) - but_the_last]
    store(hub, [Delivery(f"trapwatch/old/{row.kind}", row.payload.encode()) for row in rows])
    ledger.outbox.mark_delivered(row.seq for row in rows)


identity.this_machine = dict
with tempfile.TemporaryDirectory() as name, Recogniser() as starter:
    folder = Path(name)
    with open_ledger(folder, "old") as ledger, closing(Database(str(folder / "hub.sqlite"))) as hub:
        trap = Trap(SETTINGS, starter, ledger)
        for number, frame in enumerate(islice(SimulatedCamera(0).frames(), 7)):
            trap.look_at(replace(frame, time=START + timedelta(minutes=10 * number)))
            if number == 5:
                deliver(ledger, hub)
                with hub.writing() as db:
                    labels.review(db, [labels.Verdict(catch=1, label="fungus gnat", role="pest")])
                    trap.obey(COMMANDS.validate_json(commands.due(db, utc_now())[0].payload))
        deliver(ledger, hub, but_the_last=2)
        store(hub, [Delivery("trapwatch/old/state", trap.state(0).to_json().encode())])
        print(trap.state(0).totals)
    for source, target in (("ledger", "ledger-1"), ("hub", "hub-0001")):
        with closing(sqlite3.connect(folder / f"{source}.sqlite")) as database:
            database.execute("VACUUM")
        packed = gzip.compress((folder / f"{source}.sqlite").read_bytes(), mtime=0)
        Path(__file__).with_name(f"{target}.sqlite.gz").write_bytes(packed)
