import base64
from dataclasses import replace
from datetime import timedelta
from itertools import product

import numpy as np
import pytest

from daemon.stand_ins import HEIGHT, START, WIDTH, ScriptedRecogniser, Shot, jittered, moved, scatter, small
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.protocol.messages import MAX_PAYLOAD_BYTES, LabelledBox
from trapwatch_core.vision.boxes import centres
from trapwatch_core.vision.photos import Photo
from trapwatch_edge.capture.region import Region
from trapwatch_edge.mqtt.snapshots import snapshot_of

NOTHING = np.zeros((0, 4))


def test_the_same_insects_in_many_frames_are_counted_once_and_named_only_until_settled(trap):
    card, random = scatter(40), np.random.default_rng(0)
    trap.run(*(jittered(card, random) for _ in range(6)))
    named = trap.recogniser.boxes_named
    trap.run(*(jittered(card, random) for _ in range(6)))
    assert (trap.total, trap.recogniser.boxes_named) == (40, named)
    assert (trap.liners(), trap.revisions()) == ([(1, "first")], [])


def test_arrivals_are_counted_with_their_interval_up_to_the_last_frame(trap):
    card = scatter(4)
    trap.run(Shot(card[:2], day=0), Shot(card[:2], day=1), Shot(card[:3], day=2), Shot(card, day=3))
    assert [(catch["arrived_after"], catch["time"]) for catch in trap.queued("catch")] == [
        (None, "2024-06-01T00:00:00Z"),
        (None, "2024-06-01T00:00:00Z"),
        ("2024-06-02T00:00:00Z", "2024-06-03T00:00:00Z"),
        ("2024-06-03T00:00:00Z", "2024-06-04T00:00:00Z"),
    ]


@pytest.mark.parametrize("count", [1, 2, 5, 60, 1500])
def test_shake_jitter_misses_and_restarts_change_no_count(trap, count):
    card, random = scatter(count, seed=count, sizes=(14, 26)), np.random.default_rng(1)
    for step in range(1, 11):
        there = card[: -(-count * step // 8)]
        is_seen = (random.random(len(there)) > 0.1) | (step in (1, 9))
        shot = jittered(moved(there, complex(*random.uniform(-15, 15, 2)), random.uniform(-0.7, 0.7)), random)
        trap.run(replace(shot, boxes=shot.boxes[is_seen]))
    assert trap.total == pytest.approx(count, rel=0.005)
    assert len(trap.liners()) == 1


MOTIONS = [
    {"shift": 260 - 140j},
    {"degrees": 7},
    {"degrees": 180},
    {"zoom": 0.8, "degrees": -20},
    {"tilt": 0.04},
]


@pytest.mark.parametrize(("count", "motion"), [*product([6, 80], MOTIONS), (1500, MOTIONS[3])], ids=str)
def test_a_card_that_was_moved_is_still_the_same_card(trap, count, motion):
    card, random = scatter(count + 2, seed=3, sizes=(15, 22)), np.random.default_rng(2)
    trap.run(jittered(card[:count], random), jittered(after := moved(card, **motion), random))
    arrivals_in_view = ((centres(after[count:]) > 0) & (centres(after[count:]) < (WIDTH, HEIGHT))).all(axis=1)
    assert arrivals_in_view.any() and trap.total == count + arrivals_in_view.sum()


def test_a_change_of_resolution_is_not_a_change_of_card(trap):
    card = scatter(20)
    trap.run(card, Shot(2 * card, size=(2 * WIDTH, 2 * HEIGHT)), card)
    assert trap.total == 20


def test_a_swarm_on_a_nearly_empty_card_that_also_shook(trap):
    card = scatter(300)
    trap.run(card[:5], moved(card, 25 + 10j))
    assert (trap.total, len(trap.liners())) == (300, 1)


@pytest.mark.parametrize(("old", "new"), [(5, 5), (80, 3), (8, 200), (100, 100), (1500, 1500)])
def test_another_card_is_another_liner_and_is_counted_in_full(trap, old, new):
    second = scatter(new, seed=2, sizes=(15, 25))
    trap.run(scatter(old, seed=1, sizes=(15, 25)), second, second)
    assert trap.total == old + new
    assert trap.liners() == [(1, "first"), (2, "changed")]


def test_print_that_two_cards_share_does_not_make_them_one(trap):
    print_marks, scores = scatter(60, seed=9), [0.8] * 20 + [0.3] * 60
    trap.run(*(Shot(np.vstack([scatter(20, seed), print_marks]), scores) for seed in (1, 2)))
    assert (trap.total, len(trap.liners())) == (40, 2)


def test_a_liner_that_comes_back_is_not_counted_again(trap):
    card, other = scatter(31, seed=1), scatter(10, seed=2)
    trap.run(card[:30], other, other, moved(card, 40j, 2))
    assert trap.total == 41
    assert trap.liners() == [(1, "first"), (2, "changed"), (1, "returned")]


@pytest.mark.parametrize("insects", [0, 1, 3, 10])
def test_early_photos_of_a_liner_that_come_late_count_nothing_again(trap, insects):
    card = scatter(41)
    trap.run(Shot(card[:40], day=5), Shot(card[:40], day=6))
    trap.run(Shot(card[:insects], day=1), Shot(card[:insects], day=2))
    trap.run(Shot(card, day=7))
    assert (trap.total, trap.liners()) == (41, [(1, "first")])


def test_another_card_is_counted_even_if_the_cameras_clock_went_back(trap):
    old, new = scatter(40, seed=1), scatter(2, seed=2)
    trap.run(Shot(old, day=5), Shot(old, day=6), Shot(new, day=1), Shot(new, day=2))
    assert (trap.total, len(trap.liners())) == (42, 2)


def test_an_arrival_seen_alone_through_fog_is_counted_once(trap):
    card = scatter(31)
    trap.run(card[:30], card[30:], card, card)
    assert trap.total == 31


@pytest.mark.parametrize(
    "gap",
    [
        Shot(scatter(9, seed=5), colour=(12, 10, 2), day=1),
        Shot(scatter(9, seed=5), colour=(200, 225, 130), ink=(195, 220, 125), day=1),
        Shot(NOTHING, colour=(60, 90, 50), day=1),
    ],
    ids=["dark", "washed out", "covered"],
)
def test_a_blind_frame_adds_nothing_and_is_not_an_observation(trap, gap):
    card = scatter(21)
    outcome = trap.run(Shot(card[:20], day=0), gap, Shot(card, day=2))
    assert (trap.total, outcome.blind, outcome.exit_code, len(trap.liners())) == (21, 1, 0, 1)
    assert trap.queued("catch")[-1]["arrived_after"] == "2024-06-01T00:00:00Z"


def test_an_insect_missed_for_a_long_time_is_still_known(trap):
    card = scatter(10)
    hidden = (Shot(moved(card[3:], 2 * step), missed=moved(card[:3], 2 * step)) for step in range(35))
    trap.run(card, card, *hidden, moved(card, 70))
    assert trap.total == 10


def test_scores_that_flicker_around_the_threshold_do_not_creep_into_the_count(trap):
    card, random = scatter(60), np.random.default_rng(0)
    shots = [Shot(card, np.r_[[0.8] * 20, random.normal(0.3, 0.08, 40)]) for _ in range(50)]
    trap.run(*shots[:18])
    settled = trap.total
    trap.run(*shots[18:])
    assert settled == trap.total == 20


@pytest.mark.parametrize("later_scores", [[0.8], [0.55] * 4])
def test_a_faint_insect_is_counted_once_it_is_clear(trap, later_scores):
    card = scatter(5)
    trap.run(*(Shot(card, [0.8] * 4 + [score]) for score in [0.3, *later_scores]))
    assert trap.total == 5


def test_what_a_poor_first_frame_left_faint_is_counted_in_the_first_good_one(trap):
    card = scatter(30)
    trap.run(Shot(card, [0.45] * 5 + [0.25] * 25, ink=(170, 150, 10)), Shot(card, [0.7] * 5 + [0.45] * 25))
    assert trap.total == 30


def test_what_a_murky_frame_shows_is_counted_only_if_it_stays(trap):
    card = scatter(36)
    trap.run(card[:30], Shot(card, [0.3] * 30 + [0.5] * 6), Shot(card[:31], [0.8] * 30 + [0.45]))
    assert trap.total == 31


def test_an_insect_that_lands_against_another_is_counted(trap):
    card = [*scatter(5), [50, 50, 70, 70]]
    trap.run(card, [*card, [64, 52, 84, 72]])
    assert trap.total == 7


def test_neighbours_boxed_now_apart_and_now_as_one(trap):
    card, row = list(scatter(5)), [[20 + 20 * n, 50, 40 + 20 * n, 70] for n in range(4)]
    trap.run(card + row, [*card, [20, 45, 100, 75]], [*card, [20, 50, 60, 70], *row[2:]], card + row)
    assert trap.total == 9


def test_a_large_insect_boxed_in_parts(trap):
    card, whole, wing = list(scatter(5)), [0, 0, 90, 90], [5, 5, 30, 30]
    found = [whole], [whole, wing], [wing], [wing], [whole]
    trap.run(*(Shot(card + boxes, drawn=[*card, whole]) for boxes in found))
    assert trap.total == 6


def test_a_second_looser_box_around_a_counted_insect(trap):
    card = [*scatter(5), [20, 20, 70, 70]]
    trap.run(card, [*card, [5, 5, 85, 85]], card)
    assert trap.total == 6


def test_an_insect_that_slides_in_the_glue(trap):
    card = list(scatter(8))
    trap.run(*([*card, [20 + 25 * step, 50, 40 + 25 * step, 70]] for step in range(5)))
    assert trap.total == 9


def test_debris_is_never_counted(trap):
    card = scatter(8)
    trap.run(Shot(card[:5], label="debris"), Shot(card[:5], label="debris"), card, card)
    assert (trap.total, len(trap.queued("catch"))) == (3, 3)


def test_an_insect_once_taken_for_debris_is_still_counted(trap):
    card = scatter(5)
    trap.run(Shot(card, renamed="debris"), card, card)
    assert trap.total == 5


def test_in_mode_cards_each_frame_counts_in_full(trap):
    card = scatter(7)
    trap.run(card, card, mode="cards")
    catches = trap.queued("catch")
    assert [catch["liner"] for catch in catches] == [1] * 7 + [2] * 7
    assert {catch["arrived_after"] for catch in catches} == {None}


def test_min_score_replaces_the_threshold_of_the_model(trap):
    trap.run(Shot(scatter(3), [0.9, 0.7, 0.5]), min_score=0.6)
    assert trap.total == 2


@pytest.mark.parametrize("insects", [0, 1, 20])
def test_what_passes_by_is_not_counted(trap, insects):
    card = scatter(insects + 4)
    there = card[:insects]
    trap.run(there, there, card, there)
    assert (trap.total, trap.liners()) == (insects, [(1, "first")])


def test_a_passer_by_on_a_speck_of_dirt_is_not_confirmed_by_the_dirt(trap):
    card = scatter(6)
    trap.run(*(Shot(card, [0.8] * 5 + [score]) for score in (0.25, 0.9, 0.25, 0.25)))
    assert trap.total == 5


def test_a_catch_waits_for_its_second_frame_through_a_power_cut(trap):
    card = scatter(3)
    with trap.switched_on() as live:
        assert live.look_at(trap.capture(card)) == {}
    assert trap.total == 0
    with trap.switched_on() as live:
        assert live.look_at(trap.capture(card)) == {"whitefly": 3}
    assert {catch["time"] for catch in trap.queued("catch")} == {"2024-06-01T00:10:00Z"}


def test_the_last_arrivals_on_a_liner_are_counted_when_it_is_changed(trap):
    old, new = scatter(12, seed=1), scatter(4, seed=2)
    trap.run(Shot(old[:9], day=0), Shot(old, day=1), Shot(new, day=2), Shot(new, day=3))
    catches = [(catch["liner"], catch["arrived_after"]) for catch in trap.queued("catch")]
    assert catches == [(1, None)] * 9 + [(1, "2024-06-01T00:00:00Z")] * 3 + [(2, "2024-06-02T00:00:00Z")] * 4


@pytest.mark.parametrize("insects", [1, 2, 30])
def test_a_clean_liner_is_a_change_and_is_not_blind(trap, insects):
    card = scatter(insects)
    outcome = trap.run(card, card, *(Shot(NOTHING, day=day) for day in (1, 2, 3)))
    assert (trap.total, outcome.blind, trap.liners()) == (insects, 0, [(1, "first"), (2, "changed")])


def test_a_leaf_with_spots_is_no_liner(trap):
    card = scatter(20)
    leaves = (Shot(scatter(2, seed), colour=(60, 120, 50)) for seed in (5, 6, 7))
    trap.run(card, card, *leaves, card)
    assert (trap.total, trap.liners()) == (20, [(1, "first")])


def test_a_liner_whose_insects_the_finder_cannot_make_out_is_blind_and_stays(trap):
    card = scatter(20)
    outcome = trap.run(card, card, *[Shot(NOTHING, missed=card)] * 3, card)
    assert (trap.total, outcome.blind, trap.liners()) == (20, 3, [(1, "first")])


@pytest.mark.parametrize("insects", [1, 2])
def test_a_bump_with_only_one_or_two_insects(trap, insects):
    card = scatter(insects, seed=4, sizes=(30, 40))
    bumped = moved(card, 120 - 60j, degrees=3)
    trap.run(card, card, bumped, bumped)
    assert (trap.total, len(trap.liners())) == (insects, 1)


def test_an_arrival_that_the_finder_misses_at_first_is_counted(trap):
    card = scatter(6)
    overlooked = (Shot(card[:5], missed=card[5:], day=day) for day in (2, 3))
    trap.run(Shot(card[:5], day=0), Shot(card[:5], day=1), *overlooked, Shot(card, 0.5, day=4))
    assert trap.total == 6


def test_an_insect_that_was_there_from_the_start_is_of_unknown_age_however_late_it_is_found(trap):
    card = scatter(6)
    trap.run(Shot(card[:5], missed=card[5:]), card, card)
    assert [catch["arrived_after"] for catch in trap.queued("catch")] == [None] * 6


def test_old_dirt_is_not_counted_for_scoring_well_once_but_an_insect_on_it_is(trap):
    card, speck, fly = list(scatter(5)), [500, 40, 514, 54], [492, 34, 522, 62]
    scores = [0.8] * 5
    trap.run(
        *[Shot([*card, speck], [*scores, 0.2])] * 10,
        *[Shot([*card, speck], [*scores, 0.55])] * 3,
    )
    assert trap.total == 5
    trap.run(*[Shot([*card, fly], [*scores, 0.55])] * 3)
    assert trap.total == 6


def test_another_model_counts_nothing_again_but_does_count_what_only_it_can_see(trap):
    card = scatter(21)
    with trap.switched_on() as live:
        for _ in range(10):
            live.look_at(trap.capture(Shot(card[:20], [0.6] * 15 + [0.3] * 5, missed=card[20:])))
        live.swap(ScriptedRecogniser("second"))
        for _ in range(4):
            live.look_at(trap.capture(Shot(card, [0.8] * 15 + [0.45] * 5 + [0.9])))
        assert live.state(0).totals == {"whitefly": 16}
    assert (trap.queued("catch")[-1]["model"], trap.queued("catch")[-1]["arrived_after"]) == ("second", None)


def test_a_model_that_lacks_a_label_of_the_rules_is_refused(trap):
    with trap.switched_on(rules=[{"label": "thrips", "count": 1, "window": "1d"}]) as live:
        with pytest.raises(TrapwatchError, match="no label 'thrips'"):
            live.swap(ScriptedRecogniser("second", {"whitefly": "pest"}))
        assert live.state(0).model == "scripted"


@pytest.mark.parametrize("mode", ["sticky", "visits", "cards"])
def test_only_the_region_is_counted_and_boxes_are_in_the_frame(trap, mode):
    inside, outside = [1300, 900, 1330, 930], [300, 900, 330, 930]
    trap.run([inside, outside], region=[0.5, 0.25, 1, 1], mode=mode)
    assert [catch["box"] for catch in trap.queued("catch")] == [inside]


def test_a_snapshot_has_the_insects_where_they_are_now(trap):
    card = scatter(4).round()
    with trap.switched_on() as live:
        assert live.snapshot() is None
        for shot in (*[card[:3]] * 6, Shot(card + 100, label="Macrolophus")):
            live.look_at(trap.capture(shot))
        snapshot = live.snapshot()
    assert np.array([box.box for box in snapshot.boxes]) == pytest.approx(card + 100, abs=1)
    assert [box.role for box in snapshot.boxes] == ["pest"] * 3 + ["beneficial"]
    assert Photo.from_bytes(base64.b64decode(snapshot.image), "snapshot").width < snapshot.width == WIDTH


def test_a_snapshot_shows_nothing_outside_the_region(trap):
    with trap.switched_on(region=[0.5, 0.25, 1, 1]) as live:
        live.look_at(trap.capture(scatter(20)))
        pixels = Photo.from_bytes(base64.b64decode(live.snapshot().image), "snapshot").pixels()
    height, width = pixels.shape[:2]
    assert max(pixels[: height // 4 - 16].max(), pixels[:, : width // 2 - 16].max()) < 8
    assert pixels[height // 4 :, width // 2 :, 0].mean() > 200


def test_a_snapshot_of_noise_and_thousands_of_boxes_fits_in_a_message():
    noise = Photo.from_array(np.random.default_rng(0).integers(0, 256, (800, 800, 3), np.uint8))
    boxes = [LabelledBox(box=(1000, 1000, 1100, 1100), label="other insect", role="other")] * 6000
    pest = LabelledBox(box=(1, 2, 3, 4), label="whitefly", role="pest")
    snapshot = snapshot_of("t1", START, Region.of(noise), [*boxes, pest])
    assert len(snapshot.to_json()) <= MAX_PAYLOAD_BYTES
    assert pest in snapshot.boxes and len(snapshot.boxes) > 2000


def test_a_clean_liner_with_the_same_print_is_a_change(trap):
    card = scatter(50)
    full = Shot(card, [0.25] * 30 + [0.8] * 20)
    trap.run(full, full, *(Shot(card[:30], 0.25, day=day) for day in (1, 2, 3)))
    assert (trap.total, trap.liners()) == (20, [(1, "first"), (2, "changed")])


@pytest.mark.parametrize("mode", ["sticky", "visits"])
def test_two_passers_by_on_one_spot_do_not_confirm_each_other(trap, mode):
    with trap.switched_on(mode=mode) as live:
        for insects in [3, 3, 4, *[3] * 15, 4, 3]:
            live.look_at(trap.capture(small(insects), timedelta(seconds=4)))
    assert (trap.total, trap.revisions()) == (3, [])


def test_a_card_with_dirt_where_the_last_one_had_insects_is_another_liner(trap):
    old, new = scatter(30, seed=1), scatter(8, seed=2)
    hairs = np.tile(centres(old), 2) + np.array([-20, -2, 20, 2])
    trap.run(old, old, *[Shot(new, missed=hairs)] * 2)
    assert (trap.total, len(trap.liners())) == (38, 2)


def test_a_few_insects_that_fit_the_old_pattern_by_chance_do_not_hide_a_change(trap):
    old = scatter(150, seed=1, sizes=(30, 40))
    new = np.vstack([moved(old[:4], 70 + 30j), scatter(4, seed=2, sizes=(30, 40))])
    trap.run(old, old, new, new)
    assert (trap.total, len(trap.liners())) == (158, 2)
