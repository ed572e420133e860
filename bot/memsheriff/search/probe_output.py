"""A probe's result, from what it printed."""

from collections.abc import Iterable, Sequence

from memsheriff.investigation import ProbeCall
from memsheriff.search.local import CANNOT_TEST
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.logs import Message, UnreadableLogError, read_log
from memsheriff_probes.logs.errors import excerpt
from memsheriff_probes.logs.framing import clean
from memsheriff_probes.probes.result import Figure, Measurement, Outcome, ProbeResult, Source
from memsheriff_probes.probes.transcript import parse_results

_MOST_KEPT = 8 << 20  # of the output's end


def read_probe(
    chunks: Iterable[bytes], probe: ProbeCall, status: int | None, patterns: Sequence[Message]
) -> ProbeResult:
    output = b""
    for chunk in chunks:
        output = (output + chunk)[-_MOST_KEPT:]
    if status is None:
        return cannot_test(probe, f"it did not end within {probe.timeout_minutes:g} minutes")
    if probe.needs_bundle:
        results = parse_results(output.decode(errors="replace"))
        return results[-1] if results else cannot_test(probe, _complaint(output, status))
    try:
        facts = read_log([output], patterns)
    except UnreadableLogError:
        facts = LogFacts()
    return _of_command(probe, facts, status)


def cannot_test(probe: ProbeCall, reason: str) -> ProbeResult:
    return ProbeResult(probe.name, _source(probe), None, {}, Measurement(Outcome.CANNOT_TEST, reason))


def _source(probe: ProbeCall) -> Source:
    return Source.GPU if probe.on_gpu else Source.SIMULATED


def _complaint(output: bytes, status: int) -> str:
    lines = (clean(line) for line in reversed(output[-8192:].split(b"\n")))
    return excerpt(next((line for line in lines if line.startswith("memsheriff: ")), f"exit status {status}"))


def _of_command(probe: ProbeCall, facts: LogFacts, status: int) -> ProbeResult:
    """A project's own program prints metric lines, or a log in the catalogue's words."""
    first = {reading.metric: reading for reading in reversed(facts.readings)}
    figures = tuple(
        Figure(r.metric, r.value, r.is_size) for r in sorted(first.values(), key=lambda r: r.line)
    )
    reason = facts.failures[0].text if facts.failures else f"exit status {status}"
    if status == CANNOT_TEST or not figures:
        return cannot_test(probe, reason if status else "it printed no reading")
    outcome = Outcome.OUT_OF_MEMORY if facts.cause.ran_out_of_memory else Outcome.FAILED
    found = (
        Measurement(outcome, reason, figures=figures)
        if status
        else Measurement(Outcome.PASSED, figures=figures)
    )
    is_config = not probe.on_gpu and all(reading.source == Source.CONFIG for reading in first.values())
    return ProbeResult(probe.name, Source.CONFIG if is_config else _source(probe), None, {}, found)
