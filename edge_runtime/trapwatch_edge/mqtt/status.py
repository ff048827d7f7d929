"""The `state` message: how the trap stands now."""

import socket
from datetime import datetime, timedelta

from trapwatch_core.model.labels import LabelEdits
from trapwatch_core.protocol.messages import Health, State
from trapwatch_edge.alerts.episodes import Alerts
from trapwatch_edge.alerts.maintenance import Lure
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.storage import Ledger
from trapwatch_edge.storage.coverage import Coverage
from trapwatch_edge.storage.timekeeper import DateWarning
from trapwatch_edge.trap_settings import TrapSettings


def state_of(
    settings: TrapSettings,
    ledger: Ledger,
    alerts: Alerts,
    recogniser: Recogniser,
    now: datetime,
    bad_frames: int,
    is_unsure: bool,
) -> State:
    coverage, liner = ledger.note(Coverage), ledger.liners.current()
    rules_time = coverage.last_seen or now
    return State(
        trap=ledger.outbox.trap,
        time=now,
        mode=settings.mode,
        model=recogniser.model_id,
        backend=recogniser.backend_name,
        liner=liner.number if liner else None,
        totals=ledger.catches.totals(),
        on_liner=ledger.catches.on_liner(liner.number) if liner else {},
        last_7_days=ledger.catches.in_window(timedelta(days=7), rules_time),
        roles=alerts.roles(),
        rules=alerts.states(rules_time),
        health=Health(
            last_frame=coverage.last_frame,
            last_seen=coverage.last_seen,
            blind=coverage.blind,
            bad_frames=bad_frames,
            service=[alert.rule for alert in ledger.open_alerts().values() if alert.type == "service"],
            is_unsure=is_unsure,
            date_warning=ledger.note(DateWarning).text,
        ),
        epoch=ledger.outbox.epoch,
        last_seq=ledger.outbox.last_seq(),
        client=ledger.outbox.client,
        host=socket.gethostname(),
        timezone=settings.zone_name,
        latitude=settings.latitude,
        longitude=settings.longitude,
        model_labels=list(alerts.model_roles),
        labels_version=ledger.note(LabelEdits).version,
        lure_since=ledger.note(Lure).since,
        commands_done=ledger.latest_commands(),
    )
