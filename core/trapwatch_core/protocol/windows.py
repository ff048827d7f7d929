"""The spans of time that rules are written in."""

import re
from datetime import timedelta

_WINDOW_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_LONGEST_WINDOW = timedelta(days=3660)


def parse_window(text: str) -> timedelta:
    if match := re.fullmatch(r"(\d{1,7}(?:\.\d+)?) ?([smhdw])", text):
        window = timedelta(**{_WINDOW_UNITS[match[2]]: float(match[1])})
        if timedelta(0) < window <= _LONGEST_WINDOW:
            return window
    raise ValueError(f"expected a span such as '30m', '12h', '7d' or '2w', up to ten years; got {text!r}")
