import io
from collections import namedtuple

import pytest
from PIL import Image, ImageFilter

from daemon.brokers import free_port
from support import json_lines, trapwatch
from trapwatch_edge.settings import load_settings
from trapwatch_edge.tools import doctor
from trapwatch_edge.tools.bench import drawn_card


@pytest.fixture(scope="module")
def card():
    (jpeg,) = drawn_card().values()
    return Image.open(io.BytesIO(jpeg))


@pytest.fixture
def examine(tmp_path):
    def findings(image=None, **settings):
        if image:
            image.save(tmp_path / "card.jpg", quality=92)
        fixed = {"source": str(tmp_path), "state_dir": str(tmp_path / "state"), "threads": 1}
        found = doctor.examine(load_settings(None, fixed | settings), tmp_path / "p.annotated.jpg")
        return {finding.check: finding for finding in found}

    return findings


def test_a_sound_trap(card, mosquitto, tmp_path):
    card.save(tmp_path / "card.jpg", quality=92)
    listener = mosquitto.listen()
    flags = ("--source", "watch:.", "--broker", mosquitto.url, "--trap-id", "t1", "--state-dir", "state")
    result = trapwatch("doctor", *flags, "--json", cwd=tmp_path)
    statuses = {line["check"]: line["status"] for line in json_lines(result)}
    assert result.returncode == 0 and {"clock", "disk"} <= statuses.keys()
    for check in ("camera", "model", "backend", "focus", "insect size", "preview", "broker"):
        assert statuses[check] == "ok"
    assert Image.open(tmp_path / "trapwatch-preview.annotated.jpg").size == card.size
    assert not (tmp_path / "state").exists() and not any(message.payload for message in listener.so_far())


def test_every_failure_is_told_with_its_fix(pi, tmp_path):
    pi(unplugged=True)
    (tmp_path / "bad").write_text("not a bundle")
    flags = ("--source", "picamera2", "--model", "bad", "--state-dir", "bad/state")
    result = trapwatch("doctor", *flags, "--broker", f"mqtt://127.0.0.1:{free_port()}", cwd=tmp_path)
    lines = result.stdout.splitlines()
    failed = {
        line.split()[1]: lines[number + 1] for number, line in enumerate(lines) if line.startswith("failed")
    }
    assert result.returncode == 1 and failed.keys() == {"camera", "model", "broker", "disk"}
    assert all("fix: " in line for line in failed.values())


def test_a_soft_lens_and_a_distant_camera_and_a_dark_view(examine, card):
    soft = examine(card.filter(ImageFilter.GaussianBlur(3.5)))
    assert soft["focus"].detail.startswith("soft")
    assert "closer" in examine(card.reduce(3))["insect size"].fix
    assert "dark" in examine(card.point(lambda value: value // 10))["view"].detail


def test_a_finder_that_is_unsure(examine, card, monkeypatch):
    assert "finder" not in examine(card)
    monkeypatch.setattr(doctor.doubt, "MOST_DOUBT", -1)
    assert examine(card)["finder"].status == "warning"


def test_a_lamp_that_fails(examine, pi):
    camera = {"lamp_on": ["no-such-program"], "lamp_off": ["true"], "warm_up": "0.01s"}
    findings = examine(source="picamera2", camera=camera)
    assert findings["camera"].detail.startswith("96 x 64") and findings["lamp"].status == "failed"


def test_an_acl_an_unset_clock_and_a_low_disk(examine, mosquitto, monkeypatch):
    mosquitto.restart(acl="topic readwrite trapwatch/t2/#\n")
    monkeypatch.setattr(doctor.time, "time", lambda: 86400.0)
    monkeypatch.setattr(doctor.shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(100e6))
    findings = examine(broker=mosquitto.url, trap_id="t1")
    assert findings["broker"].fix == "allow trapwatch/t1/# in its ACL"
    assert (findings["clock"].status, findings["disk"].status) == ("failed", "warning")
    assert "no photos yet" in findings["camera"].detail
