"""Memory failures go first, for Buildkite's requests and for GPUs."""

from memsheriff.context import ProjectContext
from memsheriff.model.investigation import Investigation
from memsheriff_probes.facts import Cause

MEMORY_CAUSES = [cause for cause in Cause if cause.ran_out_of_memory]
_GOES_ON_BY_ITSELF = ("runs_at_once", "gpu_minutes")


def ahead_of(context: ProjectContext, investigation: int | None) -> list[Investigation]:
    """The investigations of memory failures that are at work, unless this is one of memory too."""
    found = context.investigations.open_for(context.pipeline, MEMORY_CAUSES)
    if any(one.id == investigation for one in found):
        return []
    return [one for one in found if not one.refusal or one.refusal.rule in _GOES_ON_BY_ITSELF]


def has_yet_to_begin(context: ProjectContext, investigation: Investigation) -> bool:
    return not (
        investigation.refusal or investigation.error or context.investigations.observations(investigation.id)
    )


def must_give_way(context: ProjectContext, investigation: int | None = None) -> bool:
    """Other work lets a memory failure's search begin, and then leaves it half of the rate limit."""
    ahead = ahead_of(context, investigation)
    return bool(ahead) and (
        not context.buildkite.has_spare or any(has_yet_to_begin(context, one) for one in ahead)
    )
