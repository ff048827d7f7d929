"""The commands, with the starter bundle and a real broker."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter

import pytest
from PIL import Image

from daemon.brokers import free_port, payloads, wait_until
from daemon.stand_ins import counts, queued
from daemon.timelapse import write_timelapse
from support import trapwatch
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.tools.demo.simulated_camera import SimulatedCamera

DRAWN = {"whitefly": 15, "other insect": 6}


@pytest.fixture(scope="module")
def recogniser():
    with Recogniser() as loaded:
        yield loaded


@pytest.fixture(scope="module")
def drawn_frames(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn")
    for day, frame in enumerate(SimulatedCamera(seconds_per_frame=0).frames(), start=1):
        Image.fromarray(frame.load().pixels()).save(folder / f"2024-07-01_{day:02}00.jpg", quality=92)
    return folder


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def start(*arguments, **options):
    command = [sys.executable, "-m", "trapwatch", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def labels(catches):
    return Counter(catch["label"] for catch in catches)


def test_a_settings_file_to_an_alert_and_a_second_run_that_adds_nothing(drawn_frames, mosquitto, tmp_path):
    config = tmp_path / "trap.toml"
    config.write_text(
        f'source = "{drawn_frames}"\nstate_dir = "state"\ntrap_id = "from-file"\ntimezone = "Asia/Tokyo"\n'
        '[[rules]]\nlabel = "Whitefly"\ncount = 10\nwindow = "7d"\n'
    )
    command = ("run", "--config", config, "--broker", mosquitto.url, "--trap-id", "007")
    listener = mosquitto.listen()
    result = trapwatch(*command)
    messages = listener.until()
    assert result.returncode == 0, result.stderr
    assert labels(payloads(messages, "catch")) == DRAWN
    (alert,) = payloads(messages, "alert")
    assert (alert["trap"], alert["state"], alert["time"]) == ("007", "raised", "2024-06-30T23:00:00Z")
    state = payloads(messages, "state")[-1]
    assert state["totals"] == DRAWN and f"on {state['backend']}" in result.stderr

    assert "10 seen before" in trapwatch(*command).stdout
    assert {message.topic.rpartition("/")[2] for message in listener.until()} == {"availability", "state"}


def test_bad_photos_and_an_absent_broker_get_a_line_each_and_lose_nothing(drawn_frames, state, tmp_path):
    folder = shutil.copytree(drawn_frames, tmp_path / "photos")
    first = min(folder.iterdir())
    first.write_bytes(first.read_bytes()[:20_000])
    (folder / "notes.jpg").write_text("not a photo")
    nowhere = f"mqtt://127.0.0.1:{free_port()}"
    result = trapwatch("run", "--source", folder, "--state-dir", state, "--broker", nowhere)
    truncated, not_an_image, broker = [line for line in result.stderr.splitlines() if "trapwatch: " in line]
    assert result.returncode == 1
    assert first.name in truncated and "notes.jpg" in not_an_image and nowhere in broker
    assert labels(queued(state, "catch")) == DRAWN


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ((), "no source"),
        (("--source", "missing"), "missing: no such folder"),
        (("--source", "."), "no photos in this folder"),
        (("--config", "missing.toml"), "missing.toml: No such file"),
        (("--source", ".", "--mode", "moths"), "moths"),
    ],
)
def test_a_run_that_cannot_start_says_why(tmp_path, flags, complaint):
    result = trapwatch("run", "--state-dir", "state", *flags, cwd=tmp_path)
    assert result.returncode == 1 and complaint in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_a_daemon_ended_midway_goes_offline_and_then_counts_on(drawn_frames, state, mosquitto, tmp_path, how):
    listener = mosquitto.listen()
    command = ("run", "--source", drawn_frames, "--state-dir", state, "--broker", mosquitto.url)
    with start(*command) as process:
        messages = listener.until(b"online")
        process.send_signal(how)
        assert "Traceback" not in process.communicate(timeout=30)[0]
    messages += listener.until(b"offline")
    assert trapwatch(*command).returncode == 0
    messages += listener.until(b"offline")
    by_id = {catch["id"]: catch for catch in payloads(messages, "catch")}
    assert labels(by_id.values()) == DRAWN


def test_a_video(drawn_frames, state, tmp_path):
    import cv2

    video = cv2.VideoWriter(str(tmp_path / "trap.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 1, (2048, 1536))
    for path in sorted(drawn_frames.iterdir())[-3:]:
        video.write(cv2.imread(str(path)))
    video.release()
    assert trapwatch("run", "--source", tmp_path / "trap.avi", "--state-dir", state).returncode == 0
    assert len(queued(state, "catch")) == sum(DRAWN.values())


def test_a_timelapse_of_a_real_card_counts_about_what_one_photo_does(data, recogniser, state, tmp_path):
    """benchmarks/count_once.py matches them by position."""
    card = data / "cards-spohf" / "train" / "IMG_0957.jpg"
    write_timelapse(card, tmp_path / "frames", shares=[0.2, 0.4, 0.4, 0.7, 1, 1, 1, 1, 1, 1])
    assert trapwatch("run", "--source", tmp_path / "frames", "--state-dir", state).returncode == 0
    assert 0.9 <= counts(state).total() / len(recogniser.detect(card)) <= 1.1
    assert len(queued(state, "liner")) == 1


def test_two_real_cards_of_one_make_are_two_liners(data, recogniser, state, tmp_path):
    cards = [
        shutil.copy(data / "cards-spohf" / "train" / name, tmp_path)
        for name in ("IMG_0336.jpg", "IMG_0337.jpg")
    ]
    trapwatch("run", "--source", tmp_path, "--state-dir", state)
    assert len(queued(state, "liner")) == 2
    assert len(queued(state, "catch")) == sum(len(recogniser.detect(card)) for card in cards)


def test_a_real_sequence_with_washed_out_frames(data, recogniser, state):
    folder = data / "sequences" / "sticky-card"
    result = trapwatch("run", "--source", folder, "--state-dir", state)
    assert result.returncode == 0 and result.stderr.count("washed out") == 2
    assert len(queued(state, "liner")) == 1
    first, last = (len(recogniser.detect(path)) for path in sorted(folder.iterdir())[1::2])
    assert 0.9 * last <= counts(state).total() <= last + first / 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's unit for peak memory")
def test_memory_on_18_megapixel_frames(data, state, mosquitto):
    # A child inherits the peak of its parent, so a small process has to stand in between.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    flags = ["--source", data / "cards-4tu" / "train", "--state-dir", state, "--broker", mosquitto.url]
    command = [sys.executable, "-c", measure, sys.executable, "-m", "trapwatch", "run", *flags]
    kibibytes = int(subprocess.check_output(command, text=True).split()[-1])
    assert kibibytes * 1024 < 300e6


def test_the_demo_counts_what_it_draws_and_leaves_nothing_behind(tmp_path):
    result = trapwatch(
        "demo", cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path), "HOME": str(tmp_path)}
    )
    assert result.returncode == 0, result.stderr
    assert "simulated" in result.stdout.splitlines()[0]
    assert result.stdout.count("ALERT: whitefly") == 1
    assert "Received over MQTT: 15 whitefly, 6 other insect. Alerts raised: 1" in result.stdout
    assert "Drawn on the simulated card: 15 whitefly, 6 fly" in result.stdout
    assert not list(tmp_path.rglob("*trapwatch*"))


def test_the_demo_on_photos_agrees_with_detect(data, tmp_path):
    for name in ("cards-spohf/train/IMG_0203.jpg", "cards-4tu/train/1000.jpg"):
        shutil.copy(data / name, tmp_path)
    found = [
        json.loads(line)["counts"] for line in trapwatch("detect", tmp_path, "--json").stdout.splitlines()
    ]
    result = trapwatch("demo", tmp_path)
    assert result.returncode == 0 and "simulated" not in result.stdout
    for label, count in sum(map(Counter, found), Counter()).items():
        assert result.stdout.count(f"catch: {label} (") == count


def test_ctrl_c_ends_the_demo_cleanly(tmp_path):
    with start("demo", env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        wait_until(lambda: "catch:" in process.stdout.readline())
        process.send_signal(signal.SIGINT)
        rest = process.communicate(timeout=30)[0]
    assert process.returncode == 130 and "Traceback" not in rest
    assert not list(tmp_path.glob("trapwatch*"))


def test_a_settings_file_can_name_a_bundle_in_the_package(drawn_frames, tmp_path):
    config = tmp_path / "trap.toml"
    config.write_text(f'source = "{drawn_frames}"\nstate_dir = "state"\nmodel = "starter-fast"\n')
    result = trapwatch("run", "--config", config)
    assert result.returncode == 0 and "model starter-fast-" in result.stderr, result.stderr
