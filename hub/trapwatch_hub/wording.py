"""Numbers, times and links as a person reads them, and text as a person types it."""

import unicodedata
from datetime import date, datetime
from typing import Annotated
from urllib.parse import quote, urlencode
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field

from trapwatch_core.model.labels import label_key


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def ago(time: datetime, now: datetime) -> str:
    minutes = int((now - time).total_seconds() // 60)
    if minutes < 1:
        return "just now"
    if minutes < 60:
        return f"{minutes} min ago"
    return f"{minutes // 60} h ago" if minutes < 48 * 60 else f"{minutes // (24 * 60)} days ago"


def day(when: date) -> str:
    return f"{when.day} {when:%b %Y}"


def days(first: date, last: date) -> str:
    return f"{day(first) if first.year != last.year else f'{first.day} {first:%b}'} to {day(last)}"


def local(time: datetime, zone: ZoneInfo) -> str:
    return f"{day(time := time.astimezone(zone))}, {time:%H:%M}"


def link(path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value}, doseq=True)
    return f"{path}?{given}" if given else path


def trap_link(name: str) -> str:
    return f"/traps/{quote(name, safe='')}"


def _one_line(text: str) -> str:
    line = unicodedata.normalize("NFC", " ".join(text.split()))
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in line):
        raise ValueError("use printable text")
    return line


def _not_blank(text: str) -> str:
    if not label_key(text):
        raise ValueError("type some printable text")
    return text


Line = Annotated[str, Field(max_length=100), AfterValidator(_one_line)]
Name = Annotated[Line, AfterValidator(_not_blank)]
Note = Annotated[str, Field(max_length=1000), AfterValidator(_one_line)]
