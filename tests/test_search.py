from hypothesis import given
from hypothesis import strategies as st

from memsheriff_bisect import Observation, Outcome, Question, Verdict, decide

GOOD, BAD, CANNOT_TEST = Outcome


def search(size, outcome_of):
    commits = tuple(map(str, range(size + 1)))
    seen = [Observation("0", GOOD, fresh=False), Observation(commits[-1], BAD, fresh=False)]
    while (decision := decide(Question("0", commits[1:], tuple(seen), frozenset(commits)))).wanted:
        seen.append(Observation(decision.wanted[0], outcome_of(int(decision.wanted[0]))))
        assert len(seen) < 200
    return decision, seen


@given(st.integers(1, 64), st.data())
def test_a_steady_failure_is_confirmed_wherever_it_is(size, data):
    culprit = data.draw(st.integers(1, size))

    decision, seen = search(size, lambda commit: BAD if commit >= culprit else GOOD)

    assert (decision.verdict, decision.range) == (Verdict.CONFIRMED, (str(culprit),))
    assert len(seen) - 2 <= size.bit_length() + 2


@given(st.integers(1, 30), st.sets(st.integers(0, 30)), st.data())
def test_the_culprit_never_leaves_the_range_whatever_cannot_be_tested(size, untestable, data):
    culprit = data.draw(st.integers(1, size))

    decision, _ = search(size, lambda c: CANNOT_TEST if c in untestable else BAD if c >= culprit else GOOD)

    assert str(culprit) in decision.range


@given(st.integers(1, 20), st.randoms(use_true_random=False))
def test_whatever_the_runs_say_confirmed_needs_the_pair_and_a_control(size, random):
    decision, seen = search(size, lambda _: random.choice([GOOD, BAD, BAD, CANNOT_TEST]))

    for culprit in decision.culprits if decision.verdict is Verdict.CONFIRMED else ():
        results = {(int(run.commit), run.outcome) for run in seen}
        assert {(int(culprit.sha), BAD), (int(culprit.sha) - 1, GOOD)} <= results
        assert any(run.fresh and run.outcome is GOOD and int(run.commit) < int(culprit.sha) for run in seen)
