"""The arithmetic of a memory failure: how much was missing, and where it went."""

from dataclasses import dataclass

from memsheriff_probes.comparison import RESOLUTION, Change, Pair, Side
from memsheriff_probes.facts import SIZE_METRICS, LogFacts, Reading
from memsheriff_probes.series import Series

# What vLLM takes from the card before the KV cache gets the rest. Captured graphs come later, out
# of what is left over, so only their estimate is a part of the budget.
_BUDGET_PARTS = ("weights", "non_torch", "peak_activation", "cudagraph_memory_estimate")


@dataclass(frozen=True)
class Shortfall:
    wanted: Reading
    available: Reading

    @property
    def missing(self) -> float:
        return self.wanted.value - self.available.value


@dataclass(frozen=True)
class Part:
    change: Change
    taken: float  # less than the change itself, where that includes another part


@dataclass(frozen=True)
class LostBudget:
    available: Change
    parts: tuple[Part, ...]

    @property
    def unexplained(self) -> float:
        rest = -self.available.delta - sum(part.taken for part in self.parts)
        return rest if abs(rest) > RESOLUTION * len(self.parts) else 0


def shortfall(side: Side) -> Shortfall | None:
    if (needed := side.lowest("kv_cache_needed")) and (available := side.lowest("kv_cache_available")):
        return Shortfall(needed, available)
    if (blocks := side.lowest("mamba_blocks")) and (sequences := side.lowest("max_num_seqs")):
        return Shortfall(sequences, blocks)  # each sequence needs one block
    if requested := next((r for r in side.readings if r.metric == "oom_requested"), None):
        # The card's free memory at start-up is another reading of the same metric.
        free = (r for r in side.readings if r.metric == "device_free" and r.line >= requested.line)
        if (available := next(free, None)) and available.value < requested.value:
            return Shortfall(requested, available)
    return None


def lost_budget(pair: Pair) -> LostBudget | None:
    """Splits the fall in available KV cache, on the rank that lost most."""
    falls = [c for c in pair.changes if c.metric == "kv_cache_available" and c.delta < -RESOLUTION]
    if not falls:
        return None
    available = min(falls, key=lambda change: change.delta)
    on_rank = [c for c in pair.matched if (c.after.rank or 0) == (available.after.rank or 0)]
    moved = {change.metric: change for change in reversed(on_rank)}
    if "non_torch" not in moved and {"consumed_memory", "weights"} <= moved.keys():
        moved["non_torch"] = _outside_torch(moved["consumed_memory"], moved["weights"])
    taken = {metric: moved[metric].delta for metric in _BUDGET_PARTS if metric in moved}
    # Newer releases print a peak activation that includes the graph estimate. Only the sum tells.
    if "peak_activation" in taken and (graphs := taken.get("cudagraph_memory_estimate")):
        excess = sum(taken.values()) + available.delta
        if abs(excess - graphs) < abs(excess):
            taken["peak_activation"] -= graphs
    parts = [Part(moved[metric], size) for metric, size in taken.items() if abs(size) > RESOLUTION / 2]
    return LostBudget(available, tuple(sorted(parts, key=lambda part: -part.taken)))


def _outside_torch(consumed: Change, weights: Change) -> Change:
    """Newer releases print it only in one sum with the weights."""
    ends = ((consumed.before, weights.before), (consumed.after, weights.after))
    before, after = (both._replace(metric="non_torch", value=both.value - part.value) for both, part in ends)
    return Change(before, after)


def missing_of(series: Series, red: LogFacts) -> float | None:
    """The bytes that a failed engine start lacked. None for a program's own metric."""
    own = tuple(r for r in red.readings if (r.test, r.engine) == (series.test, series.engine))
    short = shortfall(Side(None, own))
    is_comparable = short and short.wanted.is_size and series.metric in SIZE_METRICS
    return short.missing if short and is_comparable and short.missing > 0 else None


def more_is_needed(pair: Pair) -> Reading | None:
    """The green run's KV budget, if that would not have covered the red run's need either.

    A green log never prints what it needed. But it started, so it needed no more than it had.
    """
    had, needed = pair.before.lowest("kv_cache_available"), pair.after.lowest("kv_cache_needed")
    return had if had and needed and needed.value > had.value else None
