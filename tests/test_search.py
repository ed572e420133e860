"""The search alone, on made-up ranges. Commit 0 is good, and the last is bad."""

import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memsheriff_bisect import Observation, Outcome, Question, Verdict, decide

GOOD, BAD, CANNOT_TEST = Outcome
EARLIER = tuple(map(str, range(-10, 0)))


def ask(size, world, **more):
    """`world` gives a commit's outcome and reading. CI has ten earlier results, and both ends."""
    commits = tuple(map(str, range(size + 1)))
    known = [Observation(c, GOOD, world(int(c))[1], fresh=False) for c in (*EARLIER, "0")]
    outcome, value = world(size)
    known.append(Observation(commits[-1], outcome and BAD, value, fresh=False))
    return Question("0", commits[1:], tuple(known), dict.fromkeys(commits, 1.0), EARLIER, **more)


def finish(question, world):
    runs = []
    while (decision := decide(replace(question, observations=(*question.observations, *runs)))).wanted:
        runs += [Observation(commit, *world(int(commit))) for commit in decision.wanted]
        assert len(runs) < 300
    return decision, runs


def search(size, world, **more):
    return finish(ask(size, world, **more), world)


def breaks_at(culprit):
    return lambda commit: (BAD if commit >= culprit else GOOD, None)


def shifts(sizes, noise=0.0, seed=0):
    luck = random.Random(seed)
    return lambda commit: (
        None,
        500 + sum(s for at, s in sizes.items() if commit >= at) + luck.gauss(0, noise),
    )


def blamed(decision):
    return (
        [int(culprit.sha) for culprit in decision.culprits] if decision.verdict is Verdict.CONFIRMED else []
    )


@given(st.integers(1, 64), st.data())
def test_a_steady_failure_is_confirmed_wherever_it_is(size, data):
    culprit = data.draw(st.integers(1, size))

    decision, runs = search(size, breaks_at(culprit))

    assert (blamed(decision), decision.range) == ([culprit], (str(culprit),))
    assert len(runs) <= 16


@given(st.integers(1, 64), st.sampled_from([-40, 40]), st.integers())
def test_a_shift_is_found_in_either_direction_though_both_ends_pass(culprit, size, seed):
    decision, runs = search(64, shifts({culprit: size}, noise=2, seed=seed))

    assert blamed(decision) == [culprit]
    assert decision.culprits[0].delta == pytest.approx(size, abs=12)
    assert len(runs) <= 11


@settings(max_examples=20)
@given(st.lists(st.integers(1, 64), min_size=2, max_size=3, unique=True), st.data())
def test_each_of_several_culprits_is_found_with_its_share(culprits, data):
    sizes = {at: data.draw(st.integers(20, 60)) for at in sorted(culprits)}

    decision, _ = search(64, shifts(sizes))

    assert decision.verdict is Verdict.CONFIRMED
    assert {int(culprit.sha): culprit.delta for culprit in decision.culprits} == sizes


def test_a_reading_that_drifts_gradually_has_no_one_culprit():
    decision, _ = search(64, shifts(dict.fromkeys(range(1, 65), 1)))

    assert blamed(decision) == []


@pytest.mark.parametrize("seed", range(10))
def test_neither_a_flake_nor_noise_is_blamed_on_anyone(seed):
    luck = random.Random(seed)

    assert search(32, lambda _: (BAD if luck.random() < 0.1 else GOOD, None))[0].verdict is Verdict.NO_CULPRIT
    assert blamed(search(32, shifts({}, noise=1, seed=seed))[0]) == []


@pytest.mark.parametrize("seed", range(5))
def test_a_failure_that_comes_half_the_time_is_traced(seed):
    luck = random.Random(seed)

    decision, _ = search(16, lambda commit: (BAD if commit >= 6 and luck.random() < 0.5 else GOOD, None))

    assert blamed(decision) == [6]


def test_when_good_commits_now_fail_too_it_says_that_the_environment_changed():
    question = ask(64, breaks_at(64))
    stale_pair = (Observation("30", GOOD, fresh=False), Observation("31", BAD, fresh=False))

    decision, _ = finish(replace(question, observations=question.observations + stale_pair), breaks_at(-99))

    assert (decision.verdict, decision.culprits) == (Verdict.NO_CULPRIT, ())
    assert "environment has changed" in decision.reason


@given(st.integers(1, 32), st.integers(1, 32))
def test_a_wrong_prior_costs_runs_and_not_correctness(culprit, favourite):
    decision, _ = search(32, breaks_at(culprit), prior={str(favourite): 1.0})

    assert blamed(decision) == [culprit]


def test_a_right_prior_saves_runs():
    world = shifts({40: 50})

    assert len(search(64, world, prior={"40": 0.7, "9": 0.3})[1]) <= 6 < len(search(64, world)[1])


def test_it_prefers_a_cheap_run_that_tells_nearly_as_much():
    question = ask(64, shifts({40: 50}))

    assert decide(replace(question, runnable={**question.runnable, "25": 0.2})).wanted == ("25",)


def test_runs_at_once_are_spread_over_the_range_and_avoid_those_under_way():
    question = ask(64, shifts({40: 50}), at_once=3)

    first, second, third = sorted(map(int, decide(question).wanted))
    assert min(first, second - first, third - second, 64 - third) > 10
    assert len(decide(replace(question, running=("32", "16"))).wanted) == 1
    assert blamed(finish(question, shifts({40: 50}))[0]) == [40]


def test_a_failure_is_not_blamed_on_a_bystander_that_moved_the_reading():
    def world(commit):
        return BAD if commit >= 20 else GOOD, 500 + 30 * (commit >= 7)

    assert blamed(search(32, world, needs_failure=True)[0]) == [20]


def test_failures_inside_one_build_prove_less_than_as_many_in_several():
    def chance(builds):
        question = ask(8, breaks_at(8))
        seen = [Observation("4", GOOD), *(Observation("5", BAD, build=build) for build in builds)]
        seen += [Observation("4", GOOD)] * 12
        return decide(replace(question, observations=(*question.observations, *seen))).culprits[0].confidence

    assert chance("aaaaaa") < chance("abcdef")


def test_a_commit_that_a_maintainer_cleared_is_never_blamed():
    decision, _ = search(16, breaks_at(6), cleared=frozenset({"6"}))

    assert "6" not in [culprit.sha for culprit in decision.culprits]
    assert blamed(decision) == []


@given(st.integers(1, 30), st.sets(st.integers(0, 30)), st.data())
def test_the_culprit_never_leaves_the_range_whatever_cannot_be_tested(size, untestable, data):
    culprit = data.draw(st.integers(1, size))

    decision, _ = finish(
        ask(size, breaks_at(culprit)),
        lambda c: (CANNOT_TEST, None) if c in untestable else breaks_at(culprit)(c),
    )

    assert str(culprit) in decision.range
    assert blamed(decision) in ([], [culprit])


@given(st.integers(1, 20), st.integers())
def test_whatever_the_runs_say_confirmed_needs_the_pair_and_a_control(size, seed):
    luck = random.Random(seed)
    onset, question = luck.randint(1, size), ask(size, breaks_at(size))

    def erratic(commit):
        return (luck.choice(list(Outcome)), None) if luck.random() < 0.2 else breaks_at(onset)(commit)

    decision, runs = finish(question, erratic)

    for culprit in blamed(decision):
        results = {(int(run.commit), run.outcome) for run in (*question.observations, *runs)}
        assert {(culprit, BAD), (culprit - 1, GOOD)} <= results
        assert any(run.outcome is GOOD and int(run.commit) < culprit for run in runs)
