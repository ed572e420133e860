"""Whether a failing run's readings shifted towards the failure, and whether another run shows it."""

from memsheriff.model.subject import Subject
from memsheriff_probes.comparison import Change, pair_of
from memsheriff_probes.facts import SETTING_METRICS, Cause, LogFacts
from memsheriff_probes.series import clearest

TAKERS = frozenset(
    {"weights", "non_torch", "peak_activation", "cudagraph_memory", "cudagraph_memory_estimate"}
)
_BUDGETS = frozenset({"kv_cache_available", "kv_cache_tokens", "gpu_blocks", "mamba_blocks", "device_total"})
# No log says how much room an allocation had left, so only a shift of this share is taken to have used it up.
_LARGE_SHARE = 0.1


def shift_of(subject: Subject, baseline: LogFacts) -> Change | None:
    """The reading that moved most clearly for the worse, in the engine start that ran out of memory."""
    return clearest(_shifts(subject, baseline))


def same_settings(subject: Subject, other: LogFacts) -> bool:
    pair = pair_of(subject.failure, other, subject.log.facts)
    return not (pair and pair.settings)


def shows_the_shift(subject: Subject, baseline: LogFacts, other: LogFacts, *, or_worse: bool = False) -> bool:
    """Whether `other` has the failing run's reading, and not the baseline's."""
    shifts = _shifts(subject, baseline)
    # A setting may stay while a fix gives the memory back, so what was measured decides.
    shift = (
        clearest(change for change in shifts if change.metric == "kv_cache_available")
        or clearest(change for change in shifts if change.metric not in SETTING_METRICS)
        or clearest(shifts)
    )
    pair = pair_of(subject.failure, other, subject.log.facts)
    rest = next((c for c in pair.matched if c.after == shift.after), None) if shift and pair else None
    if not (shift and rest):
        return False
    # A budget drawn at random also moves between runs, but seldom lands in the same place twice.
    share = rest.delta / shift.delta
    return (share if or_worse else abs(share)) < 1 / 4


def needs_less(subject: Subject, passing: LogFacts) -> bool:
    """Whether a run passed with a KV budget that the failing run would not have fitted into."""
    pair = pair_of(subject.failure, passing, subject.log.facts)
    return pair is not None and any(
        (had := pair.before.lowest(budget))
        and (needed := pair.after.lowest(need))
        and had.value < needed.value
        for budget, need in (("kv_cache_available", "kv_cache_needed"), ("kv_cache_tokens", "max_model_len"))
        if subject.failure.cause is Cause.KV_CACHE_SHORT
    )


def _shifts(subject: Subject, baseline: LogFacts) -> list[Change]:
    cause = subject.failure.cause
    pair = pair_of(subject.failure, baseline, subject.log.facts) if cause.ran_out_of_memory else None
    return [change for change in pair.changes if _is_a_shift(change, cause)] if pair else []


def _is_a_shift(change: Change, cause: Cause) -> bool:
    if change.metric in SETTING_METRICS:
        return change.delta > 0
    if change.metric in _BUDGETS:
        # A KV check that fails has no margin left, however small the fall.
        return change.delta < 0 and (cause is Cause.KV_CACHE_SHORT or change.share >= _LARGE_SHARE)
    # Which way is worse is unknown for a metric of the user's own.
    return change.share >= _LARGE_SHARE and (change.delta > 0 or change.metric not in TAKERS)
