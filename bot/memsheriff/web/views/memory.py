"""Where the card's memory went, in the baseline, the red run and the run on the proposal."""

from dataclasses import replace

from pydantic import BaseModel

from memsheriff.report.case import Case, JobLog
from memsheriff_probes.comparison import RESOLUTION, Pair, Side, pair_of
from memsheriff_probes.shortfall import lost_budget

PARTS = {
    "weights": "Weights",
    "non_torch": "Outside torch",
    "peak_activation": "Activations",
    "cudagraph_memory_estimate": "CUDA graphs",
    "kv_cache_available": "KV cache",
    "rest": "Rest of the card",
}


class Share(BaseModel):
    bytes: int
    line: int | None  # none if it is worked out


class Bar(BaseModel):
    title: str
    build: int
    url: str | None
    parts: dict[str, Share]
    kv_cache_needed: int | None


class MemoryPicture(BaseModel):
    test: str | None
    model: str | None
    rank: int
    bars: list[Bar]


def memory_of(case: Case) -> MemoryPicture | None:
    red, series = case.reds[0], case.investigation.series
    failure = red.subjects[0].failure
    if case.investigation.triage.is_shift:
        before, after = case.last_good or red.baseline, case.first_bad or red.source
        place = series and replace(failure, engine=series.engine)
        if not (before and place and (pair := pair_of(place, before.facts, after.facts))):
            return None
        return _picture(pair, [("Before", before, pair.before), ("After", after, pair.after)])
    if not (red.baseline and (pair := red.comparison.pair_of(failure))):
        return None
    runs = [("Baseline", red.baseline, pair.before), ("Red", red.source, pair.after)]
    for after in case.after:
        # The failure names its engine start in the red log, so that log goes second.
        if fixed := pair_of(failure, after.facts, red.source.facts):
            runs.append(("Fixed", after, fixed.before))
            break
    return _picture(pair, runs)


def _picture(pair: Pair, runs: list[tuple[str, JobLog, Side]]) -> MemoryPicture | None:
    tightest = pair.after.lowest("kv_cache_available")
    rank = (tightest.rank or 0) if tightest else 0
    total = next((r.value for *_, side in runs if (r := side.lowest("device_total"))), None)
    bars = [_bar(title, log, side, rank, total, _counts_graphs_twice(pair)) for title, log, side in runs]
    if any(len(bar.parts.keys() - {"rest"}) < 2 for bar in bars[:2]):
        return None
    model = pair.after.start.model if pair.after.start else None
    return MemoryPicture(test=pair.test, model=model, rank=rank, bars=[bar for bar in bars if bar.parts])


def _counts_graphs_twice(pair: Pair) -> bool:
    """Newer releases print a peak activation that includes the graphs' estimate."""
    lost = lost_budget(pair)
    if not lost or not any(part.change.metric == "cudagraph_memory_estimate" for part in lost.parts):
        return False
    taken = sum(part.taken for part in lost.parts if part.change.metric == "peak_activation")
    rank = lost.available.after.rank or 0
    moved = (c.delta for c in pair.matched if c.metric == "peak_activation" and (c.after.rank or 0) == rank)
    return abs(next(moved, 0) - taken) > RESOLUTION


def _bar(title: str, log: JobLog, side: Side, rank: int, total: float | None, twice: bool) -> Bar:
    own = {r.metric: r for r in reversed(side.readings) if r.rank in (rank, None)}
    if captured := own.get("cudagraph_memory"):
        own.setdefault("cudagraph_memory_estimate", captured)
    parts = {name: Share(bytes=round(own[name].value), line=own[name].line) for name in PARTS if name in own}
    if twice and {"peak_activation", "cudagraph_memory_estimate"} <= parts.keys():
        without = parts["peak_activation"].bytes - parts["cudagraph_memory_estimate"].bytes
        parts["peak_activation"] = Share(bytes=max(0, without), line=None)
    if parts and total and (rest := total - sum(max(0, part.bytes) for part in parts.values())) > 0:
        parts["rest"] = Share(bytes=round(rest), line=None)
    needed = side.lowest("kv_cache_needed")
    return Bar(
        title=title,
        build=log.job.build,
        url=log.job.url,
        parts=parts,
        kv_cache_needed=round(needed.value) if needed else None,
    )
