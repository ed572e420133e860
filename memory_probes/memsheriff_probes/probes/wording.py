"""A result's findings as sentences, for a job's log and for reports. Code is quoted in backticks."""

from collections.abc import Iterator, Sequence

from memsheriff_probes.probes.result import (
    FailingConfiguration,
    Fit,
    Knobs,
    MeasuredTest,
    Neighbourhood,
    Outcome,
    Place,
    ProbeResult,
    Shortage,
    Site,
    Source,
    Sweep,
)

SOURCES = {Source.GPU: "measured on a GPU", Source.SIMULATED: "simulated", Source.CONFIG: "config-derived"}
_MOST_TESTS_NAMED = 20
_SHORTAGES = {
    Shortage.DEVICE: "runs out of GPU memory",
    Shortage.CAPTURE: "runs out of GPU memory while capturing CUDA graphs",
    Shortage.KV_CACHE: "has too little KV cache",
}


def size(value: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20)):
        if abs(value) >= scale:
            return f"{value / scale:,.2f} {unit}"
    return f"{value:,.0f} bytes"


def quoted(text: str) -> str:
    return "`" + text.replace("`", "'") + "`"


def listed(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def where(place: Place) -> str:
    return f"{place.file}:{place.line}"


def settings(knobs: Knobs) -> str:
    return ", ".join(f"{knob}={value}" for knob, value in knobs.items() if value is not None)


def scaling(site: Site) -> str:
    return " × ".join(
        (knob if power == 1 else f"{knob}^{power:g}")
        + (f" (capped by {site.flat_from[knob]:,})" if knob in site.flat_from else "")
        for knob, power in site.scales_with.items()
        if power
    )


def summary(result: ProbeResult) -> str:
    found = result.measurement
    at = f" at {quoted(where(found.frames[-1]))}" if found.frames else ""
    if found.outcome is Outcome.CANNOT_TEST:
        return f"Cannot test{at}: {quoted(found.reason or '')}"
    if found.outcome is Outcome.FAILED:
        return f"The probe fails{at}, and not for memory: {quoted(found.reason or '')}"
    peak = "" if found.peak_bytes is None else size(found.peak_bytes)
    fit = f" {_fit(found.fit)}" if found.fit else ""
    if found.oom:
        needs = f" Its peak would be {peak}." if peak and found.ran_to_end else ""
        return f"The probe {_SHORTAGES[found.oom.cause]}{at}.{needs}{fit}"
    return f"The peak is {peak}.{fit}" if peak else "The probe passes."


def _fit(fit: Fit) -> str:
    rest = f"a headroom of {size(fit.headroom)}" if fit.headroom >= 0 else f"{size(-fit.headroom)} too little"
    marginal = " That is marginal: on a real card it may go either way." if fit.is_marginal else ""
    return (
        f"With the allocator's gaps and {size(fit.outside)} outside torch, it needs {size(fit.needed)} "
        f"of {size(fit.capacity)}, which leaves {rest}.{marginal}"
    )


def findings(result: ProbeResult) -> Iterator[str]:
    found = result.measurement
    if len(uses := {use: held for use, held in found.split.items() if held}) > 1:
        parts = [f"{size(held)} of {use.replace('_', ' ')}" for use, held in uses.items()]
        yield f"The peak holds {listed(parts)}."
    yield from _unmeasured(found.tests)
    for sweep in result.sweeps:
        yield from _swept(sweep)
    if result.neighbourhood:
        yield from _explored(result.neighbourhood)


def failing(configuration: FailingConfiguration) -> str:
    at = quoted(settings(configuration.changes)) if configuration.changes else "its own knobs"
    return f"With {at}, it {_fails(configuration)}."


def _fails(configuration: FailingConfiguration) -> str:
    # An out-of-memory error's own words would make the log reader take a finding for the job's failure.
    at = f" at {quoted(where(configuration.place))}" if configuration.place else ""
    if configuration.cause:
        return _SHORTAGES[configuration.cause] + at
    return f"fails{at}: {quoted(configuration.reason)}"


def _unmeasured(tests: Sequence[MeasuredTest]) -> Iterator[str]:
    """The other tests have lines of their own."""
    missing = [test for test in tests if test.measurement.peak_bytes is None]
    for test in missing[:_MOST_TESTS_NAMED]:
        found = test.measurement
        verb = "fails" if found.outcome is Outcome.FAILED else "cannot be tested"
        at = f" at {quoted(where(found.frames[-1]))}" if found.frames else ""
        yield f"The test {quoted(test.name)} {verb}{at}: {quoted((found.reason or '')[:200])}"
    if len(missing) > _MOST_TESTS_NAMED:
        yield f"{len(missing) - _MOST_TESTS_NAMED:,} more tests have no reading."


def _swept(sweep: Sweep) -> Iterator[str]:
    knob = quoted(sweep.knob)
    for padding in sweep.paddings:
        waste = f"about {size(padding.wasted_bytes)}" if padding.wasted_bytes else "nothing at this value"
        yield (
            f"{quoted(padding.place.label)} ({quoted(where(padding.place))}) pads {knob} to "
            f"{padding.padded_to:,}, in a step of {padding.step:,}, which wastes {waste}."
        )
    for edge in sweep.boundaries:
        yield f"It passes with {knob} at {edge.passes_at:,}. At {edge.fails_at:,} it {_fails(edge.failing)}."
    if untested := [str(point.value) for point in sweep.points if point.outcome is Outcome.CANNOT_TEST]:
        yield f"{knob} could not be tested at {listed(untested)}."
    if not sweep.finished:
        yield f"Time ran out before the sweep of {knob} was done."


def _explored(around: Neighbourhood) -> Iterator[str]:
    yield from map(failing, around.failing)
    untested = f", of which {around.untested} could not be tested" if around.untested else ""
    verdict = "" if around.failing else " None failed."
    yield f"{around.tried:,} neighbouring configurations were tried{untested}.{verdict}"
    if not around.finished:
        yield "Time ran out before all neighbours were tried."
