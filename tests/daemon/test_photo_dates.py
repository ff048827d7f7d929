"""Photos bring their own dates, and some are wrong."""

import os
import tempfile
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from daemon.stand_ins import START, ScriptedTrap, small
from daemon.test_properties import examples
from daemon.test_sources import photo
from trapwatch_edge.capture.order import in_capture_order

RULES = [{"label": "whitefly", "count": 10, "window": "7d"}]
ERRORS = [-19_800, -8000, -1600, -365, -40, 40, 365, 9000]  # days


@examples(60)
@given(st.lists(st.sampled_from([0] * 6 + ERRORS), min_size=1, max_size=6), st.booleans())
def test_no_sequence_of_dates_silences_an_alert_or_recounts_the_card(errors, stays_wrong):
    shots = [small(2, day=day + error) for day, error in enumerate(errors)]
    shots += [small(8 + 6 * day, day=len(errors) + day + errors[-1] * stays_wrong) for day in (0, 1)]
    with tempfile.TemporaryDirectory() as folder:
        trap = ScriptedTrap(Path(folder))
        for shot in shots:
            trap.run(shot, rules=RULES)
        assert (trap.total, len(trap.liners())) == (14, 1)
        assert [state for state, _ in trap.alerts()] == ["raised"]


@pytest.mark.parametrize(
    ("change", "words"),
    [({"has_own_date": False}, "modification time"), ({"time": START - timedelta(900)}, "does not fit")],
)
def test_a_doubtful_date_is_told_in_the_log_and_the_health_for_a_week(trap, caplog, change, words):
    trap.wait(timedelta(30))
    with trap.switched_on() as live:
        live.look_at(trap.frame(small(2, day=0)))
        assert live.state(0).health.date_warning is None
        live.look_at(replace(trap.frame(small(2, day=1)), name="IMG_7.jpg", **change))
        warning = live.state(0).health.date_warning
        assert words in warning and "IMG_7.jpg" in warning and warning in caplog.text
        for day in (2, 10):
            live.look_at(trap.frame(small(2, day=day)))
        assert live.state(0).health.date_warning is None


def test_a_cameras_numbering_orders_photos_whose_clock_was_reset(tmp_path):
    dates = ["2024:07:01", "2024:07:02", "2020:01:01", "2020:01:02"]
    paths = [
        photo(tmp_path / f"IMG_{n:04}.jpg", DateTimeOriginal=f"{day} 12:00:00") for n, day in enumerate(dates)
    ]
    assert [file.path for file in in_capture_order(paths[::-1], None)] == paths


def test_the_order_of_writing_places_a_photo_whose_name_has_the_wrong_year(tmp_path):
    names = ["2024-07-01", "2024-07-02", "2019-07-03", "2024-07-04", "2024-07-05"]
    paths = [photo(tmp_path / f"{name}.jpg") for name in names]
    for number, path in enumerate(paths):
        os.utime(path, (1.7e9 + number,) * 2)
    assert [file.path for file in in_capture_order(sorted(paths), None)] == paths
