"""A probe's result, from what it printed."""

import re
from collections.abc import Iterable, Sequence

from memsheriff.model.local_runs import CANNOT_TEST
from memsheriff.model.runs import ProbeCall
from memsheriff_probes.engines import BUILT_IN
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.logs import Message, UnreadableLogError, read_log
from memsheriff_probes.logs.errors import excerpt
from memsheriff_probes.logs.framing import clean
from memsheriff_probes.probes.result import Figure, Measurement, Outcome, ProbeResult, Source
from memsheriff_probes.probes.transcript import parse_results

_MOST_KEPT = 8 << 20  # of the output's end
_JOB_ENDS = re.compile(rb"Error: The command (?:exited|was interrupted)")  # hooks print after this
_GROUP_MARKS = ("--- ", "+++ ", "~~~ ", "^^^ ")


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
    return _of_command(probe, facts, status, _complaint(output, status))


def unfit_to_run(probe: ProbeCall) -> ProbeResult | None:
    """The result of a simulation that lacks the job's model or card. It would take its own default card."""
    if probe.on_gpu or not probe.needs_bundle:
        return None
    options = {word.partition("=")[0] for word in probe.arguments}
    if probe.name in BUILT_IN and BUILT_IN[probe.name].needs_model and "--model" not in options:
        return cannot_test(probe, "the job's model is none of the probe's `models`")
    if "--card" not in options:
        return cannot_test(probe, "the job's log shows no card whose memory is known; set the probe's card")
    return None


def cannot_test(probe: ProbeCall, reason: str) -> ProbeResult:
    return ProbeResult(probe.name, _source(probe), None, {}, Measurement(Outcome.CANNOT_TEST, reason))


def _source(probe: ProbeCall) -> Source:
    return Source.GPU if probe.on_gpu else Source.SIMULATED


def _complaint(output: bytes, status: int) -> str:
    """The last words of whatever could not go on: the probe, a shell, Python or Docker."""
    *before, _ = _JOB_ENDS.split(output, maxsplit=1)[0][-8192:].split(b"\n")
    lines = [line for line in map(clean, before) if line.strip() and not line.startswith(_GROUP_MARKS)]
    return excerpt(" ".join((*lines[-2:], f"(exit status {status})")))


def _of_command(probe: ProbeCall, facts: LogFacts, status: int, complaint: str) -> ProbeResult:
    """A project's own program prints metric lines, or a log in the catalogue's words."""
    first = {reading.metric: reading for reading in reversed(facts.readings)}
    figures = tuple(
        Figure(r.metric, r.value, r.is_size) for r in sorted(first.values(), key=lambda r: r.line)
    )
    if status == CANNOT_TEST or not figures:
        return cannot_test(probe, complaint if status else "it printed no reading")
    reason = facts.failures[0].text if facts.failures else f"exit status {status}"
    outcome = Outcome.OUT_OF_MEMORY if facts.cause.ran_out_of_memory else Outcome.FAILED
    found = (
        Measurement(outcome, reason, figures=figures)
        if status
        else Measurement(Outcome.PASSED, figures=figures)
    )
    is_config = not probe.on_gpu and all(reading.source == Source.CONFIG for reading in first.values())
    return ProbeResult(probe.name, Source.CONFIG if is_config else _source(probe), None, {}, found)
