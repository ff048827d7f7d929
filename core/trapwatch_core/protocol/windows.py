"""The spans of time that rules are written in."""

import re
from datetime import datetime, timedelta

_WINDOW_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_LONGEST_WINDOW = timedelta(days=3660)
_MOST_EARLY = timedelta(hours=12)


def parse_window(text: str) -> timedelta:
    if match := re.fullmatch(r"(\d{1,7}(?:\.\d+)?) ?([smhdw])", text):
        window = timedelta(**{_WINDOW_UNITS[match[2]]: float(match[1])})
        if timedelta(0) < window <= _LONGEST_WINDOW:
            return window
    raise ValueError(f"expected a span such as '30m', '12h', '7d' or '2w', up to ten years; got {text!r}")


def slack_of(window: timedelta) -> timedelta:
    """A photo this soon after a window's start adds nothing to it, if it mostly shows the time before.

    Otherwise a weekly photo that is an hour early would put two weeks of catches into one.
    """
    return min(window / 12, _MOST_EARLY)


def is_in_window(time: datetime, arrived_after: datetime | None, window: timedelta, end: datetime) -> bool:
    """Whether a catch counts toward a rule. The ledger asks the same in SQL."""
    start = end - window
    if start < time <= start + slack_of(window):
        return arrived_after is not None and time - start >= start - arrived_after
    return start < time <= end
