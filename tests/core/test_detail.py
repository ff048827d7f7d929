import io

import numpy as np
import pytest
from PIL import Image

from trapwatch_core.vision.detail import full_jpeg, with_margin
from trapwatch_core.vision.photos import Photo


@pytest.mark.parametrize(("size", "orientation"), [((3000, 2200), 1), ((3000, 2200), 6), ((3001, 2203), 3)])
def test_a_large_jpeg_keeps_its_finest_lines_and_its_colour(size, orientation):
    pixels = np.full((*size[::-1], 3), (230, 200, 30), np.uint8)
    pixels[::2] -= 30
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=95, exif=exif)
    photo, whole = Photo.from_bytes(file.getvalue(), "a"), Photo.from_bytes(file.getvalue(), "b").pixels()
    crop, box = with_margin(photo, np.array([501, 603, 541, 633]))
    frame = np.asarray(Image.open(io.BytesIO(full_jpeg(photo, (400, 0, photo.width, photo.height)))), int)
    assert box == (20, 25, 60, 55)
    assert np.abs(np.asarray(Image.open(io.BytesIO(crop)), int) - whole[578:658, 481:561]).mean() < 4
    assert np.abs(frame[:, 416:] - whole[:, 416:]).mean() < 4 and frame[:, :384].max() < 5
