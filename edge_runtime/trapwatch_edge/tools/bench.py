"""Times a bundle on this device, stage by stage, from a photo's bytes to its named insects."""

import io
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice, pairwise
from pathlib import Path

import numpy as np
from PIL import Image

from trapwatch_core.vision.boxes import Found, areas, intersection
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.inference.recogniser import Recogniser
from trapwatch_edge.tools.demo.simulated_camera import SimulatedCamera
from trapwatch_edge.tools.power import PowerMeter

STAGES = ("decode", "find", "name", "total")
Seen = tuple[Found, list[str]]  # in one photo, with the labels


@dataclass(frozen=True)
class Timing:
    backend: str
    frames: int
    insects_per_frame: float
    milliseconds: dict[str, dict[str, float]]  # by stage: the median and the p99
    frames_per_second: float
    peak_memory_mb: float
    watts: float | None
    joules_per_frame: float | None


def drawn_card() -> dict[str, bytes]:
    """For those who have no photo at hand."""
    *_, last = SimulatedCamera(seconds_per_frame=0).frames()
    jpeg = io.BytesIO()
    Image.fromarray(last.load().pixels()).save(jpeg, "JPEG", quality=90)
    return {"a drawn card": jpeg.getvalue()}


def measure(recogniser: Recogniser, photos: Mapping[str, bytes], frames: int) -> tuple[Timing, list[Seen]]:
    """Each photo is seen once to warm up. Then they take turns, for at least `frames` frames."""
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of memory so far
    seen = [_run(recogniser, name, data)[1] for name, data in photos.items()]
    turns = islice(cycle(photos.items()), max(frames, len(photos)))
    with PowerMeter() as meter:
        seconds = np.array([_run(recogniser, name, data)[0] for name, data in turns])
    (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    per_frame, watts = float(seconds[:, -1].mean()), meter.mean_watts
    timing = Timing(
        backend=recogniser.backend_name,
        frames=len(seconds),
        insects_per_frame=round(sum(len(found) for found, _ in seen) / len(seen), 1),
        milliseconds={
            stage: {"median": round(float(np.median(ms)), 2), "p99": round(float(np.percentile(ms, 99)), 2)}
            for stage, ms in zip(STAGES, seconds.T * 1000, strict=True)
        },
        frames_per_second=round(1 / per_frame, 2),
        peak_memory_mb=round(int(peak_kib) * 1024 / 1e6, 1),
        watts=watts and round(watts, 2),
        joules_per_frame=watts and round(watts * per_frame, 3),
    )
    return timing, seen


def _run(recogniser: Recogniser, name: str, data: bytes) -> tuple[list[float], Seen]:
    """The seconds of each stage, and the result."""
    marks = [time.perf_counter()]
    photo = Photo.from_bytes(data, name)
    photo.pixels(recogniser.search_shrink(photo))
    marks.append(time.perf_counter())
    found = recogniser.find(photo)
    marks.append(time.perf_counter())
    labels = [naming.label for naming in recogniser.name(photo, found)]
    marks.append(time.perf_counter())
    return [*(end - start for start, end in pairwise(marks)), marks[-1] - marks[0]], (found, labels)


def agreement(these: Sequence[Seen], those: Sequence[Seen]) -> float | None:
    """Of the insects that either finds, the share that both find in one place and give one label."""
    alike = either = 0
    for (ours, our_labels), (theirs, their_labels) in zip(these, those, strict=True):
        free = np.ones(len(theirs), bool)
        for box, label in zip(ours.boxes, our_labels, strict=True):
            shared = intersection(box, theirs.boxes)
            overlap = free * shared / (areas(box) + areas(theirs.boxes) - shared)
            if overlap.max(initial=0) >= 0.5:
                free[best := int(overlap.argmax())] = False
                alike += label == their_labels[best]
        either += len(ours) + int(free.sum())
    return alike / either if either else None
