from itertools import accumulate

import pytest

from projector.engine.control.metadata import Owner
from projector.engine.control.policy.liveness import may_take_work_back, observe
from projector.engine.control.policy.promotion import (
    LagSample,
    allowed_trail,
    built,
    has_tried_enough,
    is_close_behind,
    is_losing_ground,
    is_returning,
    is_verified,
    may_judge_pace,
    promoted,
    verified,
)
from projector.engine.control.policy.provisioning import (
    drop_was_abandoned,
    may_return_to_logic,
    owner_may_be_joining,
    reactivated,
)
from tests.support.metadata import DAY, MINUTE, SECOND, T0, revision, serving


@pytest.mark.parametrize(
    ("took", "lag_after", "interval", "close"),
    [
        (SECOND, 500, 100, True),
        (2 * SECOND, 101, 100, False),
        (5 * SECOND, 100, 100, True),
        (6 * SECOND, 1, 100, False),
        (DAY, 0, 100, True),
        (MINUTE, 500, MINUTE, True),
    ],
)
def test_a_round_must_be_very_short_or_else_short_and_lose_no_ground(took, lag_after, interval, close):
    assert is_close_behind(LagSample(T0, 0, 100), LagSample(T0 + took, 100, lag_after), interval) is close


@pytest.mark.parametrize(("waits", "close"), [([4, 4, 4, 4], True), ([6, 1, 1, 1], False), ([1, 1, 80, 1], False)])
def test_a_round_with_an_exchange_is_judged_by_its_longest_wait(waits, close):
    *stages, end = (T0 + seconds * SECOND for seconds in accumulate(waits))
    assert is_close_behind(LagSample(T0, 0, 100), LagSample(end, 100, 100), 100, stages) is close


def test_three_rounds_are_enough_when_no_other_revision_is_well_ahead():
    assert [has_tried_enough(rounds) for rounds in (2, 3)] == [False, True]


@pytest.mark.parametrize(
    ("lags", "millis"), [([90, 140, 120], 5200), ([120, 120, 120], 5200), ([900, 90, 120], 5200), ([90, 120, 140], 0)]
)
def test_a_rebuild_may_trail_the_serving_revision_unless_its_lag_is_at_its_highest(lags, millis):
    assert allowed_trail(lags, 100) == millis


@pytest.mark.parametrize(("applied", "lag", "losing"), [(60, 100, True), (60, 99, False), (50, 900, False)])
def test_a_rebuild_is_too_slow_if_it_reads_and_its_lag_does_not_fall(applied, lag, losing):
    assert is_losing_ground(LagSample(T0, 50, 100), LagSample(T0 + MINUTE, applied, lag)) is losing


def test_the_pace_is_judged_over_more_than_a_burst_or_a_batch():
    earlier = LagSample(T0, 0, 0)
    assert [may_judge_pace(earlier, T0 + seconds * SECOND, 100) for seconds in (15, 16)] == [False, True]
    assert not may_judge_pace(earlier, T0 + 2 * MINUTE, MINUTE)


def test_catching_up_keeps_the_mark_of_a_revision_that_an_earlier_release_started():
    assert [built(revision("a", built=before)).built for before in (False, True, None)] == [True, True, None]


def test_a_standbys_check_counts_only_against_the_promotion_that_it_saw():
    checked = verified(revision("b"), serving("a"))
    assert is_verified(checked, serving("a"), standby=False)
    assert not is_verified(checked, serving("a", "c", at=T0 + 1), standby=False)
    assert not is_verified(checked, serving("a"), standby=True)
    assert not is_verified(revision("b"), serving("a"), standby=False)


def test_a_replaced_revision_is_returning_until_a_standby_has_checked_it():
    now = serving("b", "a")
    assert is_returning(revision("a"), now, standby=False)
    assert not is_returning(revision("a"), now, standby=True)
    assert not is_returning(verified(revision("a"), now), now, standby=False)
    assert not is_returning(revision("c"), now, standby=False)


def test_a_promotion_lists_each_replaced_revision_once_and_the_latest_first():
    assert promoted("a", serving("c", "b", "a"), T0 + SECOND) == serving("a", "c", "b", at=T0 + SECOND)
    assert len(promoted("new", serving("old", *map(str, range(100))), T0).replaced) == 32


def test_promotions_are_ordered_even_when_a_replicas_clock_is_behind():
    assert promoted("b", serving("a"), T0 - MINUTE).at == T0 + 1


def observed(*observations):
    last = None
    for group, has_members, second in observations:
        last = observe(last, group, has_members, second * SECOND)
    return last.empty_for


def test_a_group_counts_as_empty_only_over_an_unbroken_series_of_observations():
    assert observed(("g", True, 0)) is None
    assert observed(("g", False, 0)) == 0
    assert observed(("g", False, 0), ("g", False, 10), ("g", False, 20)) == 20 * SECOND
    assert observed(("g", False, 0), ("g", True, 10), ("g", False, 20)) == 10 * SECOND
    assert observed(("g", False, 0), ("g", False, 10), ("g", False, 26)) == 0
    assert observed(("g", False, 0), ("other", False, 10)) == 0


@pytest.mark.parametrize(
    ("empty_for", "had_the_work", "may"),
    [(None, False, False), (None, True, False), (0, False, True), (29_999, True, False), (30_000, True, True)],
)
def test_a_replaced_process_gives_its_successor_time_to_restart(empty_for, had_the_work, may):
    assert may_take_work_back(empty_for, had_the_work) is may


@pytest.mark.parametrize(("age", "joining"), [(0, True), (4999, True), (5000, False), (-4999, True), (-DAY, False)])
def test_a_new_owner_gets_time_to_join_its_groups_whatever_its_clock(age, joining):
    assert owner_may_be_joining(Owner(1, "someone", T0), T0 + age) is joining


def test_an_earlier_spec_returns_only_when_the_present_one_has_had_time_to_join_and_nobody_runs_it():
    assert may_return_to_logic(revision("a"), 0, False, T0 + 5 * SECOND)
    assert not may_return_to_logic(revision("a"), 0, False, T0 + SECOND)
    assert not may_return_to_logic(revision("a"), None, False, T0 + DAY)


def test_another_process_finishes_a_drop_after_a_minute():
    dropping = revision("a", stage="dropping")
    assert [drop_was_abandoned(dropping, T0 + age) for age in (MINUTE, MINUTE + 1)] == [False, True]


def test_a_reactivated_revision_remembers_its_longest_retirement_and_must_be_checked_again():
    retired = revision("a", stage="resting", retired_at=T0, verified_against=5, longest_retirement=DAY)
    assert reactivated(retired, T0 + MINUTE) == revision(
        "a", T0 + MINUTE, retired_at=T0, longest_retirement=DAY, built=False
    )
    assert reactivated(retired, T0 + 2 * DAY).longest_retirement == 2 * DAY
