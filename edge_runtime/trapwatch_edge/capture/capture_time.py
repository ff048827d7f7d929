"""When a picture was taken: from EXIF, else from its name."""

import re
import time
from datetime import datetime, timezone, tzinfo
from pathlib import Path

from PIL import ExifTags

from trapwatch_core.errors import PhotoError
from trapwatch_core.vision.photos import open_image

_Tag = ExifTags.Base
_EXIF_TIMES = (
    (_Tag.DateTimeOriginal, _Tag.SubsecTimeOriginal, _Tag.OffsetTimeOriginal),
    (_Tag.DateTimeDigitized, _Tag.SubsecTimeDigitized, _Tag.OffsetTimeDigitized),
    (_Tag.DateTime, _Tag.SubsecTime, _Tag.OffsetTime),
)
# Year first only: 01-02-2024 is two different days on two sides of the Atlantic.
_YEAR = r"(?<!\d)(?P<year>19[789]\d|20\d\d)"
_DATE = _YEAR + r"(?P<gap>[-_.:]?)(?P<month>\d\d)(?P=gap)(?P<day>\d\d)"
_CLOCK = r"(?:[-_.T ]{0,3}| at )(?P<hour>\d\d|(?<= )\d(?=[.:]))[-_.:h]?(?P<minute>\d\d)"
_SECONDS = (
    r"(?:[-_.:m]?(?P<second>\d\d)(?:\.?(?P<fraction>\d+))?)?(?:[\s_]?(?P<half>[AaPp])[Mm](?![a-zA-Z]))?"
)
# Seconds are followed by -0001 far more often as a counter than as a zone, so a minus needs its colon.
_ZONE = r"(?P<zone>Z(?![a-zA-Z])|\+\d\d:?\d\d|-\d\d:\d\d)?"
_DATE_IN_TWO = _YEAR + r"_(?P<month>\d\d)(?P<day>\d\d)(?=_\d{6}(?!\d))"  # 2024_0701_130901
_NO_ZEROS = _YEAR + "".join(  # 2024-7-1_13-9-1
    rf"[-_.:T ](?P<{field}>\d\d?)(?!\d)" for field in ("month", "day", "hour", "minute", "second")
)
_PATTERNS = (
    re.compile(_DATE + _CLOCK + _SECONDS + _ZONE),
    re.compile(_DATE_IN_TWO + _CLOCK + _SECONDS),
    re.compile(_NO_ZEROS),
    re.compile(_DATE + r"(?!\d)"),
)
_ONLY_A_CLOCK = re.compile(r"\d\d([-_.:])\d\d\1\d\d(?!\d)")
_UNIX_TIME = re.compile(r"(?:^|[-_ ])(1[3-9]\d{8})(?:\.?(\d{3}|\d{6}))?$")  # 2011 to 2033


def capture_time(photo: Path, zone: tzinfo | None) -> datetime | None:
    """`zone` is for times that name none; None is the system's."""
    return _exif_time(photo, zone) or time_in_name(photo, zone)


def time_in_name(path: Path, zone: tzinfo | None) -> datetime | None:
    if found := _time_in_text(path.stem, zone):
        return found
    if _ONLY_A_CLOCK.match(path.stem):  # in a folder for each day
        return _time_in_text(f"{path.parent.name} {path.stem}", zone)
    if (unix := _UNIX_TIME.search(path.stem)) and int(unix[1]) < time.time():  # else a serial number
        return datetime.fromtimestamp(float(f"{unix[1]}.{unix[2] or 0}"), timezone.utc)
    return None


def modification_time(path: Path) -> datetime:
    return datetime.fromtimestamp(path.stat().st_mtime, timezone.utc)


def _time_in_text(text: str, zone: tzinfo | None) -> datetime | None:
    """The first date and time in a text, else the first date, at midnight."""
    for pattern in _PATTERNS:
        for match in pattern.finditer(text):
            parts = match.groupdict("")
            numbers = [
                int(parts.get(key) or 0) for key in ("year", "month", "day", "hour", "minute", "second")
            ]
            year, month, day, hour, minute, second = numbers
            if parts.get("half"):
                hour = hour % 12 + 12 * (parts["half"] in "Pp")
            microsecond = int(parts.get("fraction", "")[:6].ljust(6, "0"))
            try:
                own_zone = datetime.strptime(parts["zone"], "%z").tzinfo if parts.get("zone") else zone
                moment = datetime(year, month, day, hour, minute, second, microsecond, own_zone)
            except ValueError:  # a serial number that only looks like a date
                continue
            return moment.astimezone(timezone.utc)
    return None


def _exif_time(photo: Path, zone: tzinfo | None) -> datetime | None:
    try:
        with photo.open("rb") as file, open_image(file, str(photo)) as image:
            exif = image.getexif()
            tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    except (OSError, SyntaxError, ValueError, PhotoError):  # reported when the photo's turn comes
        return None
    for names in _EXIF_TIMES:
        clock, fraction, offset = (str(tags.get(name, "")).strip("\0 ") for name in names)
        if found := _time_in_text(f"{clock}.{fraction or 0}{offset}", zone):
            return found
    return None
