"""The runs that try out a change of ours. Each is asked for again and again, and made once."""

from dataclasses import dataclass, replace

from memsheriff.context import ProjectContext
from memsheriff.model.investigation import Investigation
from memsheriff.model.reasons import Reason, Why
from memsheriff.model.runs import ProbeCall, Run
from memsheriff.runners import runs
from memsheriff.runners.probe_calls import last_fresh_start, results_of, run_of, step_of
from memsheriff_probes.probes.result import ProbeResult


@dataclass(frozen=True)
class Pending:
    reason: Reason  # what it waits for


def started(context: ProjectContext, investigation: Investigation, wanted: Run) -> Run | Reason | None:
    """The run as it now is, or why it cannot be made. None while it waits for its turn."""

    def stored() -> Run | None:
        same_step = context.runs.of_steps([wanted.step])
        return next((run for run in same_step if run.target == wanted.target), None)

    runs.follow(context, filter(None, [stored()]))
    if not stored() and (refusal := runs.start(context, investigation, wanted)):
        return None if refusal.waits_for_room else refusal
    return stored()


def probed(
    context: ProjectContext, investigation: Investigation, call: ProbeCall
) -> dict[str, ProbeResult | None]:
    runs.follow(context, context.runs.of_steps([step_of(call)]))
    tried = context.runs.of_steps([step_of(call)])
    return results_of(tried, last_fresh_start(context, investigation))


def probe_on(
    context: ProjectContext, investigation: Investigation, call: ProbeCall, commit: str, branch: str | None
) -> ProbeResult | Pending | None:
    """None if it cannot test. `branch` holds the commit, unless the watched branch does."""
    if commit in (results := probed(context, investigation, call)):
        return results[commit]
    over = [r for r in context.runs.of_steps([step_of(call)]) if not r.is_open]
    wanted = replace(run_of(context.project, investigation.id, call, commit, over), branch=branch)
    run = started(context, investigation, wanted)
    return None if isinstance(run, Reason) else Pending(Why.PROBING())
