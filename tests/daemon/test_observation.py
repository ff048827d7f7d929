"""Blind is not zero: what the trap says about the time that it watched."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest
from PIL import Image, ImageFilter

from daemon.stand_ins import START, ScriptedRecogniser, small
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.capture import frame_check
from trapwatch_edge.capture.region import Region

HOUR, MINUTE = timedelta(hours=1), timedelta(minutes=1)
DARK = {"colour": (9, 9, 2), "ink": (2, 2, 2)}


def why_blind(photo):
    return frame_check.why_blind(Region.of(photo))


def spans(trap, unit=HOUR):
    def since_start(text):
        return (datetime.fromisoformat(text.replace("Z", "+00:00")) - START) / unit

    return [(since_start(s["start"]), since_start(s["end"]), s["blind"]) for s in trap.queued("observation")]


def test_dark_frames_reduce_the_hours_observed_and_widen_the_next_catchs_interval(trap):
    trap.run(small(3), small(3), small(4, **DARK), small(4, **DARK), small(4))
    assert spans(trap) == [(1, 2, None), (2, 3, "too dark"), (3, 4, "too dark"), (4, 5, None)]
    assert trap.queued("catch")[-1]["arrived_after"] == "2024-06-01T02:00:00Z"


def test_a_frozen_frame_confirms_nothing(trap):
    with trap.switched_on() as live:
        first = trap.capture(small(3))
        live.look_at(first)
        assert live.look_at(replace(trap.capture(small(3)), load=first.load)) is None
        assert (trap.total, live.state(0).health.blind, live.snapshot().boxes) == (0, "frozen", [])
        assert live.look_at(trap.capture(small(3))) == {"whitefly": 3}


def test_quick_frames_make_one_span_and_a_power_cut_is_in_none(trap):
    for _ in range(2):
        with trap.switched_on() as live:
            for _ in range(4):
                live.look_at(trap.capture(small(1), 10 * MINUTE, expect_next=10 * MINUTE))
                live.tick()
        trap.wait(5 * HOUR)
    with trap.switched_on() as live:
        live.tick()
    assert spans(trap, MINUTE) == [(10, 40, None), (350, 380, None)]


@pytest.mark.parametrize(("mode", "expected"), [("sticky", [(0, 12, None)]), ("visits", [(0, 0, None)])])
def test_a_planned_night_is_observed_by_a_liner_but_not_by_a_light_trap(trap, mode, expected):
    with trap.switched_on(mode=mode) as live:
        for after in (0 * HOUR, 12 * HOUR):
            live.look_at(trap.capture(small(1), after, expect_next=12 * HOUR))
    assert spans(trap) == expected


def test_a_span_ends_where_the_camera_fails_or_the_model_changes(trap):
    with trap.switched_on() as live:
        for _ in range(2):
            live.look_at(trap.capture(small(1), MINUTE))
        trap.wait(MINUTE)
        live.miss(trap.wall, "camera hangs")
        live.look_at(trap.capture(small(1), MINUTE))
        live.swap(ScriptedRecogniser("second"))
        live.look_at(trap.capture(small(1), MINUTE))
        live.finish()
    assert spans(trap, MINUTE) == [(1, 2, None), (2, 3, "camera hangs"), (3, 4, None), (4, 5, None)]
    assert [span["model"] for span in trap.queued("observation")][-2:] == ["scripted", "second"]


def test_the_health_says_when_the_finder_is_unsure_of_a_frame(trap):
    with trap.switched_on() as live:
        for score, is_unsure in ((0.8, False), (0.42, True), (0.8, False)):
            live.look_at(trap.capture(small(12, scores=score)))
            assert live.state(0).health.is_unsure == is_unsure


def test_a_capture_that_failed_is_not_the_last_frame(trap):
    with trap.switched_on() as live:
        live.look_at(trap.capture(small(1), MINUTE))
        trap.wait(HOUR)
        live.miss(trap.wall, "camera hangs")
        assert live.state(0).health.last_frame == START + MINUTE


@pytest.mark.parametrize(
    "name", ["cards-spohf/train/IMG_0203.jpg", "cards-stickypi/train/15e612cd.2020-07-09_04-40-18.jpg"]
)
def test_a_real_frame_is_blind_when_out_of_focus_or_smeared_but_not_when_a_little_soft(data, name):
    image = Image.fromarray(Photo.open(data / name).pixels())
    blurs = ImageFilter.GaussianBlur(1.5), ImageFilter.GaussianBlur(6), ImageFilter.BoxBlur((14, 0))
    verdicts = [why_blind(Photo.from_array(np.asarray(image.filter(blur)))) for blur in blurs]
    assert verdicts == [None, "blurred", "blurred"]


def test_real_frames_are_blind_only_when_washed_out_or_dark(data):
    sticky = [Photo.open(path) for path in sorted((data / "sequences" / "sticky-card").iterdir())]
    assert [why_blind(frame) for frame in sticky] == ["washed out", None, "washed out", None]
    assert why_blind(Photo.from_array(sticky[1].pixels(2) // 8)) == "too dark"
    assert why_blind(Photo.from_array(sticky[1].pixels(2) // 2)) is None
    for name in (
        "sequences/empty-light-trap.jpg",
        "cards-4tu/train/1024.jpg",
        "cards-spohf/train/IMG_0267.jpg",
    ):
        assert why_blind(Photo.open(data / name)) is None
