"""Which probe stands in for a failing job, and its runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from pathlib import Path

from memsheriff.config import ProbeSettings, Project
from memsheriff.context import ProjectContext
from memsheriff.edges import clock
from memsheriff.model.investigation import Investigation
from memsheriff.model.runs import BUNDLE, Action, ProbeCall, Run
from memsheriff.model.subject import Subject
from memsheriff.runners.own_build import tag_of
from memsheriff_probes.engines import BUILT_IN
from memsheriff_probes.engines.vllm.knobs import draft_knobs, engine_knobs, hub_name
from memsheriff_probes.facts import EngineStart, LogFacts
from memsheriff_probes.probes.cards import card_named
from memsheriff_probes.probes.result import Knobs, Outcome, ProbeResult
from memsheriff_probes.series import Series

_TRIES = 2  # of a run that gave no result at all, as when its agent was lost
_TRIED_AGAIN_AFTER = timedelta(days=1)
_GPU_MINUTES = 5  # reserved for a probe on a card, until it has run


def call_for(project: Project, subject: Subject, series: Series | None) -> ProbeCall | None:
    names, start = (subject.job.key or "", subject.job.step, subject.job.name), _engine_of(subject, series)
    # A probe that takes its model from the log has nothing to say about a test that started no engine.
    able = (probe for probe in project.probe if start or not probe.models)
    settings = next((probe for probe in able if any(fnmatchcase(name, probe.step) for name in names)), None)
    if not settings:
        return None
    return ProbeCall(
        settings.target or " ".join((Path(settings.command[0]).name, *settings.command[1:])),
        settings.command or _arguments(settings, subject.log.facts, start),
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


def last_fresh_start(context: ProjectContext, investigation: Investigation) -> datetime:
    """When the set-up may last have been mended: a day ago, or at a later opening or `retry`."""
    trail = context.overrides.trail(investigation.id)
    retries = (entry.at for entry in trail if entry.action == "retry" and not entry.rule)
    return max(clock.now() - _TRIED_AGAIN_AFTER, investigation.opened_at, *retries)


def results_of(runs: Sequence[Run], since: datetime | None = None) -> dict[str, ProbeResult | None]:
    """By commit. None where it cannot test, and no entry where another run is worth making.

    A measurement stands for good. "Cannot test" stands only if it was tried after `since`, by default a day
    ago: a missing module or a failed download looks the same whether the commit or the machine is at fault.
    """
    since = since or clock.now() - _TRIED_AGAIN_AFTER
    recent = [run for run in runs if not run.is_open and run.requested_at >= since]
    tries = Counter(run.commit for run in recent)
    untestable = {run.commit: None for run in recent if run.result or tries[run.commit] >= _TRIES}
    measured = {
        run.commit: run.result
        for run in runs
        if run.result and run.result.measurement.outcome is not Outcome.CANNOT_TEST
    }
    return untestable | measured


def run_of(project: Project, investigation: int, call: ProbeCall, commit: str, earlier: Sequence[Run]) -> Run:
    step = step_of(call)
    return Run(
        investigation,
        commit,
        step,
        Action.PROBE_JOB if call.pipeline else Action.PROBE_HERE,
        tag_of(project.pipeline, step, commit, sum(run.commit == commit for run in earlier)),
        clock.now(),
        _GPU_MINUTES if call.on_gpu else 0,
        probe=call,
    )


def _engine_of(subject: Subject, series: Series | None) -> EngineStart | None:
    """The one that failed, else the one whose reading moved, else the test's last."""
    test, engine = subject.failure.test, subject.failure.engine
    if engine is None and series and series.test == test:
        engine = series.engine
    starts = reversed(subject.log.facts.engines)
    return next((start for start in starts if start.test == test and engine in (None, start.engine)), None)


def _arguments(settings: ProbeSettings, facts: LogFacts, start: EngineStart | None) -> tuple[str, ...]:
    assert settings.target, "a probe has a target or a command"
    knobs: Knobs = {}
    model = settings.model
    if start and settings.target in BUILT_IN:
        knobs = engine_knobs(start.requested, start.settings)
    if start and settings.models:
        knobs |= draft_knobs(start.requested, settings.models)
        model = hub_name(start.model, settings.models)
        if not settings.gpu:  # no encoder is simulated. What only it shows is left to the job
            knobs["skip_mm_profiling"] = True
    seen = None if settings.gpu else card_named(facts.hardware or "unnamed", facts.card_memory)
    options = {
        "mode": "gpu" if settings.gpu else "simulated",
        "card": settings.card or (seen and seen.name),
        "model": model,
    }
    return (
        settings.python,
        BUNDLE,
        settings.target,
        *(f"--{name}={value}" for name, value in options.items() if value),
        *(f"--set={knob}={value}" for knob, value in (knobs | settings.knobs).items()),
        *(f"--sweep={knob}" for knob in settings.sweep),
    )
