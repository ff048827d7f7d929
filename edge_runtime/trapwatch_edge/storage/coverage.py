"""When the trap could see, and when it could not. Each frame speaks for the time since the one before."""

from datetime import datetime, timedelta
from typing import ClassVar

from pydantic import BaseModel

from trapwatch_core.protocol.messages import Observation
from trapwatch_edge.storage.outbox import Outbox

_SPAN = timedelta(hours=1)  # a span is sent once it is this long
_LATE = timedelta(minutes=2)


class Coverage(BaseModel):
    key: ClassVar[str] = "coverage"

    last_frame: datetime | None = None
    expect_next: timedelta | None = None
    last_seen: datetime | None = None  # the latest frame in which it could see: the time of the rules
    blind: str | None = None  # in the last frame
    blind_since: datetime | None = None
    model: str = ""
    span_start: datetime | None = None  # from here to `span_end` has yet to be sent
    span_end: datetime | None = None
    is_after_gap: bool = False  # then that span is sent even if it is one frame long
    gap: timedelta | None = None  # between the last two frames
    sent_until: float = 0  # in seconds, since a jump of the clock must not move it: that cannot be unsent

    def add(self, time: datetime, blind: str | None, model: str, longest_gap: timedelta, out: Outbox) -> None:
        """A gap that was not planned, or is longer than `longest_gap`, was not observed."""
        if self.expect_next is not None:
            longest_gap = min(longest_gap, 1.5 * self.expect_next + _LATE)
        is_gap = self.span_end is None or time - self.span_end > longest_gap
        if is_gap or (blind, model) != (self.blind, self.model):
            self.send(out)
        if is_gap:
            self.span_start, self.is_after_gap = time, True
        self.span_end = max(time, self.span_end or time)
        self.blind, self.model = blind, model
        if blind:
            self.blind_since = self.blind_since or time
        else:
            self.blind_since, self.last_seen = None, time
        self.send_if_due(time, out)

    def disregard_after(self, time: datetime, out: Outbox) -> None:
        """Forget dates that are far ahead of this frame, which would silence the spans until then."""
        limit = time + timedelta(days=1)
        if self.span_end and self.span_end > limit:
            self.send(out)
            self.span_start = self.span_end = None
        if self.last_seen and self.last_seen > limit:
            self.last_seen = None
        if self.sent_until > limit.timestamp():
            self.sent_until = 0

    def send_if_due(self, now: datetime, out: Outbox) -> None:
        if self.span_start and now - self.span_start >= _SPAN:
            self.send(out)

    def send(self, out: Outbox) -> None:
        if self.span_start and self.span_end:
            start = max(self.span_start, datetime.fromtimestamp(self.sent_until, self.span_start.tzinfo))
            if start < self.span_end or (start == self.span_end and self.is_after_gap and not self.blind):
                fields = {"start": start, "end": self.span_end, "blind": self.blind, "model": self.model}
                out.add(Observation, self.span_end, **fields)
                self.sent_until = self.span_end.timestamp()
            self.span_start, self.is_after_gap = self.span_end, False
