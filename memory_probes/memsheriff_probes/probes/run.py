"""Runs a probe, with its sweeps, and gives the result."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from memsheriff_probes.engines import BUILT_IN
from memsheriff_probes.probes import programs, snapshot
from memsheriff_probes.probes.child import Child, EndedError, Listener, StoppedError
from memsheriff_probes.probes.neighbours import explore
from memsheriff_probes.probes.request import BadProbeError, Probe, Reply
from memsheriff_probes.probes.result import Knobs, MeasuredTest, Measurement, Outcome, ProbeResult, Source
from memsheriff_probes.probes.sources import sources_of
from memsheriff_probes.probes.sweeps import sweep
from memsheriff_probes.probes.transcript import one_line
from memsheriff_probes.probes.trials import Trials
from memsheriff_probes.redact import redact

WHAT_TO_PROBE = (
    f"FILE.py:FUNCTION, -- python SCRIPT, -- pytest, {', '.join(BUILT_IN)} or a snapshot's .pickle"
)
_MOST_OUTPUT = 2 << 20


def run_probe(
    probe: Probe,
    knobs: Knobs | None = None,
    sweeps: Mapping[str, Sequence[int]] | None = None,
    *,
    neighbours: bool = False,
    environment: Mapping[str, str] | None = None,
    echo: Callable[[str], None] | None = None,
) -> ProbeResult:
    """Raises `BadProbeError` for the caller's mistakes. Whatever the probe itself does is a result.

    `sweeps` maps each knob to its values, or to nothing for the usual ones. `neighbours` also tries
    the swept knobs, or else all whole-numbered ones, at their edges. `echo` gets the lines that
    the probe prints with its own knobs.
    """
    knobs, sweeps = knobs or {}, sweeps or {}
    if probe.target.endswith(snapshot.SUFFIXES) and not probe.program:
        if knobs or sweeps or neighbours:
            raise BadProbeError("a snapshot has no knobs; leave out --set, --sweep and --neighbours")
        measurement = snapshot.read_snapshot(Path(probe.folder, probe.target))
        return ProbeResult(probe.target, Source.GPU, None, {}, measurement)
    _check(probe, knobs)
    with contextlib.closing(Session(probe, environment)) as session:
        base = session.measure(knobs, echo)
        model = probe.model and Path(probe.model.removesuffix("config.json")).name
        result = ProbeResult(
            probe.target, session.source, session.card, session.knobs | knobs, base, model=model
        )
        if base.outcome is Outcome.CANNOT_TEST:
            return result
        centre = {knob: _start(result, knob, values) for knob, values in sweeps.items()}

        def trials(around: Mapping[str, int]) -> Trials:
            return Trials(lambda changes: session.measure(knobs | changes), around, base, probe.timeout)

        for knob, values in sweeps.items():
            found, sites = sweep(trials(centre), knob, values, result.measurement.sites)
            result = replace(
                result, measurement=replace(base, sites=tuple(sites)), sweeps=(*result.sweeps, found)
            )
        if neighbours:
            result = replace(result, neighbourhood=explore(trials(centre or _whole_numbers(result)), sweeps))
        return result


def _check(probe: Probe, knobs: Knobs) -> None:
    if not probe.project_root.is_dir():
        raise BadProbeError(f"--root {probe.root} is not a folder")
    if built_in := BUILT_IN.get(probe.target):
        built_in.check_knobs(knobs)
        if built_in.needs_model and not probe.model:
            raise BadProbeError(f"{probe.target} needs --model; a model is never taken from a log")
        return
    if probe.model:
        raise BadProbeError("--model is for the built-in probes; pass your own probe's knobs with --set")
    if probe.program:
        programs.check_knobs(probe.program, knobs)
        return
    file, _, function = probe.target.rpartition(":")
    if not (file.endswith(".py") and function.isidentifier()):
        raise BadProbeError(f"{probe.target} is not a probe; give {WHAT_TO_PROBE}")
    if not Path(probe.folder, file).is_file():
        raise BadProbeError(f"{file}: no such file")


def _whole_numbers(result: ProbeResult) -> dict[str, int]:
    """A knob that is left to the project has the value that the probe reports under its name."""
    values = {k: result.measurement.value_of(k) if v is None else v for k, v in result.knobs.items()}
    return {knob: value for knob, value in values.items() if type(value) is int and value > 0}


def _start(result: ProbeResult, knob: str, named: Sequence[int]) -> int:
    if knob not in result.knobs:
        raise BadProbeError(f"--sweep {knob}: no such knob; there are: {', '.join(result.knobs) or 'none'}")
    if knob not in (numbers := _whole_numbers(result)):
        example = named[0] if named else 16
        raise BadProbeError(
            f"--sweep {knob} needs a positive whole number to start from: --set {knob}={example}"
        )
    return numbers[knob]


class _Output:
    """Passes a probe's output on, line by line, up to a limit."""

    def __init__(self, echo: Callable[[str], None] | None) -> None:
        self.lines: list[str] = []
        self._echo, self._room, self._rest = echo, _MOST_OUTPUT, b""

    def __call__(self, data: bytes) -> None:
        if self._room > 0:
            self._room -= len(data)
            cut = b"\n(the rest of the probe's output is left out)\n" if self._room <= 0 else b""
            *lines, self._rest = (self._rest + data + cut).replace(b"\r", b"\n").split(b"\n")
            for line in filter(None, lines):
                self.lines.append(one_line(line.decode(errors="replace")))
                if self._echo:
                    self._echo(self.lines[-1])


def _printable(found: Measurement) -> Measurement:
    return replace(
        found,
        reason=found.reason and redact(one_line(found.reason))[:600],
        tests=tuple(MeasuredTest(redact(test.name), _printable(test.measurement)) for test in found.tests),
    )


class Session:
    """Keeps one child for all measurements, and starts another if that one had to be stopped."""

    def __init__(self, probe: Probe, environment: Mapping[str, str] | None = None) -> None:
        self._probe = probe
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("MEMSHERIFF_")}
        self._environment = inherited if environment is None else environment
        self._child: Child | None = None
        self._is_first = True
        self.source = sources_of(probe)[-1]  # until the child says which it has
        self.card: str | None = None
        self.knobs: Knobs = {}

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._child = None

    def measure(self, knobs: Knobs, echo: Callable[[str], None] | None = None) -> Measurement:
        output = _Output(echo)
        try:
            reply = self._ask(knobs, output)
        except StoppedError as stopped:
            self.close()
            reply = Reply(measurement=Measurement(Outcome.CANNOT_TEST, str(stopped)))
        output(b"\n")
        if reply.mistake and self._is_first:
            raise BadProbeError(one_line(reply.mistake))
        if self._is_first:
            self.knobs, self._is_first = reply.knobs, False
        found = reply.measurement or Measurement(Outcome.CANNOT_TEST, reply.mistake)
        card = self._probe.card
        if card and not card.is_known and self.source is not Source.GPU:
            note = "Only this card's memory is known. Its compute capability is taken as 8.0."
            found = replace(found, notes=(*found.notes, note))
        built_in = BUILT_IN.get(self._probe.target)
        if built_in and built_in.with_output and self.source is Source.GPU:
            found = built_in.with_output(found, output.lines)
        return _printable(found)

    def _ask(self, knobs: Knobs, output: Listener) -> Reply:
        if self._child is None:
            self._child = Child(self._probe, self._environment)
            try:
                ready = self._child.ready(output)
            except EndedError as stopped:
                why = str(stopped).replace("the probe", "it")
                return Reply(mistake=f"--python {self._probe.python} did not load torch: {why}")
            if ready.source is None:
                return ready
            self.source, self.card = ready.source, ready.card
        return self._child.call(knobs, output)
