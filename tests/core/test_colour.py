import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms

from trapwatch_core.vision.photos import Photo

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# The red, green and blue of Display P3, as XYZ. In all else it is sRGB.
P3_PRIMARIES = {
    b"rXYZ": (0.5151, 0.2412, -0.0011),
    b"gXYZ": (0.2920, 0.6922, 0.0419),
    b"bXYZ": (0.1571, 0.0666, 0.7841),
}
YELLOW, YELLOW_IN_P3 = (255, 255, 0), (255, 255, 84)


def display_p3():
    profile = bytearray(SRGB)
    for tag, xyz in P3_PRIMARIES.items():
        (start,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, start + 8, *(round(value * 65536) for value in xyz))
    return bytes(profile)


def colour_read(colour, kind, profile, shrink=1):
    file = io.BytesIO()
    Image.new("RGB", (64, 48), colour).save(file, kind, icc_profile=profile, quality=100)
    return Photo.from_bytes(file.getvalue(), "card").pixels(shrink).mean((0, 1))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("shrink", [1, 2, 16])
def test_a_card_in_display_p3_is_as_yellow_as_in_srgb(kind, shrink):
    assert np.abs(colour_read(YELLOW_IN_P3, kind, display_p3(), shrink) - YELLOW).max() < 10


@pytest.mark.parametrize("profile", [None, SRGB, b"not a profile"], ids=["none", "sRGB", "damaged"])
def test_other_photos_keep_their_colours(profile):
    assert colour_read(YELLOW_IN_P3, "PNG", profile).tolist() == list(YELLOW_IN_P3)
