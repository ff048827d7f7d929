"""Modes `visits` and `whole-frame`."""

from datetime import timedelta

import numpy as np
import pytest

from daemon.stand_ins import Shot

SIZE = (1024, 768)


def moths(*places, side=40, **options):
    return Shot(
        np.array([[x, y, x + side, y + side] for x, y in places]).reshape(-1, 4), size=SIZE, **options
    )


def watch(trap, shots, seconds=4, **settings):
    with trap.switched_on(**settings) as live:
        for shot in shots:
            live.look_at(trap.capture(shot, timedelta(seconds=seconds)))
    return trap.total


@pytest.fixture
def sheet(trap):
    trap.settings["mode"] = "visits"
    return trap


def test_two_moths_that_walk_past_each_other_are_two_visits(sheet):
    assert watch(sheet, [moths((100 + 50 * n, 300), (700 - 50 * n, 360)) for n in range(12)]) == 2


def test_a_moth_that_flies_across_the_sheet_or_is_away_for_a_moment_is_one_visit(sheet):
    shots = [moths((100, 100))] * 2 + [moths((800, 600))] * 2 + [moths()] * 4 + [moths((400, 100))] * 2
    assert watch(sheet, shots) == 1


def test_a_moth_that_comes_back_after_the_gap_is_another_visit(sheet):
    assert watch(sheet, [moths((100, 100))] * 2 + [moths()] * 5 + [moths((100, 100))] * 2, seconds=20) == 2


@pytest.mark.parametrize("other", [{"side": 90}, {"ink": (250, 250, 250)}], ids=["larger", "paler"])
def test_a_moth_unlike_the_one_that_just_left_is_another_visit(sheet, other):
    assert watch(sheet, [moths((100, 100))] * 2 + [moths((800, 600), **other)] * 2) == 2


def test_what_flies_through_one_frame_is_no_visit(sheet):
    assert watch(sheet, [moths(), moths((100, 100)), moths(), moths((800, 600)), moths()]) == 0


def test_with_frames_far_apart_one_frame_is_a_visit_and_a_resting_moth_is_still_one(sheet):
    resting, missed = moths((500, 100)), moths(missed=[[500, 100, 540, 140]])
    assert watch(sheet, [resting, moths((500, 100), (100, 600)), resting, missed, resting], seconds=600) == 2


def test_a_visit_lasts_through_a_restart(sheet):
    watch(sheet, [moths((100, 100))] * 2)
    assert watch(sheet, [moths((150, 120))] * 2) == 1


def test_a_close_up_counts_an_insect_once_while_it_stays_and_moves(trap):
    empty = moths(label="debris")
    stay = [moths((300, 300), side=150)] * 2 + [moths((360, 300), side=150, label="unknown")]
    stay += [moths((420, 300), side=150)]
    assert watch(trap, [empty, *stay], mode="whole-frame") == 1
    assert watch(trap, stay[-1:] * 2, seconds=3600, mode="whole-frame") == 1
    assert watch(trap, [empty, stay[0]], seconds=100, mode="whole-frame") == 2
    assert {tuple(catch["box"]) for catch in trap.queued("catch")} == {(0, 0, *SIZE)}


def test_close_ups_of_other_scenes_are_other_insects_however_fast_they_come(trap):
    shots = [
        moths((0, 0), side=500),
        moths((500, 250), side=500),
        moths((500, 250), side=500, ink=(250,) * 3),
    ]
    assert watch(trap, shots, seconds=0, mode="whole-frame") == 3
