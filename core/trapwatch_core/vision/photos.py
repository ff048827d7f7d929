"""Reads photos upright and in sRGB, at full size or shrunk by a power of two."""

import io
import logging
import os
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

from trapwatch_core.arrays import Pixels
from trapwatch_core.errors import PhotoError
from trapwatch_core.vision.colour import to_srgb

log = logging.getLogger(__name__)

PHOTO_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff"),
    *(".webp", ".heic", ".heif", ".avif", ".jp2", ".ppm", ".pgm"),
}
_UNREAD_SUFFIXES = {
    ".gif",
    ".jxl",
    ".pdf",
    ".psd",
    ".dng",
    ".cr2",
    ".cr3",
    ".nef",
    ".arw",
    ".orf",
    ".raf",
    ".rw2",
}
ANNOTATED_SUFFIX = ".annotated.jpg"  # our own pictures, which are not more cards to count
# Hidden names, a Synology's thumbnails, and the recycle bins of Windows and of network drives.
_LITTER = (".", "@eaDir", "$RECYCLE.BIN", "#recycle", "@Recycle")
MAX_PIXELS = 250_000_000
MAX_FILE_BYTES = 512 * 2**20
_TOO_LARGE = "too large for the memory of this machine"
_HEIC_MARKS = (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypmsf1")
_JPEG_END = b"\xff\xd9"
_LARGE_JPEG = 6_000_000  # pixels
_JPEG_SHRINKS = (1, 2, 4, 8)  # what libjpeg can decode directly, for less than the full picture costs

# Pillow's own limit is below the 200 MP of a phone, and only warns at first.
Image.MAX_IMAGE_PIXELS = None


class Photo:
    """One picture. Each size is decoded when first asked for, and then kept."""

    def __init__(self, name: str, width: int, height: int) -> None:
        self.name = name
        self.width = width
        self.height = height
        self.exif = Image.Exif()
        self._jpeg: bytes | None = None
        self._profile: bytes | None = None
        self._brightness: Pixels | None = None
        self._sizes: dict[int, Pixels] = {}
        self._ahead: dict[int, Future[Pixels]] = {}

    @classmethod
    def open(cls, path: Path | str) -> "Photo":
        return cls.from_bytes(read_photo_file(Path(path)), str(path))

    @classmethod
    def from_array(cls, rgb: Pixels, name: str = "frame") -> "Photo":
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
            raise PhotoError(f"{name}: expected uint8 (height, width, 3), got {rgb.dtype} {rgb.shape}")
        photo = cls(name, rgb.shape[1], rgb.shape[0])
        photo._sizes[1] = np.ascontiguousarray(rgb)
        return photo

    @classmethod
    def of(cls, source: "PhotoSource") -> "Photo":
        if isinstance(source, Photo):
            return source
        if isinstance(source, str | os.PathLike):
            return cls.open(os.fspath(source))
        if isinstance(source, np.ndarray):
            return cls.from_array(source)
        if not isinstance(source, Image.Image):
            raise PhotoError(
                f"expected a path, a PIL image, an array or a Photo, got {type(source).__name__}"
            )
        try:
            return cls.from_array(_to_rgb(ImageOps.exif_transpose(source)), "image")
        except (OSError, ValueError) as error:
            raise PhotoError(f"image: cannot be read ({error})") from error

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> "Photo":
        try:
            image = open_image(io.BytesIO(data), name)
            if image.width * image.height > MAX_PIXELS:
                raise PhotoError(f"{name}: {image.width} x {image.height} is over {MAX_PIXELS:,} pixels")
            photo = cls(name, image.width, image.height)
            if image.format in ("JPEG", "MPO") and image.mode != "CMYK":
                photo._jpeg, photo._profile = data, image.info.get("icc_profile")
                photo.exif = image.getexif()
                if photo.orientation >= 5:
                    photo.width, photo.height = photo.height, photo.width
                return photo
            if (pages := _count_pages(image)) > 1:
                raise PhotoError(f"{name}: has {pages} pages; save each as a file of its own")
            rgb = _to_rgb(image)
            # Read after decoding: Pillow turns a TIFF upright as it loads, and then drops the tag.
            photo.exif = image.getexif()
            photo._sizes[1] = _upright(rgb, photo.orientation)
        except MemoryError as error:
            raise PhotoError(f"{name}: {_TOO_LARGE}") from error
        except UnidentifiedImageError as error:
            raise PhotoError(f"{name}: not a JPEG, PNG, TIFF, WebP, BMP or HEIC image") from error
        except (OSError, SyntaxError, ValueError, EOFError) as error:
            raise PhotoError(f"{name}: truncated or damaged image ({error})") from error
        photo.height, photo.width = photo._sizes[1].shape[:2]
        return photo

    @property
    def orientation(self) -> int:
        """The EXIF orientation, 1 to 8, that has been undone."""
        value = self.exif.get(ExifTags.Base.Orientation, 1)
        return int(value) if value in range(1, 9) else 1

    def pixels(self, shrink: int = 1) -> Pixels:
        """Upright RGB with each side divided by `shrink`, a power of two, and rounded up.

        Raises PhotoError if the file turns out to be truncated.
        """
        if shrink in self._ahead:
            self._sizes[shrink] = self._ahead.pop(shrink).result()
        if shrink not in self._sizes:
            if self._jpeg is not None and shrink in _JPEG_SHRINKS:
                self._sizes[shrink] = self._decode_upright(self._jpeg, shrink)
            else:
                self._sizes[shrink] = np.asarray(Image.fromarray(self.pixels(shrink // 2)).reduce(2))
        return self._sizes[shrink]

    def brightness(self) -> Pixels | None:
        """A large JPEG in grey, upright and at full size. None where `pixels` costs little more."""
        is_spared = self.width * self.height > _LARGE_JPEG and 1 not in self._sizes
        if self._brightness is None and self._jpeg and is_spared:
            with suppress(ValueError):  # an oddity that only Pillow reads
                self._brightness = _upright(
                    simplejpeg.decode_jpeg(self._jpeg, "GRAY")[..., 0], self.orientation
                )
        return self._brightness

    def decode_ahead(self, shrink: int) -> None:
        """Start on a size that will be wanted soon. Decoding uses one core, so another is free for it."""
        if self._jpeg and shrink in _JPEG_SHRINKS and shrink not in (*self._sizes, *self._ahead):
            decoder = ThreadPoolExecutor(1)
            self._ahead[shrink] = decoder.submit(self._decode_upright, self._jpeg, shrink)
            decoder.shutdown(wait=False)

    def _decode_upright(self, data: bytes, shrink: int) -> Pixels:
        try:
            return _upright(to_srgb(self._decode_jpeg(data, shrink), self._profile), self.orientation)
        except MemoryError as error:
            raise PhotoError(f"{self.name}: {_TOO_LARGE}") from error

    def _decode_jpeg(self, data: bytes, shrink: int) -> Pixels:
        try:
            height, width, *_ = simplejpeg.decode_jpeg_header(data)
            pixels: Pixels = simplejpeg.decode_jpeg(
                data, min_height=-(-height // shrink), min_width=-(-width // shrink), fastupsample=True
            )
            if pixels.shape[:2] == (-(-height // shrink), -(-width // shrink)):
                return pixels
        except ValueError as error:
            if "Premature end of JPEG file" in str(error) and not data.endswith(_JPEG_END):
                return self._decode_jpeg(data + _JPEG_END, shrink)  # that mark may be all that it lacks
            if "premature end" in str(error).lower():  # Pillow would fill the rest with grey
                raise PhotoError(f"{self.name}: truncated or damaged image ({error})") from error
        # libjpeg-turbo also refuses harmless oddities (stray bytes, rare chroma layouts), which Pillow reads.
        try:
            return np.asarray(Image.open(io.BytesIO(data)).convert("RGB").reduce(shrink))
        except OSError as error:
            raise PhotoError(f"{self.name}: truncated or damaged image ({error})") from error


PhotoSource = Photo | os.PathLike[str] | str | Image.Image | Pixels


def read_photo_file(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise PhotoError(f"{path}: is over {MAX_FILE_BYTES // 2**20} MiB, too large for a photo")
        return path.read_bytes()
    except IsADirectoryError as error:
        raise PhotoError(f"{path}: no photos in this folder") from error
    except OSError as error:
        raise PhotoError(f"{path}: {error.strerror}") from error
    except MemoryError as error:
        raise PhotoError(f"{path}: {_TOO_LARGE}") from error


def open_image(file: BinaryIO, name: str) -> Image.Image:
    """Reads the header alone. HEIC support is loaded only for a file that needs it."""
    if file.read(12)[4:] in _HEIC_MARKS:
        try:
            from pi_heif import register_heif_opener
        except ImportError as error:
            raise PhotoError(
                f"{name}: HEIC needs the 'heic' extra: run pip install '.[heic]' in the trapwatch folder"
            ) from error
        register_heif_opener()
    return Image.open(file)


def _count_pages(image: Image.Image) -> int:
    """A TIFF's thumbnails and masks are no pages."""
    if image.format != "TIFF":
        return 1
    pages = sum(
        not page.getexif().get(ExifTags.Base.NewSubfileType, 0) & 0b101
        for page in ImageSequence.Iterator(image)
    )
    image.seek(0)
    return pages


def _to_rgb(image: Image.Image) -> Pixels:
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return to_srgb(image if image.mode == "CMYK" else image.convert("RGB"), profile)


def _upright(stored: Pixels, orientation: int) -> Pixels:
    if orientation == 1:
        return stored
    turns = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}
    turns |= {6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90"}
    return np.asarray(Image.fromarray(stored).transpose(Image.Transpose[turns[orientation]]))


def photos_in(folder: Path) -> list[Path]:
    """Every photo below a folder, by name. What a system keeps there is left out."""
    pictures = [
        path
        for path in folder.rglob("*")
        if (path.suffix.lower() in PHOTO_SUFFIXES or path.suffix.lower() in _UNREAD_SUFFIXES)
        and not path.name.endswith(ANNOTATED_SUFFIX)
        and not path.is_dir()
        and not any(part.startswith(_LITTER) for part in path.relative_to(folder).parts)
    ]
    for suffix in sorted({path.suffix.lower() for path in pictures} & _UNREAD_SUFFIXES):
        _say_unread(folder, suffix)
    return sorted(path for path in pictures if path.suffix.lower() in PHOTO_SUFFIXES)


@cache  # once, though a watched folder is listed again and again
def _say_unread(folder: Path, suffix: str) -> None:
    log.warning("%s: its %s files are not read; save any photos among them as JPEG", folder, suffix)


def expand_folders(paths: Iterable[Path]) -> list[Path]:
    """Replace each folder by its photos. A folder with none stays, to be reported in its turn."""
    return [photo for path in paths for photo in (path.is_dir() and photos_in(path)) or [path]]
