import pytest

from daemon.stand_ins import small
from trapwatch_core.errors import TrapwatchError

RATIO = {"type": "ratio", "role": "pest", "pests_per_beneficial": 3, "count": 4, "window": "7d"}


def day(number, insects, **options):
    return small(insects, day=number, **options)


@pytest.fixture
def trap(trap):
    trap.settings["rules"] = [{"label": "whitefly", "count": 5, "window": "7d"}]
    return trap


def test_one_alert_per_episode_across_restarts(trap):
    for shot in (day(0, 4), day(1, 5), day(2, 7), day(6.4, 7)):
        trap.run(shot)
    assert trap.alerts() == [("raised", 5)]
    trap.run(day(7, 7), day(7.5, 9))
    assert trap.alerts() == [("raised", 5), ("cleared", 3), ("raised", 5)]
    assert trap.queued("alert")[0]["time"] == "2024-06-02T00:00:00Z"


def test_catches_spread_over_more_than_the_window_raise_nothing(trap):
    trap.run(*(day(2 * n, n + 1) for n in range(12)))
    assert (trap.total, trap.alerts()) == (12, [])


def test_a_steady_catch_at_the_threshold_is_one_episode(trap):
    trap.run(*(day(1.5 * n, n + 1) for n in range(20)))
    assert trap.alerts() == [("raised", 5)]


def test_an_alert_is_not_cleared_and_raised_by_one_frame(trap):
    trap.run(day(0, 5), day(20, 11))
    assert trap.alerts() == [("raised", 5)]
    trap.run(day(40, 11), day(41, 17))
    assert trap.alerts() == [("raised", 5), ("cleared", 0), ("raised", 6)]


@pytest.mark.parametrize("hours", [-5, -1, 0, 1, 5])
@pytest.mark.parametrize(("each_week", "alerts"), [(3, []), (5, [("raised", 5)])])
def test_a_weekly_photo_that_is_early_or_late_decides_nothing(trap, hours, each_week, alerts):
    trap.run(*(day(7 * week + hours / 24 * (week % 2), each_week * (week + 1)) for week in range(4)))
    assert trap.alerts() == alerts


def test_with_no_rules_an_outbreak_after_a_trickle_alerts_again(trap):
    trickle = [day(2 * number, number + 1) for number in range(14)]
    trap.run(*trickle, rules=[])
    assert trap.alerts() == [("raised", 1)]
    trap.run(day(28, 44), day(29, 50), rules=[])
    assert [(one["rule"], one["state"]) for one in trap.queued("alert")[1:]] == [
        ("whitefly: outbreak", "raised")
    ]


def test_a_blind_frame_clears_nothing(trap):
    trap.run(day(0, 5), day(9, 0, colour=(5, 5, 5)))
    assert trap.alerts() == [("raised", 5)]


def test_a_frame_that_turns_up_late_neither_clears_nor_repeats(trap):
    trap.run(day(10, 5), day(0, 4), day(11, 5))
    assert (trap.total, trap.alerts()) == (5, [("raised", 5)])


def test_one_frame_dated_far_ahead_does_not_silence_the_rules(trap):
    trap.run(day(0, 3), day(25_000, 3), day(1, 5))
    assert trap.alerts() == [("raised", 5)]


def test_a_window_spans_liners(trap):
    trap.run(day(0, 3), small(3, first=50, day=1))
    assert trap.alerts() == [("raised", 6)]


def test_by_default_each_pest_alerts_at_its_first_catch(trap):
    trap.run(day(0, 1, label="Macrolophus"), day(1, 2), day(2, 3, label="thrips"), day(3, 4), rules=[])
    fields = [(alert["label"], alert["threshold"], alert["window"]) for alert in trap.queued("alert")]
    assert fields == [("whitefly", 1, "7d"), ("thrips", 1, "7d")]


def test_a_role_is_counted_together_after_overrides_in_any_case(trap):
    rules = [{"role": "pest", "count": 4, "window": "36h"}]
    trap.run(day(0, 2), day(1, 4, label="Macrolophus"), rules=rules, roles={"MACROLOPHUS": "pest"})
    (alert,) = trap.queued("alert")
    assert (alert["label"], alert["role"], alert["count"]) == (None, "pest", 4)
    assert {catch["role"] for catch in trap.queued("catch")} == {"pest"}


def test_editing_a_rule_continues_its_alert_and_needs_no_new_frame(trap):
    trap.run(day(0, 6))
    trap.run(rules=[{"label": "Whitefly", "count": 5, "window": "1w"}])
    assert trap.alerts() == [("raised", 6)]
    trap.run(rules=[{"label": "whitefly", "count": 2, "window": "7d"}])
    assert trap.alerts() == [("raised", 6)]
    trap.run(rules=[{"label": "whitefly", "count": 9, "window": "7d"}])
    raised, cleared = trap.queued("alert")
    assert (cleared["state"], cleared["threshold"], cleared["rule"]) == ("cleared", 9, raised["rule"])


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (
            {"rules": [{"label": "whitfly", "count": 1, "window": "1d"}]},
            "no label 'whitfly'; it has whitefly",
        ),
        ({"roles": {"aphid": "pest"}}, "roles: the model has no label 'aphid'"),
        ({"roles": {"whitefly": "debris"}}, "never counted"),
        ({"roles": {"Macrolophus": "pest"}, "rules": [RATIO]}, "role 'beneficial'"),
    ],
)
def test_what_could_never_apply_is_refused(trap, settings, complaint):
    with pytest.raises(TrapwatchError, match=complaint):
        trap.run(day(0, 1), **settings)


def test_a_threshold_that_is_reached_for_one_frame_only_still_alerts(trap):
    """By the next frame, the first four have left the window."""
    trap.run(day(0, 4), day(6.4, 5), day(7.5, 5))
    assert trap.alerts() == [("raised", 5), ("cleared", 1)]


def test_the_first_catch_of_each_season_by_the_traps_own_calendar(trap):
    rules = [{"type": "first", "role": "pest", "season_starts": "06-10"}]
    # Day 8.7 is 9 June in UTC, and 10 June in Tokyo.
    shots = day(0, 1), day(1, 2), day(8.5, 2), day(8.7, 2), day(100, 3), day(300, 4), day(375, 5)
    trap.run(*shots, rules=rules, timezone="Asia/Tokyo")
    assert trap.alerts() == [("raised", 1), ("cleared", 0), ("raised", 1), ("cleared", 0), ("raised", 1)]
    assert trap.queued("alert")[1]["time"] == "2024-06-09T15:00:00Z"


def test_too_few_beneficials_for_the_pests(trap):
    helpers = {"label": "Macrolophus"}
    shots = day(0, 3), day(1, 4, **helpers), day(2, 5), day(3, 6, **helpers), day(4, 8), day(5, 9)
    trap.run(*shots, rules=[RATIO])
    alerts = trap.queued("alert")
    assert [(alert["state"], alert["count"], alert["threshold"]) for alert in alerts] == [
        ("raised", 4, 4),
        ("cleared", 4, 7),
        ("raised", 7, 7),
    ]
    assert alerts[0]["type"] == "ratio" and "4 caught in 7d against 1 beneficial" in alerts[0]["message"]


def test_a_surge_of_unknown_needs_both_its_count_and_its_share(trap):
    rules = [{"type": "unknown-surge", "count": 3, "share": 0.5, "window": "1d"}]
    unknown = {"label": "unknown"}
    trap.run(day(0, 2, **unknown), day(0.1, 10), day(0.2, 13, **unknown), rules=rules)
    assert trap.alerts() == []
    trap.run(day(0.3, 16, **unknown), day(2, 16), rules=rules)
    assert trap.alerts() == [("raised", 8), ("cleared", 0)]


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ({"label": "whitefly", "window": "1d"}, "needs count"),
        ({"type": "first", "label": "whitefly", "window": "1d"}, "takes no window"),
        ({"type": "first", "label": "whitefly", "season_starts": "02-29"}, "month and day"),
        ({"type": "ratio", "role": "pest", "window": "1d"}, "needs pests_per_beneficial"),
        ({"type": "unknown-surge", "label": "whitefly", "count": 1, "window": "1d"}, "takes no label"),
    ],
)
def test_a_rule_with_the_wrong_keys_for_its_type(trap, rule, complaint):
    with pytest.raises(ValueError, match=complaint):
        trap.run(rules=[rule])
