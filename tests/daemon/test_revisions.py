"""The trap changes its mind, and its totals and alerts follow."""

from datetime import timedelta

import pytest

from daemon.stand_ins import SMALL, Shot, scatter, small
from trapwatch_core.protocol.messages import Correct

DUSK = {"colour": (70, 62, 3), "ink": (15, 12, 3)}


def show(trap, live, *shots, **timing):
    for shot in shots:
        live.look_at(trap.capture(shot, **timing))


def test_what_is_unknown_at_dusk_is_named_by_daylight_and_alerts(trap):
    trap.run(*[small(3, renamed="unknown", **DUSK)] * 8)
    assert (trap.total, trap.alerts()) == (3, [])
    trap.run(small(3), small(3))
    assert (trap.revisions(), trap.alerts()) == ([("relabelled", "whitefly")] * 3, [("raised", 3)])


def test_one_odd_answer_of_the_classifier_changes_no_label(trap):
    trap.run(small(3), small(3), small(3, renamed="thrips"), small(3), small(3, renamed="thrips"), small(3))
    assert (trap.total, trap.revisions()) == (3, [])


def test_what_rests_for_a_while_and_leaves_is_taken_back_and_its_alert_cleared(trap):
    rules = [{"label": "whitefly", "count": 4, "window": "7d"}]
    trap.run(small(3), *[small(4)] * 3, *[small(3)] * 3, rules=rules)
    assert (trap.total, trap.revisions()) == (3, [("gone", "debris")])
    assert trap.alerts() == [("raised", 4), ("cleared", 3)]


def test_what_was_only_out_of_sight_counts_again_as_the_same_catch(trap):
    trap.run(*[small(4)] * 2, *[small(3)] * 3, *[small(4)] * 2)
    assert (trap.total, len(trap.queued("catch"))) == (4, 4)
    assert trap.revisions() == [("gone", "debris"), ("back", "whitefly")]


def test_a_catch_that_was_there_for_days_stays_when_it_rots_away(trap):
    trap.run(*(small(4 if day < 3 else 3, day=day) for day in range(12)))
    assert (trap.total, trap.revisions()) == (4, [])


def test_a_visitor_in_one_burst_of_frames_is_never_published(trap):
    with trap.switched_on() as live:
        show(trap, live, small(3), small(3))
        show(trap, live, *[small(4)] * 5, after=timedelta(seconds=3))
        show(trap, live, small(3))
        live.finish()
    assert len(trap.queued("catch")) == 3


def test_catches_on_a_new_liner_that_proves_to_be_the_old_one_are_not_counted_twice(trap):
    card = scatter(24)
    trap.run(card[:12], card[:12], card[12:16], card[12:16], card[:16], card[:16])
    assert trap.liners() == [(1, "first"), (2, "changed"), (1, "returned")]
    with trap.switched_on() as live:
        assert live.state(0).on_liner == live.state(0).totals == {"whitefly": 16}


def test_a_persons_label_is_never_overridden_and_outranks_the_traps_versions(trap):
    with trap.switched_on() as live:
        show(trap, live, *[small(4)] * 2, *[small(3)] * 3)
        (gone,) = trap.queued("revision")
        fields = {"catch": gone["catch"], "label": "thrips", "role": "pest", "version": 1}
        live.obey(Correct(trap="t1", time=trap.wall, id="c", **fields))
        show(trap, live, *[small(4)] * 3, *[small(3)] * 6)
        assert live.state(0).totals == {"whitefly": 3, "thrips": 1}
    versions = [(one["reason"], one["version"], one["correction"]) for one in trap.queued("revision")]
    assert versions == [("gone", 1, None), ("corrected", 2, 1)]


@pytest.mark.parametrize(("next_frame", "alerts"), [(24, [("raised", 10)]), (0.2, [])])
def test_with_the_next_frame_hours_away_it_counts_from_this_one(trap, next_frame, alerts):
    with trap.switched_on() as live:
        show(trap, live, small(10), expect_next=timedelta(hours=next_frame))
    assert trap.alerts() == alerts


def test_a_watched_folder_counts_when_the_next_photo_is_overdue(trap):
    with trap.switched_on() as live:
        live.look_at(trap.frame(Shot(scatter(2) / 4, size=SMALL)))
        trap.wait(timedelta(minutes=1))
        assert live.tick() == {"whitefly": 2}
