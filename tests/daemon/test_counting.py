import numpy as np
import pytest

from daemon.stand_ins import HEIGHT, WIDTH, Shot, jittered, moved, scatter

NOTHING = np.zeros((0, 4))


def liners(trap):
    return [(message["liner"], message["reason"]) for message in trap.queued("liner")]


def test_the_same_insects_in_ten_frames_are_counted_and_named_once(trap):
    card, random = scatter(40), np.random.default_rng(0)
    trap.run(*(jittered(card, random) for _ in range(10)))
    assert trap.total == trap.recogniser.boxes_named == 40
    assert liners(trap) == [(1, "first")]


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
        seen = there[(random.random(len(there)) > 0.1) | (step in (1, 9))]
        shake = complex(*random.uniform(-15, 15, 2))
        trap.run(jittered(moved(seen, shake, random.uniform(-0.7, 0.7)), random))
    assert trap.total == pytest.approx(count, rel=0.005)
    assert len(liners(trap)) == 1


@pytest.mark.parametrize("count", [6, 80, 1500])
@pytest.mark.parametrize(
    "motion",
    [{"shift": 260 - 140j}, {"degrees": 7}, {"degrees": 180}, {"zoom": 0.8, "degrees": -20}, {"tilt": 0.04}],
    ids=str,
)
def test_a_card_that_was_moved_is_still_the_same_card(trap, count, motion):
    card, random = scatter(count + 2, seed=3, sizes=(15, 22)), np.random.default_rng(2)
    trap.run(jittered(card[:count], random), jittered(moved(card, **motion), random))
    assert trap.total == count + 2


def test_a_change_of_resolution_is_not_a_change_of_card(trap):
    card = scatter(20)
    trap.run(card, Shot(2 * card, size=(2 * WIDTH, 2 * HEIGHT)), card)
    assert trap.total == 20


def test_a_swarm_on_a_nearly_empty_card_that_also_shook(trap):
    card = scatter(300)
    trap.run(card[:5], moved(card, 25 + 10j))
    assert (trap.total, len(liners(trap))) == (300, 1)


@pytest.mark.parametrize(("old", "new"), [(5, 5), (80, 3), (8, 200), (100, 100), (1500, 40), (1500, 1500)])
def test_another_card_is_another_liner_and_is_counted_in_full(trap, old, new):
    second = scatter(new, seed=2, sizes=(15, 25))
    trap.run(scatter(old, seed=1, sizes=(15, 25)), second, second)
    assert trap.total == old + new
    assert liners(trap) == [(1, "first"), (2, "changed")]


def test_print_that_two_cards_share_does_not_make_them_one(trap):
    print_marks, scores = scatter(60, seed=9), [0.8] * 20 + [0.3] * 60
    trap.run(*(Shot(np.vstack([scatter(20, seed), print_marks]), scores) for seed in (1, 2)))
    assert (trap.total, len(liners(trap))) == (40, 2)


def test_a_liner_that_comes_back_is_not_counted_again(trap):
    card, other = scatter(31, seed=1), scatter(10, seed=2)
    trap.run(card[:30], other, other, moved(card, 40j, 2))
    assert trap.total == 41
    assert liners(trap) == [(1, "first"), (2, "changed"), (1, "returned")]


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
    assert (trap.total, outcome.blind, outcome.exit_code, len(liners(trap))) == (21, 1, 0, 1)
    assert trap.queued("catch")[-1]["arrived_after"] == "2024-06-01T00:00:00Z"


def test_an_insect_missed_for_a_long_time_is_still_known(trap):
    card = scatter(10)
    trap.run(card, *(moved(card[3:], 2 * step) for step in range(50)), moved(card, 100))
    assert trap.total == 10


def test_scores_that_flicker_around_the_threshold_do_not_creep_into_the_count(trap):
    card, random = scatter(60), np.random.default_rng(0)
    shots = [Shot(card, np.r_[[0.8] * 20, random.normal(0.3, 0.08, 40)]) for _ in range(50)]
    trap.run(*shots[:18], full_look_every=1)
    settled = trap.total
    trap.run(*shots[18:], full_look_every=1)
    ever_over = (np.max([shot.scores for shot in shots], axis=0) >= 0.45).sum()
    assert 20 <= settled == trap.total < ever_over - 5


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
    trap.run([*card, whole], [*card, whole, wing], [*card, wing], [*card, wing], [*card, whole])
    assert trap.total == 6


def test_a_second_looser_box_around_a_counted_insect(trap):
    card = [*scatter(5), [20, 20, 70, 70]]
    trap.run(card, [*card, [5, 5, 85, 85]], card)
    assert trap.total == 6


def test_an_insect_that_slides_in_the_glue(trap):
    card = list(scatter(8))
    trap.run(*([*card, [20 + 25 * step, 50, 40 + 25 * step, 70]] for step in range(5)))
    assert trap.total == 9


def test_debris_is_named_twice_and_never_counted(trap):
    card = scatter(8)
    trap.run(Shot(card[:5], label="debris"), Shot(card[:5], label="debris"), card, card)
    assert (trap.total, trap.recogniser.boxes_named) == (3, 13)


def test_an_insect_once_taken_for_debris_is_still_counted(trap):
    card = scatter(5)
    trap.run(Shot(card, label="debris"), card, card)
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
