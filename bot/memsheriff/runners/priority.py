"""Memory failures go first, for Buildkite's requests and for GPUs."""

from collections.abc import Sequence

from memsheriff.context import ProjectContext
from memsheriff.model.investigation import Investigation
from memsheriff.model.reasons import Rule
from memsheriff_probes.facts import Cause

MEMORY_CAUSES = [cause for cause in Cause if cause.ran_out_of_memory]
_WAIT_FOR_A_GPU = (Rule.RUNS_AT_ONCE.public_name, Rule.GPU_MINUTES.public_name)


def ahead_of(context: ProjectContext, investigation: int | None) -> list[Investigation]:
    """The investigations of memory failures that are at work, unless this is one of memory too."""
    found = context.investigations.open_for(context.pipeline, MEMORY_CAUSES)
    if any(one.id == investigation for one in found):
        return []
    return [one for one in found if not one.state.blocker or one.state.blocker.hold in _WAIT_FOR_A_GPU]


def keeping_a_place(context: ProjectContext, investigation: int, ahead: Sequence[Investigation]) -> set[int]:
    """Those whose next run goes before this one's. Searches that took turns would all stay half done."""
    store = context.investigations
    of_memory = {one.id for one in store.open_for(context.pipeline, MEMORY_CAUSES)}
    peers = (
        n
        for n in store.searching_with_runs(context.pipeline)
        if (n in of_memory) == (investigation in of_memory)
    )
    return {one.id for one in ahead} | {number for number in peers if number < investigation}


def has_yet_to_begin(context: ProjectContext, investigation: Investigation) -> bool:
    return not (
        investigation.state.blocker
        or investigation.error
        or context.investigations.observations(investigation.id)
    )


def must_give_way(context: ProjectContext, investigation: int | None = None) -> bool:
    """Other work lets a memory failure's search begin, and then leaves it half of the rate limit."""
    ahead = ahead_of(context, investigation)
    return bool(ahead) and (
        not context.buildkite.has_spare or any(has_yet_to_begin(context, one) for one in ahead)
    )
