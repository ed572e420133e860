"""The `probe` command as far as it needs no library: its options, its JSON, and the bundle's whole `main`."""

import argparse
import gzip
import json
import signal
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

from memsheriff_probes.engines import BUILT_IN
from memsheriff_probes.probes import wording
from memsheriff_probes.probes.bundle import bundle
from memsheriff_probes.probes.cards import CARDS, card_named
from memsheriff_probes.probes.changes import compare_sites
from memsheriff_probes.probes.request import (
    TIMEOUT,
    BadProbeError,
    Mode,
    Probe,
    parse_knobs,
    parse_sweeps,
)
from memsheriff_probes.probes.result import Knobs, Outcome, ProbeResult
from memsheriff_probes.probes.run import run_probe
from memsheriff_probes.probes.transcript import figures, log_lines, one_line, parse_results, result_lines

CANNOT_TEST = 125
_SITES_SHOWN = 10
_LONGEST_LINE = 1 << 16

Unwrap = Callable[[Iterable[bytes]], Iterable[bytes]]  # from a file's chunks to those of its plain text


@dataclass(frozen=True)
class Options:
    target: str | None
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


def execute(options: Options, unwrap: Unwrap | None = None) -> tuple[ProbeResult, ProbeResult | None]:
    """The result, and the baseline's if one was named."""
    if options.target is None:
        raise BadProbeError(f"name a probe: FILE.py:FUNCTION, {', '.join(BUILT_IN)} or a snapshot's .pickle")
    card = None if options.card is None else card_named(options.card)
    if options.card is not None and card is None:
        raise BadProbeError(
            f"no card is called {options.card}; choose from {', '.join(CARDS)}, or add a size: NAME:24GiB"
        )
    if not (0 < options.timeout < 1e9 and (options.host_memory is None or 0 < options.host_memory < 1e6)):
        raise BadProbeError("--timeout takes a positive number of seconds, and --host-memory one of GiB")
    if options.log and options.target not in BUILT_IN:
        raise BadProbeError("--log is for the built-in probes; pass your own probe's knobs with --set")
    knobs = _engine_knobs(options.target, options.log, unwrap) if options.log else {}
    knobs |= parse_knobs(options.settings)
    baseline = _baseline(options.baseline, unwrap) if options.baseline else None
    probe = Probe(
        options.target,
        options.mode,
        card,
        options.model,
        root=options.root,
        python=options.python or sys.executable,
        timeout=options.timeout,
        host_memory=round(options.host_memory * 2**30) if options.host_memory else None,
    )
    sweeps = parse_sweeps(options.sweeps)
    return run_probe(probe, knobs, sweeps, neighbours=options.neighbours, echo=_to_stderr), baseline


def write_bundle(file: str) -> None:
    try:
        Path(file).write_bytes(bundle())
    except OSError as error:
        raise BadProbeError(f"{file}: {error.strerror}") from error


def set_up(target: str | None, folder: str | None, root: str | None, release: str | None) -> None:
    if not folder:
        raise BadProbeError(
            "--release is for --set-up; to probe a release, name its environment with --python"
        )
    if target not in BUILT_IN:
        raise BadProbeError(f"--set-up makes the environment of a built-in probe: {', '.join(BUILT_IN)}")
    python = BUILT_IN[target].set_up(Path(folder), Probe(target, root=root).project_root, release)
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
    measurement = whole.pop("measurement")
    whole |= {
        key: measurement[key]
        for key in ("outcome", "reason", "frames", "oom", "peak_bytes", "notes", "estimates")
    }
    whole["sites"] = [site.pop("place") | site for site in measurement["sites"] if site["bytes"]]
    whole["readings"] = [{"metric": figure.metric, "value": figure.value} for figure in figures(found)]
    whole["findings"] = list(wording.findings(result))
    whole["changes"] = baseline and [
        asdict(change.place) | {"delta": change.delta, "sentence": change.sentence}
        for change in compare_sites(baseline, result)
    ]
    for line in (*log_lines(result), *result_lines(result)):
        _to_stderr(line)
    print(json.dumps(whole))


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
    options.add_argument("target", nargs="?", metavar="FILE.py:FUNCTION")
    options.add_argument("--mode", type=Mode, choices=list(Mode), default=Mode.AUTO)
    options.add_argument("--set", dest="settings", action="append", default=[], metavar="K=V")
    options.add_argument("--sweep", dest="sweeps", action="append", default=[], metavar="K")
    options.add_argument("--timeout", type=float, default=TIMEOUT)
    options.add_argument("--host-memory", type=float)
    for name in ("--card", "--python", "--log", "--model", "--root", "--baseline"):
        options.add_argument(name)
    for name in ("--bundle", "--set-up", "--release"):
        options.add_argument(name)
    for name in ("--neighbours", "--exit-code", "--json"):
        options.add_argument(name, action="store_true")
    return options


def _engine_knobs(target: str, file: str, unwrap: Unwrap | None) -> Knobs:
    knobs = BUILT_IN[target].knobs_in_log(log_file_lines(file, unwrap))
    if knobs is None:
        raise BadProbeError(f"{file} shows no engine start; give the engine's arguments with --set")
    return knobs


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
