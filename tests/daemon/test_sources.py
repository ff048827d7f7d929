import os
from datetime import datetime, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from PIL import ExifTags, Image

from trapwatch_core.errors import PhotoError, TrapwatchError
from trapwatch_edge.capture.capture_time import capture_time
from trapwatch_edge.capture.sources import replay

AMSTERDAM = ZoneInfo("Europe/Amsterdam")
MODIFIED = "2021-03-04 05:06:07"


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=timezone.utc)


def photo(path, **exif_tags):
    path.parent.mkdir(exist_ok=True)
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[tag]: value for tag, value in exif_tags.items()})
    Image.new("RGB", (8, 8), "yellow").save(path, exif=exif)
    os.utime(path, (utc(MODIFIED).timestamp(),) * 2)
    return path


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("5595c586.2020-06-25_13-09-01", "2020-06-25 11:09:01"),
        ("141-20190901033210-00", "2019-09-01 01:32:10"),
        ("IMG_20240105_120000", "2024-01-05 11:00:00"),
        ("PXL_20240105_120000250", "2024-01-05 11:00:00.250"),
        ("trap_20240105_120000-0001", "2024-01-05 11:00:00"),
        ("2024-01-05T12:00:00Z", "2024-01-05 12:00:00"),
        ("2024-01-05T120000+0530", "2024-01-05 06:30:00"),
        ("Photo 2024-01-05 at 12.30.15", "2024-01-05 11:30:15"),
        ("card 2024-01-05_1230", "2024-01-05 11:30:00"),
        ("card_2024-01-05_003", "2024-01-04 23:00:00"),
        ("WhatsApp Image 2024-01-05 at 1.05.03 PM", "2024-01-05 12:05:03"),
        ("Photo 2024-01-05 at 12.05.03\N{NARROW NO-BREAK SPACE}AM", "2024-01-04 23:05:03"),
        ("2024-01-05_12-00-00_amblyseius", "2024-01-05 11:00:00"),
        ("IMG-20240105-WA0001", "2024-01-04 23:00:00"),
        ("WIN_20240105_12_00_07_Pro", "2024-01-05 11:00:07"),
        ("moth_2024_01_05__12_00_07_HDR0", "2024-01-05 11:00:07"),
        ("192.0.2.64_01_20240105120000250_TIMING", "2024-01-05 11:00:00.250"),
        ("2024-01-05/12-00-07", "2024-01-05 11:00:07"),
        ("2024_0105_120007_001", "2024-01-05 11:00:07"),
        ("moth_2024-1-5_12-0-7", "2024-01-05 11:00:07"),
        ("2024-10-15_13-9-1", "2024-10-15 11:09:01"),
        ("1704456000", "2024-01-05 12:00:00"),
        ("cam1_1704456000250", "2024-01-05 12:00:00.250"),
        ("1999999999", None),
        ("IMG_0107", None),
        ("20249999", None),
        ("01-02-2024", None),
    ],
)
def test_time_from_the_name(tmp_path, name, expected):
    assert capture_time(photo(tmp_path / f"{name}.jpg"), AMSTERDAM) == (expected and utc(expected))


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"DateTimeOriginal": "2024:07:01 12:00:00"}, "2024-07-01 10:00:00"),
        ({"DateTimeOriginal": "2024:07:01 12:00:00", "OffsetTimeOriginal": "-04:00"}, "2024-07-01 16:00:00"),
        ({"DateTimeOriginal": "2024:07:01 12:00:00", "SubsecTimeOriginal": "5"}, "2024-07-01 10:00:00.500"),
        ({"DateTimeOriginal": "0000:00:00 00:00:00"}, "2019-12-31 23:00:00"),
    ],
)
def test_exif_comes_first(tmp_path, tags, expected):
    assert capture_time(photo(tmp_path / "2020-01-01.jpg", **tags), AMSTERDAM) == utc(expected)


def test_a_folder_is_replayed_by_time_then_by_number(tmp_path):
    photo(tmp_path / "a.jpg", DateTimeOriginal="2024:07:01 12:00:00")
    for name in ("10.jpg", "9.jpg", "z_2019-01-01.jpg"):
        photo(tmp_path / name)
    (tmp_path / "gone.jpg").symlink_to(tmp_path / "nothing")
    problem, *frames = replay(tmp_path, AMSTERDAM)
    assert isinstance(problem, PhotoError) and "gone.jpg" in str(problem)
    order = [frame.name.rpartition("/")[2] for frame in frames]
    assert order == ["z_2019-01-01.jpg", "9.jpg", "10.jpg", "a.jpg"]
    assert frames[0].digest == frames[1].digest != frames[3].digest


def test_a_missing_source(tmp_path):
    with pytest.raises(TrapwatchError, match="no such folder or video"):
        replay(tmp_path / "nothing", None)


@pytest.fixture
def video(tmp_path):
    import cv2

    path = tmp_path / "trap_2024-07-01_12-00-00.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 2, (128, 96))
    for number in range(20):
        bgr = np.random.default_rng(number).integers(0, (30, 30, 255), (96, 128, 3), np.uint8)
        writer.write(bgr)
    writer.release()
    return path


def test_a_video_gives_timed_rgb_frames(video):
    frames = list(replay(video, AMSTERDAM))
    assert len({frame.digest for frame in frames}) == 20
    assert [frames[n].time for n in (0, 4)] == [utc("2024-07-01 10:00:00"), utc("2024-07-01 10:00:02")]
    assert frames[0].load().pixels().mean(axis=(0, 1)).argmax() == 0


def test_a_cut_off_video_gives_what_it_has_and_says_so(video):
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    *frames, problem = replay(video, None)
    assert len(frames) > 5 and "truncated" in str(problem)


def test_a_file_that_is_no_video(tmp_path):
    (tmp_path / "notes.mp4").write_text("hello")
    (problem,) = replay(tmp_path / "notes.mp4", None)
    assert "notes.mp4: not a video" in str(problem)
