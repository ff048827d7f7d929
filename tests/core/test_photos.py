import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from trapwatch_core.errors import PhotoError
from trapwatch_core.vision.photos import Photo, expand_folders


def picture(width=203, height=122):
    y, x = np.mgrid[:height, :width]
    return Image.fromarray(np.dstack([x, 2 * y, 255 - x]).astype(np.uint8))


def saved(image, kind="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def difference(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_come_out_upright(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(picture(), kind, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    photo = Photo.from_bytes(data, "photo")
    assert (photo.width, photo.height) == expected.size
    assert difference(photo.pixels(), expected) < 1
    assert difference(photo.pixels(2), expected.reduce(2)) < 2


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        ("CMYK", "JPEG", {}),
        ("L", "JPEG", {}),
        ("RGB", "JPEG", {"progressive": True}),
        ("RGBA", "PNG", {}),
        ("P", "PNG", {}),
        ("RGB", "BMP", {}),
    ],
)
def test_every_colour_mode_becomes_rgb(mode, kind, options):
    image = picture().convert(mode)
    assert (
        difference(Photo.from_bytes(saved(image, kind, **options), "photo").pixels(), image.convert("RGB"))
        < 2
    )


def test_sixteen_bit_grey_keeps_its_tones():
    grey = np.asarray(picture())[..., 0]
    photo = Photo.from_bytes(saved(Image.fromarray(grey.astype(np.uint16) * 257), "TIFF"), "photo")
    assert (photo.pixels()[..., 1] == grey).all()


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (203, 122)])
@pytest.mark.parametrize("shrink", [1, 2, 8, 16])
def test_shrunk_sides_are_rounded_up(size, shrink):
    pixels = Photo.from_bytes(saved(picture(*size)), "photo").pixels(shrink)
    assert pixels.shape == (-(-size[1] // shrink), -(-size[0] // shrink), 3)


def test_stray_bytes_that_webcams_leave_are_harmless():
    data = saved(picture())
    assert difference(Photo.from_bytes(data[:-2] + b"\0" * 7 + data[-2:], "photo").pixels(), picture()) < 2


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("share", [0.05, 0.5, 0.9])
def test_a_truncated_photo_is_refused_rather_than_half_counted(kind, share):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (200, 200, 3), np.uint8))
    data = saved(noise, kind)
    with pytest.raises(PhotoError, match=r"card: truncated"):
        Photo.from_bytes(data[: int(len(data) * share)], "card").pixels(2)


def test_folders_give_their_photos_and_none_of_the_litter(tmp_path):
    wanted = [tmp_path / "A.JPG", tmp_path / "b.jfif", tmp_path / "week 2" / "карта.png"]
    litter = ["._A.JPG", ".DS_Store", "Thumbs.db", ".trash/old.jpg", "@eaDir/thumb.jpg", "A.annotated.jpg"]
    for path in wanted + [tmp_path / name for name in litter]:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    assert expand_folders([tmp_path]) == wanted


# Stored 64 x 32 with a red left half, turned a quarter, and taken at 08:30 on 1 June 2024.
HEIC = Path(__file__).with_name("turned.heic")


def test_heic_comes_out_upright():
    pytest.importorskip("pi_heif")
    pixels = Photo.open(HEIC).pixels()
    assert pixels.shape == (64, 32, 3)
    assert pixels[8, 16].argmax() == 0 and pixels[56, 16].argmax() == 2


def test_heic_without_its_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    with pytest.raises(PhotoError, match=r"turned.heic: .*\[heic\]"):
        Photo.open(HEIC)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(PhotoError, match="over 512 MiB"):
        Photo.open(tmp_path / "huge.jpg")


def in_a_new_process(*lines):
    command = [sys.executable, "-c", "\n".join(lines)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def test_the_first_heic_of_a_replay_is_dated_by_its_exif():
    pytest.importorskip("pi_heif")
    taken = in_a_new_process(
        "import datetime, pathlib",
        "from trapwatch_edge.capture.capture_time import capture_time",
        f"print(capture_time(pathlib.Path({str(HEIC)!r}), datetime.timezone.utc))",
    )
    assert taken == "2024-06-01 08:30:00+00:00"


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_photo_too_large_for_the_memory_is_refused_by_name(tmp_path, kind):
    Image.new("L", (8000, 8000)).save(tmp_path / "large", kind)
    message = in_a_new_process(
        "import psutil, resource",
        "from trapwatch_core.vision.photos import Photo, PhotoError",
        "resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**8, -1))",
        f"try: Photo.open({str(tmp_path / 'large')!r}).pixels()",
        "except PhotoError as error: print(error)",
    )
    assert message.endswith("large: too large for the memory of this machine")


def test_a_jpeg_whose_data_ends_early_is_refused_even_with_an_end_mark():
    whole = saved(picture(400, 240), quality=95)
    with pytest.raises(PhotoError, match="truncated"):
        Photo.from_bytes(whole[: len(whole) // 2] + whole[-2:], "half").pixels()
    assert (
        Photo.from_bytes(whole[:-2], "unmarked").pixels() == Photo.from_bytes(whole, "whole").pixels()
    ).all()


def test_a_scan_of_several_pages_is_refused_rather_than_cut_short():
    with pytest.raises(PhotoError, match="has 3 pages"):
        Photo.from_bytes(saved(picture(), "TIFF", save_all=True, append_images=[picture()] * 2), "scan")


def test_a_photo_is_the_same_from_a_path_an_image_or_an_array(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    picture().save(path := tmp_path / "a.png", exif=exif)
    upright = Photo.open(path).pixels()
    for source in (path, str(path), Image.open(path), upright):
        assert np.array_equal(Photo.of(source).pixels(), upright)
    for wrong in (None, 3, b"bytes", upright / 255):
        with pytest.raises(PhotoError, match="expected"):
            Photo.of(wrong)


def test_a_folder_gives_every_kind_of_photo_and_names_the_pictures_that_it_cannot(tmp_path, caplog):
    for name in ("a.ppm", "b.JP2", "c.gif"):
        picture().save(tmp_path / name)
    (tmp_path / "d.CR2").touch()
    found = expand_folders([tmp_path])
    assert [Photo.open(path).pixels().shape for path in found] == [(122, 203, 3)] * 2
    assert expand_folders([tmp_path]) == found
    assert [message.split()[2] for message in caplog.messages] == [".cr2", ".gif"]
