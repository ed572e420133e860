import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logs import gib
from memsheriff_bisect.drift import (
    Finding,
    Movement,
    Point,
    Sensitivity,
    SeriesFinding,
    Shape,
    check_reading,
    find_changes,
    group_findings,
)

LOG = Sensitivity(resolution=0.01 * 2**30, min_size=gib(0.02))
EXACT = Sensitivity()
SEEDS = range(10)


def logged(values):
    return [Point(i, gib(round(float(value), 2))) for i, value in enumerate(values)]


def noisy(seed, values, sigma=0.03):
    return np.array(values) + np.random.default_rng(seed).normal(0, sigma, len(values))


def places(points, sensitivity=LOG, **options):
    return [(f.last_good, f.first_changed) for f in find_changes(points, sensitivity, **options)]


def ever_alarms(values):
    points = logged(values)
    return any(places(points[:count]) for count in range(len(points) + 1))


@pytest.mark.parametrize("after", [5.98, 6.02, 1, -3])
@pytest.mark.parametrize("quiet", [50, 90])
def test_a_noiseless_step_is_found_at_once(after, quiet):
    (step,) = find_changes(logged([6] * quiet + [after]), LOG)

    assert (step.shape, step.last_good, step.first_changed) == (Shape.SHIFT, quiet - 1, quiet)
    assert (step.before, step.after, step.noise) == (gib(6), gib(after), 0)


@pytest.mark.parametrize("quiet", [19, 49])
def test_after_a_short_history_one_reading_waits_for_a_second(quiet):
    assert places(logged([6] * quiet + [4])) == []
    assert places(logged([6] * quiet + [4, 4])) == [(quiet - 1, quiet)]
    assert places(logged([6] * quiet + [4]), replace(LOG, min_history=6)) == [(quiet - 1, quiet)]


def test_a_rare_budget_that_comes_in_a_streak_raises_no_alarm():
    assert not ever_alarms([6] * 24 + [4] + [6] * 15 + [4, 4, 4, 6, 4])


def test_confidence_grows_as_a_step_holds():
    first, later = (find_changes(logged([6] * 50 + [5] * count), LOG)[0].confidence for count in (1, 5))
    assert 0.9 < first < 0.99 < later <= 1


def test_a_step_must_reach_both_minimums_and_an_exact_series_shows_one_byte():
    points = [Point(i, gib(20) + (i >= 40)) for i in range(42)]
    assert places(points, EXACT) == [(39, 40)]
    assert places(points, Sensitivity(min_size=2)) == []
    assert places(points, Sensitivity(min_share=0.001)) == []


def test_nearly_all_steps_of_five_sigma_are_found_within_three_builds():
    series = [logged(noisy(seed, [6] * 60 + [5.85] * 3)) for seed in range(400)]
    assert sum(any(places(points[:count]) for count in (62, 63)) for points in series) >= 380


@pytest.mark.parametrize("seed", SEEDS)
def test_several_steps_are_all_found_and_keep_their_places(seed):
    points = logged(noisy(seed, [6] * 40 + [5.6] * 30 + [2] * 8 + [2.4] * 40 + [1] * 30))
    for count in range(30, len(points)):
        settled = [(at - 1, at) for at in (40, 70, 78, 118) if at + 2 <= count]
        assert places(points[:count]) == settled


def test_steps_in_quick_succession_stay_apart():
    assert places(logged([6] * 60 + [5, 4.98, 3])) == [(59, 60), (60, 61), (61, 62)]


def test_a_range_spans_missing_commits_and_runs_of_one_commit_count_once():
    points = [Point(3 * i, gib(6)) for i in range(-30, 30)] + [Point(100, math.nan), Point(120, gib(5))]
    assert places(points) == places(points[::-1]) == [(87, 120)]
    assert places([*points, Point(120, gib(6))]) == []
    assert places([*logged(noisy(0, [6] * 60)), *[Point(60, gib(5))] * 5]) == []


@pytest.mark.parametrize("sigma", [0, 0.03])
def test_a_dip_is_recovered_and_its_return_is_new(sigma):
    values = noisy(0, [6] * 40 + [5] * 10 + [6] * 30 + [5] * 3, sigma)
    found = find_changes(logged(values), LOG)
    assert [(f.first_changed, f.recovered_at, f.is_recovery) for f in found] == [
        (40, 50, False),
        (50, None, True),
        (80, None, False),
    ]


def test_a_partial_fix_is_no_recovery_and_a_blip_is_forgotten():
    assert [f.recovered_at for f in find_changes(logged([6] * 40 + [4] * 9 + [5.5] * 9), LOG)] == [None, None]
    assert places(logged([6] * 40 + [5, 6])) == places(logged([6] * 40 + [5, 5, 6])) == []


def test_an_accepted_baseline_silences_the_past_but_not_the_next_commit():
    points = logged([6] * 40 + [5, 5, 4, 4])
    assert places(points, accepted=39) == [(39, 40), (41, 42)]
    assert places(points, accepted=40) == places(points, accepted=41) == [(41, 42)]
    assert places(points, accepted=42) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_noise_of_any_kind_raises_no_alarm(seed):
    chance = np.random.default_rng(seed)
    with_outlier = noisy(seed, [6] * 100)
    with_outlier[seed * 11] -= 3

    assert not ever_alarms(with_outlier)
    assert not ever_alarms(chance.choice([6, 6.01], 100, p=[0.9, 0.1]))
    assert not ever_alarms([6] * 50 + [5.99] * 50)
    assert not ever_alarms(chance.choice([2, 4, 6][: 2 + seed % 2], 100))
    assert not ever_alarms(chance.uniform(0.4, 8, 100))


@pytest.mark.parametrize("sigma", [0, 0.03])
@pytest.mark.parametrize("slope", [-0.004, 0.004])
def test_creep_is_one_finding_and_a_step_after_it_another(sigma, slope):
    ramp = [6 + slope * i for i in range(100)]
    points = logged(noisy(3, [6] * 50 + ramp + [3] * 5, sigma))
    creep, step = find_changes(points, LOG)

    assert (creep.shape, step.shape, step.first_changed) == (Shape.GRADUAL, Shape.SHIFT, 150)
    assert 35 <= creep.last_good <= 65
    assert creep.delta == pytest.approx(gib(slope * 100), rel=0.3)
    assert places(points, accepted=149) == [(149, 150)]


def test_steps_below_the_minimum_add_up_to_creep():
    points = logged([6 - 0.03 * (i // 20) for i in range(100)])
    coarse = Sensitivity(LOG.resolution, min_size=gib(0.1))
    (creep,) = find_changes(points, coarse)

    assert (creep.shape, creep.before, creep.after) == (Shape.GRADUAL, gib(6), gib(5.88))
    assert places(points[:80], coarse) == places(points, coarse, accepted=30) == []


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.tuples(st.integers(-(2**40), 2**40) | st.integers(0, 5), st.integers(1, 25)), max_size=20))
def test_any_series_gives_sound_findings_that_mirror_with_it(runs):
    values = [value for value, count in runs for _ in range(count)]
    found = find_changes([Point(*point) for point in enumerate(values)], EXACT)
    mirrored = find_changes([Point(i, -value) for i, value in enumerate(values)], EXACT)

    assert [(f.first_changed, f.delta) for f in found] == [(f.first_changed, -f.delta) for f in mirrored]
    for f in found:
        assert 0 <= f.last_good < f.first_changed < len(values)
        assert f.delta and 0 <= f.confidence <= 1


def test_impossible_settings_are_refused():
    for name, value in [("resolution", -1), ("min_size", math.nan), ("min_history", 1)]:
        with pytest.raises(ValueError, match=name):
            Sensitivity(**{name: value})


def test_series_that_moved_together_are_one_group():
    def member(name, last_good, first_changed, is_worse=True, shape=Shape.SHIFT):
        return SeriesFinding(name, Finding(shape, last_good, first_changed, 6, 5, 0, 1), is_worse)

    groups = group_findings(
        [
            member("next commit", 12, 13),
            member("nightly", 0, 40),
            member("cache", 10, 12),
            member("graphs", 11, 14),
            member("gain", 11, 12, is_worse=False),
            member("creep", 0, 50, shape=Shape.GRADUAL),
        ]
    )

    assert [(g.last_good, g.first_changed, {m.series for m in g.members}) for g in groups] == [
        (11, 12, {"cache", "graphs", "nightly"}),
        (11, 12, {"gain"}),
        (12, 13, {"next commit"}),
        (0, 50, {"creep"}),
    ]


def judged(points, base, value):
    return check_reading(points, LOG, base, gib(value)).movement


def test_a_pull_request_is_judged_against_its_merge_base_and_not_the_head():
    points = logged([6] * 40 + [5] * 10)

    assert [judged(points, 30, value) for value in (6, 5.99, 5.98, 5)] == ["same", "same", "moved", "moved"]
    assert [judged(points, 45, value) for value in (5, 6)] == ["same", "moved"]
    assert judged(points[:5], 4, 1) is judged(points[:35] + points[45:], 40, 5) is Movement.UNKNOWN


@pytest.mark.parametrize("seed", SEEDS)
def test_a_pull_request_must_move_beyond_the_noise(seed):
    values = noisy(seed, [6] * 60)
    budgets = logged(np.random.default_rng(seed).choice([2, 6], 100, p=[0.1, 0.9]))

    assert [judged(logged(values), 59, value) for value in (5.92, 5.7, 6.3)] == ["same", "moved", "moved"]
    assert judged(logged([*values, 4]), 60, 4) is Movement.SAME  # main's own drop, one reading old
    assert judged(budgets, 50, 2) is judged(budgets, 50, 6) is Movement.SAME


@pytest.mark.parametrize("each", [0.02, 0.1])
def test_a_short_clean_slope_is_not_taken_for_noise_that_lingers(each):
    values = [9] * 12 + [9 - each * index for index in range(1, 17)]

    assert [finding.shape for finding in find_changes(logged(values), replace(LOG, min_history=6))] == [
        Shape.GRADUAL
    ]
