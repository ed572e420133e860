"""Which probe stands in for a failing job, and its runs."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from pathlib import Path

from memsheriff.config import ProbeSettings, Project
from memsheriff.investigation import BUNDLE, Action, ProbeCall, Run
from memsheriff.search.runners.own_build import tag_of
from memsheriff.triage.judge import Subject
from memsheriff_probes.engines import BUILT_IN
from memsheriff_probes.engines.vllm.knobs import engine_knobs
from memsheriff_probes.probes.cards import card_named
from memsheriff_probes.probes.result import Knobs, Outcome, ProbeResult

_TRIES = 2  # of a run that gave no result at all, as when its agent was lost
_TRIED_AGAIN_AFTER = timedelta(days=1)
_GPU_MINUTES = 5  # reserved for a probe on a card, until it has run


def call_for(project: Project, subject: Subject) -> ProbeCall | None:
    names = (subject.job.key or "", subject.job.step, subject.job.name)
    settings = next((p for p in project.probe if any(fnmatchcase(name, p.step) for name in names)), None)
    if not settings:
        return None
    return ProbeCall(
        settings.target or " ".join((Path(settings.command[0]).name, *settings.command[1:])),
        settings.command or _arguments(settings, subject),
        needs_bundle=bool(settings.target),
        pipeline=settings.pipeline,
        on_gpu=settings.gpu,
        timeout_minutes=settings.timeout_minutes,
    )


def with_neighbours(call: ProbeCall) -> ProbeCall:
    return replace(call, arguments=(*call.arguments, "--neighbours")) if call.needs_bundle else call


def step_of(call: ProbeCall) -> str:
    """Runs of one call are shared, whichever job it stands in for."""
    return f"probe-{tag_of(call.pipeline, call.arguments)[:8]}"


def results_of(runs: Sequence[Run]) -> dict[str, ProbeResult | None]:
    """By commit. None where it cannot test, and no entry where another run is worth making."""
    found: dict[str, ProbeResult | None] = {}
    since = datetime.now(UTC) - _TRIED_AGAIN_AFTER
    for run in runs:
        tries = sum(r.commit == run.commit and not r.is_open and r.requested_at > since for r in runs)
        if run.result:
            found[run.commit] = None if run.result.measurement.outcome is Outcome.CANNOT_TEST else run.result
        elif not run.is_open and tries >= _TRIES:
            found.setdefault(run.commit, None)
    return found


def run_of(project: Project, investigation: int, call: ProbeCall, commit: str, earlier: Sequence[Run]) -> Run:
    step = step_of(call)
    return Run(
        investigation,
        commit,
        step,
        Action.PROBE_JOB if call.pipeline else Action.PROBE_HERE,
        tag_of(project.pipeline, step, commit, sum(run.commit == commit for run in earlier)),
        datetime.now(UTC),
        _GPU_MINUTES if call.on_gpu else 0,
        probe=call,
    )


def _arguments(settings: ProbeSettings, subject: Subject) -> tuple[str, ...]:
    assert settings.target, "a probe has a target or a command"
    knobs: Knobs = {}
    if settings.target in BUILT_IN:
        place = (subject.failure.test, subject.failure.engine)
        starts = (start for start in subject.log.facts.engines if (start.test, start.engine) == place)
        knobs = next((engine_knobs(start.requested, start.settings) for start in starts), {})
    # Only a name from our own list of cards comes from the log.
    seen = None if settings.gpu else card_named(subject.log.facts.hardware or "")
    options = {
        "mode": "gpu" if settings.gpu else "simulated",
        "card": settings.card or (seen and seen.name),
        "model": settings.model,
    }
    return (
        settings.python,
        BUNDLE,
        settings.target,
        *(f"--{name}={value}" for name, value in options.items() if value),
        *(f"--set={knob}={value}" for knob, value in (knobs | settings.knobs).items()),
        *(f"--sweep={knob}" for knob in settings.sweep),
    )
