"""Live sources: real GStreamer, a real RTSP server, and a pretend Raspberry Pi camera."""

import json
import re
import subprocess
import sys
import time
from contextlib import closing, suppress
from datetime import datetime, timedelta, timezone
from itertools import islice
from pathlib import Path
from zoneinfo import ZoneInfo

import psutil
import pytest
from PIL import Image

from daemon.brokers import wait_until
from support import need
from trapwatch_core.errors import TrapwatchError
from trapwatch_edge.capture.cameras import capture
from trapwatch_edge.capture.cameras.address import CameraAddress
from trapwatch_edge.capture.cameras.hours import ActiveHours
from trapwatch_edge.capture.cameras.process import CameraError
from trapwatch_edge.capture.cameras.settings import CameraSettings
from trapwatch_edge.capture.sources import Frame, Missed
from trapwatch_edge.daemon import frames_of
from trapwatch_edge.settings import load_settings

QUICK = {"interval": "0.01s", "warm_up": "0.01s", "burst": 3, "burst_gap": "0.01s"}


def camera(source, **settings):
    return closing(frames_of(load_settings(None, {"source": source, "camera": QUICK | settings})))


def one_frame(source, **settings):
    with camera(source, **settings) as opened:
        return opened.take_one().load().pixels()


def is_red(rgb):
    return (rgb[..., 0] > 220).all() and (rgb[..., 1:] < 40).all()


def news(items, count=1, seconds=30):
    """The next frames or misses."""
    deadline, found = time.monotonic() + seconds, []
    while len(found) < count:
        assert time.monotonic() < deadline, "waited in vain"
        found += filter(None, [next(items)])
    return found


@pytest.mark.parametrize("layout", ["BGR", "RGBx", "NV12", "YUY2"])
def test_red_stays_red_through_gstreamer_with_padded_rows(gstreamer, layout):
    rgb = one_frame(
        f"gstreamer:videotestsrc is-live=true pattern=red ! video/x-raw,format={layout},width=66,height=48"
    )
    assert rgb.shape == (48, 66, 3) and is_red(rgb)


@pytest.mark.parametrize(
    ("source", "stand_ins"),
    [
        ("usb:0", {r"v4l2src \S+": "videotestsrc is-live=true pattern=red"}),
        ("/dev/video2", {r"v4l2src \S+": "videotestsrc is-live=true pattern=red ! jpegenc"}),
        (
            "csi:1",
            {
                "nvarguscamerasrc sensor-id=1": "videotestsrc is-live=true pattern=red",
                r"\(memory:NVMM\)": "",
                "nvvidconv": "videoconvert",
            },
        ),
    ],
)
def test_the_usb_and_csi_pipelines_with_the_test_source_for_their_hardware(gstreamer, source, stand_ins):
    pipeline = CameraAddress.parse(source).driver(CameraSettings(size=[128, 96]))[1]["pipeline"]
    for hardware, stand_in in stand_ins.items():
        pipeline, count = re.subn(hardware, stand_in, pipeline)
        assert count == 1
    rgb = one_frame(f"gstreamer:{pipeline}")
    assert rgb.shape == (96, 128, 3) and is_red(rgb)


def test_exposure_reaches_a_csi_camera_and_what_cannot_be_set_is_refused():
    _, options = CameraAddress.parse("csi:0").driver(CameraSettings(exposure_ms=2.5, gain=2))
    assert 'exposuretimerange="2500000 2500000" gainrange="2 2"' in options["pipeline"]
    with pytest.raises(TrapwatchError, match="focus_cm cannot be set on /dev/video0"):
        camera("usb:0", focus_cm=20)


def test_an_rtsp_camera_whose_password_is_never_shown(gstreamer, capfd):
    command = ["/usr/bin/python3", Path(__file__).with_name("rtsp_server.py"), "s3cret@!"]
    need(Path(command[0]).exists(), "the system has no Python")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = server.stdout.readline().strip()
            need(port, "python3-gi and gir1.2-gst-rtsp-server-1.0 are not installed")
            with camera(f"rtsp://me:s3cret%40!@127.0.0.1:{port}/card") as opened:
                frame = opened.take_one()
                others = [child.cmdline() for child in psutil.Process().children() if child.pid != server.pid]
            with pytest.raises(CameraError, match=f"rtsp://127.0.0.1:{port}: .*[Aa]uthorized") as refusal:
                one_frame(f"rtsp://me:s3cret-no@127.0.0.1:{port}/card")
        finally:
            server.kill()
    assert is_red(frame.load().pixels())
    assert others and "s3cret" not in f"{frame.name} {refusal.value} {others} {capfd.readouterr()}"


def test_a_slow_reader_gets_the_newest_frame(gstreamer, tmp_path):
    view = tmp_path / "view.jpg"
    Image.new("RGB", (64, 48), "blue").save(view)
    Image.new("RGB", (64, 48), "red").save(tmp_path / "next.jpg")
    reader = f"multifilesrc location={view} caps=image/jpeg,framerate=20/1"
    with camera(f"gstreamer:{reader} ! jpegdec ! identity sync=true") as opened:
        assert not is_red(opened.take_one().load().pixels())
        time.sleep(0.5)
        (tmp_path / "next.jpg").replace(view)
        time.sleep(1)
        assert is_red(opened.take_one().load().pixels())


@pytest.mark.parametrize(
    ("pipeline", "complaint"),
    [
        ("nothing-by-this-name", 'no element "nothing-by-this-name"'),
        ("v4l2src device={}/video0", "Cannot identify device"),
        ("videotestsrc num-buffers=0", "the stream has ended"),
    ],
)
def test_gstreamer_says_why_it_cannot_open(gstreamer, tmp_path, pipeline, complaint):
    with pytest.raises(CameraError, match=complaint):
        one_frame(f"gstreamer:{pipeline.format(tmp_path)}")


@pytest.mark.parametrize(
    ("settings", "controls"),
    [
        ({}, {"AfMode": 2, "AfRange": 2}),
        (
            {"focus_cm": 20, "exposure_ms": 2.5, "gain": 2},
            {"AfMode": 0, "LensPosition": 5, "ExposureTime": 2500, "AnalogueGain": 2},
        ),
    ],
)
def test_a_pi_camera_gives_focused_rgb_with_the_controls_asked_for(pi, tmp_path, settings, controls):
    rgb = one_frame("picamera2", size=[80, 48], **settings)
    assert rgb.shape == (48, 80, 3) and is_red(rgb[:16, :16])
    assert json.loads((tmp_path / "controls.json").read_text()) == controls


def test_a_pi_camera_with_a_fixed_lens(pi):
    pi(fixed_lens=True)
    assert is_red(one_frame("picamera2:0")[:16, :16])
    with pytest.raises(CameraError, match="this lens has no motor"):
        one_frame("picamera2", focus_cm=20)


def test_a_capture_is_a_burst_and_then_the_camera_rests(pi):
    children = psutil.Process().children()
    with camera("picamera2", interval="1d", burst_gap="0.1s") as opened:
        items = iter(opened)
        burst = news(items, 3)
        assert list(islice(items, 3)) == [None] * 3 and psutil.Process().children() == children
        opened.capture_soon()
        assert isinstance(news(items)[0], Frame)
    assert len({frame.digest for frame in burst}) == 3 and burst[1].uptime - burst[0].uptime >= 0.1
    assert [frame.expect_next for frame in burst[:2]] == [timedelta(seconds=0.1)] * 2
    assert timedelta(hours=23.9) < burst[2].expect_next < timedelta(days=1)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("hangs", "no answer"),
        ("frozen", "frozen"),
        ("crashes", "crashed"),
        ("busy", "busy"),
        ("unplugged", "cable"),
    ],
)
def test_a_failing_camera_is_reported_and_restarted(pi, monkeypatch, fault, reason):
    monkeypatch.setattr(capture, "_FIRST_RETRY_SECONDS", 0.01)
    with camera("picamera2", interval="1d") as opened:
        items = iter(opened)
        if fault == "hangs":
            opened.take_one()  # a busy machine may be slow to open it
            monkeypatch.setattr(opened._process, "_timeout", 0.5)
        pi(**{fault: True})
        *frames, miss = news(items, 4 if fault == "frozen" else 1)
        assert isinstance(miss, Missed) and reason in miss.reason and opened.restarts == 1
        assert all(frame.expect_next < timedelta(minutes=1) for frame in frames)
        pi()
        monkeypatch.setattr(opened._process, "_timeout", 30)
        assert all(isinstance(item, Frame) for item in news(items, 3))


def test_a_black_night_is_not_a_frozen_camera(pi):
    pi(black=True)
    with camera("picamera2") as opened:
        assert all(isinstance(item, Frame) for item in news(iter(opened), 7))


def test_restarts_back_off_and_leak_nothing(gstreamer, monkeypatch, caplog):
    monkeypatch.setattr(capture, "_FIRST_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(capture, "_LONGEST_RETRY_SECONDS", 0.04)
    me = psutil.Process()
    with camera("gstreamer:videotestsrc num-buffers=0") as opened:
        items = iter(opened)
        news(items)
        before = me.num_fds(), me.children()
        news(items, 15)
        assert me.num_fds() <= before[0] and me.children() == before[1]
    assert re.findall(r"restarting it in (\S+) s", caplog.text) == ["0.01", "0.02"] + ["0.04"] * 14


def lamp_at(path):
    return {"lamp_on": ["touch", str(path)], "lamp_off": ["rm", "-f", str(path)]}


@pytest.mark.parametrize("fault", [{}, {"crashes": True}])
def test_the_lamp_is_on_only_during_a_capture(pi, tmp_path, fault):
    lamp = tmp_path / "lamp; is on"
    lamp.touch()  # by a daemon that was killed
    pi(**fault)
    with camera("picamera2", **lamp_at(lamp)) as opened:
        assert not lamp.exists()
        items, was_on = iter(opened), False
        while next(items) is None:
            was_on |= lamp.exists()
        assert was_on and not lamp.exists()


def test_a_lamp_that_will_not_go_off_is_tried_again(pi, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(capture, "_LAMP_RETRY_SECONDS", 0)
    lamp = tmp_path / "lamp"
    (lamp / "stuck").mkdir(parents=True)
    with camera("picamera2", interval="1d", lamp_on=["true"], lamp_off=["rmdir", str(lamp)]) as opened:
        items = iter(opened)
        news(items, 3)
        assert "lamp_off failed: exit code 1" in caplog.text
        (lamp / "stuck").rmdir()
        list(islice(items, 3))
        assert not lamp.exists()


def test_nothing_is_captured_outside_the_active_hours(pi):
    start = datetime.now(timezone.utc) + timedelta(hours=2)
    settings = {"source": "picamera2", "timezone": "UTC"}
    settings["camera"] = QUICK | {"active_hours": f"{start:%H:%M}-{start + timedelta(hours=1):%H:%M}"}
    with closing(frames_of(load_settings(None, settings))) as opened:
        items = iter(opened)
        assert list(islice(items, 4)) == [None] * 4 and not opened._process.is_open
        opened.capture_soon()
        assert timedelta(hours=1.9) < news(items, 3)[-1].expect_next <= timedelta(hours=2)


@pytest.mark.parametrize(
    ("hours", "moment", "expected"),
    [
        ("06:00-20:30", "2024-07-01 04:00", "2024-07-01 04:00"),
        ("06:00-20:30", "2024-07-01 03:59", "2024-07-01 04:00"),
        ("06:00-20:30", "2024-07-01 18:30", "2024-07-02 04:00"),
        ("21:00-5:00", "2024-07-01 23:00", "2024-07-01 23:00"),
        ("21:00-5:00", "2024-07-01 20:00", "2024-07-01 20:00"),
        ("21:00-5:00", "2024-07-01 03:00", "2024-07-01 19:00"),
        ("18:00-24:00", "2024-07-01 22:00", "2024-07-02 16:00"),
        ("00:00-24:00", "2024-07-01 12:00", "2024-07-01 12:00"),
        ("06:00-20:00", "2024-03-30 21:00", "2024-03-31 04:00"),  # summer time begins overnight
    ],
)
def test_active_hours_are_local(hours, moment, expected):
    moment, expected = (datetime.fromisoformat(f"{text}+00:00") for text in (moment, expected))
    assert ActiveHours.parse(hours).first_moment_from(moment, ZoneInfo("Europe/Amsterdam")) == expected


def test_mode_cards_would_count_a_camera_again_and_again():
    with pytest.raises(TrapwatchError, match="mode 'cards' takes photos"):
        frames_of(load_settings(None, {"source": "usb:0", "mode": "cards"}))


def test_a_hanging_driver_does_not_outlive_a_killed_daemon(pi, tmp_path):
    pi(hangs=True)
    command = [sys.executable, "-m", "trapwatch", "doctor", "--config", tmp_path / "trap.toml"]
    command[-1].write_text('source = "picamera2"\n[camera]\nwarm_up = "0.01s"')
    with subprocess.Popen(command) as daemon:
        try:
            wait_until((tmp_path / "hanging").exists)
            (driver,) = psutil.Process(daemon.pid).children()
        finally:
            daemon.kill()

    def has_ended():
        with suppress(psutil.NoSuchProcess):
            return driver.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(has_ended)
