"""The `probe` command as far as it needs no library: its options, its JSON, and the bundle's whole `main`."""

import argparse
import gzip
import json
import os
import shlex
import shutil
import signal
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from memsheriff_probes.engines import BUILT_IN
from memsheriff_probes.probes import snapshot, wording
from memsheriff_probes.probes.built_in import LoggedEngine
from memsheriff_probes.probes.bundle import bundle
from memsheriff_probes.probes.cards import CARDS, card_named
from memsheriff_probes.probes.changes import compare_sites
from memsheriff_probes.probes.picture import picture
from memsheriff_probes.probes.programs import parse_command
from memsheriff_probes.probes.request import (
    TIMEOUT,
    BadProbeError,
    Mode,
    Probe,
    parse_knobs,
    parse_sweeps,
)
from memsheriff_probes.probes.result import Measurement, Outcome, ProbeResult
from memsheriff_probes.probes.run import WHAT_TO_PROBE, run_probe
from memsheriff_probes.probes.transcript import figures, log_lines, one_line, parse_results, result_lines
from memsheriff_probes.redact import redact

CANNOT_TEST = 125
_MOST_LEFT_OUT = 20
_SITES_SHOWN = 10
_LONGEST_LINE = 1 << 16

Unwrap = Callable[[Iterable[bytes]], Iterable[bytes]]  # from a file's chunks to those of its plain text


@dataclass(frozen=True)
class Options:
    target: Sequence[str] | str | None  # one word, or a program's command
    mode: Mode
    card: str | None
    python: str | None
    settings: Sequence[str]
    sweeps: Sequence[str]
    neighbours: bool
    log: str | None
    model: str | None
    root: str | None
    baseline: str | None
    timeout: float
    host_memory: float | None
    steps: int | None = None
    picture: str | None = None
    snapshot: str | None = None


def execute(options: Options, unwrap: Unwrap | None = None) -> tuple[ProbeResult, ProbeResult | None]:
    """The result, and the baseline's if one was named."""
    probe = _probe(options)
    if options.log and probe.target not in BUILT_IN:
        raise BadProbeError("--log is for the built-in probes; pass your own probe's knobs with --set")
    logged = _logged_engine(probe.target, options.log, unwrap) if options.log else LoggedEngine({}, ())
    knobs = logged.knobs | parse_knobs(options.settings)
    baseline = _baseline(options.baseline, unwrap) if options.baseline else None
    sweeps = parse_sweeps(options.sweeps)
    with tempfile.TemporaryDirectory() as scratch:
        if options.picture or options.snapshot:
            probe = replace(probe, history=str(Path(scratch, "history.pickle")))
        result = run_probe(probe, knobs, sweeps, neighbours=options.neighbours, echo=_to_stderr)
        if probe.history:
            is_snapshot = probe.target.endswith(snapshot.SUFFIXES) and not probe.program
            _write_history(Path(probe.target if is_snapshot else probe.history), result, options)
    if left_out := [name for name in logged.left_out if name not in knobs][:_MOST_LEFT_OUT]:
        note = f"Not taken from the log, or only in part: {wording.quoted(', '.join(left_out))}. Use --set."
        found = result.measurement
        result = replace(result, measurement=replace(found, notes=(note, *found.notes)))
    return result, baseline


def _probe(options: Options) -> Probe:
    words = [options.target] if isinstance(options.target, str) else options.target
    if not words:
        raise BadProbeError(f"name a probe: {WHAT_TO_PROBE}")
    card = None if options.card is None else card_named(options.card)
    if options.card is not None and card is None:
        raise BadProbeError(
            f"no card is called {options.card}; choose from {', '.join(CARDS)}, or add a size: NAME:24GiB"
        )
    if not (0 < options.timeout < 1e9 and (options.host_memory is None or 0 < options.host_memory < 1e6)):
        raise BadProbeError("--timeout takes a positive number of seconds, and --host-memory one of GiB")
    if options.steps is not None and options.steps < 1:
        raise BadProbeError("--steps takes a positive number of an optimizer's steps")
    if words[0] in BUILT_IN and (options.steps or options.picture or options.snapshot):
        raise BadProbeError("--steps, --picture and --snapshot are for your own functions and programs")
    for file in filter(None, (options.picture, options.snapshot)):
        if Path(file).is_dir() or not os.access(Path(file).parent, os.W_OK):
            raise BadProbeError(f"{file} cannot be written; name a file in a folder that exists")
    target, python, program = words[0], options.python or sys.executable, None
    if len(words) > 1 or shutil.which(words[0]):
        target, (python, program) = redact(shlex.join(words)), parse_command(words, options.python)
    return Probe(
        target,
        options.mode,
        card,
        options.model,
        root=options.root,
        python=python,
        timeout=options.timeout,
        host_memory=round(options.host_memory * 2**30) if options.host_memory else None,
        program=program,
        steps=options.steps,
    )


def _write_history(history: Path, result: ProbeResult, options: Options) -> None:
    if not history.exists():
        _to_stderr("memsheriff: the probe ended without a history, so no picture or snapshot is written")
        return
    if options.snapshot:
        _write(options.snapshot, history.read_bytes())
    if options.picture:
        _write(options.picture, picture(snapshot.load(history), result).encode())


def write_bundle(file: str) -> None:
    _write(file, bundle())


def _write(file: str, data: bytes) -> None:
    try:
        Path(file).write_bytes(data)
    except OSError as error:
        raise BadProbeError(f"{file}: {error.strerror}") from error


def set_up(words: Sequence[str] | None, folder: str | None, root: str | None, release: str | None) -> None:
    if not folder:
        raise BadProbeError(
            "--release is for --set-up; to probe a release, name its environment with --python"
        )
    if (target := " ".join(words or ())) not in BUILT_IN:
        raise BadProbeError(f"--set-up makes the environment of a built-in probe: {', '.join(BUILT_IN)}")
    python = BUILT_IN[target].environment.set_up(Path(folder), Probe(target, root=root).project_root, release)
    print(f"Ready. Run {target} with --python {python}")


def exit_status(result: ProbeResult, gate: bool) -> int:
    """A probe that fails for another reason has not tested memory either."""
    outcome = result.measurement.outcome
    if outcome is Outcome.OUT_OF_MEMORY:
        return int(gate)
    return 0 if outcome is Outcome.PASSED else CANNOT_TEST


def print_json(result: ProbeResult, baseline: ProbeResult | None) -> None:
    """The lines for a log's readers go to standard error."""
    found, whole = result.measurement, asdict(result)
    del whole["measurement"]
    whole |= _as_json(found)
    whole["tests"] = [{"name": test.name} | _as_json(test.measurement) for test in found.tests]
    whole["findings"] = list(wording.findings(result))
    whole["changes"] = baseline and [
        asdict(change.place) | {"delta": change.delta, "sentence": change.sentence}
        for change in compare_sites(baseline, result)
    ]
    for line in (*log_lines(result), *result_lines(result)):
        _to_stderr(line)
    print(json.dumps(whole))


def _as_json(found: Measurement) -> dict[str, object]:
    return {
        "outcome": found.outcome,
        "reason": found.reason,
        "frames": [asdict(frame) for frame in found.frames],
        "oom": found.oom and asdict(found.oom),
        "peak_bytes": found.peak_bytes,
        "needed_bytes": found.fit and found.fit.needed,
        "headroom_bytes": found.fit and found.fit.headroom,
        "marginal": bool(found.fit and found.fit.is_marginal),
        "split": found.split,
        "notes": found.notes,
        "estimates": found.estimates,
        "sites": [site.pop("place") | site for site in map(asdict, found.sites) if site["bytes"]],
        "readings": [{"metric": figure.metric, "value": figure.value} for figure in figures(found)],
    }


def main(arguments: Sequence[str]) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        given = vars(parser().parse_args(arguments))
        as_json, gate, copy = (given.pop(name) for name in ("json", "exit_code", "bundle"))
        if copy:
            write_bundle(copy)
            return 0
        if any(environment := [given.pop("set_up"), given.pop("release")]):
            set_up(given["target"], environment[0], given["root"], environment[1])
            return 0
        result, baseline = execute(Options(**given))
    except BadProbeError as error:
        _to_stderr(f"memsheriff: {one_line(str(error))}")
        return 2
    except KeyboardInterrupt:
        return 130
    if as_json:
        print_json(result, baseline)
    else:
        lines = (*map(one_line, _plain(result, baseline)), *log_lines(result), *result_lines(result))
        sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode())
    return exit_status(result, gate)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadProbeError(message)


def parser() -> argparse.ArgumentParser:
    options = _Parser(description="The same as `memsheriff probe`, whose --help explains the options.")
    options.add_argument("target", nargs="*", metavar="FILE.py:FUNCTION | -- COMMAND")
    options.add_argument("--mode", type=Mode, choices=list(Mode), default=Mode.AUTO)
    options.add_argument("--set", dest="settings", action="append", default=[], metavar="K=V")
    options.add_argument("--sweep", dest="sweeps", action="append", default=[], metavar="K")
    options.add_argument("--timeout", type=float, default=TIMEOUT)
    options.add_argument("--host-memory", type=float)
    options.add_argument("--steps", type=int)
    files = ("--log", "--baseline", "--bundle", "--picture", "--snapshot")
    for name in ("--card", "--python", "--model", "--root", "--set-up", "--release", *files):
        options.add_argument(name)
    for name in ("--neighbours", "--exit-code", "--json"):
        options.add_argument(name, action="store_true")
    return options


def _logged_engine(target: str, file: str, unwrap: Unwrap | None) -> LoggedEngine:
    if not (engine := BUILT_IN[target].engine_in_log(log_file_lines(file, unwrap))):
        raise BadProbeError(f"{file} shows no engine start; give the engine's arguments with --set")
    return engine


def _baseline(file: str, unwrap: Unwrap | None) -> ProbeResult:
    results = parse_results("\n".join(line for line in log_file_lines(file, unwrap) if "memsheriff-" in line))
    if not results:
        raise BadProbeError(f"{file} holds no probe's result; save one with: memsheriff probe ... > FILE")
    return results[-1]


def log_file_lines(name: str, unwrap: Unwrap | None) -> Iterator[str]:
    """`unwrap` is the log reader's. The bundle lacks it, and reads plain text and `.gz` files."""
    opener = gzip.open if name.endswith(".gz") and not unwrap else open
    try:
        with opener("/dev/stdin" if name == "-" else name, "rb") as file:
            rest = b""
            for chunk in (unwrap or iter)(iter(partial(file.read, _LONGEST_LINE), b"")):
                *lines, rest = (rest[-_LONGEST_LINE:] + chunk).split(b"\n")
                yield from (line.decode(errors="replace").replace("\xa0", " ") for line in lines)
            yield rest.decode(errors="replace")
    except (OSError, EOFError, zlib.error) as error:
        raise BadProbeError(f"{name}: {getattr(error, 'strerror', None) or 'it is damaged'}") from error


def _plain(result: ProbeResult, baseline: ProbeResult | None) -> Iterator[str]:
    card = f" ({result.card})" if result.card else ""
    yield f"Probe {result.probe}, {wording.SOURCES[result.source]}{card}: {wording.settings(result.knobs)}"
    yield wording.summary(result)
    yield from result.measurement.notes
    for site in result.measurement.sites[:_SITES_SHOWN]:
        if site.bytes:
            columns = (site.place.part, wording.where(site.place), site.place.label, wording.scaling(site))
            yield f"{wording.size(site.bytes):>16}  {'  '.join(filter(None, columns))}".rstrip()
    yield from wording.findings(result)
    for change in compare_sites(baseline, result)[:_SITES_SHOWN] if baseline else ():
        yield f"Since the baseline: {change.sentence}."


def _to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
