import io
import os
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from trapwatch_core.errors import PhotoError, TrapwatchError
from trapwatch_edge.capture import watched_folder
from trapwatch_edge.capture.sources import Missed
from trapwatch_edge.daemon import frames_of
from trapwatch_edge.settings import load_settings


@pytest.fixture
def watching(tmp_path, monkeypatch):
    """Gives a function that returns what has come after two more looks at the folder."""
    for name in ("_SCAN_SECONDS", "_SETTLE_SECONDS", "PAUSE_SECONDS"):
        monkeypatch.setattr(watched_folder, name, 0.01)
    looks, photos_in = [], watched_folder.photos_in
    monkeypatch.setattr(watched_folder, "photos_in", lambda folder: looks.append(1) or photos_in(folder))
    items = iter(frames_of(load_settings(None, {"source": f"watch:{tmp_path}"})))

    def arrivals():
        enough, found = len(looks) + 3, []
        while len(looks) < enough or found[-1] is not None:
            found += islice(items, 1)
        return list(filter(None, found))

    return arrivals


def picture(seed=0, form="JPEG"):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 255, (96, 128, 3), np.uint8)).save(file, form)
    return file.getvalue()


def test_what_is_there_comes_in_capture_order_and_then_each_new_photo_once(watching, tmp_path):
    for name in ("a_2024-07-02.jpg", "b_2024-07-01.JPG", ".DS_Store", "._b.jpg", "Thumbs.db", "c.jpg.part"):
        (tmp_path / name).write_bytes(picture())
    assert [Path(frame.name).name for frame in watching()] == ["b_2024-07-01.JPG", "a_2024-07-02.jpg"]
    assert watching() == []
    (tmp_path / "day 3").mkdir()
    (tmp_path / "c.jpg.part").rename(tmp_path / "day 3" / "c.jpg")
    assert [Path(frame.name).name for frame in watching()] == ["c.jpg"]


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_a_photo_still_being_written_waits_until_it_is_whole(watching, tmp_path, form):
    data, path = picture(form=form), tmp_path / f"card.{form}"
    for length in (0, 20, len(data) // 2):
        path.write_bytes(data[:length])
        assert watching() == []
    path.write_bytes(data)
    (frame,) = watching()
    assert frame.load().pixels().shape == (96, 128, 3)


def test_a_copy_whose_length_is_set_first(watching, tmp_path):
    data = picture()
    (tmp_path / "card.jpg").write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    assert watching() == []
    (tmp_path / "card.jpg").write_bytes(data + bytes(512))  # some cameras pad a whole photo
    assert watching()[0].load().width == 128


@pytest.mark.parametrize("form", ["BMP", "PNG", "TIFF", "WEBP"])
def test_such_a_copy_in_another_format_is_not_taken_twice(watching, tmp_path, form):
    data, path = picture(form=form), tmp_path / f"card.{form}"
    path.write_bytes(data[: len(data) * 9 // 10].ljust(len(data), b"\0"))
    assert watching() == []
    path.write_bytes(data)
    assert len(watching()) == 1


def test_a_photo_that_does_end_in_black_is_taken_in_the_end(watching, tmp_path, monkeypatch):
    Image.new("RGB", (64, 64)).save(tmp_path / "night.bmp")
    assert watching() == []
    monkeypatch.setattr(watched_folder, "_STALLED_SECONDS", 0)
    assert watching()[0].load().width == 64


def test_half_a_photo_is_reported_in_the_end_and_holds_up_no_other(watching, tmp_path, monkeypatch):
    (tmp_path / "1.jpg").write_bytes(picture()[:2000])
    (tmp_path / "2.jpg").write_bytes(picture())
    assert [Path(frame.name).name for frame in watching()] == ["2.jpg"]
    monkeypatch.setattr(watched_folder, "_STALLED_SECONDS", 0)
    (frame,) = watching()
    with pytest.raises(PhotoError, match="truncated"):
        frame.load().pixels()
    assert watching() == []


def test_a_camera_that_overwrites_one_file(watching, tmp_path):
    digests = set()
    for seed in range(2):
        (tmp_path / "latest.jpg").write_bytes(picture(seed))
        os.utime(tmp_path / "latest.jpg", (time.time() - 9999,) * 2)
        digests |= {frame.digest for frame in watching()}
    assert len(digests) == 2


def test_a_folder_that_goes_away(watching, tmp_path):
    tmp_path.rmdir()
    assert [type(item) for item in watching()] == [Missed]
    with pytest.raises(TrapwatchError, match="no such folder to watch"):
        frames_of(load_settings(None, {"source": f"watch:{tmp_path}"}))
    tmp_path.mkdir()
    (tmp_path / "1.jpg").write_bytes(picture())
    assert len(watching()) == 1


def test_a_file_that_never_rests_is_taken_when_it_is_whole(watching, tmp_path, monkeypatch):
    assert watching() == []
    monkeypatch.setattr(watched_folder, "_SETTLE_SECONDS", 1000)
    (tmp_path / "latest.jpg").write_bytes(picture())
    assert watching() == []
    monkeypatch.setattr(watched_folder, "_BATCH_SECONDS", 0)
    assert len(watching()) == 1
