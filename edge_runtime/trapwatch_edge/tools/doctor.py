"""Checks a trap's set-up. It writes nothing to the ledger and publishes no count."""

import ipaddress
import os
import secrets
import shutil
import subprocess
import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from trapwatch_core.errors import PhotoError, TrapwatchError
from trapwatch_core.model.bundle import Bundle
from trapwatch_core.protocol.broker import BrokerAddress, BrokerError
from trapwatch_core.protocol.messages import LabelledBox, topic_for
from trapwatch_core.protocol.mqtt import Publication, connect
from trapwatch_core.vision import doubt
from trapwatch_core.vision.photos import Photo, photos_in
from trapwatch_edge.capture.cameras.capture import Camera
from trapwatch_edge.capture.order import in_capture_order
from trapwatch_edge.capture.sources import Frame, read_frame
from trapwatch_edge.daemon import frames_of
from trapwatch_edge.inference.annotate import annotate
from trapwatch_edge.inference.recogniser import Insect, Recogniser
from trapwatch_edge.pipeline import Pipeline
from trapwatch_edge.settings import WATCH, Settings
from trapwatch_edge.storage import open_ledger
from trapwatch_edge.updates.model import load_checked

_SMALLEST_INSECT = 16  # pixels; with many finds below this, still smaller ones go unfound
# Sharp cards have edges of 2.5 to 4 px. Blurred to a fifth of an insect, or to 6 px, they lose small ones.
_SOFT_SHARE, _SHARP_EDGE, _SOFT_EDGE = 0.2, 4, 6
_LOW_DISK, _FULL_DISK = 500e6, 20e6
_JETSON = Path("/etc/nv_tegra_release")


class Finding(NamedTuple):
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    fix: str | None = None


def examine(settings: Settings, preview: Path) -> Iterator[Finding]:
    frame = yield from _check_camera(settings)
    try:
        recogniser = load_checked(Bundle.open(settings.model), settings)
    except TrapwatchError as error:
        yield Finding(
            "model", "failed", str(error), "check model, backend, [roles] and [[rules]] in the settings"
        )
        if frame:
            yield _save_preview(frame.load(), [], preview)
    else:
        with recogniser:
            yield Finding("model", "ok", f"{recogniser.model_id}, which knows {', '.join(recogniser.roles)}")
            yield _check_backend(settings, recogniser)
            if frame:
                yield from _check_view(settings, recogniser, frame, preview)
    yield _check_broker(settings)
    yield _check_clock(settings)
    yield _check_disk(settings.state_folder)


def _check_camera(settings: Settings) -> Generator[Finding, None, Frame | None]:
    fix = "check source in the settings, and that this user may read it"
    try:
        source = frames_of(settings)
        if isinstance(source, Camera):
            fix = "stop the service, which holds the camera; check the cable, source and the video group"
            with closing(source):
                frame = source.take_one()
            if settings.camera.lamp_on:
                yield _check_lamp(source.lamp.problem)
        elif (folder := Path(str(settings.source).removeprefix(WATCH))).is_dir():
            photos = in_capture_order(photos_in(folder), settings.zone)
            frame = _usable(read_frame(photos[-1]) if photos else PhotoError(f"{folder}: no photos yet"))
        else:
            frame = _usable(next(iter(source)))
        height, width, _ = frame.load().pixels().shape
    except TrapwatchError as error:
        yield Finding("camera", "failed", str(error), fix)
        return None
    yield Finding("camera", "ok", f"{width} x {height} from {frame.name}")
    return frame


def _usable(item: object) -> Frame:
    if not isinstance(item, Frame):
        raise PhotoError(str(item))
    return item


def _check_lamp(problem: str | None) -> Finding:
    if problem:
        return Finding("lamp", "failed", problem, "run that command by hand, as the service's user")
    return Finding("lamp", "ok", "both commands ran")


def _check_backend(settings: Settings, recogniser: Recogniser) -> Finding:
    if _JETSON.exists() and settings.backend == "auto" and recogniser.backend_name != "tensorrt":
        fix = "install python3-libnvinfer and the tensorrt extra; see docs/installing.md"
        return Finding("backend", "warning", "this Jetson's GPU is not used", fix)
    return Finding("backend", "ok", recogniser.backend_name)


def _check_view(settings: Settings, recogniser: Recogniser, frame: Frame, preview: Path) -> Iterator[Finding]:
    """The frame is shown to a trap with a ledger of its own, so that the region and the mode apply."""
    with tempfile.TemporaryDirectory() as folder, open_ledger(Path(folder), "doctor") as ledger:
        trap = Pipeline(settings, recogniser, ledger)
        trap.look_at(frame)
        trap.finish()
        health, snapshot = trap.state(0).health, trap.snapshot()
    photo, boxes = frame.load(), snapshot.boxes if snapshot else []
    if health.is_unsure:
        fix = "improve the light and focus, or check a few frames with `trapwatch evaluate`"
        yield Finding("finder", "warning", doubt.WARNING, fix)
    if blind := health.blind:
        fix = "look at the preview; clean and focus the lens, and light the card or shade it from the sun"
        yield Finding("view", "failed", f"the trap cannot see: {blind}", fix)
    elif settings.mode == "whole-frame":
        yield Finding("view", "ok", "the trap can see")
    elif boxes:
        yield from _check_insects(photo, boxes)
    else:
        fix = "put a card with insects in view, and run this again"
        yield Finding("focus", "warning", "no insects in view, so focus and insect size are unchecked", fix)
    yield _save_preview(photo, boxes, preview)


def _check_insects(photo: Photo, boxes: list[LabelledBox]) -> Iterator[Finding]:
    corners = np.array([insect.box for insect in boxes])
    sizes = np.sqrt((corners[:, 2:] - corners[:, :2]).prod(axis=1))
    edge, size = np.median([edge_width(photo, box) for box in corners.tolist()]), np.median(sizes)
    detail = f"an insect's edge is {edge:.1f} px wide"
    if edge > np.clip(_SOFT_SHARE * size, _SHARP_EDGE, _SOFT_EDGE):
        yield Finding(
            "focus", "warning", f"soft: {detail}", "clean the lens, and focus it or set camera.focus_cm"
        )
    else:
        yield Finding("focus", "ok", detail)
    small = np.quantile(sizes, 0.25)
    detail = f"{len(sizes)} found, typically {size:.0f} px across; a quarter are {small:.0f} px or less"
    if small < _SMALLEST_INSECT:
        fix = f"move the camera closer or raise camera.size, until the smallest pest is {_SMALLEST_INSECT} px"
        yield Finding("insect size", "warning", detail, fix)
    else:
        yield Finding("insect size", "ok", detail)


def edge_width(photo: Photo, box: list[int]) -> float:
    """How many pixels the steepest edge in a box needs to span the box's contrast."""
    x0, y0, x1, y1 = (max(edge + margin, 0) for edge, margin in zip(box, (-4, -4, 4, 4), strict=True))
    grey = photo.pixels()[y0:y1, x0:x1].mean(axis=2)
    return float(np.ptp(grey) / max(np.hypot(*np.gradient(grey)).max(), 1e-6))


def _save_preview(photo: Photo, boxes: list[LabelledBox], path: Path) -> Finding:
    insects = [Insect(insect.box, 1, insect.label, 1) for insect in boxes]
    try:
        annotate(photo, insects, {insect.label: insect.role for insect in boxes}).save(
            path, "JPEG", quality=90
        )
    except OSError as error:
        return Finding("preview", "failed", f"{path}: {error.strerror}", "name another file with --preview")
    return Finding("preview", "ok", str(path))


def _check_broker(settings: Settings) -> Finding:
    if not settings.broker:
        return Finding("broker", "warning", "none is set, so no alert leaves this trap", "set broker")
    address, refusal = BrokerAddress.parse(settings.broker), None
    try:
        with closing(connect(address, f"twdoctor{secrets.token_hex(6)}", login=settings.login)) as connection:
            if settings.trap_id:
                refusal = connection.send(
                    Publication(topic_for(settings.topic_prefix, settings.trap_id, "doctor"), "")
                )
    except BrokerError as error:
        return Finding(
            "broker", "failed", str(error), "check the network, broker, the login and the certificates"
        )
    detail = f"{address}, {connection.protocol_name}"
    if refusal:
        topics = topic_for(settings.topic_prefix, str(settings.trap_id), "#")
        return Finding(
            "broker", "failed", f"{detail}, refuses to publish: {refusal}", f"allow {topics} in its ACL"
        )
    if not connection.is_mqtt5:
        fix = "prefer a broker with MQTT 5, or run the hub, which asks for what is missing"
        return Finding("broker", "warning", f"{detail}, which hides refusals by its ACL", fix)
    if settings.username and not address.tls and not _is_this_machine(address.host):
        return Finding("broker", "warning", f"{detail}; the password travels unencrypted", "use mqtts://")
    return Finding("broker", "ok", detail)


def _is_this_machine(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _check_clock(settings: Settings) -> Finding:
    now = datetime.fromtimestamp(time.time(), timezone.utc)
    detail = f"{now.astimezone(settings.zone):%Y-%m-%d %H:%M %Z}"
    fix = "connect it and run timedatectl set-ntp true, or fit a clock with a battery"
    if now.timestamp() < Path(__file__).stat().st_mtime - 24 * 3600:
        return Finding("clock", "failed", f"{detail} is before trapwatch was installed", fix)
    if _output_of("timedatectl", "show", "--property=NTPSynchronized", "--value") != "yes":
        return Finding("clock", "warning", f"{detail}, not known to be set from the network", fix)
    return Finding("clock", "ok", detail)


def _check_disk(folder: Path) -> Finding:
    existing = next(
        path for path in (folder.absolute(), *folder.absolute().parents) if os.access(path, os.F_OK)
    )
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        return Finding(
            "disk", "failed", f"cannot write in {existing}", "run as the service's user, or set state_dir"
        )
    free = shutil.disk_usage(existing).free
    detail = f"{free / 1e6:,.0f} MB free for {folder}"
    if free < _LOW_DISK:
        return Finding("disk", "failed" if free < _FULL_DISK else "warning", detail, "free some space")
    if _output_of("stat", "--file-system", "--format=%T", str(existing)) == "tmpfs":
        return Finding(
            "disk", "warning", f"{folder} is in memory: a reboot loses the counts", "set state_dir"
        )
    return Finding("disk", "ok", detail)


def _output_of(*command: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, timeout=10).stdout.strip()
    return ""
