"""The search on fleets like real ones: mixed machines, outliers, flakes, and ends that are only claims."""

import random
from dataclasses import replace
from itertools import count, cycle, product

import pytest

from memsheriff_bisect import Observation, Outcome, Question, Verdict, check_ends, decide
from memsheriff_bisect.significance import Labelled, odds_against_luck

GOOD, BAD, CANNOT_TEST = Outcome
SIZE, CULPRIT = 32, 13
COMMITS = tuple(map(str, range(SIZE + 1)))


def search(run, history=0, *, once=False, **more):
    """`run` gives a commit's fields of an observation. With `once`, a commit that passed cannot run again."""
    earlier = tuple(map(str, range(-history, 0)))
    seen = [
        Observation(c, **{"outcome": None} | run(int(c)), fresh=False) for c in (*earlier, "0", COMMITS[-1])
    ]
    for _ in range(120):
        spent = {o.commit for o in seen if once and o.outcome is not BAD}
        runnable = {commit: 1.0 for commit in COMMITS if commit not in spent}
        decision = decide(Question("0", COMMITS[1:], tuple(seen), runnable, earlier, **more))
        if not decision.wanted:
            break
        seen += [Observation(c, **{"outcome": None} | run(int(c))) for c in decision.wanted]
    return decision, [o for o in seen if o.fresh]


def blamed(decision):
    return [int(c.sha) for c in decision.culprits] if decision.verdict is Verdict.CONFIRMED else []


def fleet(seed, offsets, shift, name=None):
    luck = random.Random(seed)

    def run(commit):
        offset = luck.choice(offsets)
        value = 6 + offset + shift * (commit >= CULPRIT) + luck.gauss(0, 0.02)
        return {"value": value} | ({name: f"kind {offset}"} if name else {})

    return run


FLEETS = {"two kinds": (0, 0.6), "three kinds": (0, 0.3, 1.2), "outliers": (*[0] * 18, -1.7, 0.9)}


@pytest.mark.parametrize(("offsets", "history"), list(product(FLEETS, [0, 10])))
def test_a_shift_is_found_among_mixed_machines_and_the_mix_alone_blames_nobody(offsets, history):
    for seed in range(2):
        decision, _ = search(fleet(seed, FLEETS[offsets], 0.8), history)
        assert blamed(decision) == [CULPRIT]
        assert decision.culprits[0].delta == pytest.approx(0.8, abs=0.31)
        assert blamed(search(fleet(seed, FLEETS[offsets], 0), history)[0]) == []


@pytest.mark.parametrize("name", ["hardware", "agent"])
def test_machines_that_ci_names_cost_no_more_runs_than_one_machine(name):
    decision, runs = search(fleet(0, (0, 0.5, 1.2), 0.5, name), history=10)

    assert (blamed(decision), len(runs) <= 8) == ([CULPRIT], True)
    assert decision.culprits[0].delta == pytest.approx(0.5, abs=0.05)


def test_without_history_the_pair_runs_in_turns_after_it_was_picked():
    decision, runs = search(fleet(0, (0,), 1))

    assert blamed(decision) == [CULPRIT]
    assert sorted(int(o.commit) for o in runs[-8:]) == [12] * 4 + [13] * 4


def test_exact_readings_need_no_second_run():
    decision, runs = search(lambda commit: {"value": commit >= CULPRIT}, is_exact=True)

    assert (blamed(decision), len(runs)) == ([CULPRIT], 5)


def test_two_machines_that_take_turns_blame_nobody():
    offsets = cycle((0, 1))
    assert blamed(search(lambda _: {"value": next(offsets)})[0]) == []


@pytest.mark.parametrize(("after", "offset"), list(product([3, 5, 7], [-1, 1])))
def test_machines_that_change_during_the_search_do_not_move_the_blame(after, offset):
    clock = count(-12)

    def run(commit):
        return {"value": (commit >= CULPRIT) + offset * (next(clock) >= after)}

    assert blamed(search(run, history=10)[0]) in ([], [CULPRIT])


@pytest.mark.parametrize("after", range(1, 14, 2))
def test_machines_that_break_during_the_search_do_not_move_the_blame(after):
    clock = count(-12)

    def run(commit):
        return {"outcome": BAD if next(clock) >= after or commit >= CULPRIT else GOOD}

    assert blamed(search(run, history=10)[0]) in ([], [CULPRIT])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_named", [False, True])
def test_a_small_kind_of_machine_on_which_the_job_fails_is_no_culprit(seed, is_named):
    luck, ends = random.Random(seed), [True, False]

    def run(_):
        is_small = ends.pop() if ends else luck.random() < 0.4
        return {"outcome": BAD if is_small else GOOD, "hardware": f"small: {is_small}" if is_named else None}

    assert search(run)[0].verdict is not Verdict.CONFIRMED


def test_failures_that_were_all_on_an_agent_that_never_passed_prove_nothing():
    def run(commit):
        is_after = commit >= CULPRIT
        return {"outcome": BAD if is_after else GOOD, "agent": "broken" if is_after else "sound"}

    decision, _ = search(run, history=10)

    assert (decision.verdict, "one agent" in decision.reason) == (Verdict.SUSPECT, True)


@pytest.mark.parametrize("shortfall", [1.58, None])
def test_a_small_shift_does_not_explain_a_large_shortfall(shortfall):
    def run(commit):
        return {"outcome": BAD if commit >= 19 else GOOD, "value": 2.46 - 0.04 * (commit >= 6)}

    decision, _ = search(run, history=10, once=True, needs_failure=True, shortfall=shortfall)

    assert (blamed(decision), decision.culprits[0].delta) == ([19], 0)


def test_a_flake_is_not_blamed_on_a_commit_that_shifts_the_reading():
    failures = iter([True, False, True])

    def run(commit):
        fails = commit in (CULPRIT, SIZE) and next(failures, False)
        return {"outcome": BAD if fails else GOOD, "value": commit >= CULPRIT}

    assert blamed(search(run, history=10, needs_failure=True)[0]) == []


def test_luck_beats_the_odds_no_more_often_than_they_say_whatever_the_noise():
    luck = random.Random(0)

    def odds(shift):
        runs = [Labelled(n % 2 == 0, luck.paretovariate(1) % 9 + shift * (n % 2)) for n in range(18)]
        return odds_against_luck(runs[:4], runs[4:])

    assert sum(odds(0) >= 20 for _ in range(400)) <= 400 / 20
    assert odds(100) > 1000


@pytest.mark.parametrize(
    ("good_end", "bad_end", "wanted", "wrong"),
    [
        ([], [], ("32",), None),
        ([], [BAD], ("0",), None),
        ([BAD], [BAD], ("0",), None),
        ([BAD] * 4, [BAD], (), "0"),
        ([], [GOOD] * 5, ("32",), None),
        ([], [GOOD] * 6, (), "32"),
    ],
)
def test_typed_ends_are_tested_first_and_the_wrong_one_is_named(good_end, bad_end, wanted, wrong):
    seen = (*(Observation("0", o) for o in good_end), *(Observation("32", o) for o in bad_end))
    question = Question("0", COMMITS[1:], seen, dict.fromkeys(COMMITS, 1.0))

    decision = check_ends(question)

    assert (decision.wanted, decision.wrong_end) == (wanted, wrong)
    assert (
        check_ends(replace(question, observations=(*seen, Observation("0", GOOD), Observation("32", BAD))))
        is None
    )


def test_the_search_stops_once_no_commit_is_left_for_a_control():
    decision, runs = search(lambda commit: {"outcome": BAD if commit >= 1 else GOOD}, once=True)

    assert (decision.verdict, len(runs) <= 10) == (Verdict.SUSPECT, True)


def test_neighbours_that_each_shift_the_reading_are_not_taken_for_kinds_of_machine():
    decision, _ = search(lambda commit: {"value": sum(commit >= at for at in (29, 30, 31))}, history=10)

    assert blamed(decision) == [29, 30, 31]
