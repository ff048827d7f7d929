"""What a grower would have entered for the demo's farm, and a webhook that prints its notifications."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from sqlalchemy import func, select

from trapwatch_core.protocol.listening import LOOPBACK
from trapwatch_core.protocol.rules import RuleSettings
from trapwatch_hub import schema
from trapwatch_hub.database import Database, utc_now
from trapwatch_hub.farm import blocks, thresholds, treatments
from trapwatch_hub.farm.blocks import Details, Place
from trapwatch_hub.farm.treatments import Treatment
from trapwatch_hub.notifications.destinations import Destination, read_file
from trapwatch_hub.tallies import DAY

_TRAPS = {
    "Tomatoes east": Details(block="Glasshouse 1", crop="Roma"),
    "Tomatoes west": Details(block="Glasshouse 1", crop="Cherry"),
    "Cucumbers": Details(block="Glasshouse 2"),
    "Peppers": Details(block="Glasshouse 2"),
    "Aubergines": Details(block="Glasshouse 2"),
    "Strawberries": Details(block="Tunnels", crop="Elsanta"),
    "Nursery": Details(block="Tunnels"),
    "demo": Details(display_name="Live trap", block="Trial plot"),
}
_TREATMENTS = (  # so many days ago
    (24, {"block": "Tunnels", "kind": "release", "text": "500 Macrolophus"}),
    (23, {"trap": "Cucumbers", "kind": "spray", "text": "Insecticidal soap"}),
    (9, {"block": "Glasshouse 1", "kind": "release", "text": "1,000 Macrolophus"}),
    (7, {"trap": "Tomatoes east", "kind": "note", "text": "New plants came in"}),
)


def furnish(database: Database) -> None:
    """Waits until the hub has heard the traps."""
    heard = select(func.count(schema.traps.c.state))
    while True:
        with database.reading() as db:
            if db.scalar(heard) == len(_TRAPS):
                break
        time.sleep(0.1)
    with database.writing() as db:
        for name, details in _TRAPS.items():
            blocks.describe(db, name, details)
        thresholds.put(db, Place(block="Glasshouse 1"), RuleSettings(label="whitefly", count=35, window="7d"))
        for ago, fields in _TREATMENTS:
            treatments.add(db, Treatment.model_validate({"day": utc_now().date() - ago * DAY, **fields}))


class _Printer(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        print(f"Notification: {message['title']}", flush=True)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def printing_webhook(folder: Path) -> Iterator[list[Destination]]:
    with HTTPServer((LOOPBACK, 0), _Printer) as server:
        threading.Thread(target=server.serve_forever, name="webhook", daemon=True).start()
        (file := folder / "notify.txt").write_text(
            f"The demo's terminal = json://{LOOPBACK}:{server.server_port}"
        )
        try:
            yield read_file(file)
        finally:
            server.shutdown()
