"""The runs that try out a change of ours. Each is asked for again and again, and made once."""

from dataclasses import dataclass, replace

from memsheriff.investigation import Investigation, ProbeCall, Run
from memsheriff.search import runs
from memsheriff.search.probe_calls import last_fresh_start, results_of, run_of, step_of
from memsheriff.watch import Watch
from memsheriff_probes.probes.result import ProbeResult


@dataclass(frozen=True)
class Pending:
    what: str  # that it waits for, as a sentence


def started(watch: Watch, investigation: Investigation, wanted: Run) -> Run | str | None:
    """The run as it now is, or why it cannot be made. None while it waits for its turn."""

    def stored() -> Run | None:
        same_step = watch.investigations.runs_of_steps(watch.pipeline, [wanted.step])
        return next((run for run in same_step if run.target == wanted.target), None)

    runs.follow(watch, filter(None, [stored()]))
    if not stored() and (refusal := runs.start(watch, investigation, wanted)):
        return None if refusal.rule == runs.BUSY else refusal.detail
    return stored()


def probed(watch: Watch, investigation: Investigation, call: ProbeCall) -> dict[str, ProbeResult | None]:
    runs.follow(watch, watch.investigations.runs_of_steps(watch.pipeline, [step_of(call)]))
    tried = watch.investigations.runs_of_steps(watch.pipeline, [step_of(call)])
    return results_of(tried, last_fresh_start(watch, investigation))


def probe_on(
    watch: Watch, investigation: Investigation, call: ProbeCall, commit: str, branch: str | None
) -> ProbeResult | Pending | None:
    """None if it cannot test. `branch` holds the commit, unless the watched branch does."""
    if commit in (results := probed(watch, investigation, call)):
        return results[commit]
    over = [r for r in watch.investigations.runs_of_steps(watch.pipeline, [step_of(call)]) if not r.is_open]
    wanted = replace(run_of(watch.project, investigation.id, call, commit, over), branch=branch)
    run = started(watch, investigation, wanted)
    return None if isinstance(run, str) else Pending("Waiting for a probe.")
