"""The daemon as a service runs it: a real process, with the starter bundle and a real broker."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from daemon.brokers import wait_until
from support import REPOSITORY, need
from trapwatch_core.model.bundle import STARTER, Bundle
from trapwatch_edge.tools.bench import drawn_card

UNIT = REPOSITORY / "edge_runtime" / "deploy" / "trapwatch.service"


@pytest.fixture
def service(tmp_path, mosquitto):
    """Gives a context manager that runs a trap with these settings, and a function that reads its log."""

    @contextmanager
    def running(settings):
        config, log = tmp_path / "trap.toml", tmp_path / "log"
        config.write_text(
            f'trap_id = "t1"\nstate_dir = "state"\nthreads = 1\nbroker = "{mosquitto.url}"\n{settings}'
        )
        command = [sys.executable, "-m", "trapwatch", "run", "--config", config]
        with log.open("w") as output, subprocess.Popen(command, stderr=output) as process:
            try:
                yield log.read_text
                process.terminate()
                assert process.wait(30) == 128 + signal.SIGTERM
            finally:
                process.kill()
        assert "Traceback" not in log.read_text()

    return running


def test_while_the_camera_hangs_the_trap_goes_on_and_a_stop_puts_the_lamp_out(
    service, mosquitto, pi, tmp_path, monkeypatch
):
    listener, lamp = mosquitto.listen(), tmp_path / "lamp"
    monkeypatch.setenv("NOTIFY_SOCKET", f"@trapwatch-test-{os.getpid()}")
    settings = 'source = "picamera2"\n[camera]\ninterval = "1d"\nwarm_up = "0.1s"\ntimeout = "1h"\n'
    settings += f'lamp_on = ["touch", "{lamp}"]\nlamp_off = ["rm", "-f", "{lamp}"]\n'
    pi(unplugged=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0trapwatch-test-{os.getpid()}")
        systemd.settimeout(30)
        with service(settings) as log:
            assert systemd.recv(100) == b"READY=1"
            wait_until(lambda: "restarting it" in log())
            pi(hangs=True)
            wait_until(lamp.exists)
            listener.command("lure-changed", "a")
            wait_until(lambda: listener.state()["commands_done"] == ["a"])
            health = listener.state()["health"]
            assert health["camera_restarts"] >= 1 and "no such camera" in health["blind"]
            assert [systemd.recv(100) for _ in range(3)] == [b"WATCHDOG=1"] * 3 and lamp.exists()
    assert not lamp.exists()
    listener.until(b"offline")


def test_a_snapshot_command_takes_a_new_frame(service, mosquitto, gstreamer):
    listener = mosquitto.listen()
    source = 'source = "gstreamer:videotestsrc is-live=true"\n'
    with service(source + '[camera]\ninterval = "1d"\nwarm_up = "0.1s"'):
        wait_until(lambda: listener.payloads("snapshot"))
        listener.command("snapshot", "a")
        wait_until(lambda: len({snapshot["time"] for snapshot in listener.payloads("snapshot")}) == 2)
    assert listener.payloads("snapshot")[-1]["width"] == 320


def test_a_new_bundle_is_taken_up_and_a_bad_one_is_not_even_after_a_restart(service, mosquitto, pi, tmp_path):
    listener, model, starter = mosquitto.listen(), tmp_path / "m.trapmodel", Bundle.open()
    shutil.copy(STARTER, model)
    settings = 'source = "picamera2"\nmodel = "m.trapmodel"\n[roles]\nwhitefly = "pest"'
    classifier = starter.manifest.classifier
    with service(settings) as log:
        wait_until(lambda: listener.state().get("model") == starter.id)
        Bundle(starter.manifest.model_copy(update={"name": "next"}), starter.files).save(model)
        good = Bundle.open(model).id
        wait_until(lambda: listener.state()["model"] == good)

        model.write_bytes(model.read_bytes()[:100_000])
        wait_until(lambda: "damaged" in log())
        roles = {label.replace("whitefly", "mite"): role for label, role in classifier.roles.items()}
        other_labels = {"classifier": classifier.model_copy(update={"roles": roles})}
        Bundle(starter.manifest.model_copy(update=other_labels), starter.files).save(model)
        wait_until(lambda: log().count(f"{good} keeps running") == 2)
    with service(settings) as log:
        wait_until(lambda: f"{good} keeps running" in log())


def test_systemd_accepts_the_unit(tmp_path):
    need(shutil.which("systemd-analyze"), "systemd is not installed")
    text = UNIT.read_text()
    (tmp_path / UNIT.name).write_text(text.replace("/opt/trapwatch/bin/trapwatch", sys.executable))
    result = subprocess.run(
        ["systemd-analyze", "verify", tmp_path / UNIT.name], capture_output=True, text=True
    )
    assert result.returncode == 0 and UNIT.name not in result.stderr
    assert all(line in text for line in ("\nUser=trapwatch\n", "\nType=notify\n", "\nWatchdogSec="))


def test_a_watched_folder_is_counted_as_photos_arrive(service, mosquitto, tmp_path):
    listener, (card,) = mosquitto.listen(), drawn_card().values()
    (tmp_path / "photos").mkdir()
    with service('source = "watch:photos"\nmode = "cards"') as log:
        wait_until(lambda: listener.payloads("state"))
        (tmp_path / "photos" / "card.jpg").write_bytes(card)
        wait_until(lambda: listener.state()["totals"])
    assert len(listener.payloads("catch")) == sum(listener.state()["totals"].values()) > 10
    assert "card.jpg: caught" in log()
